"""Functions that parse the labels in a table's cells, and reconcile their different spellings."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count

from firth.core.errors import FirthError, close_spellings
from firth.corpus.passages import normalise
from firth.corpus.ready import printed_list
from firth.finetune.examples import Cell, Example

log = logging.getLogger(__name__)

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_FLAGS = {"0": False, "1": True, "false": False, "true": True}
_COLLECTION = re.compile(r"(?:frozenset\()?\{([^{}]+)\}\)?|\[([^][]+)\]")
_MOST_LISTED, _MANY_FRACTIONS = 20, 5


def label_key(label: str) -> str:
    """Return a key that is the same for `Positive` and `POSITIVE`, and for `1` and `1.0`."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", label).casefold()


def merge_spellings(examples: list[Example], counts: Mapping[str, int]) -> list[Example]:
    """Return the examples with one spelling for each class: the shortest, and of those the most frequent."""
    chosen: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (len(label), -counts[label])):
        chosen.setdefault(label_key(label), label)
    usual = {label: chosen[label_key(label)] for label in counts}
    if merged := _listed([f"{label!r} as {own!r}" for label, own in usual.items() if label != own]):
        log.warning("Reading the label %s. To keep spellings apart, set data.merge_labels=false.", merged)
    return [
        Example(
            texts, usual[label] if isinstance(label, str) else tuple(sorted({usual[own] for own in label}))
        )
        for texts, label in examples
    ]


def report_labels(counts: Mapping[str, int]) -> None:
    ordered = sorted(counts.items(), key=lambda item: -item[1])
    log.info("Labels: %s", _listed([f"{label!r} ({count:,})" for label, count in ordered]))
    if looks_continuous(counts):
        log.warning(
            "Warning: the labels look like continuous scores, and each of the %d values is a class of its own, "
            "with no order among them. If they are scores, set model.task=regression.",
            len(counts),
        )


def _single_label(cell: Cell, place: str) -> str:
    if isinstance(cell, list) and len(cell) > 1:
        raise FirthError(f"{place}, has {len(cell)} labels. For several in a row, set model.task=multilabel.")
    if not (label := normalise("".join(cell or "")).strip()):
        raise FirthError(f"{place}, has no label. Each row needs one.")
    return label


def list_in(cell: Cell, place: str, sets: bool = True) -> Cell:
    """Parse a cell such as `['a', 'b']`, and with `sets` also `{'a', 'b'}` or `[a, b]`. Other cells are kept."""
    if not isinstance(cell, str):
        return cell
    if (text := cell.strip()) == "[]" or (sets and text in ("{}", "()", "set()", "frozenset()")):
        return []
    if listed := printed_list(cell, place):
        return listed
    is_dictionary = re.search(r"""['"]\s*:""", text)
    if sets and not is_dictionary and (found := _COLLECTION.fullmatch(text)):
        inner = found[1] or found[2]
        return printed_list(f"[{inner}]", place) or [part.strip().strip('"') for part in inner.split(",")]
    return cell


def labels_in(cell: Cell, separators: str | None = None) -> list[str]:
    """Return the labels in a list, or in a text with any of the `separators` between them. There may be none.

    The default separators are a comma, a semicolon and a bar, and between whole numbers also a space.
    """
    if not isinstance(cell, list):
        default = ",;| " if re.fullmatch(r"[\d,;| ]+", cell or "") else ",;|"
        cell = re.split(f"[{re.escape(separators or default)}]", cell or "")
    return list(filter(None, (normalise(part).strip() for part in cell)))


def label_lists(cells: Sequence[tuple[str, Cell]], separators: str | None) -> list[list[str]]:
    """Return the labels in each (place, cell) of a column. Lists of flags become the indices of the set flags."""
    lists = [labels_in(list_in(cell, place, sets=not separators), separators) for place, cell in cells]
    if are_flags(lists):
        return [flagged(count(), flags, place) for flags, (place, _) in zip(lists, cells, strict=True)]
    return lists


def are_flags(rows: Sequence[list[str]]) -> bool:
    """Return whether the rows are multi-hot lists, with a 0 or a 1 for each label, as `transformers` uses."""
    same_length = len(set(map(len, rows))) == 1
    return same_length and len(rows[0]) > 1 and all(label_key(own) in _FLAGS for row in rows for own in row)


def flagged(names: Iterable[object], flags: Sequence[Cell], place: str) -> list[str]:
    """Return the names whose flags are set."""
    keys = [label_key("".join(flag or "").strip()) for flag in flags]
    if (odd := next((key for key in keys if key not in _FLAGS), None)) is not None:
        raise FirthError(f"{place}, has {odd[:60]!r} in a label's column, where 0 or 1 belongs. Mend it.")
    return [str(name) for name, key in zip(names, keys, strict=False) if _FLAGS[key]]


def in_order(labels: Collection[str]) -> list[str]:
    """Sort the labels, by value if they are all whole numbers, so that 10 comes after 9."""
    return sorted(labels, key=int if all(re.fullmatch("-?[0-9]{1,18}", own) for own in labels) else str)


def _score(text: str, place: str) -> float:
    if _THOUSANDS.fullmatch(text):
        raise FirthError(
            f"{place}, has {text!r}, whose comma may mark decimals or thousands. Write it with none."
        )
    if not NUMBER.fullmatch(text) or not abs(score := number_in(text)) < 1e18:
        raise FirthError(f"{place}, has the label {text[:60]!r}, and a regression needs a number below 1e18.")
    return score


class KnownLabels:
    """A look-up of the training labels by any of their spellings. If `labels` is None, any label is accepted."""

    def __init__(self, labels: Sequence[str] | None, merge: bool, numbered: bool) -> None:
        self.labels = labels
        self.spellings = {str(number): label for number, label in enumerate(labels or ()) if numbered}
        self.spellings |= {label_key(label): label for label in labels or () if merge}
        self.spellings |= {label: label for label in labels or ()}

    def parse(self, task: str, cell: Cell, place: str) -> str | float | tuple[str, ...]:
        """Return the label in a cell, in the form that the task's `Example` takes."""
        if task == "multilabel":
            return tuple(sorted({self._find(label, place) for label in labels_in(cell)}))
        label = _single_label(cell, place)
        return _score(label, place) if task == "regression" else self._find(label, place)

    def _find(self, label: str, place: str) -> str:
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


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")
