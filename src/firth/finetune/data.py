"""Labelled examples from files. They are held in memory."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from firth.core import checks
from firth.core.errors import FirthError
from firth.corpus.ready import printed_list
from firth.corpus.sources import Files
from firth.finetune import unlabelled as missing
from firth.finetune.columns import label_columns, text_columns
from firth.finetune.examples import Cell, Example, Table, text_of
from firth.finetune.holding_out import hold_out_by_label, hold_out_groups
from firth.finetune.labels import (
    KnownLabels,
    are_flags,
    flagged,
    has_no_classes,
    labels_in,
    list_in,
    one_label_in,
    report_labels,
    score_in,
    usual_spellings,
)
from firth.finetune.squad import START_NAMES, read_questions
from firth.finetune.tagged import DOCUMENT_NAMES, SENTENCE_NAMES, read_tagged
from firth.finetune.tasks import task_of_labels, task_of_lists
from firth.io.cache import short_hash
from firth.io.locations import Paths
from firth.io.split_files import files_by_split, report_unused, splits_named
from firth.io.tables import Column, Row

log = logging.getLogger(__name__)

READING = ("unlabelled", "label_separators", "detect_layout", "class_names", "keep_whitespace", "literal")
"""The settings that decide how a table is read, apart from its columns."""
_TOTALS = ("total", "grand total", "sum", "mean", "average", "合计")


class Examples(NamedTuple):
    train: list[Example]
    val: list[Example]
    test: list[Example]
    fingerprint: str

    @property
    def repeated(self) -> dict[str, tuple[int, int]]:
        """For each held-out split, the number of rows whose texts are in training too, and of all its rows."""
        seen, splits = {row.texts for row in self.train}, {"val": self.val, "test": self.test}
        return {name: (sum(row.texts in seen for row in rows), len(rows)) for name, rows in splits.items()}


class Labelled(Files):
    """The settings are explained in `conf/data/labelled.yaml`. It stands where other models have a `Corpus`."""

    task, numbered, merge_labels, _test_was_found = "classes", False, True, False
    detect_layout = class_names = keep_whitespace = True
    unlabelled: list[str] | None = None
    label_separators: str | None = None
    sentence_column: str | int | None = None
    start_column: str | int | None = None

    def __init__(
        self,
        path: Paths,
        encoding: str = "utf-8",
        *,
        pair_column: str | int | None = None,
        label_column: str | int | list[str | int] | None = None,
        sentence_column: str | int | None = None,
        start_column: str | int | None = None,
        val_fraction: float = 0.1,
        test_fraction: float = 0.0,
        merge_labels: bool = True,
        unlabelled: Sequence[object] | None = None,
        label_separators: str | None = None,
        detect_layout: bool = True,
        class_names: bool = True,
        keep_whitespace: bool = True,
        **settings: Any,
    ) -> None:
        report_unused(path, found := files_by_split(path))
        held_out: dict[str, Any] = {f"{split}_path": found[split] for split in found if split != "train"}
        held_out = {key: files for key, files in held_out.items() if not settings.get(key)}
        super().__init__(found.get("train", path), encoding, **settings | held_out)
        self.pair_column, self.label_column = pair_column, label_column
        self.sentence_column, self.start_column = sentence_column, start_column
        self.merge_labels = checks.flag("data.merge_labels", merge_labels)
        self.unlabelled = missing.checked(unlabelled)
        self.label_separators = None if label_separators is None else str(label_separators)
        self.detect_layout = checks.flag("data.detect_layout", detect_layout)
        self.class_names = checks.flag("data.class_names", class_names)
        self.keep_whitespace = checks.flag("data.keep_whitespace", keep_whitespace)
        self._set_shares(val_fraction, test_fraction)
        self._test_was_found = "test_path" in held_out

    def reading(self) -> dict[str, dict[str, Any]]:
        """Return the settings that decide the examples and are not in the fingerprint, by section."""
        return {"data": {name: getattr(self, name) for name in READING}}

    def _set_shares(self, val_fraction: float, test_fraction: float) -> None:
        self.val_fraction = checks.number("data.val_fraction", val_fraction, below=1)
        self.test_fraction = checks.number("data.test_fraction", test_fraction, below=1 - val_fraction)

    def use_task(self, task: str, numbered: bool = False) -> None:
        """It decides what an `Example` is. If `numbered`, a number stands for the label in that place."""
        if task != self.task:
            vars(self).pop("store", None)
        self.task, self.numbered = task, numbered

    def evident_task(self) -> str:
        """Return the task of a classifier for these labels, or refuse labels that allow two."""
        if type(self).read is not Labelled.read:  # it has no cells to go by
            return "classes"
        if isinstance(self.label_column, list) or self.label_separators:
            return "multilabel"
        cells, column = [], None
        for table in self.contents("train", self.columns()):
            cells += [(place, list_in(row[2], place)) for place, row in table.rows()]
            column = table.found[2] if table.found else column
        if lists := [cell for _, cell in cells if isinstance(cell, list) and len(cell) > 1]:
            return task_of_lists(lists, self.name)
        labels = [(place, missing.spelling(cell)) for place, cell in cells]
        unlabelled = missing.Unlabelled(self.unlabelled, (label for _, label in labels), None)
        labels = [(place, label) for place, label in labels if label not in unlabelled]
        if self.unlabelled is None and {label for _, label in labels} == {"-1", "0", "1"}:
            log.info("Reading -1 as a class. If it marks unlabelled rows, set 'data.unlabelled=[-1]'")
        places = {label: place for place, label in reversed(labels)}
        return task_of_labels(places, Counter(label for _, label in labels), column, self.name)

    def label_counts(self, examples: Sequence[Example]) -> Counter[str]:
        if self.task in ("multilabel", "tags"):
            return Counter(label for example in examples for label in example.label)
        return Counter(example.label for example in examples if self.task == "classes")

    def _drop_test_without_labels(self) -> None:
        if self._test_was_found and not self.has_labels("test"):
            log.info("The test file has no labels, so it is left out")
            self.test_path, self._test_was_found = None, False
            del self.locations["test"]

    def has_labels(self, split: str) -> bool:
        """Return whether any row of a split has a label. A published test file often has none."""
        try:
            if self.task in ("tags", "answers"):
                return any(example.label and set(example.label) != {"_"} for example in self.read(split, []))
            tables = self.contents(split, self.columns())
            labels = {missing.spelling(cells[2]) for table in tables for _, cells in table.rows()}
        except FirthError:
            list(self.read(split, labelled=False))  # any other fault stands
            return False
        unlabelled = missing.Unlabelled(self.unlabelled, labels, None)
        return not all(label in unlabelled for label in labels)

    def columns(self, labelled: bool = True, labels: Sequence[str] | None = None) -> list[Column]:
        """Return the columns that it reads. A held-out table names its classes as the known `labels` do."""
        columns = text_columns(self.task, self.column, self.pair_column)
        if labelled:
            columns += label_columns(
                self.task, self.label_column, self.class_names if labels is None else labels
            )
        names: Sequence[str]
        if self.task == "tags":
            columns.append(
                Column(
                    "the document's id", None, DOCUMENT_NAMES if self.detect_layout else (), required=False
                )
            )
            names = SENTENCE_NAMES if self.detect_layout else ()
            columns.append(Column("data.sentence_column", self.sentence_column, names, required=False))
        elif self.task == "answers" and labelled:
            names = START_NAMES if self.detect_layout else ()
            columns.append(Column("data.start_column", self.start_column, names, required=False))
        return columns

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
        if self.merge_labels and not self.literal and self.task in ("classes", "multilabel"):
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
        if has_no_classes(len(labels), len(train)) and self.task == "classes":
            raise FirthError(f"Every row of {self.name} has a label of its own. Check data.label_column.")
        if self.task == "answers" and not any(example.label for example in train):
            raise FirthError(f"No question of {self.name} has an answer. Check data.label_column.")
        is_total = self.task == "regression" and train[-1].texts[0].casefold().strip(": ") in _TOTALS
        if is_total and self.detect_layout:
            raise FirthError(
                f"The last row of {self.name} looks like a total. Delete that row, or if it is an example, "
                "set data.detect_layout=false."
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
        self,
        split: str,
        labels: Sequence[str] | None = None,
        labelled: bool = True,
        quoting: bool | None = True,
    ) -> Iterator[Example]:
        """Yield the examples of a split. If they are not `labelled`, every row gives one, even an empty row.

        With `labels`, a classifier's data may have no other. `quoting` is as in `Content.rows`.
        """
        columns, names = self.columns(labelled, labels), []
        rows: list[Row] = []
        for table in self.contents(split, columns):
            names.append(table.name)
            if self.task == "tags":
                yield from read_tagged(table, columns, labelled, self.detect_layout)
            elif self.task == "answers":
                yield from read_questions(table, columns, labelled, self.detect_layout, trains=labels is None)
            else:
                rows += self._rows(table, labelled, quoting)
        if split == "train" and labels is None and labelled and self.detect_layout:
            self._refuse_held_out_files(names)

        known = KnownLabels(labels, self.merge_labels, self.numbered)
        if labelled and self.task != "multilabel":
            found = (missing.spelling(cells[-1]) for _, cells in rows)
            rows = missing.Unlabelled(self.unlabelled, found, labels).filter(rows, ", ".join(names[:3]))
        for place, (first, second, *rest) in rows:
            texts = tuple(
                text_of(text, self.keep_whitespace)
                for text in ([first] if second is None else [first, second])
            )
            yield Example(texts, self._label(rest[0], place, known) if labelled else "")

    def _refuse_held_out_files(self, names: list[str]) -> None:
        """Refuse an archive or a nested folder that has test data beside its training data."""
        given = getattr(self, "path", None) or []

        def is_held_out(name: str) -> bool:
            within = next(
                (name.removeprefix(root) for root in given if name.startswith(root)), Path(name).name
            )
            return splits_named(within)[:1] in (["val"], ["test"])

        if len(names) > 1 and (held_out := list(filter(is_held_out, names))):
            raise FirthError(
                f"{held_out[0]} would be trained on: only a local folder with a file named train is divided. "
                "Unpack the files into one, or set data.path, data.val_path and data.test_path. To train on all of "
                "them, set data.detect_layout=false."
            )

    def _rows(self, table: Table, labelled: bool, quoting: bool | None) -> list[Row]:
        """Return the rows of a classifier's table, with each list of tokens or of labels as a list."""
        rows = list(table.rows("skip" if labelled else "rows", quoting))
        if labelled and self.task == "multilabel":
            rows = self._with_lists(rows)
        for place, cells in rows:
            if not self.literal and table.format in ("csv", "tsv"):
                cells[:2] = [text and (printed_list(text, place) or text) for text in cells[:2]]
            elif not labelled and table.found[1]:  # a second text that is null
                cells[1] = cells[1] or ""
        return rows

    def _with_lists(self, rows: list[Row]) -> list[Row]:
        """Give each row a list of its labels. They may come as flags: in a column each, or in one list."""
        if isinstance(names := self.label_column, list):
            flags = missing.Unlabelled(
                self.unlabelled, (missing.spelling(c[-1]) for _, c in rows), ["0", "1"]
            )
            rows = flags.filter(rows, self.name)
            return [(place, [*cells[:2], flagged(names, cells[2:], place)]) for place, cells in rows]
        separators = self.label_separators
        lists = [
            labels_in(list_in(cells[2], place, sets=not separators), separators) for place, cells in rows
        ]
        if are_flags(lists):
            lists = [flagged(count(), own, place) for own, (place, _) in zip(lists, rows, strict=True)]
        # A marker is an empty cell, unless it also occurs in a list of several labels.
        markers = (
            set() if self.unlabelled == [] else missing.MARKERS.difference(*(o for o in lists if len(o) > 1))
        )
        return [
            (place, [*cells[:2], [] if set(own) <= markers else own])
            for (place, cells), own in zip(rows, lists, strict=True)
            if ",".join(own) not in (self.unlabelled or ())
        ]

    def _label(self, cell: Cell, place: str, known: KnownLabels) -> Any:
        if self.task == "regression":
            return score_in(cell, place)
        if self.task == "multilabel":
            return tuple(sorted({known.find(label, place) for label in labels_in(cell)}))
        return known.find(one_label_in(cell, place), place)


def _respelled(label: Any, usual: dict[str, str]) -> Any:
    return usual[label] if isinstance(label, str) else tuple(sorted({usual[own] for own in label}))
