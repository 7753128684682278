"""The chosen columns of a table: JSON Lines, CSV, TSV or Parquet. Corpora and labelled data both come this way."""

import functools
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from firth.core.errors import FirthError
from firth.core.extras import require
from firth.core.reading import lines_of, text_blocks
from firth.core.unpacking import Part, seekable
from firth.corpus.delimited import HEAD_LINES, evident_separator, find_header, looks_like_table, read_rows

log = logging.getLogger(__name__)

FORMATS = ("auto", "text", "jsonl", "csv", "tsv", "parquet")
TEXT_NAMES = (
    "text",
    "sentence",
    "content",
    "body",
    "document",
    "article",
    "paragraph",
    "review",
    "comment",
    "正文",
    "文本",
    "内容",
)
_SUFFIXES = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
}
_NEVER_TEXT = re.compile(r"(.*_)?(id|url|label|date)s?", re.IGNORECASE)
_UNFIT = re.compile("[\0\ud800-\udfff]")

Row = tuple[str, list[str | None]]  # where it is, and a value for each column


class Column(NamedTuple):
    setting: str
    given: str | int | None  # a name, or in a CSV or TSV with no header, a number from 1
    evident: Sequence[str]  # the names to look for otherwise, the likeliest first
    required: bool = True

    def find(self, names: Sequence[str]) -> int | None:
        if isinstance(self.given, int):
            return None
        if self.given in names:
            return names.index(self.given)
        folded = [name.strip().casefold() for name in names]
        wanted = self.evident if self.given is None else [str(self.given).strip().casefold()]
        return next((folded.index(name) for name in wanted if name in folded), None)

    @property
    def needed(self) -> bool:
        return self.required or self.given is not None


class Content:
    """A part of a file, in its format. Its `blocks` or its `rows` can be read, once."""

    def __init__(self, part: Part, encoding: str, format: str, columns: Sequence[Column]) -> None:
        self.part, self.name, self.columns = part, part.name, columns
        self.format = "parquet" if part.head.startswith(b"PAR1\x15") else format
        self.blocks = text_blocks(part, encoding, "data.encoding")
        if self.format == "auto":
            self.format = _SUFFIXES.get(part.suffix) or self._evident_format()

    def rows(self) -> Iterator[Row]:
        if self.format == "parquet":
            return self._parquet()
        lines = lines_of(self.blocks, self.name)
        return (
            records(self._objects(lines), self.name, self.columns)
            if self.format == "jsonl"
            else self._delimited(lines)
        )

    def _evident_format(self) -> str:
        first = next(self.blocks)
        self.blocks = chain([first], self.blocks)
        if re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', first):
            return "jsonl"
        if any(column.given is not None for column in self.columns):
            return "csv"
        return "csv" if looks_like_table(first, self._is_header) else "text"

    def _is_header(self, cells: list[str]) -> bool:
        found = zip(self.columns, _places(cells, self.columns), strict=True)
        return all(place is not None for column, place in found if column.needed)

    def _delimited(self, lines: Iterator[str]) -> Iterator[Row]:
        head = list(islice(lines, HEAD_LINES))
        if not "".join(head).strip():
            return
        places: list[int | None]
        if header := find_header(head, self._is_header):
            skip, separator, names = header[0] + 1, *header[1:]
            separator = "\t" if len(names) == 1 and self.format == "tsv" else separator
            places, width = _locate(names, self.name, self.columns), len(names)
        else:
            skip, separator, width = 0, "\t" if self.format == "tsv" else evident_separator(head), None
            names = [
                name[:30] for name in next(line for line in head if line.strip()).strip().split(separator)
            ]
            numbers: list[Any] = [column.given for column in self.columns]
            if not all(isinstance(c.given, int) and c.given > 0 for c in self.columns if c.needed):
                _locate(names, self.name, self.columns, " With no header, give its number, from 1.")
            places = [number - 1 if isinstance(number, int) else None for number in numbers]
        for line, cells in read_rows(chain(head[skip:], lines), self.name, skip + 1, separator, width):
            if any(place is not None and place >= len(cells) for place in places):
                raise FirthError(f"{self.name} has only {len(cells)} column(s). Choose among those.")
            yield f"{self.name}, line {line}", [None if place is None else cells[place] for place in places]

    def _objects(self, lines: Iterator[str]) -> Iterator[tuple[str, Any]]:
        for number, line in enumerate(lines, 1):
            if not (line := line.lstrip("\ufeff")).strip():
                continue
            whole = line.lstrip().startswith("[")  # one JSON list, which must fit in memory
            try:
                value = json.loads(line + "".join(lines) if whole else line)
            except FirthError:
                raise
            except (ValueError, RecursionError) as error:
                number += getattr(error, "lineno", 1) - 1 if whole else 0
                raise FirthError(
                    f"{self.name}, line {number}, is not JSON ({getattr(error, 'msg', 'too deep or long')}). "
                    "Put one object on each line, or set data.format=text."
                ) from error
            if whole:
                yield from ((f"item {at}", item) for at, item in enumerate(value, 1))
            else:
                yield f"line {number}", value

    def _parquet(self) -> Iterator[Row]:
        parquet = require("pyarrow.parquet", "parquet", f"Reading {self.name}")
        import pyarrow

        try:
            with seekable(self.part) as file:
                table = parquet.ParquetFile(file)
                names = table.schema_arrow.names
                kinds = {field.name: str(field.type) for field in table.schema_arrow}
                others = [
                    name for name in names if not re.match("u?int|float|double|bool|time|date", kinds[name])
                ]
                chosen = _choose(names, others, self.name, self.columns)
                batches = table.iter_batches(1024, columns=list(dict.fromkeys(filter(None, chosen))))
                for number, row in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
                    yield _row(row, chosen, f"{self.name}, row {number}")
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise FirthError(f"Cannot read {self.name} as Parquet: {error} Fetch it again.") from error


def records(objects: Iterable[tuple[str, Any]], name: str, columns: Sequence[Column]) -> Iterator[Row]:
    """From mappings, each with its place. The first one decides the columns."""
    chosen = None
    for place, value in objects:
        value = {"text": value} if isinstance(value, str) else value
        if not isinstance(value, Mapping):
            raise FirthError(f'{name}, {place}, is not an object such as {{"text": "..."}}. Mend it.')
        others = [] if chosen else [key for key, own in value.items() if not isinstance(own, int | float)]
        chosen = chosen or _choose(list(value), others, name, columns)
        yield _row(value, chosen, f"{name}, {place}")


def _choose(names: list[str], others: list[str], source: str, columns: Sequence[Column]) -> list[str | None]:
    """If all the columns but one hold numbers, that one of the `others` is evidently the text."""
    if len(columns) == len(others) == 1 and columns[0].given is None and not _NEVER_TEXT.fullmatch(others[0]):
        columns = [columns[0]._replace(evident=[*columns[0].evident, others[0].strip().casefold()])]
    return [None if at is None else names[at] for at in _locate(names, source, columns)]


def _places(names: list[str], columns: Sequence[Column]) -> list[int | None]:
    """No cell serves two columns."""
    places: list[int | None] = []
    for column in columns:
        places.append(column.find(["" if at in places else name for at, name in enumerate(names)]))
    return places


def _locate(names: list[str], source: str, columns: Sequence[Column], hint: str = "") -> list[int | None]:
    places = _places(names, columns)
    for column, place in zip(columns, places, strict=True):
        if place is None and column.needed:
            wanted = repr(column.evident[0] if column.given is None else column.given)
            listed = ", ".join(map(repr, names[:20]))
            raise FirthError(f"{source} has no column {wanted}, only {listed}. Set {column.setting}.{hint}")
    _announce(tuple(names[place] for place in places if place is not None))
    return places


@functools.lru_cache(maxsize=1)  # a corpus has many files, and is read more than once
def _announce(chosen: tuple[str, ...]) -> None:
    log.info("Reading the column(s) %s", ", ".join(map(repr, chosen)))


def _row(record: Mapping[str, Any], chosen: list[str | None], place: str) -> Row:
    values: list[str | None] = []
    for name in chosen:
        if name is not None and name not in record:
            raise FirthError(f"{place}, has no {name!r}. Add it, with null if it has no value.")
        value = None if name is None else record[name]
        if isinstance(value, bool | int | float):
            value = None if value != value else json.dumps(value).removesuffix(".0")
        if value is not None and (not isinstance(value, str) or _UNFIT.search(value)):
            raise FirthError(
                f"{place}, has something other than text under {name!r}. Mend it, or choose another column."
            )
        values.append(value)
    return place, values
