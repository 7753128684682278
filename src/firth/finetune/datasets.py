"""Labelled data from the `datasets` library."""

from collections.abc import Iterator, Sequence
from typing import Any

from firth.core import checks
from firth.corpus.sources import HuggingFaceDataset
from firth.finetune import unlabelled as missing
from firth.finetune.data import Labelled
from firth.io.arrow import named
from firth.io.cache import short_hash
from firth.io.tables import Column, Empty, Row, records

OWN_KEYS = ("val_fraction", "test_fraction", "unlabelled", "label_separators", "detect_layout")
"""The keys of `data` that a `LabelledDataset` takes, beside those of its data set."""


class _Split:
    format = "jsonl"

    def __init__(self, name: str, table: Any, columns: list[Column]) -> None:
        self.name, self.table, self.columns = name, table, columns
        self.found: list[str | None] = []

    def rows(self, empty: Empty = "skip", quoting: bool | None = True) -> Iterator[Row]:
        return records(self._with_names(), self.name, self.columns, self.found)

    def _with_names(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """A `ClassLabel` is stored as a number, which is negative where there is no label."""
        features = {key: getattr(own, "feature", own) for key, own in self.table.features.items()}
        names = {key: feature.names for key, feature in features.items() if hasattr(feature, "names")}
        for number, row in enumerate(self.table, 1):
            yield f"row {number}", row | {key: named(row[key], own) for key, own in names.items()}


class LabelledDataset(Labelled):
    """`data=huggingface`, when the model is fine-tuned. The settings are explained in its file in `conf/data/`."""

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
        self.column, self.pair_column, self.label_column = (
            dataset.column,
            dataset.pair_column,
            dataset.label_column,
        )
        self.keep_whitespace = dataset.keep_whitespace is not False
        self.unlabelled, self.label_separators = missing.checked(unlabelled), label_separators
        self.detect_layout = checks.flag("data.detect_layout", detect_layout)
        self._set_shares(val_fraction, test_fraction)

    def describe(self) -> dict[str, Any]:
        return self.dataset.describe() | {
            "val_fraction": self.val_fraction,
            "test_fraction": self.test_fraction,
            "unlabelled": self.unlabelled,
        }

    @property
    def splits(self) -> list[str]:
        return self.dataset.splits

    def contents(self, split: str, columns: list[Column]) -> Iterator[Any]:
        yield _Split(self.name, self.dataset.tables[split], columns)

    def fingerprint(self) -> str:
        return short_hash(*self.store[:3])

    def _fingerprint_of(self, *splits: object) -> str:
        return short_hash(*splits)
