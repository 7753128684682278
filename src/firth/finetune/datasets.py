"""Labelled data from the `datasets` library."""

from collections.abc import Iterator, Sequence
from typing import Any

from firth.core import checks
from firth.corpus.huggingface import HuggingFaceDataset
from firth.finetune import unlabelled as missing
from firth.finetune.data import Labelled
from firth.io.arrow import named
from firth.io.cache import short_hash
from firth.io.tables import Column, Empty, Row, records

# The keys of the `data` section that go to a `LabelledDataset`, and not to its `HuggingFaceDataset`.
OWN_KEYS = ("val_fraction", "test_fraction", "unlabelled", "label_separators", "detect_layout")


class _Split:
    format = "jsonl"

    def __init__(self, name: str, table: Any, columns: list[Column]) -> None:
        self.name, self.table, self.columns = name, table, columns
        self.found: list[str | None] = []
        self.whole = False

    def is_plain_text(self) -> bool:
        return False

    def rows(self, empty: Empty = "skip", quoting: bool | None = True) -> Iterator[Row]:
        return records(self._with_names(), self.name, self.columns, self.found, self.whole)

    def _with_names(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the rows, with the number of each `ClassLabel` replaced by its name. A negative one has no name."""
        features = {key: getattr(own, "feature", own) for key, own in self.table.features.items()}
        names = {key: feature.names for key, feature in features.items() if hasattr(feature, "names")}
        for number, row in enumerate(self.table, 1):
            yield f"row {number}", row | {key: named(row[key], own) for key, own in names.items()}


class LabelledDataset(Labelled):
    """The examples of `data=huggingface`. The arguments other than `dataset` are those of `Labelled`."""

    def __init__(
        self,
        dataset: HuggingFaceDataset,
        val_fraction: float = 0.1,
        test_fraction: float = 0.0,
        unlabelled: Sequence[object] | None = None,
        label_separators: str | None = None,
        detect_layout: bool = True,
    ) -> None:
        self.dataset, self.name = dataset, dataset.name
        self.column, self.pair_column = dataset.column, dataset.pair_column
        self.label_column = dataset.label_column
        self.keep_whitespace = dataset.keep_whitespace is not False
        self.unlabelled, self.label_separators = missing.checked(unlabelled), label_separators
        self.detect_layout = checks.flag("data.detect_layout", detect_layout)
        self._set_shares(val_fraction, test_fraction)

    def describe(self) -> dict[str, Any]:
        return self.dataset.describe() | {key: getattr(self, key) for key in OWN_KEYS}

    @property
    def splits(self) -> list[str]:
        return self.dataset.splits

    def contents(self, split: str, columns: list[Column], files: object = None) -> Iterator[Any]:
        yield _Split(self.name, self.dataset.tables[split], columns)

    def fingerprint(self) -> str:
        return self.store.fingerprint

    def _fingerprint_of(self, *splits: object) -> str:
        return short_hash(*splits)
