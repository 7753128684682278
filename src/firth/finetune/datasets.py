"""Labelled data from the `datasets` library."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from firth.corpus.cache import short_hash
from firth.corpus.sources import HuggingFaceDataset
from firth.corpus.tables import Column, Row, records
from firth.finetune.data import Labelled


class _Split(NamedTuple):
    name: str
    table: Any
    columns: list[Column]
    format: str = "jsonl"

    def rows(self) -> Iterator[Row]:
        return records(self._with_names(), self.name, self.columns)

    def _with_names(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """A `ClassLabel` is stored as a number, which is negative where there is no label."""
        features = {key: getattr(own, "feature", own) for key, own in self.table.features.items()}
        names = {key: feature.names for key, feature in features.items() if hasattr(feature, "names")}
        for number, row in enumerate(self.table, 1):
            yield f"row {number}", row | {key: _named(row[key], own) for key, own in names.items()}


class LabelledDataset(Labelled):
    """`data=huggingface`, when the model is fine-tuned. The settings are explained in its file in `conf/data/`."""

    def __init__(
        self, dataset: HuggingFaceDataset, val_fraction: float = 0.1, test_fraction: float = 0.0
    ) -> None:
        self.dataset, self.name = dataset, dataset.name
        self.column, self.pair_column, self.label_column = (
            dataset.column,
            dataset.pair_column,
            dataset.label_column,
        )
        self._set_shares(val_fraction, test_fraction)

    def describe(self) -> dict[str, Any]:
        return self.dataset.describe() | {
            "val_fraction": self.val_fraction,
            "test_fraction": self.test_fraction,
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


def _named(value: Any, names: list[str]) -> Any:
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    return None if value is None or value < 0 else names[value]
