"""The vector files of word2vec.c, which most tools read.

Both kinds start with a line "WORDS DIMENSIONS". A row is a word, a space, and the vector: in decimal and
ending the line, or as little-endian float32. GloVe's files are the decimal kind without the first line.
"""

import bz2
import codecs
import gzip
import lzma
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from firth.core.atomic import atomic_file
from firth.core.errors import FirthError
from firth.core.reading import open_bytes, open_text

FORMATS = ("word2vec-text", "word2vec-binary")
_BLOCK = 1 << 20
_PACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NOT_VECTORS = "Firth reads word2vec's text and binary formats, and GloVe's."


def write_vectors(
    path: Path, words: Sequence[str], vectors: np.ndarray, format: str, overwrite: bool
) -> None:
    if path.is_dir():
        raise FirthError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not path.is_file():
        raise FirthError(f"{path} is a pipe or a device. Give the name of a file.")
    if path.exists() and path.stat().st_size and not overwrite:
        raise FirthError(f"{path} exists. Choose another name, or add --overwrite.")
    if bad := [word for word in words if not re.fullmatch(r"[^ \t\r\n]+", word)]:
        raise FirthError(f"The word2vec formats cannot hold the word {bad[0]!r}: a space ends a word there.")
    decimal = b" ".join([b"%.9g"] * vectors.shape[1])  # nine digits bring any float32 back exactly
    pack = _PACKERS.get(path.suffix)  # other tools go by the name
    with atomic_file(path) as raw, pack(raw, "wb") if pack else nullcontext(raw) as file:
        file.write(b"%d %d\n" % vectors.shape)
        for word, vector in zip(words, vectors.astype("<f4", copy=False), strict=True):
            row = vector.tobytes() if format == "word2vec-binary" else decimal % tuple(vector.tolist())
            file.write(b"%b %b\n" % (word.encode(), row))


def read_vectors(path: Path) -> tuple[list[str], np.ndarray]:
    """The kind of file is known by its content. Memory grows with the rows found, not with those promised."""
    if not path.is_file():
        raise FirthError(f"{path} is a pipe or a device, which cannot be read twice. Use a file.")
    with open_bytes(path) as file:
        head = file.read(_BLOCK)
    header = re.match(rb" *(\d{1,12}) +(\d{1,9}) *\r?\n", head)
    if header and not _is_text(head[header.end() :], int(header[2])):
        promised, dim = int(header[1]), int(header[2])
        words, data = _read_binary(path, header.end(), dim)
    else:
        promised, dim, words, data = _read_text(path)
    if not words or not dim:
        raise FirthError(f"{path} holds no vectors. {_NOT_VECTORS}")
    if promised not in (-1, len(words)):
        raise FirthError(f"{path} promises {promised:,} words and holds {len(words):,}. Is it complete?")
    vectors = np.frombuffer(data, "<f4").reshape(len(words), dim)
    if not (finite := np.isfinite(vectors).all(1)).all():
        raise FirthError(f"{path}: the vector of {words[finite.argmin()]!r} is not finite.")
    return words, vectors


def _is_text(rows: bytes, dim: int) -> bool:
    first = rows.partition(b"\n")[0].split()[1:]
    if len(first) == dim and all(re.fullmatch(rb"[-+.\deE]+", field) for field in first):
        return True
    try:  # a text file with a bad first row must not pass for binary
        return not re.search(r"[\0-\x08\x0e-\x1f]", codecs.getincrementaldecoder("utf-8")().decode(rows))
    except UnicodeDecodeError:
        return False


def _read_binary(path: Path, start: int, dim: int) -> tuple[list[str], bytearray]:
    words, data, size = [], bytearray(), 4 * dim
    with open_bytes(path) as file:
        file.read(start)
        pending = b""
        while block := file.read(_BLOCK):
            pending += block
            at = 0
            while 0 <= (space := pending.find(b" ", at)) < len(pending) - size:
                # word2vec.c cuts long words, even inside a character.
                words.append(pending[at:space].lstrip(b"\n").decode(errors="replace"))
                at = space + 1 + size
                data += pending[space + 1 : at]
            pending = pending[at:]
    if pending.strip():
        raise FirthError(f"{path} ends in the middle of row {len(words) + 1:,}. Is it complete?")
    return words, data


def _read_text(path: Path) -> tuple[int, int, list[str], bytearray]:
    words, data = [], bytearray()
    with open_text(path, remedy=_NOT_VECTORS) as text:
        # Only spaces and tabs divide a row: a word may hold a no-break space.
        lines = (
            (number, line.rstrip().lstrip(" ").replace("\t", " ")) for number, line in enumerate(text, 1)
        )
        rows = ((number, line.partition(" ")) for number, line in lines if line)
        if (first := next(rows, None)) is None:
            return -1, 0, [], data
        word, _, rest = first[1]
        has_header = re.fullmatch(r"[0-9]{1,12} +[0-9]{1,9}", f"{word} {rest}")
        promised, dim = (int(word), int(rest)) if has_header else (-1, len(rest.split()))
        for number, (word, _, rest) in rows if has_header else chain([first], rows):
            try:
                with np.errstate(over="ignore"):
                    data += np.array(rest.split(), "<f4").reshape(dim).tobytes()
            except ValueError as error:
                raise FirthError(
                    f"{path}, line {number}: expected a word and {dim} numbers. {_NOT_VECTORS}"
                ) from error
            words.append(word)
    return promised, dim, words, data
