"""Functions that infer a classifier's task from its labels. If the labels allow two tasks, the user must choose."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence

from firth.core.errors import FirthError
from firth.finetune.labels import NUMBER, are_flags, labels_in, looks_continuous, number_in

SCORE_NAMES = ("score", "similarity_score", "rating")
_PADDED = re.compile(r"0\d.*")  # a number with a leading zero, such as 007, is a code and not an amount
_IDS = re.compile(r"(0|[1-9]\d*)(\s*[,;| ]\s*(0|[1-9]\d*))+")


def task_of_lists(lists: Sequence[list[str]], source: str) -> str:
    """Return "multilabel" for rows of which some have several labels, unless they look like several scores."""
    labels = {label for row in lists for label in row}
    if len(set(map(len, lists))) == 1 and not are_flags(lists) and looks_continuous(labels):
        raise FirthError(
            f"Each row of {source} has a list of fractions, and a regression predicts one number. "
            "Give one in each row, or if they are the names of labels, set model.task=multilabel."
        )
    return "multilabel"


def task_of_labels(places: dict[str, str], counts: Counter[str], column: str | None, source: str) -> str:
    """Return "classes" or "regression" for labels that are single texts.

    `places` has the first place of each label, `counts` how often it occurs, and `column` the name of their column.
    """
    is_score = (column or "").strip().casefold() in SCORE_NAMES
    if listed := _like_a_list(counts, is_score):
        others = "classes or model.task=regression" if NUMBER.fullmatch(listed) else "classes"
        raise FirthError(
            f"{places[listed]}, has the label {listed[:60]!r}, which could be a list of several. "
            f"If it is, set model.task=multilabel, and otherwise model.task={others}."
        )
    numbers = [label for label in counts if NUMBER.fullmatch(label)]
    if len(numbers) < len(counts):
        if looks_continuous(numbers):
            odd = next(label for label in counts if not NUMBER.fullmatch(label))
            raise FirthError(
                f"{places[odd]}, has the label {odd[:60]!r} among numbers. If the others are scores, mend it. "
                "If they are codes, set model.task=classes."
            )
        return "classes"
    values = {number_in(label) for label in numbers}
    # Whole numbers that are called scores may be on any scale. Only ratings of up to five stars count as classes.
    are_ids = _count_up(values) and (not is_score or max(values) <= 5)
    if len(values) <= 2 or are_ids or any(map(_PADDED.fullmatch, numbers)):
        return "classes"
    continuous = looks_continuous(numbers) and (_fill_a_scale(values) or _rarely_repeat(counts))
    fractional_scores = is_score and not all(map(float.is_integer, values))
    if continuous or fractional_scores or has_no_classes(len(counts), counts.total()):
        return "regression"
    examples = ", ".join(list(counts)[:3])
    raise FirthError(
        f"The labels of {source} are {len(values):,} numbers such as {examples}, which could name classes or "
        "measure something. Set model.task=classes or model.task=regression."
    )


def has_no_classes(labels: int, rows: int) -> bool:
    """Return whether every row has a label of its own, in a table that is too long for that to be chance."""
    return labels == rows > 20


def _like_a_list(labels: Collection[str], is_score: bool) -> str | None:
    """Return a label that is made of ids, or of parts that other labels have too."""
    parts = {label: labels_in(label) if re.search("[,;|]", label) else label.split() for label in labels}
    several = [label for label in labels if len(parts[label]) > 1]
    if all(map(NUMBER.fullmatch, labels)):  # so the commas may mark decimals, as they must in 3,3 and 2,05
        if is_score or not all(_IDS.fullmatch(own) and len(set(parts[own])) > 1 for own in several):
            return None
        return next(iter(several), None)
    separated = Counter(part for label in labels if re.search("[,;|]", label) for part in set(parts[label]))
    for label in several:
        known = (part in labels or separated[part] > 1 for part in parts[label])
        if _IDS.fullmatch(label) or all(known):
            return label
    return None


def _count_up(values: set[float]) -> bool:
    """Return whether the values are consecutive class ids, such as 0, 1, 2 or 1, 2, 3 or -1, 0, 1."""
    if not all(value.is_integer() for value in values) or max(values) - min(values) != len(values) - 1:
        return False
    return min(values) in (0, 1, -max(values))


def _fill_a_scale(values: set[float]) -> bool:
    """Return whether the values cover a scale such as 0 to 1 or 1 to 5, with no whole step left out."""
    steps = {math.floor(value) for value in values if math.isfinite(value)}
    has_whole = any(value.is_integer() for value in values)
    return steps <= {-1, 0} or (has_whole and max(steps) - min(steps) == len(steps) - 1)


def _rarely_repeat(counts: Counter[str]) -> bool:
    """Return whether most rows have a label of their own, from which no class could be learned."""
    return 2 * sum(count == 1 for count in counts.values()) > counts.total()
