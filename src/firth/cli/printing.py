"""Prints results as tables or as JSON."""

import json
import sys
import unicodedata
from collections.abc import Sequence


def json_line(content: object) -> str:
    return json.dumps(content, ensure_ascii=False, allow_nan=False)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print rows in aligned columns. Floats have three decimals, and None is shown as a dash."""
    cells = [list(map(_cell, row)) for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (size - _width(cell)) for cell, size in zip(row, widths, strict=True))
        print("  ".join(padded).rstrip())


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else visible(str(value))


def visible(text: str) -> str:
    """Escape control characters, so that text from a corpus cannot control the terminal."""
    return "".join(repr(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)


def marked(text: str) -> str:
    """Return the text bold and underlined on a terminal, and plain in a pipe."""
    return f"\x1b[1;4m{visible(text)}\x1b[0m" if sys.stdout.isatty() else visible(text)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
