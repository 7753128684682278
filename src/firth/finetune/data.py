"""The source of labelled examples, which reads them from files and holds them in memory."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from firth.core import checks
from firth.core.errors import FirthError
from firth.corpus.ready import printed_list
from firth.corpus.sources import Files
from firth.finetune import unlabelled as missing
from firth.finetune.columns import label_columns, text_columns
from firth.finetune.examples import Example, KeptAndHeld, Table, hold_out_by_label, hold_out_groups, text_of
from firth.finetune.labels import KnownLabels, flagged, label_lists, list_in, merge_spellings, report_labels
from firth.finetune.squad import START_NAMES, read_questions
from firth.finetune.tagged import DOCUMENT_NAMES, SENTENCE_NAMES, read_tagged
from firth.finetune.tasks import has_no_classes, task_of_labels, task_of_lists
from firth.io.cache import short_hash
from firth.io.locations import Paths
from firth.io.split_files import files_by_split, report_unused, splits_named
from firth.io.tables import Column, Row

log = logging.getLogger(__name__)

# The settings that decide how a table is read, apart from its columns.
READING = ("unlabelled", "label_separators", "detect_layout", "class_names", "keep_whitespace", "literal")
_TOTALS = ("total", "grand total", "sum", "mean", "average", "合计")


class Examples(NamedTuple):
    train: list[Example]
    val: list[Example]
    test: list[Example]
    fingerprint: str

    @property
    def repeated(self) -> dict[str, tuple[int, int]]:
        """Return, for each held-out split, how many of its rows repeat a training text, and its size."""
        seen, splits = {row.texts for row in self.train}, {"val": self.val, "test": self.test}
        return {name: (sum(row.texts in seen for row in rows), len(rows)) for name, rows in splits.items()}


class Labelled(Files):
    """Labelled examples in files. A fine-tuned model takes this in place of a `Corpus`.

    Args:
        path, encoding, **settings: The arguments of `Files`. A folder may have files named train, dev and test.
        pair_column, label_column: The columns of the second text and the label, found by their usual names by
            default. A list of label columns has a 0 or a 1 in each.
        sentence_column, start_column: The columns of a tagged word's sentence id and of an answer's offset.
        val_fraction, test_fraction: The share of the examples to hold out, if that split has no files.
        merge_labels: Whether labels that differ only in letter case, or as 1 and 1.0 do, are one class.
        unlabelled: The labels whose rows are left out. By default, markers such as NA are refused.
        label_separators: The characters between the labels of a row: by default a comma, a semicolon or a bar.
        detect_layout: Whether to recognise headers, numbering and the like, and to refuse a doubtful layout.
        class_names: Whether to read a `ClassLabel` of the `datasets` library by name instead of by number.
        keep_whitespace: Whether to keep the line breaks within a text.
    """

    task = "classes"
    numbered = _test_was_found = False
    merge_labels = detect_layout = class_names = keep_whitespace = True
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
        """Set the task, which decides the form of an `Example`. If `numbered`, an index may stand for a label."""
        if task != self.task:
            vars(self).pop("store", None)
        self.task, self.numbered = task, numbered

    def evident_task(self) -> str:
        """Return the task of a classifier for these labels, or refuse labels that allow two."""
        if type(self).read is not Labelled.read:  # a subclass with its own reader has no cells to inspect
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
        """Return whether any row of a split has a label. A benchmark's test file often has none."""
        try:
            if self.task in ("tags", "answers"):
                return any(example.label and set(example.label) != {"_"} for example in self.read(split, []))
            tables = self.contents(split, self.columns())
            labels = {missing.spelling(cells[2]) for table in tables for _, cells in table.rows()}
        except FirthError:
            list(self.read(split, labelled=False))  # raises again if the error was not about the labels
            return False
        unlabelled = missing.Unlabelled(self.unlabelled, labels, None)
        return not all(label in unlabelled for label in labels)

    def columns(self, labelled: bool = True, labels: Sequence[str] | None = None) -> list[Column]:
        """Return the columns to read. For a held-out table, `labels` are those of the training data."""
        columns = text_columns(self.task, self.column, self.pair_column)
        if labelled:
            class_names = self.class_names if labels is None else labels
            columns += label_columns(self.task, self.label_column, class_names)

        def optional(setting: str, given: str | int | None, names: Sequence[str]) -> Column:
            return Column(setting, given, names if self.detect_layout else (), required=False)

        if self.task == "tags":
            columns.append(optional("the document's id", None, DOCUMENT_NAMES))
            columns.append(optional("data.sentence_column", self.sentence_column, SENTENCE_NAMES))
        elif self.task == "answers" and labelled:
            columns.append(optional("data.start_column", self.start_column, START_NAMES))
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
            train = merge_spellings(train, self.label_counts(train))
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
        splits = train, held["val"], held["test"]
        return Examples(*splits, self._fingerprint_of(*splits))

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

    def _hold_out(self, rows: list[Example], fraction: float, split: str) -> KeptAndHeld:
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
        """Yield the examples of a split. If `labelled` is false, every row gives one, even an empty row.

        If `labels` is given, a classifier refuses any other label. `quoting` is as in `Content.rows`.
        """
        if not labelled and self.task not in ("tags", "answers"):
            yield from (Example(texts, "") for texts, _ in self.records(split, quoting))
            return
        columns, names = self.columns(labelled, labels), []
        rows: list[Row] = []
        for table in self.contents(split, columns):
            names.append(table.name)
            if self.task == "tags":
                yield from read_tagged(table, columns, labelled, self.detect_layout)
            elif self.task == "answers":
                yield from read_questions(table, columns, labelled, self.detect_layout, trains=labels is None)
            else:
                rows += self._rows(table, quoting)
        if split == "train" and labels is None and labelled and self.detect_layout:
            self._refuse_held_out_files(names)

        known = KnownLabels(labels, self.merge_labels, self.numbered)
        if labelled and self.task != "multilabel":
            found = (missing.spelling(cells[-1]) for _, cells in rows)
            rows = missing.Unlabelled(self.unlabelled, found, labels).filter(rows, ", ".join(names[:3]))
        for place, (first, second, label) in rows:
            yield Example(self._texts(first, second), known.parse(self.task, label, place))

    def records(
        self, split: str = "train", quoting: bool | None = None
    ) -> Iterator[tuple[tuple[str, ...], Any]]:
        """Yield the texts of each row of a classifier's table, with the whole record. Labels are not read."""
        for table in self.contents(split, self.columns(labelled=False)):
            table.whole = True
            if table.is_plain_text():
                lines = (line.removesuffix("\n") for line in table.text.read(by_line=True))
                yield from ((self._texts(line, None), {"text": line}) for line in lines)
                continue
            for place, (first, second, record) in table.rows("rows", quoting):
                first, second = self._parsed([first, second], table, place)
                yield self._texts(first, second or "" if any(table.found[1:2]) else second), record

    def _texts(self, first: Any, second: Any) -> tuple[str, ...]:
        return tuple(
            text_of(cell, self.keep_whitespace) for cell in ([first] if second is None else [first, second])
        )

    def _parsed(self, texts: list[Any], table: Table, place: str) -> list[Any]:
        """Return the cells, with each printed list of tokens as a list."""
        if self.literal or table.format not in ("csv", "tsv"):
            return texts
        return [(printed_list(text, place) or text) if text else text for text in texts]

    def _refuse_held_out_files(self, names: list[str]) -> None:
        """Refuse an archive or a nested folder that has test data beside its training data."""
        given = getattr(self, "path", None) or []

        def is_held_out(name: str) -> bool:
            relative = (name.removeprefix(root) for root in given if name.startswith(root))
            return splits_named(next(relative, Path(name).name))[:1] in (["val"], ["test"])

        if len(names) > 1 and (held_out := list(filter(is_held_out, names))):
            raise FirthError(
                f"{held_out[0]} would be trained on: only a local folder with a file named train is divided. "
                "Unpack the files into one, or set data.path, data.val_path and data.test_path. To train on all of "
                "them, set data.detect_layout=false."
            )

    def _rows(self, table: Table, quoting: bool | None) -> list[Row]:
        """Return the rows of a classifier's table, with each list of tokens or of labels as a list."""
        rows = list(table.rows("skip", quoting))
        for place, cells in (rows := self._with_lists(rows) if self.task == "multilabel" else rows):
            cells[:2] = self._parsed(cells[:2], table, place)
        return rows

    def _with_lists(self, rows: list[Row]) -> list[Row]:
        """Return the rows with a list of labels in each. The labels may be flags, in one list or a column each."""
        if isinstance(names := self.label_column, list):
            flags = (missing.spelling(cells[-1]) for _, cells in rows)
            rows = missing.Unlabelled(self.unlabelled, flags, ["0", "1"]).filter(rows, self.name)
            return [(place, [*cells[:2], flagged(names, cells[2:], place)]) for place, cells in rows]
        lists = label_lists([(place, cells[2]) for place, cells in rows], self.label_separators)
        # A marker such as NA means an empty cell, unless it also occurs in a list of several labels.
        among_several = {label for labels in lists if len(labels) > 1 for label in labels}
        markers = set() if self.unlabelled == [] else missing.MARKERS - among_several
        return [
            (place, [*cells[:2], [] if set(labels) <= markers else labels])
            for (place, cells), labels in zip(rows, lists, strict=True)
            if ",".join(labels) not in (self.unlabelled or ())
        ]
