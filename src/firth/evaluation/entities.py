"""Decodes BIO tags into entities, by the rules of the CoNLL shared tasks. IOB1, BIOES, BILOU and BMES work too."""

import re
from collections.abc import Collection, Iterator, Sequence

_TAG = re.compile(r"([BIMESLUW])(?:[-_](.+))?")


def are_entity_tags(tags: Collection[str]) -> bool:
    marked = [tag for tag in tags if tag != "O"]
    return all(map(_TAG.fullmatch, marked)) and any(tag[0] in "BIS" for tag in marked)


def entities(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Yield each entity's type, start and exclusive end. An I- tag that continues no entity starts a new one."""
    kind, start = None, 0
    for place, tag in enumerate([*tags, "O"]):
        found = _TAG.fullmatch(tag)
        mark, own = (found[1], found[2] or "") if found else ("O", None)
        if kind is not None and (own != kind or mark in "BSUW"):
            yield kind, start, place
            kind = None
        if kind is None:
            kind, start = own, place
        if kind is not None and mark in "ELSUW":
            yield kind, start, place + 1
            kind = None
