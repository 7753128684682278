"""The labels of a table, as people spell them."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from firth.core.errors import FirthError, close_spellings
from firth.corpus.passages import normalise
from firth.corpus.ready import printed_list
from firth.finetune.examples import Cell

log = logging.getLogger(__name__)

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_FLAGS = {"0": False, "1": True, "false": False, "true": True}
_COLLECTION = re.compile(r"(?:frozenset\()?\{([^{}]+)\}\)?|\[([^][]+)\]")
_MOST_LISTED, _MANY_FRACTIONS = 20, 5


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
    if looks_continuous(counts):
        log.warning(
            "Warning: the labels look like continuous scores, and each of the %d values is a class of its own, "
            "with no order among them. If they are scores, set model.task=regression.",
            len(counts),
        )


def one_label_in(cell: Cell, place: str) -> str:
    if isinstance(cell, list) and len(cell) > 1:
        raise FirthError(f"{place}, has {len(cell)} labels. For several in a row, set model.task=multilabel.")
    if not (label := normalise("".join(cell or "")).strip()):
        raise FirthError(f"{place}, has no label. Each row needs one.")
    return label


def list_in(cell: Cell, place: str, sets: bool = True) -> Cell:
    """Return the list that a cell spells, as `['a', 'b']` does, and with `sets` also `{'a', 'b'}` or `[a, b]`."""
    if not isinstance(cell, str):
        return cell
    if (text := cell.strip()) == "[]" or (sets and text in ("{}", "()", "set()", "frozenset()")):
        return []
    if listed := printed_list(cell, place):
        return listed
    if (
        sets and (found := _COLLECTION.fullmatch(text)) and not re.search(r"""['"]\s*:""", text)
    ):  # no dictionary
        inner = found[1] or found[2]
        return printed_list(f"[{inner}]", place) or [part.strip().strip('"') for part in inner.split(",")]
    return cell


def labels_in(cell: Cell, separators: str | None = None) -> list[str]:
    """Return the labels in a list, or in a text with any of the `separators` between them. There may be none.

    By default these are a comma, a semicolon and a bar, and between whole numbers also a space.
    """
    if not isinstance(cell, list):
        default = ",;| " if re.fullmatch(r"[\d,;| ]+", cell or "") else ",;|"
        cell = re.split(f"[{re.escape(separators or default)}]", cell or "")
    return list(filter(None, (normalise(part).strip() for part in cell)))


def are_flags(rows: Sequence[list[str]]) -> bool:
    """Whether the rows' lists have a 0 or a 1 for each label, as `transformers` wants them."""
    lengths = set(map(len, rows))
    return (
        len(lengths) == 1
        and min(lengths) > 1
        and all(label_key(own) in _FLAGS for row in rows for own in row)
    )


def flagged(names: Iterable[object], flags: Sequence[Cell], place: str) -> list[str]:
    """The names whose flags are set."""
    keys = [label_key("".join(flag or "").strip()) for flag in flags]
    if (odd := next((key for key in keys if key not in _FLAGS), None)) is not None:
        raise FirthError(f"{place}, has {odd[:60]!r} in a label's column, where 0 or 1 belongs. Mend it.")
    return [str(name) for name, key in zip(names, keys, strict=False) if _FLAGS[key]]


def in_order(labels: Collection[str]) -> list[str]:
    """Whole numbers go by their values, so that the label 10 is the tenth output after 0."""
    return sorted(labels, key=int if all(re.fullmatch("-?[0-9]{1,18}", own) for own in labels) else str)


def score_in(cell: Cell, place: str) -> float:
    text = one_label_in(cell, place)
    if _THOUSANDS.fullmatch(text):
        raise FirthError(
            f"{place}, has {text!r}, whose comma may mark decimals or thousands. Write it with none."
        )
    if not NUMBER.fullmatch(text) or not abs(score := number_in(text)) < 1e18:
        raise FirthError(f"{place}, has the label {text[:60]!r}, and a regression needs a number below 1e18.")
    return score


class KnownLabels:
    """Those of a trained model, by any of their spellings. With None, any label is itself."""

    def __init__(self, labels: Sequence[str] | None, merge: bool, numbered: bool) -> None:
        self.labels = labels
        self.spellings = {str(number): label for number, label in enumerate(labels or ()) if numbered}
        self.spellings |= {label_key(label): label for label in labels or () if merge}
        self.spellings |= {label: label for label in labels or ()}

    def find(self, label: str, place: str) -> str:
        if self.labels is None:
            return label
        if (known := self.spellings.get(label) or self.spellings.get(label_key(label))) is None:
            hint = close_spellings(label, self.labels) or " Train on some examples of it."
            raise FirthError(f"{place}, has the label {label!r}, which the training data lacks.{hint}")
        return known


def number_in(label: str) -> float:
    """Return the value of a label that matches `NUMBER`."""
    return float(label.replace(",", "."))


def looks_continuous(labels: Collection[str]) -> bool:
    """Return whether the labels are all numbers, and several of them are fractions."""
    if not all(map(NUMBER.fullmatch, labels)):
        return False
    return sum(not number_in(label).is_integer() for label in labels) >= _MANY_FRACTIONS


def has_no_classes(labels: int, rows: int) -> bool:
    """Return whether every row has a label of its own, in a table that is too long for that to be chance."""
    return labels == rows > 20


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")
