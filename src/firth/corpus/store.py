"""The token store: for each split, one flat array of ids and the offsets at which documents start."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from firth.core.errors import FirthError
from firth.corpus.passages import Passage, SplitPassage
from firth.corpus.splits import SPLITS
from firth.corpus.tokenizers.base import Tokenizer
from firth.io.formats import check_stamp, read_json, stamp, write_json

log = logging.getLogger(__name__)

_CHARACTERS_AT_ONCE, _IDS_AT_ONCE = 1 << 22, 1 << 22
_PASSAGE_OVERHEAD = 64  # so that a batch of tiny lines stays small too
_SECONDS_BETWEEN_LINES = 5


@dataclass(frozen=True)
class Stream:
    """The tokens of one split. Document d is `ids[offsets[d] : offsets[d + 1]]`, and is never empty."""

    ids: NDArray[np.int32]
    offsets: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class TokenStore:
    train: Stream
    val: Stream
    test: Stream
    counts: NDArray[np.int64]  # how often each id occurs in the training split
    fingerprint: str
    layout: frozenset[str]  # see `Tokenizer.layout`
    repeated: dict[str, tuple[int, int]]  # per held-out split: (documents also in training, all documents)


class StreamWriter:
    def __init__(self, ids: BinaryIO, offsets: BinaryIO) -> None:
        self.ids, self.offsets = ids, offsets
        self.length, self._last_offset = 0, -1

    def encode(self, passages: list[Passage], tokenizer: Tokenizer) -> None:
        for start in range(0, len(passages), 512):  # a tokenizer's results take much memory
            batch = passages[start : start + 512]
            encoded = tokenizer.encode([passage.text for passage in batch])
            ids = np.fromiter(chain.from_iterable(encoded), np.int32)
            self.add(batch, ids, np.array(list(map(len, encoded))))

    def add(self, passages: list[Passage], ids: NDArray[np.int32], lengths: np.ndarray) -> None:
        starts = self.length + lengths.cumsum() - lengths
        self._mark(starts[np.array([passage.starts_document for passage in passages])])
        self.ids.write(ids.tobytes())
        self.length += len(ids)

    def finish(self) -> None:
        self._mark(np.array([self.length]))

    def _mark(self, offsets: np.ndarray) -> None:
        if len(new := offsets[np.diff(offsets, prepend=self._last_offset) > 0]):
            self.offsets.write(new.astype(np.int64).tobytes())
            self._last_offset = new[-1]


@contextmanager
def stream_writers(folder: Path) -> Iterator[dict[str, StreamWriter]]:
    with ExitStack() as files:
        writers = {}
        for split in SPLITS:
            ids = files.enter_context((folder / f"{split}.ids").open("wb"))
            offsets = files.enter_context((folder / f"{split}.offsets").open("wb"))
            writers[split] = StreamWriter(ids, offsets)
        yield writers
        for writer in writers.values():
            writer.finish()


def batches(passages: Iterable[SplitPassage]) -> Iterator[tuple[str, list[Passage]]]:
    """Yield each split's passages in order, in batches of a few megabytes, and log the progress of a long read."""
    waiting: dict[str, list[Passage]] = {split: [] for split in SPLITS}
    sizes, read, next_line = dict.fromkeys(SPLITS, 0), 0, time.monotonic() + _SECONDS_BETWEEN_LINES
    for split, passage in passages:
        waiting[split].append(passage)
        sizes[split] += len(passage.text) + _PASSAGE_OVERHEAD
        if sizes[split] >= _CHARACTERS_AT_ONCE:
            yield split, waiting[split]
            read += sizes[split] - _PASSAGE_OVERHEAD * len(waiting[split])
            waiting[split], sizes[split] = [], 0
            if time.monotonic() >= next_line:
                log.info("%s million characters read", f"{read // 1_000_000:,}")
                next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
    yield from ((split, batch) for split, batch in waiting.items() if batch)


def complete_store(folder: Path, tokenizer: Tokenizer, facts: dict[str, Any]) -> None:
    """Write the counts, the tokenizer, and a manifest with `facts` and the file sizes, which reveal damage."""
    (folder / "counts").write_bytes(count_ids(folder, tokenizer.size).tobytes())
    tokenizer.save(folder)
    sizes = {file.name: file.stat().st_size for file in sorted(folder.iterdir())}
    write_json(folder / "store.json", stamp("firth-token-store") | {"bytes": sizes} | facts)


def count_ids(folder: Path, size: int, split: str = "train") -> np.ndarray:
    """Return how often each id occurs in a split."""
    counts = np.zeros(size, np.int64)
    for block in blocks_of(open_stream(folder, split).ids):
        np.add.at(counts, block, 1)
    return counts


def stream_of(passages: Iterable[Passage], tokenizer: Tokenizer) -> Stream:
    """Tokenise passages into a stream in memory, for a text that is read only once."""
    writer = StreamWriter(ids := BytesIO(), offsets := BytesIO())
    for _, batch in batches(("train", passage) for passage in passages):
        writer.encode(batch, tokenizer)
    writer.finish()
    return Stream(np.frombuffer(ids.getvalue(), np.int32), np.frombuffer(offsets.getvalue(), np.int64))


def open_store(folder: Path) -> TokenStore:
    manifest = read_json(folder / "store.json")
    check_stamp("firth-token-store", manifest, folder)
    for name, size in manifest["bytes"].items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != size:
            raise FirthError(f"{folder / name} is missing or cut short.")
    train, val, test = (open_stream(folder, split) for split in SPLITS)
    counts, fingerprint = np.fromfile(folder / "counts", np.int64), folder.name.partition("-")[0]
    repeated = {split: (both, total) for split, (both, total) in manifest["repeated"].items()}
    return TokenStore(train, val, test, counts, fingerprint, frozenset(manifest["layout"]), repeated)


def open_stream(folder: Path, split: str) -> Stream:
    return Stream(mapped(folder / f"{split}.ids", np.int32), mapped(folder / f"{split}.offsets", np.int64))


def mapped(path: Path, dtype: type, mode: Any = "r") -> np.ndarray:
    if not path.stat().st_size:  # an empty file cannot be mapped
        return np.frombuffer(b"", dtype)
    return np.asarray(np.memmap(path, dtype, mode))


def blocks_of(ids: np.ndarray) -> Iterator[np.ndarray]:
    return (ids[start : start + _IDS_AT_ONCE] for start in range(0, len(ids), _IDS_AT_ONCE))
