"""Divides a large file into ranges of whole lines, which several workers can read at once."""

import io
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

from firth.io.unpacking import HEAD_BYTES, Part, reading


class LineRange(NamedTuple):
    """The bytes of a file from `start` up to `stop`, to be read after the `preface`."""

    path: Path
    start: int
    stop: int
    preface: bytes

    @contextmanager
    def opened(self) -> Iterator[Part]:
        name = f"{self.path} after byte {self.start:,}" if self.start else str(self.path)
        with reading(name), self.path.open("rb") as file:
            yield Part(name, io.BufferedReader(_Reader(file, self), HEAD_BYTES))


def line_ranges(path: Path, count: int, objects: bool) -> list[LineRange]:
    """Divide an uncompressed UTF-8 file into at most `count` ranges of about the same size.

    A reader decides some things from the first line. With `objects`, which is for JSON Lines, each later range
    therefore has the file's first line as its preface. Otherwise it has a blank line.
    """
    with (
        reading(str(path)),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        edges, size = [0], len(data)
        for part in range(1, count):
            if (found := data.find(b"\n{" if objects else b"\n", max(part * size // count, edges[-1]))) < 0:
                break
            edges.append(found + 1)
        preface = file.readline() if objects and len(edges) > 1 else b"\n"
    return [
        LineRange(path, start, stop, preface if start else b"") for start, stop in pairwise([*edges, size])
    ]


class _Reader(io.RawIOBase):
    def __init__(self, file: IO[bytes], lines: LineRange) -> None:
        self.file, self.preface, self.left = file, io.BytesIO(lines.preface), lines.stop - lines.start
        file.seek(lines.start)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        before = self.preface.read(len(buffer))
        data = self.file.read(min(len(buffer) - len(before), self.left))
        self.left -= len(data)
        buffer[: len(before) + len(data)] = before + data
        return len(before) + len(data)
