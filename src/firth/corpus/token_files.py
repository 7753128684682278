"""Text that another tool has tokenised, which is memory-mapped where it lies.

    NAME.ds     datatrove: little-endian ids of 16 or 32 bits. NAME.ds.index has each document's end as a uint64
    NAME.bin    nanoGPT: ids of 16 or 32 bits with no index. llm.c puts a header of 256 int32 values before them

Opening a file reads a bounded sample of it, so a run starts as soon on billions of tokens as on millions.

Shapes: N documents, or N tokens; V ids.
"""

import hashlib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from firth.core import checks
from firth.core.errors import FirthError
from firth.core.progress import with_progress
from firth.corpus.passages import Passage
from firth.corpus.sources import Source
from firth.corpus.splits import SPLITS
from firth.corpus.store import TokenStore, blocks_of
from firth.corpus.streams import END, Chain, length_with_ends
from firth.corpus.tokenizers.base import Tokenizer
from firth.io.locations import Location, Paths
from firth.io.split_files import refuse_divided
from firth.io.unpacking import reading

NEEDS_ITS_TOKENIZER = (
    "data=tokens needs a Transformer, and the tokenizer that made the tokens. "
    "Add model=causal or another objective, and tokenizer=pretrained tokenizer.name=NAME."
)
_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<eod>")
_WIDTH_BY_MAGIC, _HEADER_BYTES = {20240520: 2, 20240801: 4}, 1024  # of llm.c
_SAMPLED_RUNS, _RUN, _DIGESTED_BYTES = 1024, 2048, 1 << 16
_ENDS_TO_COMPARE = 32


class TokenFiles(Source):
    """Shards of token ids, as datatrove and nanoGPT write them.

    Args:
        path: A .ds or .bin file, a folder, a glob, or a list of them.
        val_path, test_path: Separate files to validate and test on.
        end_token: The token that ends a document in the files. By default it has a usual name, such as
            `<|endoftext|>`.
    """

    def __init__(
        self,
        path: Paths,
        *,
        val_path: Paths | None = None,
        test_path: Paths | None = None,
        end_token: str | None = None,
    ) -> None:
        if path is None:
            raise FirthError("data=tokens needs its files. Add data.path=FOLDER, or a file or a glob.")
        given = {"train": ("path", path), "val": ("val_path", val_path), "test": ("test_path", test_path)}
        self.locations = {
            split: Location(f"data.{key}", own) for split, (key, own) in given.items() if own is not None
        }
        paths = {split: location.paths for split, location in self.locations.items()}
        self.path, self.val_path, self.test_path = map(paths.get, SPLITS)
        self.name, self.end_token = self.locations["train"].name, end_token
        if end_token is not None:
            checks.instance("data.end_token", end_token, str, "'<|endoftext|>'")
        for place in paths["train"]:
            refuse_divided(place)

    @property
    def splits(self) -> list[str]:
        return list(self.locations)

    def files(self, split: str) -> list[Path]:
        location = self.locations[split]
        if not (files := [file for file in location.files if file.suffix in (".ds", ".bin")]):
            raise FirthError(
                f"{location.setting}: {location.name} has no .ds or .bin file. For text, use data=text."
            )
        for index in (file for file in location.files if file.name.endswith(".ds.index")):
            if not index.with_suffix("").exists():
                raise FirthError(
                    f"{index.with_suffix('')} is missing, and its index is there. Fetch it again."
                )
        if split != "train" and (both := set(files) & set(self.files("train"))):
            raise FirthError(
                f"{min(both)} is in data.{split}_path and in data.path. Held-out text must be apart."
            )
        return files

    def passages(self, split: str = "train") -> Iterator[Passage]:
        raise FirthError(NEEDS_ITS_TOKENIZER)

    def fingerprint(self) -> str:
        """Return a digest of the size and the two ends of each file, which takes no longer for a large file."""
        digest = hashlib.sha256(ascii(self.end_token).encode())
        for split in self.splits:
            for path in self.files(split):
                with reading(str(path)), path.open("rb") as file:
                    digest.update(
                        f"{split} {(size := path.stat().st_size)}".encode() + file.read(_DIGESTED_BYTES)
                    )
                    file.seek(max(size - _DIGESTED_BYTES, 0))
                    digest.update(file.read())
        return digest.hexdigest()

    def store(self, tokenizer: Tokenizer, fractions: Mapping[str, float], fingerprint: str) -> TokenStore:
        """Open the files. Without files of its own, a held-out split takes the last documents of each."""
        pieces: dict[str, list[_Piece]] = {split: [] for split in SPLITS}
        for split, file in self._opened(tokenizer):
            for own, piece in file.divide(fractions).items() if split == "train" else [(split, file.whole())]:
                pieces[own].append(piece)
        train, val, test = (Chain(pieces[split]) for split in SPLITS)
        if not len(train):
            raise FirthError(f"The corpus is empty: there are no tokens in {self.name}. Check data.path.")
        *counts, ends = _estimated_counts(train, tokenizer.size).tolist()
        layout = frozenset({"line_breaks", "indentation", "unnormalised"})  # other tools keep a text as it is
        return TokenStore(train, val, test, np.array(counts), ends, fingerprint, layout, {})

    def check(self, tokenizer: Tokenizer) -> None:
        """Read every file in full, and refuse a damaged index or an id outside the vocabulary."""
        files = [file for _, file in self._opened(tokenizer)]
        for file in with_progress(files, len(files), "files checked"):
            file.check_ends(np.append(0, file.ends))
            for ids in blocks_of(file.ids):
                file.check_ids(ids)

    def _opened(self, tokenizer: Tokenizer) -> Iterator[tuple[str, "_File"]]:
        known = map(tokenizer.special_id, [self.end_token] if self.end_token else _END_TOKENS)
        if (end := next((own for own in known if own is not None), None)) is None and self.end_token:
            raise FirthError(f"data.end_token={self.end_token} is not a special token of the tokenizer.")
        for split in self.splits:
            for path in self.files(split):
                file = _File(path, tokenizer.size, end)
                if self.end_token is None:
                    file.check_last_tokens()
                yield split, file


class _File:
    """One file of ids. `end` is the id that ends a document in it, if there is one."""

    def __init__(self, path: Path, vocabulary: int, end: int | None) -> None:
        self.path, self.vocabulary, self.end = path, vocabulary, end
        self.index = path.with_suffix(".ds.index") if path.suffix == ".ds" else None
        with reading(str(path)):
            self.status = path.stat()
            self.width, self.header, self.tokens = self._datatrove() if self.index else self._nanogpt()
        if (size := self.status.st_size) != (expected := self.header + self.width * self.tokens):
            raise FirthError(
                f"{path} has {size:,} bytes, and its {self.tokens:,} tokens need {expected:,}. "
                f"It{' or its index' if self.index else ''} is cut short or damaged. Fetch it again."
            )
        self.check_ids(self.ids[:_RUN])
        has_first = self.index and self.tokens and 0 < self.ends[0] <= self.tokens
        self.adds_ends = bool(self.index) and not (has_first and self.ids[self.ends[0] - 1] == end)

    def _datatrove(self) -> tuple[int, int, int]:
        assert self.index
        if not self.index.is_file() or self.index.stat().st_size % 8:
            raise FirthError(
                f"{self.index}, the index of {self.path.name}, is missing or cut short. Fetch it again."
            )
        tokens = int(self.ends[-1]) if len(self.ends) else 0
        width = 4 if self.vocabulary > 1 << 16 or self.status.st_size == 4 * tokens else 2
        if (metadata := self.path.with_suffix(".ds.metadata")).is_file():  # its first line ends with "|WIDTH"
            stated = metadata.read_bytes().partition(b"\n")[0].strip().rpartition(b"|")[2]
            width = {b"2": 2, b"4": 4}.get(stated, width)
        return width, 0, tokens

    def _nanogpt(self) -> tuple[int, int, int]:
        header = np.fromfile(self.path, "<u4", 3).tolist()
        if len(header) == 3 and header[0] in _WIDTH_BY_MAGIC:
            return _WIDTH_BY_MAGIC[header[0]], _HEADER_BYTES, header[2]
        if self.path.with_suffix(".idx").exists():
            raise FirthError(
                f"{self.path} has an .idx file, as Megatron writes. Firth does not read that format."
            )
        # Nothing records the width. Read as 16 bits, ids of 32 bits have an upper half of about 0 after each.
        start = np.fromfile(self.path, "<u2", _RUN)
        if len(start) >= 32 and (start[1::2] <= self.vocabulary >> 16).all() and np.median(start[::2]) > 0:
            return 4, 0, -(-self.status.st_size // 4)
        if self.vocabulary > 1 << 16:
            raise FirthError(
                f"{self.path} holds ids of 16 bits, and the tokenizer has {self.vocabulary:,} ids. "
                "Check tokenizer.name."
            )
        return 2, 0, -(-self.status.st_size // 2)

    @property
    def ids(self) -> np.ndarray:
        return _mapped(self.path, f"<u{self.width}", self.header, self)

    @property
    def ends(self) -> np.ndarray:
        return _mapped(self.index, "<i8", 0, self) if self.index else np.array([self.tokens])

    def whole(self) -> "_Piece":
        return _Piece(self, 0, len(self.ends) if self.tokens else 0)

    def divide(self, fractions: Mapping[str, float]) -> dict[str, "_Piece"]:
        """Return the piece of each split. A file with no index is cut between any two tokens."""
        cuts = [round(self.tokens * (1 - share)) for share in (sum(fractions.values()), fractions["test"], 0)]
        if self.index:
            edges = (np.searchsorted(self.ends, cuts, "right").clip(1) * bool(self.tokens)).tolist()
            ranges = zip(SPLITS, pairwise([0, *edges]), strict=True)
            return {split: _Piece(self, first, stop) for split, (first, stop) in ranges}
        ends = np.array(cuts)
        filled = np.diff(ends, prepend=0) > 0
        return {split: _Piece(self, at, at + 1, ends) for at, split in enumerate(SPLITS) if filled[at]}

    def check_last_tokens(self) -> None:
        """Refuse a file whose documents end with another tokenizer's end-of-text token, as far as they show it."""
        if not self.adds_ends or len(ends := self.ends[:_ENDS_TO_COMPARE]) < _ENDS_TO_COMPARE:
            return
        self.check_ends(ends)
        last = self.ids[ends[0] - 1]
        if np.array_equal(np.flatnonzero(self.ids[: ends[-1]] == last) + 1, ends):
            raise FirthError(
                f"The documents of {self.path} end with the id {last:,}, which is not this tokenizer's end-of-text "
                "token. Check that tokenizer.name made the file. If it did, set data.end_token to its end token."
            )

    def check_ids(self, ids: np.ndarray) -> None:
        if len(ids) and (largest := ids.max()) >= self.vocabulary:
            raise FirthError(
                f"{self.path} has the id {largest:,}, and the tokenizer has only {self.vocabulary:,} ids. "
                "Set tokenizer.name to the tokenizer that made the file."
            )

    def check_ends(self, ends: np.ndarray) -> None:
        """Refuse the ends of documents, in their order, unless they rise and stay inside the file."""
        if (np.diff(ends) < 0).any() or ends[0] < 0 or ends[-1] > self.tokens:
            raise FirthError(f"{self.index} is damaged: its documents are out of order. Fetch it again.")


class _Piece:
    """The documents of a file from `first` up to `stop`. `ends` replaces the file's own index."""

    def __init__(self, file: _File, first: int, stop: int, ends: np.ndarray | None = None) -> None:
        self.file, self.first, self.documents, self.ends = file, first, stop - first, ends
        edges = self._in_file(np.array([0, self.documents])) if self.documents else np.zeros(2)
        self.start, self.tokens = int(edges[0]), int(edges[1] - edges[0])

    def __len__(self) -> int:
        return self.tokens

    def starts(self, document_N: np.ndarray) -> np.ndarray:
        start_N = self._in_file(document_N)
        self.file.check_ends(start_N[np.argsort(document_N)])
        return start_N - self.start + document_N * self.file.adds_ends

    def take(self, document_N: np.ndarray, within_N: np.ndarray) -> np.ndarray:
        at_N = self._in_file(document_N) + within_N
        self.file.check_ids(ids_N := self.file.ids.take(at_N, mode="clip").astype(np.int64))
        return np.where((ids_N == self.file.end) | (at_N == self._in_file(document_N + 1)), END, ids_N)

    def _in_file(self, document_N: np.ndarray) -> np.ndarray:
        ends, number_N = self.file.ends if self.ends is None else self.ends, self.first + document_N
        return np.where(number_N > 0, ends[number_N - 1], 0)


@lru_cache(256)  # each map holds a file open, and there may be thousands of files
def _mapped(path: Path, dtype: str, offset: int, owner: Any) -> np.ndarray:
    with reading(str(path)):
        return (
            np.asarray(np.memmap(path, dtype, "r", offset))
            if path.stat().st_size > offset
            else np.empty(0, dtype)
        )


def _estimated_counts(train: Chain, size: int) -> np.ndarray:
    """Return the count of each id, and then of `END`. In a large corpus, they come from evenly spread runs."""
    counts_V, length = np.zeros(size + 1, np.int64), length_with_ends(train)
    for piece in train.parts:
        assert isinstance(piece, _Piece)
        runs = -(-_SAMPLED_RUNS * len(piece) // len(train))
        is_whole, ids = runs * _RUN >= len(piece), piece.file.ids[piece.start : piece.start + len(piece)]
        if not is_whole:
            ids = np.concatenate(
                [ids[start : start + _RUN] for start in np.arange(runs) * len(piece) // runs]
            )
        piece.file.check_ids(ids)
        np.add.at(counts_V, np.where(ids == piece.file.end, size, ids.astype(np.int64)), 1)
        counts_V[size] += piece.file.adds_ends * piece.documents * len(ids) // max(len(piece), 1)
    if counts_V.sum() == length:
        return counts_V
    # An id that the sample missed may well occur, and noise is never drawn from an id whose count is 0.
    return np.ceil((counts_V + 0.5) * length / (counts_V + 0.5).sum()).astype(np.int64)
