"""Labelled examples from files. They are held in memory."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from firth.core import checks
from firth.core.errors import FirthError
from firth.core.unpacking import is_hidden
from firth.corpus.cache import short_hash
from firth.corpus.locations import Paths
from firth.corpus.ready import printed_list
from firth.corpus.sources import Files
from firth.corpus.tables import TEXT_NAMES, Column, Row
from firth.finetune.examples import Cell, Example, Table, text_of
from firth.finetune.holding_out import hold_out_by_label, hold_out_groups
from firth.finetune.labels import (
    KnownLabels,
    are_flags,
    evident_task,
    flagged,
    labels_in,
    one_label_in,
    report_labels,
    score_in,
    usual_spellings,
)
from firth.finetune.squad import ANSWER_NAMES, CONTEXT_NAMES, QUESTION_NAMES, read_questions
from firth.finetune.tagged import TAG_NAMES, WORD_NAMES, read_tagged

log = logging.getLogger(__name__)

_FIRST_NAMES = ("text", "sentence1", "text1", "text_a", "premise", "question1", "question", *TEXT_NAMES)
_SECOND_NAMES = (
    "sentence2",
    "text2",
    "text_b",
    "text_pair",
    "hypothesis",
    "question2",
    "sentence",
    "passage",
    "answer",
)
_LABEL_NAMES = ("label", "labels", "class", "category", "sentiment", "target", "gold_label", "标签")
_NAMES = {
    "classes": (_FIRST_NAMES, _SECOND_NAMES, (*_LABEL_NAMES, "score", "similarity_score", "rating", "tags")),
    "tags": (WORD_NAMES, (), TAG_NAMES),
    "answers": (QUESTION_NAMES, CONTEXT_NAMES, ANSWER_NAMES),
}
_TOTALS = ("total", "grand total", "sum", "mean", "average", "合计")
_FILE_NAMES = {"path": ("train",), "val_path": ("dev", "val", "valid", "validation"), "test_path": ("test",)}


class Examples(NamedTuple):
    train: list[Example]
    val: list[Example]
    test: list[Example]
    fingerprint: str


class Labelled(Files):
    """The settings are explained in `conf/data/labelled.yaml`. It stands where other models have a `Corpus`."""

    task, numbered, merge_labels, _test_was_found = "classes", False, True, False

    def __init__(
        self,
        path: Paths,
        encoding: str = "utf-8",
        *,
        pair_column: str | int | None = None,
        label_column: str | int | list[str | int] | None = None,
        val_fraction: float = 0.1,
        test_fraction: float = 0.0,
        merge_labels: bool = True,
        **settings: Any,
    ) -> None:
        found = _files_by_name(path)
        path = found.pop("path", path)
        super().__init__(path, encoding, **settings | {k: v for k, v in found.items() if not settings.get(k)})
        self.pair_column, self.label_column = pair_column, label_column
        self.merge_labels = checks.flag("data.merge_labels", merge_labels)
        self._set_shares(val_fraction, test_fraction)
        self._test_was_found = "test_path" in found and not settings.get("test_path")

    def _set_shares(self, val_fraction: float, test_fraction: float) -> None:
        self.val_fraction = checks.number("data.val_fraction", val_fraction, below=1)
        self.test_fraction = checks.number("data.test_fraction", test_fraction, below=1 - val_fraction)

    def use_task(self, task: str, numbered: bool = False) -> None:
        """It decides what an `Example` is. If `numbered`, a number stands for the label in that place."""
        if task != self.task:
            vars(self).pop("store", None)
        self.task, self.numbered = task, numbered

    def evident_task(self) -> str:
        if type(self).read is not Labelled.read:  # it has no cells to go by
            return "classes"
        if isinstance(self.label_column, list):
            return "multilabel"
        tables = self.contents("train", self._columns(labelled=True))
        return evident_task([_list_in(cells[2], place) for table in tables for place, cells in table.rows()])

    def label_counts(self, examples: Sequence[Example]) -> Counter[str]:
        if self.task in ("multilabel", "tags"):
            return Counter(label for example in examples for label in example.label)
        return Counter(example.label for example in examples if self.task == "classes")

    def _drop_test_without_labels(self) -> None:
        if self._test_was_found and not self._has_labels("test"):
            log.info("The test file has no labels, so it is left out")
            self.test_path, self._test_was_found = None, False
            del self.locations["test"]

    def _has_labels(self, split: str) -> bool:
        try:
            if self.task in ("tags", "answers"):
                return any(example.label and set(example.label) != {"_"} for example in self.read(split))
            contents = self.contents(split, self._columns(labelled=True))
            return any(cells[2] for content in contents for _, cells in content.rows())
        except FirthError:
            list(self.read(split, labelled=False))  # any other fault stands
            return False

    def _columns(self, labelled: bool) -> list[Column]:
        label_names = _NAMES.get(self.task, _NAMES["classes"])[2]
        given = self.label_column if isinstance(self.label_column, list) else [self.label_column]
        if isinstance(self.label_column, list) and (self.task != "multilabel" or not given):
            raise FirthError("data.label_column lists columns only for model.task=multilabel. Name one.")
        labels = [
            Column("data.label_column", own, label_names, nested=self.task == "answers") for own in given
        ]
        return [*text_columns(self.task, self.column, self.pair_column), *labels * labelled]

    @property
    def source(self) -> "Labelled":
        return self

    def fingerprint(self) -> str:
        self._drop_test_without_labels()
        unusual = [] if self.merge_labels else ["merge_labels"]
        return short_hash(super().fingerprint(), self.val_fraction, self.test_fraction, *unusual)

    def _fingerprint_of(self, *splits: object) -> str:
        return self.fingerprint()

    @cached_property
    def store(self) -> Examples:
        self._drop_test_without_labels()
        train = list(self.read("train"))
        if self.merge_labels and self.rules > 1 and self.task in ("classes", "multilabel"):
            usual = usual_spellings(self.label_counts(train).elements())
            train = [Example(texts, _respelled(label, usual)) for texts, label in train]
        self._check(train, labels := sorted(self.label_counts(train)))
        held = {split: list(self.read(split, labels)) for split in self.splits[1:]}
        for split, fraction in (("val", self.val_fraction), ("test", self.test_fraction)):
            if split not in held:
                train, held[split] = self._hold_out(train, fraction, split)
        sizes = {len(example.texts) for rows in (train, *held.values()) for example in rows}
        if len(sizes) > 1 and self.task != "tags":
            raise FirthError(
                f"Some tables of {self.name} have pairs of texts and some do not. Set data.pair_column."
            )
        if labels:
            report_labels(self.label_counts(train))
        return Examples(
            train, held["val"], held["test"], self._fingerprint_of(train, held["val"], held["test"])
        )

    def _check(self, train: list[Example], labels: list[str]) -> None:
        found = len({example.label for example in train}) if self.task == "regression" else len(labels)
        if found < 2 and (self.task != "answers" or not train):
            raise FirthError(
                f"{self.name} has {found} label(s) in {len(train):,} example(s), which is too few. "
                "Check data.label_column."
            )
        if len(labels) == len(train) > 20 and self.task == "classes":
            raise FirthError(f"Every row of {self.name} has a label of its own. Check data.label_column.")
        if self.task == "answers" and not any(example.label for example in train):
            raise FirthError(f"No question of {self.name} has an answer. Check data.label_column.")
        if self.task == "regression" and train[-1].texts[0].casefold().strip(": ") in _TOTALS:
            log.warning(
                "Warning: the last row of %s looks like a total, and is trained on as an example.", self.name
            )
        if self.task == "tags" and all(len(example.texts) == 1 for example in train):
            log.warning(
                "Warning: every sentence of %s has one word. Give a sentence in each row, or use CoNLL's form.",
                self.name,
            )
        if not any(text.strip() for example in train for text in example.texts):
            raise FirthError(f"Every text of {self.name} is empty. Check data.column.")

    def _hold_out(
        self, rows: list[Example], fraction: float, split: str
    ) -> tuple[list[Example], list[Example]]:
        if self.task == "classes":
            return hold_out_by_label(rows, fraction, split)
        # The questions on one context stay together.
        groups = [row.texts[1:] if self.task == "answers" else row.texts for row in rows]
        return hold_out_groups(rows, groups, fraction, split, self.label_counts)

    def read(
        self, split: str, labels: Sequence[str] | None = None, labelled: bool = True
    ) -> Iterator[Example]:
        """With `labels`, a classifier's data may have no other."""
        columns, names = self._columns(labelled), []
        known = KnownLabels(labels, self.merge_labels, self.numbered)
        for table in self.contents(split, columns):
            names.append(Path(table.name).name)
            if self.task in ("tags", "answers"):
                yield from (read_tagged if self.task == "tags" else read_questions)(table, columns, labelled)
                continue
            rows = self._with_lists(table) if labelled and self.task == "multilabel" else table.rows()
            for place, (first, second, *rest) in rows:
                texts = [first] if second is None else [first, second]
                if self.rules > 1 and table.format in ("csv", "tsv"):
                    texts = [printed_list(text, place) or text for text in texts]
                yield Example(
                    tuple(map(text_of, texts)), self._label(rest[0], place, known) if labelled else ""
                )
        held_out = [name for name in names if _split_named(name) not in (None, "path")]
        if split == "train" and held_out and labels is None and labelled and len(names) > 1:
            log.warning(
                "Warning: %s is among the training data. Only a local folder with a file for training is "
                "divided by the names of its files. Set data.path, data.val_path and data.test_path.",
                " and ".join(held_out),
            )

    def _with_lists(self, table: Table) -> list[Row]:
        """Each row with a list of its labels. They may come as flags: in a column each, or in one list."""
        if isinstance(names := self.label_column, list):
            return [(place, [*cells[:2], flagged(names, cells[2:], place)]) for place, cells in table.rows()]
        rows = [(place, [*cells[:2], labels_in(_list_in(cells[2], place))]) for place, cells in table.rows()]
        if are_flags([cells[2] for _, cells in rows]):
            return [(place, [*cells[:2], flagged(count(), cells[2], place)]) for place, cells in rows]
        return rows

    def _label(self, cell: Cell, place: str, known: KnownLabels) -> Any:
        if self.task == "regression":
            return score_in(cell, place)
        if self.task == "multilabel":
            return tuple(sorted({known.find(label, place) for label in labels_in(cell)}))
        return known.find(one_label_in(cell, place), place)


def text_columns(task: str, first: str | int | None, second: str | int | None) -> list[Column]:
    first_names, second_names, _ = _NAMES.get(task, _NAMES["classes"])
    pair = Column("data.pair_column", second, second_names, required=task == "answers")
    return [Column("data.column", first, first_names), *[pair] * (task != "tags")]


def _list_in(cell: Cell, place: str) -> Cell:
    """A CSV can only hold a list as it is printed."""
    if not isinstance(cell, str):
        return cell
    return [] if cell.strip() == "[]" else printed_list(cell, place) or cell


def _respelled(label: Any, usual: dict[str, str]) -> Any:
    return usual[label] if isinstance(label, str) else tuple(sorted({usual[own] for own in label}))


def _words_of(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name.lower()))


def _split_named(file: str) -> str | None:
    return next((key for key, names in _FILE_NAMES.items() if _words_of(file) & set(names)), None)


def _files_by_name(path: Paths) -> dict[str, Any]:
    """A folder with train.csv beside dev.csv must not be trained on as a whole."""
    folder = Path(path).expanduser() if isinstance(path, str | Path) and path else None
    files = sorted(folder.iterdir()) if folder and folder.is_dir() else []
    found = {
        key: named
        for key, names in _FILE_NAMES.items()
        if (named := [file for file in files if _words_of(file.name) & set(names)])
    }
    if "path" not in found:
        return {}
    used = {file for named in found.values() for file in named}
    if others := [file.name for file in files if file not in used and not is_hidden(file.name)]:
        log.warning(
            "Warning: training on %s, and leaving out %s. To use other files, give data.path as a glob or a list.",
            ", ".join(file.name for file in found["path"]),
            ", ".join(others),
        )
    return found
