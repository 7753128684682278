"""The entities that BIO tags mark, by the rules of the CoNLL shared tasks.

IOB1, BIOES, BILOU and BMES tags work too.
"""

import re
from collections.abc import Collection, Iterator, Sequence

_TAG = re.compile(r"([BIMESLUW])(?:[-_](.+))?")


def are_entity_tags(tags: Collection[str]) -> bool:
    marked = [tag for tag in tags if tag != "O"]
    return all(map(_TAG.fullmatch, marked)) and any(tag[0] in "BIS" for tag in marked)


def entities(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each one's type, its first word, and the word after its last. An I- tag that continues nothing starts one."""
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
