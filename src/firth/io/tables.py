"""Reads chosen columns from JSON Lines, CSV, TSV or Parquet, for both corpora and labelled data."""

import functools
import json
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count, islice, repeat
from typing import Any, Literal, NamedTuple

from firth.core.errors import FirthError
from firth.io import arrow, delimited
from firth.io.reading import Text
from firth.io.unpacking import Part, suffix_of

log = logging.getLogger(__name__)
_log_once = functools.lru_cache(maxsize=1)(log.info)  # otherwise repeated for each file and pass

FORMATS = ("auto", "guess", "text", "jsonl", "csv", "tsv", "parquet")
_ENGLISH = ("text", "sentence", "content", "body", "document", "article", "paragraph", "review", "comment")
TEXT_NAMES = (*_ENGLISH, "正文", "文本", "内容")
_SUFFIXES = {".ndjson": "jsonl", ".json": "jsonl"} | {f".{format}": format for format in FORMATS[3:]}
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
_NEVER_TEXT = re.compile(r"(.*_)?(id|url|label|date)s?", re.IGNORECASE)
_NUMERIC_TYPE = re.compile("u?int|float|double|bool|time|date")
_RECORDS = "Choose another column, or if pandas wrote it, save it with orient='records'."
_INVALID = re.compile("[\0\ud800-\udfff]")  # NUL and surrogates

Row = tuple[str, list[Any]]  # the row's location, and for each column a string, a list of strings, or None
Objects = Iterable[tuple[str, Any]]  # the location and the parsed value of each record
Empty = Literal["skip", "rows", "lines"]  # leave out empty rows, keep them, or keep blank lines as well


class Column(NamedTuple):
    """A column to read from a table."""

    setting: str  # the setting that chooses the column, for error messages
    given: str | int | None  # the user's choice: a name, or a number from 1 in a CSV or TSV with no header
    evident: Sequence[str]  # the names to look for if none is given, the likeliest first
    required: bool = True
    nested: bool = False  # whether cells may be lists or objects, which are returned unchanged
    class_names: bool | Collection[str] = False  # whether to use a ClassLabel's names, or the names to expect

    def takes(self, names: list[str]) -> bool:
        """Return whether the numbers of a `ClassLabel` are to be replaced with these names."""
        if isinstance(self.class_names, bool):
            return self.class_names
        return not set(map(str.casefold, names)).isdisjoint(map(str.casefold, self.class_names))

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
    """A file or an archive member with its detected format. Either `text` or `rows` can be read, once.

    After the first row has been read, `found` holds the name under which each column was found, or None.
    If `whole` is set, each row has one more cell: the whole record, as a mapping or an `arrow.ArrowRow`.
    """

    def __init__(
        self, part: Part, encoding: str, format: str, columns: Sequence[Column], literal: bool
    ) -> None:
        self.part, self.name, self.columns, self.literal = part, part.name, columns, literal
        self.format = "parquet" if arrow.kind_of(part) else format
        self.text = Text(part, encoding)
        self.found: list[str | None] = []
        self.whole = False
        self.names: list[str] = []  # of all the columns, where the file has a header or a schema
        if self.format in ("auto", "guess"):
            self.format = format_by_name(part.name) or self._evident_format(self.text.start)

    def rows(self, empty: Empty = "skip", quoting: bool | None = True) -> Iterator[Row]:
        """Yield the chosen cells of each row.

        `quoting` says whether a quote may enclose a cell of a TSV. With None, a file that can be divided into rows
        in two ways is refused.
        """
        lines = self.text.read(by_line=True)
        if self.format in ("jsonl", "fasttext"):
            objects = self._objects(lines) if self.format == "jsonl" else _fasttext(lines, empty != "skip")
            return records(objects, self.name, self.columns, self.found, self.whole)
        return self._parquet() if self.format == "parquet" else self._delimited(lines, empty, quoting)

    def is_plain_text(self) -> bool:
        """Return whether the file is lines of text, with no header that names the columns."""
        head = self.text.start.splitlines()[: delimited.HEAD_LINES] if self.format == "text" else None
        return head is not None and not delimited.find_header(head[:1], self._is_header)

    def _evident_format(self, start: str) -> str:
        first_line = re.split("[\r\n]", start.lstrip(), maxsplit=1)[0]
        lists = not self.literal and re.search('[",]', first_line) and _is_json_list(first_line)
        if lists or re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', start):
            return "jsonl"
        if any(column.given is not None for column in self.columns):
            return "csv"
        if len(self.columns) > 1 and _FASTTEXT_LABEL.search(first_line):
            return "fasttext"
        rows, prose = delimited.looks_like_table(start, self._is_header)
        if rows and not self.literal and len(self.columns) == 1:  # a corpus, which may be plain text
            if prose:
                _log_once(f"{self.name} is read whole, as prose. For a table, set data.format=csv.")
                return "text"
            if self.format == "auto" and not any(map(_holds_no_text, zip(*rows, strict=True))):
                raise FirthError(
                    f"{self.name} could be plain text, or a table with the columns {str(rows[0][:5])[1:-1]}. "
                    "Set data.format=text to read all of it, or data.format=csv to read one column."
                )
        return "csv" if rows else "text"

    def _is_header(self, cells: list[str]) -> bool:
        found = zip(self.columns, _places(cells, self.columns), strict=True)
        return all(place is not None for column, place in found if column.needed)

    def _delimited(self, lines: Iterator[str], empty: Empty, quoting: bool | None) -> Iterator[Row]:
        head = list(islice(lines, delimited.HEAD_LINES))
        if not "".join(head).strip():
            return
        places: list[int | None]
        if header := delimited.find_header(head, self._is_header):
            skip, separator, names = header[0] + 1, *header[1:]
            separator = "\t" if len(names) == 1 and self.format == "tsv" else separator
            places, width = _locate(names, self.name, self.columns), len(names)
            self.found += [None if place is None else names[place] for place in places]
        else:
            skip, width = 0, None
            separator = "\t" if self.format == "tsv" else delimited.evident_separator(head)
            names = [name[:30] for name in next(filter(str.strip, head)).strip().split(separator)]
            numbers: list[Any] = [column.given for column in self.columns]
            if not all(isinstance(c.given, int) and c.given > 0 for c in self.columns if c.needed):
                _locate(names, self.name, self.columns, " With no header, give its number, from 1.")
            places = [number - 1 if isinstance(number, int) else None for number in numbers]
        repeated = _normalised(names) if header and len(names) > 1 and not self.literal else [None]
        padded = delimited.is_padded(head[skip:] or head, separator, names if header else None)
        dialect = delimited.Dialect(separator, padded, quoted=quoting is not False)
        rows = delimited.read_rows(chain(head[skip:], lines), self.name, skip + 1, dialect, width)
        blank: list[Row] = []
        self.names = distinct_names(names) if header else []

        def record(cells: list[str]) -> list[Any]:
            if not self.whole:
                return []
            self.names = self.names or [str(number) for number in range(1, len(cells) + 1)]
            return [dict(zip(self.names, chain(cells, repeat("")), strict=False))]

        for line, cells in rows:
            where = f"{self.name}, line {line}"
            if is_empty := not any(cell.strip() for cell in cells):
                # In a table of one column, a blank line is a row with an empty cell, unless it ends the file.
                is_row = len(names) == 1 or len(cells) > 1
                if empty == "lines" or (empty == "rows" and is_row):
                    cell = "" if is_row else None
                    blank.append((where, [None if at is None else cell for at in places] + record(cells)))
                if not cells:
                    continue
            yield from blank
            blank.clear()
            if is_empty:
                continue
            if empty != "rows" and repeated[:1] == _normalised(cells[:1]) and repeated == _normalised(cells):
                continue  # concatenated files repeat the header
            if quoting is None and separator == "\t" and len(cells) == 1 and "\n" in cells[0]:
                raise FirthError(
                    f"{where}, opens a quote that a later line closes. If those lines are one text, "
                    "set quoting=True, and if each is a row, quoting=False."
                )
            if any(place is not None and place >= len(cells) for place in places):
                raise FirthError(f"{self.name} has only {len(cells)} column(s). Choose among those.")
            yield where, [None if place is None else cells[place] for place in places] + record(cells)

    def _objects(self, lines: Iterator[str], at_start: bool = True) -> Objects:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            if whole := at_start and line.lstrip().startswith("["):  # one JSON list, which must fit in memory
                after = next(filter(str.strip, lines), "")
                if after and _is_json_list(line):  # each line is a list of tokens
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
        with arrow.open_table(self.part) as (schema, read):
            others = [field.name for field in schema if not _NUMERIC_TYPE.match(str(field.type))]
            self.found += (chosen := _choose(schema.names, others, self.name, self.columns))
            classes = {}
            for name, names in arrow.class_names(schema).items():
                if name in chosen and self.columns[chosen.index(name)].takes(names):
                    classes[name] = names
            self.names, wanted, number = schema.names, list(dict.fromkeys(filter(None, chosen))), 0
            for batch in read(schema.names if self.whole else wanted):
                for at, row in enumerate(batch.select(wanted).to_pylist()):
                    row |= {name: arrow.named(row[name], names) for name, names in classes.items()}
                    place, cells = _row(
                        row, chosen, f"{self.name}, row {(number := number + 1)}", self.columns
                    )
                    yield place, [*cells, arrow.ArrowRow(batch, at)] if self.whole else cells


def records(
    objects: Objects,
    name: str,
    columns: Sequence[Column],
    found: list[str | None] | None = None,
    whole: bool = False,
) -> Iterator[Row]:
    """Yield the chosen cells of (location, mapping) pairs. The keys chosen for the first pair go into `found`."""
    chosen = [] if found is None else found
    for place, value in objects:
        value = {"text": value} if isinstance(value, str | list) else value
        if not isinstance(value, Mapping):
            raise FirthError(f'{name}, {place}, is not an object such as {{"text": "..."}}. Mend it.')
        if not chosen:
            chosen += keys_to_read(value, name, columns)
        where, cells = _row(value, chosen, f"{name}, {place}", columns)
        yield where, [*cells, value] if whole else cells


def distinct_names(names: Iterable[str]) -> list[str]:
    """Return the names, with _2, _3 and so on after any that repeats an earlier one."""
    taken: dict[str, None] = {}
    for name in names:
        options = chain([name], (f"{name}_{number}" for number in count(2)))
        taken[next(option for option in options if option not in taken)] = None
    return list(taken)


def keys_to_read(record: Mapping[str, Any], name: str, columns: Sequence[Column]) -> list[str | None]:
    """Return the key of the record that serves each column, or None for an optional column that it lacks."""
    others = [key for key, value in record.items() if not isinstance(value, int | float)]
    return _choose(list(record), others, name, columns)


def _choose(names: list[str], others: list[str], source: str, columns: Sequence[Column]) -> list[str | None]:
    """Return the name that serves each column. If `others` lists a single non-numeric name, it is the text."""
    if len(columns) == len(others) == 1 and columns[0].given is None and not _NEVER_TEXT.fullmatch(others[0]):
        columns = [columns[0]._replace(evident=[*columns[0].evident, others[0].strip().casefold()])]
    elif "tokens" in others:
        columns = [columns[0]._replace(evident=[*columns[0].evident, "tokens"]), *columns[1:]]
    return [None if at is None else names[at] for at in _locate(names, source, columns)]


def _places(names: list[str], columns: Sequence[Column]) -> list[int | None]:
    """Return the index in `names` of each column, or None. No index is used twice."""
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
    _log_once(f"Reading the column(s) {', '.join(repr(names[at]) for at in places if at is not None)}")
    return places


def _holds_no_text(column: Sequence[str]) -> bool:
    """Return whether a column, given with its name first, holds ids, labels or numbers."""
    name, *cells = (cell.strip() for cell in column)
    return bool(_NEVER_TEXT.fullmatch(name)) or all(re.fullmatch(r"-?\d[\d.,:/-]*", cell) for cell in cells)


def _normalised(cells: list[str]) -> list[Any]:
    return [cell.strip('" ').casefold() for cell in cells]


def _is_json_list(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(line), list)
    return False


def _fasttext(lines: Iterator[str], with_empty: bool) -> Objects:
    for number, line in enumerate(lines, 1):
        if with_empty or line.strip():
            labels, text = _FASTTEXT_LABEL.findall(line), _FASTTEXT_LABEL.sub("", line).removesuffix("\n")
            yield f"line {number}", {"text": text, "label": labels[0] if len(labels) == 1 else labels}


def _row(record: Mapping[str, Any], chosen: list[str | None], place: str, columns: Sequence[Column]) -> Row:
    def text(value: Any) -> str | None:
        if isinstance(value, bool | int | float):
            return None if value != value else json.dumps(value).removesuffix(".0")
        if value is not None and not isinstance(value, str):
            raise FirthError(f"{place}, has something other than text under {name!r}. {_RECORDS}")
        if value and (unfit := _INVALID.search(value)):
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
        if isinstance(value, list) and (set(map(type, value)) != {str} or _INVALID.search("".join(value))):
            value = [text(item) or "" for item in value]
        values.append(value if isinstance(value, list) else text(value))
    return place, values
