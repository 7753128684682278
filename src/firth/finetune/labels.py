"""The labels of a table, as people spell them."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_MOST_LISTED, _MANY_FRACTIONS, _MANY_NUMBERS = 20, 5, 50


def label_key(label: str) -> str:
    """The same for `Positive` and `POSITIVE`, and for `1` and `1.0`."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", label).casefold()


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each spelling, the one that stands for its class: the shortest, and then the most frequent."""
    counts, chosen = Counter(labels), dict[str, str]()
    for label in sorted(counts, key=lambda label: (len(label), -counts[label])):
        chosen.setdefault(label_key(label), label)
    usual = {label: chosen[label_key(label)] for label in counts}
    if merged := [f"{label!r} as {own!r}" for label, own in usual.items() if label != own]:
        log.warning(
            "Reading the label %s. To keep spellings apart, set data.merge_labels=false.", _listed(merged)
        )
    return usual


def report_labels(counts: Mapping[str, int]) -> None:
    ordered = sorted(counts.items(), key=lambda item: -item[1])
    log.info("Labels: %s", _listed([f"{label!r} ({count:,})" for label, count in ordered]))
    if all(map(_NUMBER.fullmatch, counts)):
        fractions = sum(not float(label.replace(",", ".")).is_integer() for label in counts)
        if fractions >= _MANY_FRACTIONS or len(counts) >= _MANY_NUMBERS:
            log.warning(
                "Warning: the labels look like continuous scores, and each of the %d values is a class of its "
                "own, with no order among them. If they are scores, group them into a few classes.",
                len(counts),
            )


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")
