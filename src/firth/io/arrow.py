"""Parquet files, and the Arrow files in which the `datasets` library saves a data set."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from firth.core.errors import FirthError
from firth.core.extras import require
from firth.io.unpacking import Part, seekable, suffix_of

Batches = Callable[[list[str]], Iterator[Any]]  # takes column names, and yields batches of rows


class ArrowRow(NamedTuple):
    """A row that stays in its record batch, so that it can be written again with exactly its types."""

    batch: Any
    at: int


def kind_of(part: Part) -> str | None:
    """Return "Arrow" for an Arrow stream, "Parquet" for a Parquet file, and otherwise None."""
    if suffix_of(part.name) == ".arrow" and part.head.startswith(b"\xff\xff\xff\xff"):
        return "Arrow"
    return "Parquet" if part.head.startswith(b"PAR1\x15") else None


@contextmanager
def open_table(part: Part) -> Iterator[tuple[Any, Batches]]:
    """Open a table, and yield its schema and a function that reads the chosen columns."""
    parquet = require("pyarrow.parquet", "parquet", f"Reading {part.name}")
    import pyarrow

    kind = kind_of(part) or "Parquet"
    try:
        with seekable(part) as file:
            if kind == "Arrow":
                stream = pyarrow.ipc.open_stream(file)
                yield stream.schema, lambda names: (batch.select(names) for batch in stream)
            else:
                table = parquet.ParquetFile(file)
                yield table.schema_arrow, lambda names: table.iter_batches(1024, columns=names)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise FirthError(f"Cannot read {part.name} as {kind}: {error} Fetch it again.") from error


def class_names(schema: Any) -> dict[str, list[str]]:
    """Return the class names of each column that `datasets` wrote as a `ClassLabel` or a list of them."""
    found = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError):  # another tool wrote the file
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(inner, Mapping) and inner.get("_type") == "ClassLabel":
                found[column] = list(map(str, inner["names"]))
    return found


def named(value: Any, names: list[str]) -> Any:
    """Replace the number of a class with its name. The -1 of an unlabelled row stays as it is."""
    if isinstance(value, list):
        return [named(item, names) if item in range(len(names)) else None for item in value]
    return names[value] if isinstance(value, int) and 0 <= value < len(names) else value
