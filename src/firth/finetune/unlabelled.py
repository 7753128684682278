"""The detection of unlabelled rows, whose label is an empty cell or a marker such as NA."""

import logging
import re
import shlex
from collections.abc import Collection, Iterable, Sequence

from firth.core.errors import FirthError
from firth.finetune.examples import Cell
from firth.finetune.labels import NUMBER, label_key, number_in
from firth.io.tables import Row

log = logging.getLogger(__name__)

# How R, pandas, Excel and SQL write a missing value. In lower case, "none" and "na" are ordinary words.
_NA_SPELLINGS = ("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>")
MARKERS = frozenset([*_NA_SPELLINGS, "NaN", "nan", "NAN", "null", "NULL", "Null", "None", "?", "\\N"])


def checked(labels: object) -> list[str] | None:
    """Return `data.unlabelled` as a list of strings, because the command line parses -1 and nan as numbers."""
    if labels is None:
        return None
    listed = labels if isinstance(labels, list | tuple) else [labels]
    return ["null" if label is None else str(label) for label in listed]


def spelling(cell: Cell) -> str:
    return (",".join(cell) if isinstance(cell, list) else cell or "").strip()


class Unlabelled:
    """The set of labels that mark a row of a table as unlabelled.

    Args:
        setting: The value of `data.unlabelled`. The rows with these labels are left out, and an empty list makes
            every marker an ordinary label.
        labels: The labels in the table.
        known: The labels of the training data, if the table is held out.
    """

    def __init__(
        self, setting: Sequence[str] | None, labels: Iterable[str], known: Collection[str] | None
    ) -> None:
        self.left_out = {label_key(label) for label in setting or ()} | ({""} if setting else set())
        distinct = set(labels)
        minus_ones = {label for label in distinct if label_key(label) == "-1"}
        if not _marks_with_minus_one(distinct - minus_ones - MARKERS - {""}, known):
            minus_ones = set()
        self.markers = set() if setting == [] else (MARKERS - set(known or ())) | minus_ones

    def __contains__(self, label: str) -> bool:
        return not label or label in self.markers or label_key(label) in self.left_out

    def filter(self, rows: Sequence[Row], name: str) -> list[Row]:
        """Return the rows whose last cell is a label. Refuse an unlabelled row that the setting does not name."""
        kept = []
        for place, cells in rows:
            if (label := spelling(cells[-1])) not in self:
                kept.append((place, cells))
            elif label_key(label) not in self.left_out:
                raise _refusal(label, place, {own for _, row in rows if (own := spelling(row[-1])) in self})
        if len(kept) < len(rows):
            log.info("Leaving out %s unlabelled row(s) of %s", f"{len(rows) - len(kept):,}", name)
        return kept


def _marks_with_minus_one(others: set[str], known: Collection[str] | None) -> bool:
    """Return whether -1 stands for no label. It is a label beside other negative numbers, and in -1, 0, 1."""
    if not others:
        return True
    if known is not None:  # a regression knows no labels
        return bool(known) and "-1" not in map(label_key, known)
    if not all(map(NUMBER.fullmatch, others)):
        return True
    values = set(map(number_in, others))
    return min(values) >= 0 and not values <= {0, 1}


def _refusal(label: str, place: str, found: set[str]) -> FirthError:
    """Return an error that suggests a setting, quoted for the shell, to leave out all the `found` markers."""
    listed = [own if re.fullmatch(r"-?[\w/]+", own) else f'"{own}"' for own in sorted(found - {""} or found)]
    setting = shlex.quote(f"data.unlabelled=[{','.join(listed)}]")
    remedy = f"Give it one, or leave such rows out with {setting}."
    if not label:
        return FirthError(f"{place}, has no label. {remedy}")
    return FirthError(
        f"{place}, has no label: {label!r} marks a missing value. {remedy} "
        "If it is a real label, set 'data.unlabelled=[]'."
    )
