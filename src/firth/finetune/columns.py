"""The columns of labelled data for each task, and the names under which they are found by default."""

from collections.abc import Collection

from firth.core.errors import FirthError
from firth.finetune.conll import TAG_NAMES, WORD_NAMES
from firth.finetune.squad import ANSWER_NAMES, CONTEXT_NAMES, QUESTION_NAMES
from firth.finetune.tasks import SCORE_NAMES
from firth.io.tables import TEXT_NAMES, Column

_FIRST_NAMES = ("text", "sentence1", "text1", "text_a", "premise", "question1", "question", *TEXT_NAMES)
_NUMBERED_NAMES = ("sentence2", "text2", "text_b", "text_pair")
_SECOND_NAMES = (*_NUMBERED_NAMES, "hypothesis", "question2", "sentence", "passage", "answer")
_LABEL_NAMES = ("label", "labels", "class", "category", "sentiment", "target", "gold_label", "标签")
_NAMES = {
    "classes": (_FIRST_NAMES, _SECOND_NAMES, (*_LABEL_NAMES, *SCORE_NAMES, "tags")),
    "tags": (WORD_NAMES, (), TAG_NAMES),
    "answers": (QUESTION_NAMES, CONTEXT_NAMES, ANSWER_NAMES),
}


def text_columns(task: str, first: str | int | None, second: str | int | None) -> list[Column]:
    """Return the column of the text and, for any task but tagging, that of the second text."""
    first_names, second_names, _ = _NAMES.get(task, _NAMES["classes"])
    column = Column("data.column", first, first_names)
    pair = Column("data.pair_column", second, second_names, required=task == "answers")
    return [column] if task == "tags" else [column, pair]


def label_columns(
    task: str, given: str | int | list[str | int] | None, class_names: bool | Collection[str]
) -> list[Column]:
    """Return the column of the labels, or one for each label of a multilabel task."""
    if isinstance(given, list) and (task != "multilabel" or not given):
        raise FirthError("data.label_column lists columns only for model.task=multilabel. Name one.")
    names = _NAMES.get(task, _NAMES["classes"])[2]
    if isinstance(given, list):
        return [Column("data.label_column", name, names) for name in given]
    if task == "regression":  # it needs the numbers of a ClassLabel, and not the names
        class_names = False
    return [Column("data.label_column", given, names, nested=task == "answers", class_names=class_names)]
