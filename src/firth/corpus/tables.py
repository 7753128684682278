"""The chosen columns of a table: JSON Lines, CSV, TSV or Parquet. Corpora and labelled data both come this way."""

import functools
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from firth.core.errors import FirthError
from firth.core.extras import require
from firth.core.reading import Text
from firth.core.unpacking import Part, seekable, suffix_of
from firth.corpus.delimited import HEAD_LINES, evident_separator, find_header, looks_like_table, read_rows

log = logging.getLogger(__name__)
_say = functools.lru_cache(maxsize=1)(log.log)  # a corpus has many files, and is read more than once

FORMATS = ("auto", "text", "jsonl", "csv", "tsv", "parquet")
_ENGLISH = ("text", "sentence", "content", "body", "document", "article", "paragraph", "review", "comment")
TEXT_NAMES = (*_ENGLISH, "正文", "文本", "内容")
_SUFFIXES = {".ndjson": "jsonl", ".json": "jsonl"} | {f".{format}": format for format in FORMATS[2:]}
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
_NEVER_TEXT = re.compile(r"(.*_)?(id|url|label|date)s?", re.IGNORECASE)
_NUMERIC_TYPE = re.compile("u?int|float|double|bool|time|date")
_RECORDS = "Choose another column, or if pandas wrote it, save it with orient='records'."
_UNFIT = re.compile("[\0\ud800-\udfff]")

Row = tuple[str, list[Any]]  # where it is, and for each column a text, a list of them, or None


class Column(NamedTuple):
    setting: str
    given: str | int | None  # a name, or in a CSV or TSV with no header, a number from 1
    evident: Sequence[str]  # the names to look for otherwise, the likeliest first
    required: bool = True
    nested: bool = False  # whether its cells may be objects, which then come as they are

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


def format_by_name(name: str) -> str | None:
    return _SUFFIXES.get(suffix_of(name))


class Content:
    """A part of a file, in its format. Its `text` or its `rows` can be read, once."""

    def __init__(self, part: Part, encoding: str, format: str, columns: Sequence[Column], rules: int) -> None:
        self.part, self.name, self.columns, self.rules = part, part.name, columns, rules
        self.format = "parquet" if part.head.startswith(b"PAR1\x15") else format
        self.text = Text(part, encoding)
        if self.format == "auto":
            self.format = format_by_name(part.name) or self._evident_format(self.text.start)

    def rows(self) -> Iterator[Row]:
        lines = self.text.read(by_line=True)
        if self.format in ("jsonl", "fasttext"):
            objects = self._objects(lines) if self.format == "jsonl" else _fasttext(lines)
            return records(objects, self.name, self.columns)
        return self._parquet() if self.format == "parquet" else self._delimited(lines)

    def _evident_format(self, start: str) -> str:
        first_line = re.split("[\r\n]", start.lstrip(), maxsplit=1)[0]
        lists = self.rules > 1 and re.search('[",]', first_line) and _json_list(first_line)
        if lists or re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', start):
            return "jsonl"
        if any(column.given is not None for column in self.columns):
            return "csv"
        if len(self.columns) > 1 and _FASTTEXT_LABEL.search(first_line):
            return "fasttext"
        table, prose = looks_like_table(start, self._is_header)
        if table and prose and self.rules > 1 and len(self.columns) == 1:
            _say(logging.WARNING, f"Warning: {self.name} is read as prose. For a table, set data.format=csv.")
            return "text"
        return "csv" if table else "text"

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
            names = [name[:30] for name in next(filter(str.strip, head)).strip().split(separator)]
            numbers: list[Any] = [column.given for column in self.columns]
            if not all(isinstance(c.given, int) and c.given > 0 for c in self.columns if c.needed):
                _locate(names, self.name, self.columns, " With no header, give its number, from 1.")
            places = [number - 1 if isinstance(number, int) else None for number in numbers]
        repeated = _plain(names) if header and len(names) > 1 and self.rules > 1 else [None]
        for line, cells in read_rows(chain(head[skip:], lines), self.name, skip + 1, separator, width):
            if repeated[:1] == _plain(cells[:1]) and repeated == _plain(cells):  # where files were joined
                continue
            if any(place is not None and place >= len(cells) for place in places):
                raise FirthError(f"{self.name} has only {len(cells)} column(s). Choose among those.")
            yield f"{self.name}, line {line}", [None if place is None else cells[place] for place in places]

    def _objects(self, lines: Iterator[str], at_start: bool = True) -> Iterator[tuple[str, Any]]:
        for number, line in enumerate(lines, 1):
            if not (line := line.lstrip("\ufeff")).strip():
                continue
            if whole := at_start and line.lstrip().startswith("["):  # one JSON list, which must fit in memory
                after = next(filter(str.strip, lines), "")
                if after and _json_list(line):  # or else a list of tokens on each line
                    yield from self._objects(chain([line, after], lines), at_start=False)
                    return
                line += after + "".join(lines)
            at_start = False
            try:
                value = json.loads(line)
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
                schema = table.schema_arrow
                others = [field.name for field in schema if not _NUMERIC_TYPE.match(str(field.type))]
                chosen = _choose(schema.names, others, self.name, self.columns)
                batches = table.iter_batches(1024, columns=list(dict.fromkeys(filter(None, chosen))))
                for number, row in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
                    yield _row(row, chosen, f"{self.name}, row {number}", self.columns)
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise FirthError(f"Cannot read {self.name} as Parquet: {error} Fetch it again.") from error


def records(objects: Iterable[tuple[str, Any]], name: str, columns: Sequence[Column]) -> Iterator[Row]:
    """From mappings, each with its place. The first one decides the columns."""
    chosen = None
    for place, value in objects:
        value = {"text": value} if isinstance(value, str | list) else value
        if not isinstance(value, Mapping):
            raise FirthError(f'{name}, {place}, is not an object such as {{"text": "..."}}. Mend it.')
        others = [] if chosen else [key for key, own in value.items() if not isinstance(own, int | float)]
        chosen = chosen or _choose(list(value), others, name, columns)
        yield _row(value, chosen, f"{name}, {place}", columns)


def _choose(names: list[str], others: list[str], source: str, columns: Sequence[Column]) -> list[str | None]:
    """If all the columns but one hold numbers, that one of the `others` is evidently the text."""
    if len(columns) == len(others) == 1 and columns[0].given is None and not _NEVER_TEXT.fullmatch(others[0]):
        columns = [columns[0]._replace(evident=[*columns[0].evident, others[0].strip().casefold()])]
    elif "tokens" in others:
        columns = [columns[0]._replace(evident=[*columns[0].evident, "tokens"]), *columns[1:]]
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
    _say(logging.INFO, f"Reading the column(s) {str([names[at] for at in places if at is not None])[1:-1]}")
    return places


def _plain(cells: list[str]) -> list[Any]:
    return [cell.strip('\ufeff" ').casefold() for cell in cells]


def _json_list(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(line), list)
    return False


def _fasttext(lines: Iterator[str]) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            labels, text = _FASTTEXT_LABEL.findall(line), _FASTTEXT_LABEL.sub("", line)
            yield f"line {number}", {"text": text, "label": labels[0] if len(labels) == 1 else labels}


def _row(record: Mapping[str, Any], chosen: list[str | None], place: str, columns: Sequence[Column]) -> Row:
    def text(value: Any) -> str | None:
        if isinstance(value, bool | int | float):
            return None if value != value else json.dumps(value).removesuffix(".0")
        if value is not None and not isinstance(value, str):
            raise FirthError(f"{place}, has something other than text under {name!r}. {_RECORDS}")
        if value and (unfit := _UNFIT.search(value)):
            raise FirthError(f"{place}, has {unfit[0]!a}, which is not a whole character. Mend that text.")
        return value

    values: list[Any] = []
    for name, column in zip(chosen, columns, strict=True):
        if name is not None and name not in record:
            raise FirthError(f"{place}, has no {name!r}. Add it, with null if it has no value.")
        value = None if name is None else record[name]
        if column.nested and isinstance(value, list | Mapping):
            values.append(value)
            continue
        if isinstance(value, list) and (set(map(type, value)) != {str} or _UNFIT.search("".join(value))):
            value = [text(item) or "" for item in value]
        values.append(value if isinstance(value, list) else text(value))
    return place, values
