"""Reads and writes fastText's `.bin` format.

A file holds, in order: a magic number and a version, which the oldest files lack; the settings; the dictionary;
the input matrix, with a row for each word and then each bucket; and the output matrix. It is little-endian.
"""

import struct
from io import BufferedReader
from typing import IO, Any, NamedTuple

import numpy as np

from firth.core.errors import FirthError
from firth.corpus.tokenizers.ngrams import NGrams, NGramTable
from firth.io.unpacking import Part

_MAGIC, _VERSION = struct.pack("<i", 793712314), 12
_SETTINGS = struct.Struct("<12id")
_NEGATIVE_SAMPLING, _SKIPGRAM, _SUPERVISED = 2, 2, 3
_ROWS_AT_ONCE, _BLOCK = 1 << 15, 1 << 24


class Settings(NamedTuple):
    dim: int
    window: int = 5
    epochs: int = 5
    min_count: int = 1
    noise_words: int = 5
    word_ngrams: int = 1
    loss: int = _NEGATIVE_SAMPLING
    model: int = _SKIPGRAM
    buckets: int = 0
    min_n: int = 0
    max_n: int = 0
    rate_interval: int = 100
    subsample: float = 1e-4


class Tables(NamedTuple):
    """Word vectors for import or export, with their counts, output vectors and subwords if those are known."""

    words: list[str]
    vectors: np.ndarray
    counts: np.ndarray | None = None
    outputs: np.ndarray | None = None
    subwords: NGramTable | None = None


def is_fasttext(head: bytes) -> bool:
    if head.startswith(_MAGIC) or len(head) < _SETTINGS.size:
        return head.startswith(_MAGIC)
    old = Settings(*_SETTINGS.unpack_from(head))
    return 0 < old.dim < 1 << 16 and 0 < old.window < 1 << 16 and {old.loss, old.model} <= {1, 2, 3}


def read_fasttext(part: Part) -> Tables:
    """Read a fastText model. The matrices of an uncompressed file are memory-mapped."""
    try:
        return _read(part)
    except FirthError:
        raise
    except (struct.error, ValueError, EOFError, OverflowError) as error:
        raise FirthError(f"{part.name} is a fastText model that is damaged or cut short.") from error


def _read(part: Part) -> Tables:
    def take(layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, part.stream.read(struct.calcsize(layout)))

    def matrix(rows: int | None) -> np.ndarray:
        if version and take("<?")[0] and rows is not None:
            raise FirthError(f"{part.name} is a quantised fastText model. Give the .bin it was made from.")
        shape = take("<2q")
        if shape != (shape[0] if rows is None else rows, settings.dim):
            raise ValueError
        return _floats(part.stream, shape)

    version = take("<2i")[1] if part.head.startswith(_MAGIC) else 0
    if version > _VERSION:
        raise FirthError(
            f"{part.name} has version {version} of fastText's format, and Firth reads {_VERSION}."
        )
    settings = Settings(*take(_SETTINGS.format))
    entries, size, _, _ = take("<3iq")
    pruned = take("<q")[0] if version else 0
    dictionary = [(_word(part.stream), take("<qb")[0]) for _ in range(entries)][:size]  # labels come last
    part.stream.read(8 * min(max(pruned, 0), max(settings.buckets, 0)))
    if not dictionary or min(settings.buckets, settings.dim - 1) < 0:
        raise ValueError
    words, counts = [word for word, _ in dictionary], np.array([count for _, count in dictionary])
    inputs, supervised = matrix(size + settings.buckets), settings.model == _SUPERVISED
    outputs = None if supervised else matrix(None)
    if settings.loss == 1 or outputs is None or len(outputs) != size:  # the rows are tree nodes or labels
        outputs = None
    if not (settings.buckets and settings.max_n >= max(settings.min_n, 1)) or (supervised and version == 11):
        return Tables(words, inputs[:size], counts, outputs)
    ngrams = NGrams(settings.min_n, settings.max_n, settings.buckets)
    table = NGramTable(ngrams, np.arange(settings.buckets, dtype=np.int32), inputs[size:])
    vectors, count_V = table.sums(words)
    vectors += inputs[:size]
    vectors /= count_V[:, None] + 1
    return Tables(words, vectors, counts, outputs, table)


def _word(stream: BufferedReader) -> str:
    """Read a null-terminated word. Bytes that are not UTF-8 are escaped, as in gensim."""
    word = b""
    while (end := (ahead := stream.peek(1)[:256]).find(b"\0")) < 0:
        if not ahead:
            raise EOFError
        word += stream.read(len(ahead))
    return (word + stream.read(end + 1)[:-1]).decode(errors="backslashreplace")


def _floats(stream: BufferedReader, shape: tuple[int, ...]) -> np.ndarray:
    size = 4 * shape[0] * shape[1]
    if stream.seekable() and size:
        start = stream.tell()
        mapped = np.memmap(stream.name, "<f4", "c", start, shape)
        stream.seek(start + size)
        return mapped
    data = bytearray()  # the header's size is not trusted, so the buffer grows as data arrives
    while block := stream.read(min(size - len(data), _BLOCK)):
        data += block
    return np.frombuffer(data, "<f4").reshape(shape)


def write_fasttext(file: IO[bytes], tables: Tables) -> None:
    """Write a fastText model. Untrained buckets and a missing output table are written as zeros."""
    words, vectors, counts, outputs, subwords = tables
    size, dim = vectors.shape
    counts = np.arange(size, 0, -1) if counts is None else counts.clip(min=1)
    settings = Settings(dim, **subwords.ngrams._asdict()) if subwords else Settings(dim)
    file.write(_MAGIC + struct.pack("<i", _VERSION) + _SETTINGS.pack(*settings))
    file.write(struct.pack("<3i2q", size, size, 0, counts.sum(), -1))
    for word, count in zip(words, counts.tolist(), strict=True):
        file.write(word.encode() + struct.pack("<xqb", count, 0))
    file.write(struct.pack("<?2q", False, size + settings.buckets, dim))
    for rows in _blocks(size):
        own = subwords.own_vectors(words[rows], vectors[rows]) if subwords else vectors[rows]
        file.write(own.astype("<f4").tobytes())
    for rows in _blocks(settings.buckets):
        assert subwords
        file.write(subwords.vectors(np.arange(rows.start, rows.stop)).astype("<f4").tobytes())
    file.write(struct.pack("<?2q", False, size, dim))
    for rows in _blocks(size):
        block = np.zeros_like(vectors[rows]) if outputs is None else outputs[rows]
        file.write(block.astype("<f4").tobytes())


def _blocks(rows: int) -> list[slice]:
    return [slice(start, min(start + _ROWS_AT_ONCE, rows)) for start in range(0, rows, _ROWS_AT_ONCE)]
