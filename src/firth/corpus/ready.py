"""Pre-tokenised documents, which come as lists of tokens that word-level tokenizers do not split again.

A list is cut into passages like a line with spaces between the tokens, so both forms give the same splits.
White space inside a token is hidden meanwhile as Unicode noncharacters, which are reserved for such internal use.
"""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from firth.core.errors import FirthError
from firth.corpus.passages import Passage, normalise, read_passages

_SPACES = [code for code in range(0x3001) if chr(code).isspace()]
_HIDE = {code: 0xFDD0 + at for at, code in enumerate(_SPACES)}
_SHOW = {hidden: code for code, hidden in _HIDE.items()}
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|(?<!\w)-?\d++(?:\.\d++)?|\.\.\.""")
_LIST = re.compile(rf"[\[(]\s*+(?:(?:np\.\w+\((?:{_ITEM.pattern})\)|{_ITEM.pattern}|nan|None)[,\s]*+)*+[])]")


class ReadyTokens(str):
    """A passage's tokens, joined by spaces. `hidden` is the same text with the spaces inside tokens hidden."""

    hidden: str


def shown(hidden: str) -> str:
    """Restore the white space that was hidden inside tokens."""
    return hidden if hidden.isascii() else hidden.translate(_SHOW)


def ready_passages(documents: Iterable[Sequence[str]], name: str) -> Iterator[Passage]:
    for hidden, starts_document in read_passages(map(_line, documents), name=name):
        text = ReadyTokens(shown(hidden))
        text.hidden = hidden
        yield Passage(text, starts_document)


def printed_list(cell: str, place: str) -> list[str] | None:
    """Parse a cell that holds a list as pandas prints it, such as `['New York', 'was']`, or return None."""
    items = _ITEM.findall(cell) if _LIST.fullmatch(cell) and (cell[0] == "[" or "," in cell) else None
    if items is None or items == ["..."]:
        return None
    if "..." in items:
        raise FirthError(f"{place}, has an array that NumPy cut short with '...'. Save the table as Parquet.")
    with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):  # a stray backslash would warn
        return [_unquoted(item) if item[0] in "'\"" else item.removesuffix(".0") for item in items]
    return None


def _unquoted(item: str) -> str:
    return ast.literal_eval(item) if "\\" in item else item[1:-1]


def _line(tokens: Sequence[str]) -> str:
    if (line := " ".join(tokens)).split() != tokens:
        line = " ".join(normalise(token).translate(_HIDE) for token in tokens if token)
    return line + "\n"
