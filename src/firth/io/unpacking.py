"""Opens the byte streams inside a file. Compression and archives are detected from the content."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from backports import zstd

from firth.core.errors import FirthError

# Limits against decompression bombs. Real text compresses only about tenfold.
MOST_EXPANSION, _FREE_BYTES, _DEEPEST = 500, 1 << 26, 6

_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
}
_BAD_ARCHIVE = (tarfile.TarError, zipfile.BadZipFile)
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error, zstd.ZstdError, *_BAD_ARCHIVE)
HEAD_BYTES = 1 << 18  # the number of bytes from which a format is detected


class Part(NamedTuple):
    """A decompressed file, or a member of an archive."""

    name: str  # the file or archive/member, for messages
    stream: io.BufferedReader

    @property
    def head(self) -> bytes:
        """The first bytes of the stream. This is valid only until the stream is read."""
        return self.stream.peek(1)


def suffix_of(name: str) -> str:
    """Return the suffix of a file name in lower case, ignoring any compression suffix."""
    return PurePosixPath(re.sub(r"(\.(gz|bz2|xz|zstd?))+$", "", name.lower())).suffix


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX")) or name.lower() in ("thumbs.db", "desktop.ini")


def parts(path: Path, skip: Callable[[str], object] = str) -> Iterator[Part]:
    """Yield the file or each archive member, to be read in turn. `skip` is called with each skipped member."""
    with reading(str(path)), path.open("rb", buffering=HEAD_BYTES) as file:
        assert isinstance(file, io.BufferedReader)
        yield from _Unpacker(path, file, skip).open(Part(str(path), file), 0)


@contextmanager
def seekable(part: Part) -> Iterator[IO[bytes]]:
    if part.stream.seekable():
        yield part.stream
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(part.stream, copy)
        copy.seek(0)
        yield copy


class _Unpacker:
    def __init__(self, path: Path, file: IO[bytes], skip: Callable[[str], object]) -> None:
        self.path, self.file, self.skip = path, file, skip
        self.unpacked = self.reached = 0

    def open(self, part: Part, depth: int) -> Iterator[Part]:
        if depth > _DEEPEST:
            raise FirthError(f"{part.name} is packed more than {_DEEPEST} times over. Unpack it first.")
        with reading(part.name):
            head = part.head
            if unpack := next((own for magic, own in _COMPRESSIONS.items() if re.match(magic, head)), None):
                yield from self._inner(part.name, unpack(part.stream), depth)
            elif head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                yield from self._zip(part, depth)
            elif head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]:
                yield from self._tar(part, depth)
            else:
                yield part

    def count(self, size: int) -> None:
        self.unpacked += size
        self.reached = max(self.reached, self.file.tell())  # a zip is not read in order
        if self.unpacked > _FREE_BYTES + MOST_EXPANSION * self.reached:
            raise FirthError(
                f"{self.path} unpacks to more than {MOST_EXPANSION} times its size, which no real text does. "
                "If you trust it, unpack it first."
            )

    def _inner(self, name: str, stream: Any, depth: int) -> Iterator[Part]:
        with stream:
            metered: Any = io.BufferedReader(_Metered(name, stream, self), HEAD_BYTES)
            yield from self.open(Part(name, metered), depth + 1)

    def _wanted(self, archive: str, member: str, is_file: bool = True) -> bool:
        wanted = is_file and not any(is_hidden(step) for step in PurePosixPath(member).parts if step != "..")
        if not wanted:
            self.skip(f"{archive}/{member}")
        return wanted

    def _zip(self, part: Part, depth: int) -> Iterator[Part]:
        try:
            with seekable(part) as file, zipfile.ZipFile(file) as archive:
                self.count(0)  # records the position of the list of members, at the end of the file
                if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                    raise FirthError(f"{part.name} is an office document or e-book. Save it as text or CSV.")
                for member in sorted(archive.infolist(), key=lambda member: member.filename.split("/")):
                    name, is_link = member.filename, member.external_attr >> 28 == 0o12
                    if not name.endswith("/") and self._wanted(part.name, name, not is_link):
                        yield from self._inner(f"{part.name}/{name}", archive.open(member), depth)
        except FirthError:
            raise
        except (RuntimeError, ValueError, OverflowError) as error:  # a password, an odd method, a bad name
            raise FirthError(f"Cannot read {part.name}: {error}. Unpack it first.") from error

    def _tar(self, part: Part, depth: int) -> Iterator[Part]:
        with tarfile.open(fileobj=part.stream, mode="r|") as archive:
            for member in archive:
                if not member.isdir() and self._wanted(part.name, member.name, member.isfile()):
                    yield from self._inner(f"{part.name}/{member.name}", archive.extractfile(member), depth)
            # `tarfile` takes a missing or damaged header for the end, which should be blocks of zeros.
            if archive.fileobj.tell() < archive.offset + 512 or any(archive.fileobj.read(512)):
                raise tarfile.ReadError("a header is missing")
        while part.stream.read(1 << 20):  # a compression's checksum comes last
            pass


class _Metered(io.RawIOBase):
    """A stream that counts the unpacked bytes, and names its member in any error."""

    def __init__(self, name: str, stream: IO[bytes], unpacker: _Unpacker) -> None:
        self.name, self.stream, self.unpacker = name, stream, unpacker

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with reading(self.name):
            data = self.stream.read(len(buffer))
        self.unpacker.count(len(data))
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error}). Fetch it again"
        raise FirthError(f"Cannot read {name}: {cause}.") from error
