"""A source of text with its tokenizer and splits, tokenised once and then served from a cache."""

import hashlib
import json
import logging
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from firth.config.instantiation import instantiate
from firth.config.trust import Trust
from firth.core import checks
from firth.core.errors import FirthError
from firth.corpus.counting import write_words
from firth.corpus.overlap import count_repeated
from firth.corpus.passages import SplitPassage, normalise
from firth.corpus.sources import Source
from firth.corpus.splits import SPLITS, assign
from firth.corpus.store import TokenStore, batches, complete_store, open_store, open_stream, stream_writers
from firth.corpus.tokenizers.base import Tokenizer
from firth.corpus.tokenizers.subwords import even_sample
from firth.corpus.tokenizers.words import WordLevelTokenizer
from firth.io.atomic import atomic_folder
from firth.io.cache import cache_folder, cache_lock, file_digest, short_hash
from firth.io.formats import stamp

log = logging.getLogger(__name__)

CORPUS_KEYS = ("val_fraction", "test_fraction", "train_all_words")  # the rest of `data` is for the source
_FINE_TUNING_KEYS = ("unlabelled", "label_separators", "detect_layout")  # data=huggingface has these too
_SAMPLE_CHARACTERS = 200_000


class Corpus:
    """A source of text, with its tokenizer and held-out splits. The text is tokenised when `store` is first read.

    Args:
        source: The text.
        tokenizer: The tokenizer, which is fitted on the training split.
        val_fraction, test_fraction: The shares of the text to hold out, unless the source has its own splits.
        train_all_words: Whether to move held-out text into training, where a word would otherwise miss `min_count`.
        fast: Whether to count words with the compiled kernel.
    """

    def __init__(
        self,
        source: Source,
        tokenizer: Tokenizer,
        val_fraction: float = 0.01,
        test_fraction: float = 0.0,
        train_all_words: bool = True,
        fast: bool = True,
    ) -> None:
        self.fast = checks.flag("fast", fast)
        self.source = checks.instance("The source of a Corpus", source, Source, "TextFiles(path)")
        self.tokenizer = checks.instance("The tokenizer of a Corpus", tokenizer, Tokenizer, "WordTokenizer()")
        self.train_all_words = checks.flag("data.train_all_words", train_all_words)
        self.fractions = {
            "val": checks.number("data.val_fraction", val_fraction, below=1),
            "test": checks.number("data.test_fraction", test_fraction, below=1),
        }
        self.fractions |= dict.fromkeys(source.splits[1:], 0.0)  # a split with its own files needs no share
        if sum(self.fractions.values()) >= 1:
            raise FirthError("data.val_fraction and data.test_fraction leave no training text. Lower them.")

    @classmethod
    def described_by(cls, data: Mapping[str, Any], tokenizer: Tokenizer, trust_code: Trust) -> "Corpus":
        """Build a corpus from the `data` section of a config."""
        own = {key: data[key] for key in CORPUS_KEYS if data.get(key) is not None}
        source = {key: value for key, value in data.items() if key not in CORPUS_KEYS + _FINE_TUNING_KEYS}
        if stray := [key for key in _FINE_TUNING_KEYS if data.get(key) is not None]:
            raise FirthError(f"data.{stray[0]} is for fine-tuning. Leave it out.")
        return cls(instantiate("data", source, trust_code), tokenizer, **own)

    def reading(self) -> dict[str, dict[str, Any]]:
        """Return the settings that affect the tokens but not the fingerprint, grouped by config section."""
        data: dict[str, Any] = {"keep_whitespace": self.source.keep_whitespace}
        data["train_all_words"] = self.train_all_words
        data["literal"] = getattr(self.source, "literal", False)
        if getattr(self.source, "format", None) == "guess":
            data["format"] = "guess"
        return {"data": data, "tokenizer": self.tokenizer.reading()}

    @cached_property
    def store(self) -> TokenStore:
        """The token store. Reading it also fits the tokenizer, or loads it from the cache."""
        source = self.source.for_tokenizer(not isinstance(self.tokenizer, WordLevelTokenizer))
        with closing(source.passages()) as passages:  # type: ignore[type-var]
            sample = [passage.text for passage in islice(passages, 100)]
        if not sample:
            raise FirthError(f"The corpus is empty: there is no text in {self.source.name}. Check data.path.")
        self.tokenizer.check_suits(sample)
        key = short_hash(source.cache_key(), source.keep_whitespace, self.reading())
        folder = (source.private_folder or cache_folder()) / "corpora" / f"{self.fingerprint()}-{key[:12]}"
        with suppress(FirthError):  # the store is absent or damaged
            return self._open(folder)
        with cache_lock(folder.with_suffix(".lock")):
            with suppress(FirthError):  # another process may have prepared the store while this one waited
                return self._open(folder)
            self._prepare(source, folder)
        return self._open(folder)

    def _open(self, folder: Path) -> TokenStore:
        store = open_store(folder)
        self.tokenizer.load(folder)
        self.tokenizer.layout |= store.layout
        return store

    def _prepare(self, source: Source, folder: Path) -> None:
        subject = "the text" if source.private_folder else f"{source.name} (once: the result is cached)"
        log.info("Tokenising %s", subject)
        layout: set[str] = set()
        for leftover in (folder, *folder.parent.glob(f".{folder.name}.*")):
            shutil.rmtree(leftover, ignore_errors=True)
        with atomic_folder(folder) as stage:
            if isinstance(tokenizer := self.tokenizer, WordLevelTokenizer) and not tokenizer.frozen:
                if tokenizer.assumes_segmented:
                    texts = (passage.text for passage in source.passages())
                    tokenizer.check_assumption(even_sample(texts, _SAMPLE_CHARACTERS))
                counted = [split for split, share in self.fractions.items() if share and self.train_all_words]
                write_words(stage, self._passages(source), tokenizer, counted, self.fast)
            else:
                if not tokenizer.frozen:
                    tokenizer.fit(p.text for split, p in self._passages(source) if split == "train")
                with stream_writers(stage) as writers:
                    for split, batch in batches(_record_layout(self._passages(source), layout)):
                        writers[split].encode(batch, tokenizer)
            complete_store(stage, tokenizer, {"layout": sorted(layout), "repeated": _repeated(stage)})
            if not folder.name.startswith(self.fingerprint()):
                raise FirthError(f"{source.name} changed while being read. Run again once it is complete.")

    def _passages(self, source: Source) -> Iterator[SplitPassage]:
        yield from assign(source.passages(), self.fractions)
        for split in source.splits[1:]:
            yield from ((split, passage) for passage in source.passages(split))

    def fingerprint(self) -> str:
        """Return a digest that determines the tokens, together with the settings in `reading`."""
        tokenizer = _content(self.tokenizer) if self.tokenizer.frozen else self.tokenizer.fingerprint()
        identity = [stamp("firth-token-store"), self.source.fingerprint(), tokenizer, self.fractions]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]


def _record_layout(passages: Iterable[SplitPassage], layout: set[str]) -> Iterator[SplitPassage]:
    """Yield the passages unchanged, and add their formatting features to `layout` (see `Tokenizer.layout`)."""
    for split, passage in passages:
        text = passage.text
        if "\n" in text:
            layout.add("line_breaks")
        if passage.starts_document and text[:1].isspace():
            layout.add("indentation")
        if "unnormalised" not in layout and normalise(text) != text:
            layout.add("unnormalised")
        yield split, passage


def _repeated(folder: Path) -> dict[str, tuple[int, int]]:
    train = open_stream(folder, "train")
    held_out = {split: open_stream(folder, split) for split in SPLITS[1:]}
    return {split: (count_repeated(own, train), len(own.offsets) - 1) for split, own in held_out.items()}


def _content(tokenizer: Tokenizer) -> object:
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save(Path(scratch))
        files = [file_digest(file).hex() for file in sorted(Path(scratch).iterdir())]
    return [{key: value for key, value in tokenizer.identity().items() if key != "name"}, files]
