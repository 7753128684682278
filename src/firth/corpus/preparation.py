"""Tokenises sources of text into a token store in the cache.

1. A tokenizer that learns subwords is fitted on the training split.
2. Workers tokenise the shards, in any order and on any machines. A finished shard is kept if the work stops.
3. The shards are merged in order. Only now is text held out, and a vocabulary of words chosen.

The tokens therefore depend neither on the number of workers nor on where the shards were cut.
"""

import hashlib
import json
import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from firth.core.errors import FirthError
from firth.core.progress import with_progress
from firth.core.workers import in_workers
from firth.corpus.counting import Numbers, choose_vocabulary, gc_disabled, word_numberer
from firth.corpus.overlap import count_repeated
from firth.corpus.shards import counts_words, read_shard, write_shard
from firth.corpus.sources import Reader, Source
from firth.corpus.splits import SPLITS, Splitter, training_texts
from firth.corpus.store import (
    StreamWriter,
    TokenStore,
    complete_store,
    id_type,
    open_store,
    open_stream,
    stream_writers,
)
from firth.corpus.tokenizers.base import Tokenizer
from firth.corpus.tokenizers.subwords import even_sample
from firth.corpus.tokenizers.words import WordLevelTokenizer
from firth.io.atomic import atomic_folder
from firth.io.cache import cache_folder, cache_lock, file_digest, short_hash
from firth.io.formats import read_json, stamp

log = logging.getLogger(__name__)

_SAMPLE_CHARACTERS = 200_000


class Text(NamedTuple):
    """A source, with the share of its training text that each held-out split takes."""

    source: Source
    fractions: Mapping[str, float]


class Shard(NamedTuple):
    text: int  # the number of its source
    split: str
    read: Reader


def fingerprint_of(texts: Sequence[Text], tokenizer: Tokenizer) -> str:
    """Return a digest that determines the tokens, together with the settings in `Corpus.reading`."""
    vocabulary = _content(tokenizer) if tokenizer.frozen else tokenizer.fingerprint()
    identity = [own for source, fractions in texts for own in (source.fingerprint(), vocabulary, fractions)]
    return hashlib.sha256(
        json.dumps([stamp("firth-token-store"), *identity], sort_keys=True).encode()
    ).hexdigest()[:32]


class Preparation:
    """One entry of the cache: one or more sources in one token store, with the tokenizer that is fitted on them."""

    def __init__(
        self, texts: Sequence[Text], tokenizer: Tokenizer, train_all_words: bool, fast: bool
    ) -> None:
        keeps_spaces = not isinstance(tokenizer, WordLevelTokenizer)
        self.texts = [Text(source.for_tokenizer(keeps_spaces), fractions) for source, fractions in texts]
        self.tokenizer, self.train_all_words, self.fast = tokenizer, train_all_words, fast
        sources = [source for source, _ in self.texts]
        self.name, self.private_folder = (
            ", ".join(source.name for source in sources),
            sources[0].private_folder,
        )
        tokenizer.check_suits([text for source in sources for text in _first_texts(source)])
        self.fingerprint = fingerprint_of(self.texts, tokenizer)
        key = short_hash([source.reading_key() for source in sources], train_all_words, tokenizer.reading())
        self.folder = (self.private_folder or cache_folder()) / "corpora" / f"{self.fingerprint}-{key[:12]}"

    def open(self) -> TokenStore | None:
        """Return the store and load the tokenizer, or return None if the store is absent or damaged."""
        with suppress(FirthError):
            store = open_store(self.folder)
            self.tokenizer.load(self.folder)
            self.tokenizer.layout |= store.layout
            return store
        return None

    def store(self, workers: int) -> TokenStore:
        """Return the store, after doing whatever work is left."""
        if store := self.open():
            return store
        with cache_lock(self.folder.with_suffix(".lock")):
            if not self.open():  # another process may have prepared the store while this one waited
                self._announce()
                with self._discarding_bad_work():
                    self.fit()
                    self.write_shards(self.unfinished(), workers)
                    self._merge()
                shutil.rmtree(self.work_folder, ignore_errors=True)
        if store := self.open():
            return store
        raise FirthError(
            f"The prepared corpus in {self.folder} cannot be read back. Set FIRTH_CACHE to another folder."
        )

    def _announce(self) -> None:
        if done := len(self.shards) - len(self.unfinished()):
            log.info(
                "Continuing with %s: %d of its %d shards are tokenised", self.name, done, len(self.shards)
            )
        else:
            once = f"{self.name} (once: the result is cached)"
            log.info("Tokenising %s", "the text" if self.private_folder else once)

    @cached_property
    def shards(self) -> list[Shard]:
        return [
            Shard(number, split, read)
            for number, (source, _) in enumerate(self.texts)
            for split in source.splits
            for read in source.shards(split)
        ]

    @property
    def work_folder(self) -> Path:
        """The folder of the finished shards and the fitted tokenizer, which lasts until the store is complete."""
        return self.folder.with_suffix(f".{len(self.shards)}-shards")

    def unfinished(self) -> list[int]:
        """Return the numbers of the shards that have not been written."""
        return [number for number in range(len(self.shards)) if not (self.work_folder / str(number)).exists()]

    def fit(self) -> None:
        """Make the tokenizer ready for the shards. One that learns is fitted once, and then loaded."""
        tokenizer, fitted = self.tokenizer, self.work_folder / "tokenizer"
        if isinstance(tokenizer, WordLevelTokenizer):
            if tokenizer.assumes_segmented and not tokenizer.frozen:
                texts = (passage.text for source, _ in self.texts for passage in source.passages())
                tokenizer.check_assumption(even_sample(texts, _SAMPLE_CHARACTERS))
        elif fitted.exists():
            tokenizer.load(fitted)
        elif not tokenizer.frozen:
            tokenizer.fit(
                text for own in self.texts for text in training_texts(own.source.passages(), own.fractions)
            )
            with atomic_folder(fitted) as stage:
                tokenizer.save(stage)

    def write_shards(self, numbers: Sequence[int], workers: int) -> None:
        """Tokenise the shards with these numbers."""
        if isinstance(tokenizer := self.tokenizer, WordLevelTokenizer) and counts_words(tokenizer):
            word_numberer(tokenizer, self.fast)(
                ["a"], tokenizer, Numbers()
            )  # the workers inherit the loaded kernel
        with in_workers(self._write_shard, numbers, workers) as finishing:
            for _ in with_progress(finishing, len(numbers), "shards tokenised"):
                pass

    def _write_shard(self, number: int) -> None:
        folder = self.work_folder / str(number)
        try:
            with atomic_folder(folder) as stage, gc_disabled():
                write_shard(stage, self.shards[number].read(), self.tokenizer, self.fast)
        except FirthError:
            if not folder.exists():  # otherwise a task of an earlier job has just written the same shard
                raise

    @contextmanager
    def _discarding_bad_work(self) -> Iterator[None]:
        """Delete the shards if the text is at fault, since the mended text will have another fingerprint."""
        try:
            yield
        except FirthError as error:
            if not str(error).startswith("Cannot "):  # a full disk or a lost connection may recover
                shutil.rmtree(self.work_folder, ignore_errors=True)
            raise

    @gc_disabled()
    def _merge(self) -> None:
        for leftover in (self.folder, *self.folder.parent.glob(f".{self.folder.name}.*")):
            shutil.rmtree(leftover, ignore_errors=True)
        with atomic_folder(self.folder) as stage:
            final_W, folders = self._choose_words(stage) if counts_words(self.tokenizer) else (None, [])
            dtype, edges = id_type(self.tokenizer.size), []
            with stream_writers(stage, dtype) as writers:
                for number in range(len(self.texts)):
                    for split, writer in writers.items() if folders else ():
                        writer.copy(open_stream(folders[number], split), final_W)
                    if not folders:
                        self._split(number, writers)
                    edges.append({split: writer.end_document() for split, writer in writers.items()})
            for folder in folders:
                shutil.rmtree(folder)
            facts = [read_json(self.work_folder / str(n) / "shard.json") for n in range(len(self.shards))]
            layout = sorted({name for own in facts for name in own["layout"]})
            train, *held_out = (open_stream(stage, split, dtype) for split in SPLITS)
            repeated = {
                split: (count_repeated(own, train), own.documents)
                for split, own in zip(SPLITS[1:], held_out, strict=True)
            }
            complete_store(stage, self.tokenizer, edges, {"layout": layout, "repeated": repeated})
            if fingerprint_of(self.texts, self.tokenizer) != self.fingerprint:
                raise FirthError(f"{self.name} changed while being read. Run again once it is complete.")

    def _choose_words(self, stage: Path) -> tuple[np.ndarray, list[Path]]:
        """Write each source with provisional word numbers. Return the final id of each number, and the folders."""
        numbers, folders = Numbers(), [stage / str(number) for number in range(len(self.texts))]
        for number, folder in enumerate(folders):
            folder.mkdir()
            with stream_writers(folder) as writers:
                self._split(number, writers, numbers)
        held_out = [[split for split, share in own.fractions.items() if share] for own in self.texts]
        counted = [(folder, split) for folder, own in zip(folders, held_out, strict=True) for split in own]
        tokenizer: Any = self.tokenizer
        return choose_vocabulary(
            folders, numbers, tokenizer, counted if self.train_all_words else []
        ), folders

    def _split(self, text: int, writers: Mapping[str, StreamWriter], numbers: Numbers | None = None) -> None:
        """Append each passage of a source's shards to its split."""
        splitter = Splitter(self.texts[text].fractions)
        own = [(number, shard.split) for number, shard in enumerate(self.shards) if shard.text == text]
        for number, split in with_progress(own, len(own), "shards merged"):
            folder = self.work_folder / str(number)
            if numbers is not None:
                number_W = numbers.of(read_json(folder / "words.json"))
            for ids_N, characters_P, tokens_P, starts_P in read_shard(folder):
                ids_N = ids_N if numbers is None else number_W.take(ids_N)
                if split != "train":
                    writers[split].add(ids_N, tokens_P, starts_P)
                    continue
                split_P, changes_P = splitter.assign(characters_P)
                split_N = split_P.repeat(tokens_P)
                for place in np.unique(split_P):
                    own_P = split_P == place
                    writers[SPLITS[place]].add(
                        ids_N[split_N == place], tokens_P[own_P], (starts_P | changes_P)[own_P]
                    )


def _first_texts(source: Source) -> list[str]:
    with closing(source.passages()) as passages:  # type: ignore[type-var]
        if sample := [passage.text for passage in islice(passages, 100)]:
            return sample
    raise FirthError(f"The corpus is empty: there is no text in {source.name}. Check data.path.")


def _content(tokenizer: Tokenizer) -> object:
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save(Path(scratch))
        files = [file_digest(file).hex() for file in sorted(Path(scratch).iterdir())]
    return [{key: value for key, value in tokenizer.identity().items() if key != "name"}, files]
