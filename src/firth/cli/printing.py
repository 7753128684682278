"""Results as text."""

import json
import sys
import unicodedata
from collections.abc import Sequence


def print_json(content: object) -> None:
    print(json_line(content))


def json_line(content: object) -> str:
    return json.dumps(content, ensure_ascii=False, allow_nan=False)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Columns under each other. Numbers get three decimals, and None is a dash."""
    cells = [
        ["-" if v is None else f"{v:.3f}" if isinstance(v, float) else visible(str(v)) for v in r]
        for r in rows
    ]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(
                cell + " " * (size - _width(cell)) for cell, size in zip(row, widths, strict=True)
            ).rstrip()
        )


def visible(text: str) -> str:
    """A corpus's control characters must not steer the terminal."""
    return "".join(repr(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)


def marked(text: str) -> str:
    """Bold and underlined on a terminal, and plain in a pipe."""
    return f"\x1b[1;4m{visible(text)}\x1b[0m" if sys.stdout.isatty() else visible(text)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
