"""Reads and writes the vector files of word2vec.c, which most tools support.

The text and binary formats both start with a line "WORDS DIMENSIONS". A row is a word, a space, and the vector,
as a line of decimals or as little-endian float32. GloVe's files are the text format without the first line.
"""

import bz2
import gzip
import logging
import lzma
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Any

import numpy as np
from backports import zstd

from firth.core.errors import FirthError
from firth.interop.fasttext_files import Tables, is_fasttext, read_fasttext, write_fasttext
from firth.io.atomic import atomic_file
from firth.io.reading import Text, open_part
from firth.io.unpacking import Part

log = logging.getLogger(__name__)

FORMATS = ("word2vec-text", "word2vec-binary", "fasttext")
_COMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}
_BLOCK, _LONGEST_WORD = 1 << 20, 1 << 22  # bytes
_NUMBERS_AT_ONCE = 1 << 18
_NOT_VECTORS = "Firth reads word2vec's text and binary formats, fastText's .bin and .vec, and GloVe's."
_PICKLE = f"which Firth does not open, because a pickle can run code. {_NOT_VECTORS}"
_GENSIM = (
    "a model in gensim's own format, which can run code as it loads. If you trust it, convert it in Python: "
    "firth.save(firth.load(gensim.utils.SaveLoad.load(PATH)), 'converted'), or use gensim's save_word2vec_format."
)


def write_vectors(path: Path, tables: Tables, format: str, overwrite: bool) -> None:
    words, vectors = tables.words, tables.vectors
    if path.is_dir():
        raise FirthError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not path.is_file():
        raise FirthError(f"{path} is a pipe or a device. Give the name of a file.")
    if path.exists() and path.stat().st_size and not overwrite:
        raise FirthError(f"{path} exists. Choose another name, or add --overwrite.")
    unfit = "\0\ud800-\udfff" if format == "fasttext" else " \t\r\n\0\ud800-\udfff"
    if bad := [word for word in words if not re.fullmatch(f"[^{unfit}]+", word)]:
        raise FirthError(
            f"The format {format} cannot hold the word {bad[0]!r}. Words with spaces need the format fasttext."
        )
    if len(set(words)) < len(words):
        raise FirthError(f"The word {Counter(words).most_common(1)[0][0]!r} has several vectors. Keep one.")
    if not vectors.size or not np.isfinite(vectors).all():
        raise FirthError("There are no vectors, or some are not finite, so no tool could read the file.")
    decimal = b" ".join([b"%.9g"] * vectors.shape[1])  # nine digits round-trip any float32
    pack = _COMPRESSORS.get(path.suffix)  # other tools infer the compression from the suffix
    with atomic_file(path) as raw, pack(raw, "wb") if pack else nullcontext(raw) as file:
        if format == "fasttext":
            write_fasttext(file, tables)
            return
        file.write(b"%d %d\n" % vectors.shape)
        for word, vector in zip(words, vectors.astype("<f4", copy=False), strict=True):
            row = vector.tobytes() if format == "word2vec-binary" else decimal % tuple(vector.tolist())
            file.write(b"%b %b\n" % (word.encode(), row))


def read_vectors(path: Path) -> Tables:
    """Read a vector file, whose format is detected from its content. Memory grows only as rows are read."""
    with open_part(path) as part:
        if is_fasttext(head := part.head):
            return read_fasttext(part)
        if re.match(rb"\x80[\x02-\x05]", head):
            raise FirthError(f"{path} is a pickle, {_GENSIM if b'gensim' in head else _PICKLE}")
        if head.startswith(b"\x93NUMPY"):
            raise FirthError(f"{path} is an array with no words. In Python: firth.WordVectors(words, array)")
        header = re.match(rb" *(\d{1,18}) +(\d{1,18}) *\r?\n", head)
        if header and part.stream.seekable() and 2 * int(header[1]) * int(header[2]) > path.stat().st_size:
            raise FirthError(
                f"{path} promises {int(header[1]):,} words of {int(header[2]):,} numbers, "
                "and is too small to hold them. Is it complete?"
            )
        if header and not _is_text(head[header.end() :], int(header[2])):
            part.stream.read(header.end())
            promised, dim = int(header[1]), int(header[2])
            words, data = _read_binary(part, dim)
        else:
            promised, dim, words, data = _read_text(part)
    if not words or not dim:
        raise FirthError(f"{path} holds no vectors. {_NOT_VECTORS}")
    if promised not in (-1, len(words)):
        raise FirthError(f"{path} promises {promised:,} words and holds {len(words):,}. Is it complete?")
    vectors = np.frombuffer(data, "<f4").reshape(len(words), dim)
    if not np.isfinite([vectors.min(), vectors.max()]).all():
        word = words[np.isfinite(vectors).all(1).argmin()]
        raise FirthError(f"{path}: the vector of {word!r} is not finite.")
    garbled = sum(word[:-1].count("\ufffd") for word in filterfalse(str.isascii, words))
    if garbled > len(words) / 10:
        raise FirthError(
            f"The words in {path} are not UTF-8, so {garbled:,} of their bytes would be lost. Save it as UTF-8, "
            "and if any word has a space, as text."
        )
    if repeats := len(words) - len(set(words)):
        log.warning("Warning: %s repeats %d word(s). Each keeps its first vector.", path, repeats)
        first = sorted(dict(zip(reversed(words), reversed(range(len(words))), strict=True)).values())
        return Tables([words[row] for row in first], vectors[first])
    return Tables(words, vectors)


def _is_text(rows: bytes, dim: int) -> bool:
    *whole, rest = rows.split(b"\n", 8)
    fields = [line.split()[1:] for line in whole if line.strip()] or [rest.split()[1:]]
    is_number = re.compile(rb"[-+]?\.?\d[-+.\deE]*").fullmatch
    if all(len(row) == dim and all(map(is_number, row)) for row in fields):
        return True
    if _binary_rows_fit(rows, dim):
        return False
    text = rows.decode(errors="replace")  # a text file with a bad first row must not pass for binary
    return not re.search(r"[\0-\x08\x0e-\x1f]", text) and text.count("\ufffd") <= text.count("\n") / 2


def _binary_rows_fit(rows: bytes, dim: int) -> bool:
    """Return whether each row has exactly the binary length. A binary vector may be printable by chance."""
    row = rb"[^ \n]+ (?s:.{%d})\n?" % min(4 * dim, len(rows))
    has_decimals = re.search(rb"\s[-+]?\d*\.?\d+(\s|$)", rows)
    return not has_decimals and bool(re.fullmatch(rb"(?:%b)++" % row, rows))


def _read_binary(part: Part, dim: int) -> tuple[list[str], bytearray]:
    words, data, size, pending = [], bytearray(), 4 * dim, b""
    while block := part.stream.read(max(_BLOCK, len(pending))):
        pending += block
        at, view, find, last = 0, memoryview(pending), pending.find, len(pending) - size
        while 0 <= (space := find(b" ", at)) < last:
            words.append(pending[at:space].lstrip(b"\n"))
            at = space + 1 + size
            data += view[space + 1 : at]
        pending = pending[at:]
        if space < 0 and len(pending) > _LONGEST_WORD:
            break
    if pending.strip():
        raise FirthError(f"{part.name} breaks off in the middle of row {len(words) + 1:,}. Is it complete?")
    # word2vec.c cuts long words, even inside a character.
    return b" ".join(words).decode(errors="replace").split(" ")[: len(words)], data


def _read_text(part: Part) -> tuple[int, int, list[str], bytearray]:
    # Only spaces and tabs divide a row: a word may hold a no-break space.
    lines = enumerate(_warn_if_cut(Text(part, errors="replace").read(by_line=True), part.name), 1)
    rows: Iterator[tuple[int, str]]
    rows = ((n, line.rstrip().replace("\t", " ")) for n, line in lines if line.strip(" \t\n"))
    words: list[str] = []
    data = bytearray()
    if (first := next(rows, None)) is None:
        return -1, 0, [], data
    if header := re.fullmatch(r" *([0-9]{1,18}) +([0-9]{1,18})", first[1]):
        promised, dim = int(header[1]), int(header[2])
    else:
        promised, dim, rows = -1, len(first[1].lstrip(" ").partition(" ")[2].split()), chain([first], rows)
    while dim and (batch := list(islice(rows, 1 + _NUMBERS_AT_ONCE // dim))):
        own, _, numbers = zip(*(line.lstrip(" ").partition(" ") for _, line in batch), strict=True)
        try:
            if not all(numbers):
                raise ValueError
            table = np.loadtxt(numbers, "<f4", comments=None, ndmin=2).reshape(len(batch), dim)
        except ValueError:
            parsed = [_parse_row(line, dim, f"{part.name}, line {n}") for n, line in batch]
            own, vectors = zip(*parsed, strict=True)
            table = np.array(vectors)
        words += own
        data += table.tobytes()
    return promised, dim, words, data


def _warn_if_cut(lines: Iterator[str], name: str) -> Iterator[str]:
    line = ""
    for line in lines:
        yield line
    if line[-1:].strip():
        log.warning("Warning: %s has no last line end. If it was cut short, its last number is wrong.", name)


def _parse_row(line: str, dim: int, place: str) -> tuple[str, np.ndarray]:
    """Parse a row whose word may have spaces, like GloVe's ". . .". Such a word must not end in a number."""
    fields = [field for field in line.split(" ") if field]
    word, numbers = fields[:-dim], fields[-dim:]
    if not word and line.startswith(" ") and len(numbers) == dim:
        word = [" "]  # large pretrained files have a row for the space
    try:
        if not word or (len(word) > 1 and re.match(r"[-+]?\.?\d", word[-1])):
            raise ValueError
        with np.errstate(over="ignore"):
            return " ".join(word), np.array(numbers, "<f4")
    except ValueError as error:
        raise FirthError(f"{place}: expected a word and {dim} numbers. {_NOT_VECTORS}") from error
