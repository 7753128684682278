"""Labelled texts, or pairs of texts, and their DataModule. They are held in memory."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from firth.core import checks, random
from firth.core.errors import FirthError, close_spellings
from firth.core.settings import construct, find_class, section
from firth.core.unpacking import is_hidden
from firth.corpus.cache import short_hash
from firth.corpus.locations import Paths
from firth.corpus.passages import normalise
from firth.corpus.ready import printed_list
from firth.corpus.sources import Files, one_line
from firth.corpus.tables import TEXT_NAMES, Column
from firth.finetune.labels import label_key, report_labels, usual_spellings
from firth.training.data import LABELS_NEED_A_CLASSIFIER, CorpusData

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
_FILE_NAMES = {"path": ("train",), "val_path": ("dev", "val", "valid", "validation"), "test_path": ("test",)}


class Example(NamedTuple):
    texts: tuple[str, ...]  # one or two
    label: str


class Examples(NamedTuple):
    train: list[Example]
    val: list[Example]
    test: list[Example]
    fingerprint: str


class Labelled(Files):
    """The settings are explained in `conf/data/labelled.yaml`. It stands where other models have a `Corpus`."""

    def __init__(
        self,
        path: Paths,
        encoding: str = "utf-8",
        *,
        pair_column: str | int | None = None,
        label_column: str | int | None = None,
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
        self.val_fraction = checks.number("data.val_fraction", val_fraction, below=1)
        self.test_fraction = checks.number("data.test_fraction", test_fraction, below=1 - val_fraction)
        if "test_path" in found and not settings.get("test_path") and not self._has_labels("test"):
            log.info("The test file has no labels, so it is left out")
            self.test_path = None
            del self.locations["test"]

    def _has_labels(self, split: str) -> bool:
        try:
            contents = self.contents(split, self._columns(labelled=True))
            return any(cells[2] for content in contents for _, cells in content.rows())
        except FirthError:
            list(self.read(split, labelled=False))  # any other fault stands
            return False

    def _columns(self, labelled: bool) -> list[Column]:
        first = Column("data.column", self.column, _FIRST_NAMES)
        second = Column("data.pair_column", self.pair_column, _SECOND_NAMES, required=False)
        label = Column("data.label_column", self.label_column, _LABEL_NAMES)
        return [first, second, label] if labelled else [first, second]

    @property
    def source(self) -> "Labelled":
        return self

    def fingerprint(self) -> str:
        unusual = [] if self.merge_labels else ["merge_labels"]
        return short_hash(super().fingerprint(), self.val_fraction, self.test_fraction, *unusual)

    @cached_property
    def store(self) -> Examples:
        train = list(self.read("train"))
        if self.merge_labels and self.rules > 1:
            usual = usual_spellings(example.label for example in train)
            train = [Example(texts, usual[label]) for texts, label in train]
        if len(labels := {example.label for example in train}) < 2:
            raise FirthError(
                f"{self.name} has {len(labels)} label(s), and a classifier needs 2. Check data.label_column."
            )
        if len(labels) == len(train) > 20:
            raise FirthError(f"Every row of {self.name} has a label of its own. Check data.label_column.")
        if not any(text.strip() for example in train for text in example.texts):
            raise FirthError(f"Every text of {self.name} is empty. Check data.column.")
        held = {split: list(self.read(split, sorted(labels))) for split in self.splits[1:]}
        for split, fraction in (("val", self.val_fraction), ("test", self.test_fraction)):
            if split not in held:
                train, held[split] = _hold_out(train, fraction, split)
        if len({len(example.texts) for rows in (train, *held.values()) for example in rows}) > 1:
            raise FirthError(
                f"Some tables of {self.name} have pairs of texts and some do not. Set data.pair_column."
            )
        report_labels(Counter(example.label for example in train))
        return Examples(train, held["val"], held["test"], self.fingerprint())

    def read(
        self, split: str, labels: Sequence[str] | None = None, labelled: bool = True
    ) -> Iterator[Example]:
        """With `labels`, any other is refused."""
        known = {label_key(label): label for label in labels or () if self.merge_labels}
        known |= {label: label for label in labels or ()}
        names = []
        for content in self.contents(split, self._columns(labelled)):
            names.append(Path(content.name).name)
            for place, (first, second, *rest) in content.rows():
                label = _one_label(rest[0], place) if labelled else ""
                label = known.get(label) or known.get(label_key(label), label)
                if labels is not None and label not in known:
                    hint = close_spellings(label, labels) or " Train on some examples of it."
                    raise FirthError(
                        f"{place}, has the label {label!r}, which the training data lacks.{hint}"
                    )
                texts = [first] if second is None else [first, second]
                if self.rules > 1 and content.format in ("csv", "tsv"):
                    texts = [printed_list(text, place) or text for text in texts]
                yield Example(tuple(map(_text, texts)), label)
        held_out = [name for name in names if _split_named(name) not in (None, "path")]
        if split == "train" and held_out and "path" in map(_split_named, names):
            log.warning(
                "Warning: %s is among the training data. Only a local folder is divided by the names of its "
                "files: unpack it, or set data.path, data.val_path and data.test_path.",
                " and ".join(held_out),
            )


class LabelledData(CorpusData):
    """Each epoch goes through the examples in a new order."""

    model_kind = "classifier"
    corpus: Any

    def __init__(self, corpus: Labelled, batch_size: int = 32, seed: int = 0) -> None:
        if not isinstance(corpus, Labelled):
            raise FirthError("A classifier needs labels. Use data=labelled.")
        super().__init__(corpus, 1, seed)  # type: ignore[arg-type]
        self.batch_size = checks.integer("loader.batch_size", batch_size)
        self._order: tuple[int, np.ndarray] = (-1, np.empty(0))

    @classmethod
    def make_corpus(cls, config: Mapping[str, Any], trust_code: bool) -> Labelled:
        if not issubclass(find_class("data", section(config, "data"), trust_code), Labelled):
            raise FirthError(LABELS_NEED_A_CLASSIFIER)
        if "tokenizer" in config:
            raise FirthError("A classifier has the tokenizer of the model in init_from. Leave tokenizer out.")
        return construct("data", config["data"], trust_code)

    @property
    def smallest_batch(self) -> float:
        return len(self.corpus.store.train) // self.steps_per_epoch

    @cached_property
    def label_counts(self) -> dict[str, int]:
        return dict(sorted(Counter(example.label for example in self.corpus.store.train).items()))

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.corpus.store.train) / self.batch_size)

    def counts(self) -> np.ndarray:
        return np.array(list(self.label_counts.values()))

    def train_batch(self, step: int) -> list[Example]:
        train, steps = self.corpus.store.train, self.steps_per_epoch
        epoch, index = divmod(step, steps)
        if self._order[0] != epoch:
            self._order = epoch, random.generator(self.seed, "order", epoch).permutation(len(train))
        return [
            train[row]
            for row in self._order[1][index * len(train) // steps : (index + 1) * len(train) // steps]
        ]

    def held_out_batches(self, stream: Any) -> list[list[Example]]:
        rows = sorted(stream, key=lambda example: sum(map(len, example.texts)))
        return [rows[start : start + self.batch_size] for start in range(0, len(rows), self.batch_size)]


def _text(cell: str | list[str] | None) -> str:
    return normalise(one_line(" ".join(cell) if isinstance(cell, list) else cell or "")).strip()


def _one_label(cell: str | list[str] | None, place: str) -> str:
    if isinstance(cell, list) and len(cell) > 1:
        raise FirthError(f"{place}, has {len(cell)} labels, and a classifier takes one for each row.")
    if not (label := normalise("".join(cell or "")).strip()):
        raise FirthError(f"{place}, has no label. Each row needs one.")
    return label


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


def _hold_out(rows: list[Example], fraction: float, split: str) -> tuple[list[Example], list[Example]]:
    """The same share of each label, for any seed. Each label keeps an example, and equal texts stay together."""
    room = {label: min(round(n * fraction), n - 1) for label, n in Counter(row.label for row in rows).items()}
    held = set()
    for row, copies in sorted(Counter(rows).items(), key=lambda item: short_hash(split, item[0].texts)):
        if room[row.label] >= copies:
            room[row.label] -= copies
            held.add(row)
    return [row for row in rows if row not in held], [row for row in rows if row in held]
