"""Writes the records of a table again, with results beside them, as CSV, TSV, JSON Lines or Parquet."""

import base64
import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from firth.core.errors import FirthError, in_one_line
from firth.core.extras import require
from firth.io.arrow import ArrowRow
from firth.io.atomic import atomic_file
from firth.io.tables import distinct_names

SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
# A spreadsheet would run a cell that starts in one of these ways, unless it is a number.
_FORMULA = re.compile(r"(?![-+]?[\d.,]+(?:[eE][-+]?\d+)?%?\Z)(?:\s*[-=+@]|[\t\r])")

Record = Mapping[str, Any] | ArrowRow
Write = Callable[[Sequence[Record], Sequence[Sequence[Any]]], None]  # takes records, and the results of each


class TableWriter:
    """A table to write. `survey` must see every record first, since JSON records may differ in their keys.

    Args:
        path: The file, whose suffix chooses the format.
        results: The name of each column of results, with an example of its values.
    """

    def __init__(self, path: Path, results: Mapping[str, Any]) -> None:
        self.path, self.results, self.format = path, results, SUFFIXES.get(path.suffix.lower(), "jsonl")
        self.names: dict[str, None] = {}  # of the records' own columns
        self._schema: Any = None
        if self.format == "parquet":
            self._parquet = require("pyarrow.parquet", "parquet", f"Writing {path.name}")
            self._arrow = require("pyarrow", "parquet", f"Writing {path.name}")
            self._schema = self._arrow.schema([])

    def survey(self, records: Sequence[Record]) -> None:
        """Take note of the columns of some records, and for Parquet also of their types."""
        for record in records:
            self.names |= dict.fromkeys(record.batch.schema.names if isinstance(record, ArrowRow) else record)
        if self._schema is not None:
            with self._with_one_type_in_each_column():
                schemas = [self._schema, *(table.schema for table in self._tables(records))]
                self._schema = self._arrow.unify_schemas(schemas, promote_options="permissive")

    @contextmanager
    def opened(self) -> Iterator[Write]:
        """Yield a function that appends rows. The file appears only when the block ends without an error."""
        names = distinct_names([*self.names, *self.results])[len(self.names) :]
        opener = {"jsonl": self._json_lines, "parquet": self._parquet_file}.get(self.format, self._delimited)
        with atomic_file(self.path) as file, opener(file, names) as write:
            yield write

    @contextmanager
    def _json_lines(self, file: BinaryIO, names: list[str]) -> Iterator[Write]:
        def write(records: Sequence[Record], results: Sequence[Sequence[Any]]) -> None:
            for record, own in zip(_mappings(records), results, strict=True):
                line = _json({**record, **dict(zip(names, own, strict=True))})
                file.write(f"{line}\n".encode(errors="backslashreplace"))

        yield write

    @contextmanager
    def _delimited(self, file: BinaryIO, names: list[str]) -> Iterator[Write]:
        """A vector takes one column for each of its numbers."""

        def write_rows(rows: Iterable[Iterable[Any]]) -> None:
            text, dialect = io.StringIO(), "excel-tab" if self.format == "tsv" else "excel"
            csv.writer(text, dialect).writerows(rows)
            file.write(text.getvalue().encode(errors="backslashreplace"))

        def write(records: Sequence[Record], results: Sequence[Sequence[Any]]) -> None:
            write_rows(
                [*(_cell(record.get(name)) for name in self.names), *_cells(own)]
                for record, own in zip(_mappings(records), results, strict=True)
            )

        header = list(self.names)
        for name, example in zip(names, self.results.values(), strict=True):
            header += [f"{name}_{at}" for at in range(len(example))] if _is_vector(example) else [name]
        write_rows([map(_cell, distinct_names(header))])
        yield write

    @contextmanager
    def _parquet_file(self, file: BinaryIO, names: list[str]) -> Iterator[Write]:
        arrow, own_schema = self._arrow, self._schema.remove_metadata()
        types = [arrow.array([_listed(example)]).type for example in self.results.values()]
        fields = [*own_schema, *map(arrow.field, names, types)]
        # The metadata holds pandas' index and types, and the names of the classes of a `datasets` table.
        schema = arrow.schema(fields, self._schema.metadata)

        def write(records: Sequence[Record], results: Sequence[Sequence[Any]]) -> None:
            tables = [own_schema.empty_table(), *self._tables(records)]
            own = arrow.concat_tables(tables, promote_options="permissive").columns
            columns = ([_listed(row[at]) for row in results] for at in range(len(names)))
            writer.write_table(arrow.table([*own, *map(arrow.array, columns, types)], schema=schema))

        with self._with_one_type_in_each_column(), self._parquet.ParquetWriter(file, schema) as writer:
            yield write

    def _tables(self, records: Sequence[Record]) -> Iterator[Any]:
        for batch, run in _runs(records):
            if batch is not None:
                yield self._arrow.table(batch.take([row.at for row in run]))
            else:
                names = dict.fromkeys(name for record in run for name in record)
                yield self._arrow.table({name: [record.get(name) for record in run] for name in names})

    @contextmanager
    def _with_one_type_in_each_column(self) -> Iterator[None]:
        try:
            yield
        except (self._arrow.ArrowException, OverflowError, UnicodeError) as error:
            raise FirthError(
                "The input's columns do not fit Parquet, which needs one type in each "
                f"({in_one_line(error)[:200]}). Write a .jsonl file instead."
            ) from error


def _runs(records: Sequence[Record]) -> Iterator[tuple[Any, list[Any]]]:
    """Yield each run of rows from one Arrow batch with that batch, and each run of mappings with None."""
    for key, run in groupby(records, lambda record: isinstance(record, ArrowRow) and id(record.batch)):
        own: list[Any] = list(run)
        yield own[0].batch if key else None, own


def _mappings(records: Sequence[Record]) -> Iterator[Mapping[str, Any]]:
    for batch, run in _runs(records):
        if batch is None:
            yield from run
        else:
            yield from map(_plain, batch.take([row.at for row in run]).to_pylist())


def _plain(value: Any) -> Any:
    """Return a value of Arrow in a form that JSON holds. pandas uses NaN for an empty cell."""
    if isinstance(value, dict):
        return {name: _plain(own) for name, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def _is_vector(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1


def _listed(value: Any) -> Any:
    """Return a matrix as a list of vectors, which Arrow can convert."""
    return list(value) if isinstance(value, np.ndarray) and value.ndim > 1 else value


def _json(value: object) -> str:
    return json.dumps(
        value, ensure_ascii=False, default=lambda own: own.tolist() if hasattr(own, "tolist") else str(own)
    )


def _cells(results: Sequence[Any]) -> Iterator[Any]:
    for value in results:
        yield from value.astype(str).tolist() if _is_vector(value) else [_cell(value)]


def _cell(value: Any) -> Any:
    if isinstance(value, list | Mapping | np.ndarray | bool):
        return _json(value)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
