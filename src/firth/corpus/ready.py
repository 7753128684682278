"""Documents that come as lists of tokens, which no tokenizer of words cuts again.

They become passages just as a line with spaces between the tokens would, so both give the same splits. On the way,
white space inside a token is replaced by noncharacters, which Unicode reserves for such use.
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
    """The text of a passage: its tokens with spaces between them. In `hidden`, those are the only spaces."""

    hidden: str

    @classmethod
    def of(cls, hidden: str) -> "ReadyTokens":
        text = cls(shown(hidden))
        text.hidden = hidden
        return text


def shown(hidden: str) -> str:
    return hidden if hidden.isascii() else hidden.translate(_SHOW)


def ready_passages(documents: Iterable[Sequence[str]], name: str) -> Iterator[Passage]:
    for text, starts_document in read_passages(map(_line, documents), name=name):
        yield Passage(ReadyTokens.of(text), starts_document)


def printed_list(cell: str, place: str) -> list[str] | None:
    """The tokens in a cell that holds a list or an array as pandas writes it, such as `['New York', 'was']`."""
    items = _ITEM.findall(cell) if _LIST.fullmatch(cell) and (cell[0] == "[" or "," in cell) else None
    if items is None or items == ["..."]:
        return None
    if "..." in items:
        raise FirthError(f"{place}, has an array that NumPy cut short with '...'. Save the table as Parquet.")
    with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):  # of a stray backslash
        return [_unquoted(item) if item[0] in "'\"" else item.removesuffix(".0") for item in items]
    return None


def _unquoted(item: str) -> str:
    return ast.literal_eval(item) if "\\" in item else item[1:-1]


def _line(tokens: Sequence[str]) -> str:
    if (line := " ".join(tokens)).split() != tokens:
        line = " ".join(normalise(token).translate(_HIDE) for token in tokens if token)
    return line + "\n"
