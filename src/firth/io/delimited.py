"""A tolerant CSV and TSV reader. It allows any usual separator, a title, empty rows and stray quotes."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, chain, islice
from typing import NamedTuple

from firth.core.errors import FirthError
from firth.io.reading import LONGEST_LINE

SEPARATORS = ",;\t|"
HEAD_LINES = 30  # the header must be among this many first lines
_LONGEST_QUOTE = 1000  # the most lines that a quoted cell of a TSV may span

Rows = Iterator[tuple[int, list[str]]]


class Dialect(NamedTuple):
    """How the rows of a table are written."""

    separator: str
    padded: bool = True  # whether spaces after a separator are padding, and not the start of a text
    quoted: bool = True  # in a TSV, whether a quote may enclose a cell


def is_padded(head: list[str], separator: str, names: list[str] | None) -> bool:
    """Return whether spaces follow the separators, judging by the header's `names` or else by the first row."""
    names = names or next(filter(str.strip, head)).split(separator)[:2]
    before_quote = re.compile(rf'^[^"]*(?:^|{re.escape(separator)}) +"')
    quotes = accumulate((line.count('"') for line in head), initial=0)
    first_lines = (line for line, before in zip(head, quotes, strict=False) if before % 2 == 0)  # of the rows
    return any(name.startswith(" ") for name in names) or any(map(before_quote.match, first_lines))


def find_header(head: list[str], is_header: Callable[[list[str]], bool]) -> tuple[int, str, list[str]] | None:
    """Return the header's line index, separator and cells, or None if there is no header.

    Only a title may precede the header. A title has fewer cells, or a blank line below it. A header of one cell
    is the last choice, because it may itself be a title.
    """
    found = []
    for rank, separator in enumerate(SEPARATORS):
        widest = 0
        for number, line in enumerate(head):
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator), [])
                named = sum(bool(cell.strip()) for cell in cells)
                if named > widest and is_header(cells):
                    found.append((named < 2, number, -named, rank, cells))
                widest = max(widest, named) if named or number > 3 else 0
    if not found:
        return None
    _, number, _, separator_at, cells = min(found)
    return number, SEPARATORS[separator_at], cells


def looks_like_table(start: str, is_header: Callable[[list[str]], bool]) -> tuple[list[list[str]], bool]:
    """Return the header followed by the first rows of its width, and whether the text looks like prose.

    The list is empty unless most rows match a header. In prose, a space follows each separator.
    """
    lines = start.splitlines(keepends=True)
    number, separator, names = find_header(lines[:HEAD_LINES], is_header) or (0, "", [])
    if len(names) < 2 or any(name.startswith(" ") and " " in name.strip() for name in names):
        return [], False
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(filter(None, islice(csv.reader(lines[number + 1 :], delimiter=separator), HEAD_LINES)))
    spaced = [any(cell.startswith(" ") for cell in row[1:]) for row in (names, *rows)]
    fitting = [row for row in rows if len(row) == len(names)]
    prose = separator != "\t" and (spaced[0] or 2 * sum(spaced) >= len(spaced))
    return [names, *fitting] if 2 * len(fitting) > len(rows) else [], prose


def evident_separator(head: list[str]) -> str:
    """Return the separator that splits the most lines into the same number of cells, or else a comma."""

    def evidence(separator: str) -> int:
        widths: list[int] = []
        with suppress(csv.Error):
            widths.extend(len(row) for row in csv.reader(head, delimiter=separator) if len(row) > 1)
        return max(map(widths.count, widths), default=0)

    return max("\t,;|", key=evidence) if any(map(evidence, SEPARATORS)) else ","


def read_rows(lines: Iterable[str], name: str, first_line: int, dialect: Dialect, width: int | None) -> Rows:
    """Yield each row with its line number. Non-empty rows must have `width` cells, or as many as the first."""
    csv.field_size_limit(LONGEST_LINE)
    if (separator := dialect.separator) == "\t":
        rows = _tab_rows(iter(lines), width, dialect.quoted)
    else:
        rows = _quoted_rows(lines, name, first_line, dialect)
    for offset, cells in rows:
        if any(cell.strip() for cell in cells):
            width = width or len(cells)
            if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                raise FirthError(
                    f"{name}, line {first_line + offset}, has {len(cells)} cell(s) where the table has {width}. "
                    f"Mend the row, or put quotes around a text that holds {separator!r}."
                )
        yield first_line + offset, cells


def _quoted_rows(lines: Iterable[str], name: str, first_line: int, dialect: Dialect) -> Rows:
    reader = csv.reader(lines, delimiter=dialect.separator, strict=True, skipinitialspace=dialect.padded)
    start = 0
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num
    except csv.Error as error:
        raise FirthError(
            f"{name}, line {first_line + start}, has a quote that is not closed properly ({error}). "
            'Inside quotes, write a quote twice: "".'
        ) from error


def _tab_rows(lines: Iterator[str], width: int | None, may_quote: bool) -> Rows:
    """Yield the rows of a TSV. Only some programs quote cells, so a row with quotes is tried both ways."""
    ahead: deque[str] = deque()
    offset = 0

    def continuations(tabs: int, whole: bool) -> Iterator[str]:
        """Yield the following lines. Unless `tabs` is 0, stop at a line that could be a row itself."""
        for at in range(_LONGEST_QUOTE):
            ahead.extend(islice(lines, at == len(ahead)))
            row = ahead[at] if at < len(ahead) else None
            if row is None or (tabs and row.count("\t") == tabs and (whole or '"\t' not in row)):
                return
            yield row

    def quoted_row(line: str, following: Iterator[str]) -> tuple[list[str], int] | None:
        """Parse a row with quoting. Return its cells and its number of lines if it has the right width."""
        reader = csv.reader(chain([line], following), delimiter="\t", strict=True)
        with suppress(csv.Error):
            if len(quoted := next(reader)) == (width or len(quoted)):
                return quoted, reader.line_num
        return None

    while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
        cells, used = line.removesuffix("\n").split("\t"), 1
        if may_quote and any(cell.startswith('"') for cell in cells):
            tabs = (width or len(cells)) - 1
            found = quoted_row(line, continuations(tabs, len(cells) == width))
            # A quote may hold a line that looks like a row, if it also holds one that could not be a row.
            if not found and (longer := quoted_row(line, continuations(0, False))):
                spanned = [line, *islice(ahead, longer[1] - 1)]
                found = longer if any(row.strip() and row.count("\t") != tabs for row in spanned) else None
            cells, used = found or (cells, 1)
        for _ in range(used - 1):
            ahead.popleft()
        yield offset, cells if line.strip("\n") else []
        offset += used
