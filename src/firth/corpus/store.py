"""The token store: for each split, one flat array of ids and the offsets at which documents start."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from firth.core.errors import FirthError
from firth.core.formats import check_stamp, read_json, stamp, write_json
from firth.corpus.passages import Passage
from firth.corpus.splits import SPLITS
from firth.corpus.tokenizer import Tokenizer

_PASSAGES_AT_ONCE = 2048


@dataclass(frozen=True)
class Stream:
    """Document d is `ids[offsets[d] : offsets[d + 1]]`. No document is empty."""

    ids: NDArray[np.int32]
    offsets: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class TokenStore:
    train: Stream
    val: Stream
    test: Stream
    counts: NDArray[np.int64]  # of each id, in the training split
    fingerprint: str


def write_store(folder: Path, passages: Iterable[tuple[str, Passage]], tokenizer: Tokenizer) -> None:
    """Encode the passages, a few at a time, into the files of their splits."""
    remaining = iter(passages)
    counts = np.zeros(tokenizer.size, np.int64)
    with ExitStack() as files:
        writers = {split: _StreamWriter(folder, split, files) for split in SPLITS}
        while batch := list(islice(remaining, _PASSAGES_AT_ONCE)):
            for split, writer in writers.items():
                own = [passage for name, passage in batch if name == split]
                ids = writer.add(own, tokenizer.encode([passage.text for passage in own]))
                if split == "train":
                    np.add.at(counts, ids, 1)
        for writer in writers.values():
            writer.finish()
    (folder / "counts").write_bytes(counts.tobytes())
    tokenizer.save(folder)
    sizes = {file.name: file.stat().st_size for file in sorted(folder.iterdir())}
    write_json(folder / "store.json", stamp("firth-token-store") | {"bytes": sizes})


def open_store(folder: Path) -> TokenStore:
    manifest = read_json(folder / "store.json")
    check_stamp("firth-token-store", manifest, folder)
    for name, size in manifest["bytes"].items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != size:
            raise FirthError(f"{folder / name} is missing or cut short.")
    streams = {
        split: Stream(
            _mapped(folder / f"{split}.ids", np.int32), _mapped(folder / f"{split}.offsets", np.int64)
        )
        for split in SPLITS
    }
    return TokenStore(**streams, counts=np.fromfile(folder / "counts", np.int64), fingerprint=folder.name)


def _mapped(path: Path, dtype: type) -> np.ndarray:
    if not path.stat().st_size:  # an empty file cannot be mapped
        return np.frombuffer(b"", dtype)
    return np.asarray(np.memmap(path, dtype, mode="r"))


class _StreamWriter:
    def __init__(self, folder: Path, split: str, files: ExitStack) -> None:
        self.ids = files.enter_context((folder / f"{split}.ids").open("wb"))
        self.offsets = files.enter_context((folder / f"{split}.offsets").open("wb"))
        self.length = 0
        self.last_offset = -1

    def add(self, passages: list[Passage], encoded: list[list[int]]) -> NDArray[np.int32]:
        for passage, ids in zip(passages, encoded, strict=True):
            if passage.starts_document:
                self._mark_boundary()
            self.length += len(ids)
        flat = np.fromiter(chain.from_iterable(encoded), np.int32)
        self.ids.write(flat.tobytes())
        return flat

    def finish(self) -> None:
        self._mark_boundary()

    def _mark_boundary(self) -> None:
        if self.length > self.last_offset:
            self.offsets.write(np.int64(self.length).tobytes())
            self.last_offset = self.length
