"""The token store: for each split, one flat array of ids and the offsets at which documents start."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from firth.core.errors import FirthError
from firth.corpus.passages import Passage, batches
from firth.corpus.splits import SPLITS
from firth.corpus.streams import Stream
from firth.corpus.tokenizers.base import Tokenizer
from firth.io.formats import check_stamp, read_json, stamp, write_json

_IDS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class TokenStore:
    """The tokens of a corpus. Each split is a `Stream`, or else other `Documents` that only a Transformer reads."""

    train: Any
    val: Any
    test: Any
    counts: np.ndarray  # how often each id occurs in training
    ends: int  # how often the end of a document does
    fingerprint: str
    layout: frozenset[str]  # see `Tokenizer.layout`
    repeated: dict[str, tuple[int, int]]  # per held-out split: (documents also in training, all documents)
    parts: Sequence["TokenStore"] = ()  # the tokens of each source
    shares: Mapping[str, float] = field(
        default_factory=dict
    )  # in a mixture, each part's name and share of training


def id_type(size: int) -> type:
    """Return the type in which the ids of a vocabulary are stored."""
    return np.uint16 if size <= 1 << 16 else np.int32


class StreamWriter:
    def __init__(self, ids: BinaryIO, offsets: BinaryIO, dtype: type = np.int32) -> None:
        self.ids, self.offsets, self.dtype = ids, offsets, dtype
        self.length, self._marks, self._last_offset = 0, 0, -1

    def add(self, ids_N: np.ndarray, tokens_P: np.ndarray, starts_document_P: np.ndarray) -> None:
        """Append P passages, given as their ids, the length of each, and whether it starts a document."""
        self._mark((self.length + tokens_P.cumsum() - tokens_P)[starts_document_P])
        self._write(ids_N)

    def copy(self, stream: Stream, new_ids: Any) -> None:
        """Append a stream, with each id replaced by its entry in `new_ids`."""
        for offsets in blocks_of(stream.offsets):
            self._mark(self.length + offsets)
        for ids in blocks_of(stream.ids):
            self._write(new_ids.take(ids))

    def end_document(self) -> int:
        """End the current document, and return the number of documents so far."""
        self._mark(np.array([self.length]))
        return self._marks - 1

    def _write(self, ids: np.ndarray) -> None:
        self.ids.write(ids.astype(self.dtype, copy=False).data)
        self.length += len(ids)

    def _mark(self, offsets: np.ndarray) -> None:
        if len(new := offsets[np.diff(offsets, prepend=self._last_offset) > 0]):
            self.offsets.write(new.astype(np.int64).tobytes())
            self._marks, self._last_offset = self._marks + len(new), new[-1]


@contextmanager
def stream_writers(folder: Path, dtype: type = np.int32) -> Iterator[dict[str, StreamWriter]]:
    with ExitStack() as files:
        writers = {}
        for split in SPLITS:
            ids = files.enter_context((folder / f"{split}.ids").open("wb"))
            offsets = files.enter_context((folder / f"{split}.offsets").open("wb"))
            writers[split] = StreamWriter(ids, offsets, dtype)
        yield writers
        for writer in writers.values():
            writer.end_document()


def encoded(texts: Sequence[str], tokenizer: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids of all the texts in one array, and the number of ids in each text."""
    ids, lengths = [], list[int]()
    for start in range(0, len(texts), 512):  # a tokenizer's results take much memory
        rows = tokenizer.encode(list(texts[start : start + 512]))
        ids.append(np.fromiter(chain.from_iterable(rows), np.int32))
        lengths += map(len, rows)
    return np.concatenate(ids), np.array(lengths)


def stream_of(passages: Iterable[Passage], tokenizer: Tokenizer) -> Stream:
    """Tokenise passages into a stream in memory, for a text that is read only once."""
    writer = StreamWriter(ids := BytesIO(), offsets := BytesIO())
    for texts, starts in batches(passages):
        writer.add(*encoded(texts, tokenizer), np.array(starts))
    writer.end_document()
    return Stream(np.frombuffer(ids.getvalue(), np.int32), np.frombuffer(offsets.getvalue(), np.int64))


def complete_store(
    folder: Path, tokenizer: Tokenizer, edges: list[dict[str, int]], facts: dict[str, Any]
) -> None:
    """Write the counts, the tokenizer, and a manifest with `facts` and the file sizes, which reveal damage.

    `edges` has the number of documents in each split at the end of each source.
    """
    dtype = np.dtype(id_type(tokenizer.size)).name
    with (folder / "counts").open("wb") as counts:
        for stream in _by_source(open_stream(folder, "train", dtype), "train", edges):
            counts.write(count_ids([stream], tokenizer.size).tobytes())
    tokenizer.save(folder)
    sizes = {file.name: file.stat().st_size for file in sorted(folder.iterdir())}
    manifest = stamp("firth-token-store") | {"bytes": sizes, "dtype": dtype, "edges": edges}
    write_json(folder / "store.json", manifest | facts)


def count_ids(streams: Iterable[Stream], size: int) -> np.ndarray:
    """Return how often each id occurs in the streams."""
    counts = np.zeros(size, np.int64)
    for stream in streams:
        for block in blocks_of(stream.ids[stream.offsets[0] : stream.offsets[-1]]):
            np.add.at(counts, block, 1)
    return counts


def open_store(folder: Path) -> TokenStore:
    manifest = read_json(folder / "store.json")
    check_stamp("firth-token-store", manifest, folder)
    for name, size in manifest["bytes"].items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != size:
            raise FirthError(f"{folder / name} is missing or cut short.")
    streams, edges = (
        {split: open_stream(folder, split, manifest["dtype"]) for split in SPLITS},
        manifest["edges"],
    )
    counts_SV = np.fromfile(folder / "counts", np.int64).reshape(len(edges), -1)
    facts = folder.name.partition("-")[0], frozenset(manifest["layout"])
    each = zip(
        *(_by_source(stream, split, edges) for split, stream in streams.items()), counts_SV, strict=True
    )
    parts = [
        TokenStore(train, val, test, counts, train.documents, *facts, {}) for train, val, test, counts in each
    ]
    repeated = {split: (both, total) for split, (both, total) in manifest["repeated"].items()}
    train, val, test = streams.values()
    return TokenStore(train, val, test, counts_SV.sum(0), train.documents, *facts, repeated, parts)


def _by_source(stream: Stream, split: str, edges: list[dict[str, int]]) -> list[Stream]:
    ranges = pairwise([0, *(own[split] for own in edges)])
    return [Stream(stream.ids, stream.offsets[first : stop + 1]) for first, stop in ranges]


def open_stream(folder: Path, split: str, dtype: Any = np.int32) -> Stream:
    return Stream(mapped(folder / f"{split}.ids", dtype), mapped(folder / f"{split}.offsets", np.int64))


def mapped(path: Path, dtype: Any, mode: Any = "r") -> np.ndarray:
    if not path.stat().st_size:  # an empty file cannot be mapped
        return np.frombuffer(b"", dtype)
    return np.asarray(np.memmap(path, dtype, mode))


def blocks_of(ids: np.ndarray) -> Iterator[np.ndarray]:
    return (ids[start : start + _IDS_AT_ONCE] for start in range(0, len(ids), _IDS_AT_ONCE))
