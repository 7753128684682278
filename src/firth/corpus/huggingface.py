"""A data set of the `datasets` library as a source of text."""

import hashlib
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, Self

from firth.core import checks
from firth.core.errors import FirthError, in_one_line
from firth.core.extras import require
from firth.corpus.passages import DOCUMENTS, Passage
from firth.corpus.sources import Reader, Source, as_line, cell_passages, cells_of, shard_count
from firth.io.cache import remembered
from firth.io.tables import TEXT_NAMES, Column, records


class HuggingFaceDataset(Source):
    """A data set of the `datasets` library.

    Args:
        path, subset: A name on the hub or a local folder, and the configuration if the data set has several.
        split, val_split, test_split: The names of the splits to train, validate and test on.
        column: The text column. By default, it is one with a usual name, such as "text".
        document, keep_whitespace: As in `TextFiles`.
        pair_column, label_column: The columns of the second text and the label, for fine-tuning only.
    """

    def __init__(
        self,
        path: str | Path,
        subset: str | None = None,
        *,
        split: str = "train",
        val_split: str | None = None,
        test_split: str | None = None,
        column: str | None = None,
        document: str = "line",
        pair_column: str | None = None,
        label_column: str | None = None,
        keep_whitespace: bool | None = None,
    ) -> None:
        if not path:
            raise FirthError("data=huggingface needs data.path: the name of a data set, or its folder.")
        self._datasets = require("datasets", "huggingface", "data=huggingface")
        local = Path(str(path)).expanduser()
        self.name, self.path = str(path), str(local.absolute() if local.exists() else path)
        self.subset, self.split, self.val_split, self.test_split = subset, split, val_split, test_split
        self.column, self.document = column, checks.choice("data.document", document, DOCUMENTS)
        self.pair_column, self.label_column = pair_column, label_column
        self.keep_whitespace = checks.optional_flag("data.keep_whitespace", keep_whitespace)
        self._names = {k: v for k, v in {"train": split, "val": val_split, "test": test_split}.items() if v}

    @property
    def splits(self) -> list[str]:
        return list(self._names)

    def passages(self, split: str = "train") -> Iterator[Passage]:
        return self._read(split, 0, None)

    def shards(self, split: str = "train") -> list[Reader]:
        if self.document != "line" or type(self).passages is not HuggingFaceDataset.passages:
            return super().shards(split)
        rows, count = len(self.tables[split]), shard_count(self.tables[split].data.nbytes)
        edges = sorted({part * rows // count for part in range(count + 1)})
        return [partial(self._read, split, start, stop) for start, stop in pairwise(edges)]

    def _read(self, split: str, start: int, stop: int | None) -> Iterator[Passage]:
        return cell_passages(
            self._cells(split, start, stop), self.name, self.document, bool(self.keep_whitespace)
        )

    def fingerprint(self) -> str:
        return self._digests[0]

    def cache_key(self) -> str:
        return self._digests[1]

    def for_tokenizer(self, uses_whitespace: bool) -> Self:
        self.fingerprint()  # so that the copy shares the loaded tables and their digests
        return super().for_tokenizer(uses_whitespace)

    @cached_property
    def _digests(self) -> tuple[str, str]:
        """A digest of the rows as single lines, and a digest of the unchanged rows."""
        tables = [self.tables[split] for split in self.splits]
        files = [Path(file["filename"]) for table in tables for file in table.cache_files]
        # The library's own fingerprint covers a slice such as "train[:10%]", and the files' status their content.
        settings = self.describe(), [table._fingerprint for table in tables]
        is_on_disk = all(table.cache_files for table in tables)
        both = remembered(files, settings, self._hash_rows) if is_on_disk else self._hash_rows()
        return both[:32].hex(), both[32:].hex()

    def _hash_rows(self) -> bytes:
        digest, exact = hashlib.sha256(self.document.encode()), hashlib.sha256()
        for split in self.splits:
            digest.update(f"\0{split}\0".encode())
            for cell in self._cells(split):
                digest.update((f"\0{cell!a}" if isinstance(cell, list) else as_line(cell)).encode())
                exact.update(f"{cell}\0".encode())
        return digest.digest() + exact.digest()

    @cached_property
    def tables(self) -> dict[str, Any]:
        try:
            if not any(Path(self.path, name).exists() for name in ("state.json", "dataset_dict.json")):
                load = partial(self._datasets.load_dataset, self.path, self.subset)
                return {split: load(split=name) for split, name in self._names.items()}
            found = self._datasets.load_from_disk(self.path)
        except Exception as error:  # the library and its clients raise many kinds of error
            raise FirthError(f"Cannot load the data set {self.name}: {in_one_line(error)}") from error
        found = found if isinstance(found, dict) else {"train": found}
        if missing := [name for name in self._names.values() if name not in found]:
            raise FirthError(
                f"{self.name} has no split {missing[0]!r}, only {', '.join(found)}. Choose among those."
            )
        return {split: found[name] for split, name in self._names.items()}

    def _cells(self, split: str, start: int = 0, stop: int | None = None) -> Iterator[Any]:
        if self.pair_column or self.label_column:
            raise FirthError("data.pair_column and data.label_column are for fine-tuning. Leave them out.")
        table = self.tables[split]
        chosen = table if stop is None else table.select(range(start, stop))
        rows = ((f"row {number}", row) for number, row in enumerate(chosen, start + 1))
        first = [("row 1", table[0])] if start else []  # the column is chosen by the first row
        column = Column("data.column", self.column, TEXT_NAMES)
        return cells_of(islice(records(chain(first, rows), self.name, [column]), len(first), None))
