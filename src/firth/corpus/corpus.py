"""A source of text with its tokenizer and splits, tokenised once and then served from a cache."""

import hashlib
import json
import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing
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
from firth.corpus.passages import Passage, normalise
from firth.corpus.sources import Source
from firth.corpus.splits import SPLITS, assign
from firth.corpus.store import TokenStore, complete_store, open_store, open_stream, write_tokens
from firth.corpus.tokenizers.base import Tokenizer
from firth.corpus.tokenizers.subwords import even_sample
from firth.corpus.tokenizers.words import WordLevelTokenizer
from firth.io.atomic import atomic_folder
from firth.io.cache import cache_folder, cache_lock, file_digest, short_hash
from firth.io.formats import stamp

log = logging.getLogger(__name__)

CORPUS_KEYS = ("val_fraction", "test_fraction", "train_all_words")  # of `data`, beside those of its source
_SAMPLE = 200_000  # characters
_FOR_LABELS = ("unlabelled", "label_separators", "detect_layout")  # which data=huggingface has too


class Corpus:
    """Constructing one only checks the settings. The work happens when `store` is first read.

    With `train_all_words`, a word that meets the tokenizer's `min_count` in the whole text is always trained on,
    even if it fell in a held-out share.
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
        self.fractions |= dict.fromkeys(source.splits[1:], 0.0)  # their own files take the place of a share
        if sum(self.fractions.values()) >= 1:
            raise FirthError(
                "data.val_fraction and data.test_fraction leave nothing to train on. Lower them."
            )

    @classmethod
    def described_by(cls, data: Mapping[str, Any], tokenizer: Tokenizer, trust_code: Trust) -> "Corpus":
        """From the `data` section of a config, which has the source's settings and the held-out shares."""
        own = {key: data[key] for key in CORPUS_KEYS if data.get(key) is not None}
        source = {key: value for key, value in data.items() if key not in (*CORPUS_KEYS, *_FOR_LABELS)}
        if stray := [key for key in _FOR_LABELS if data.get(key) is not None]:
            raise FirthError(f"data.{stray[0]} is for fine-tuning. Leave it out.")
        return cls(instantiate("data", source, trust_code), tokenizer, **own)

    def reading(self) -> dict[str, dict[str, Any]]:
        """Return, by section of the config, the settings that decide the tokens and are not in the fingerprint."""
        data = {"keep_whitespace": self.source.keep_whitespace, "train_all_words": self.train_all_words}
        data["literal"] = getattr(self.source, "literal", False)
        guesses = {"format": "guess"} if getattr(self.source, "format", None) == "guess" else {}
        return {"data": data | guesses, "tokenizer": self.tokenizer.reading()}

    @cached_property
    def store(self) -> TokenStore:
        """The tokens. From here on the tokenizer is fitted too."""
        source = self.source.for_tokenizer(not isinstance(self.tokenizer, WordLevelTokenizer))
        with closing(source.passages()) as passages:  # type: ignore[type-var]
            if not (sample := [passage.text for passage in islice(passages, 100)]):
                raise FirthError(
                    f"The corpus is empty: there is no text in {self.source.name}. Check data.path."
                )
        self.tokenizer.check_suits(sample)
        key = short_hash(source.cache_key(), source.keep_whitespace, self.reading())
        folder = (source.private_folder or cache_folder()) / "corpora" / f"{self.fingerprint()}-{key[:12]}"
        try:
            return self._open(folder)
        except FirthError:
            pass  # absent or damaged
        with cache_lock(folder.with_suffix(".lock")):
            try:
                return self._open(folder)  # another process may have prepared it while this one waited
            except FirthError:
                self._prepare(source, folder)
        return self._open(folder)

    def _open(self, folder: Path) -> TokenStore:
        store = open_store(folder)
        self.tokenizer.load(folder)
        self.tokenizer.layout |= store.layout
        return store

    def _prepare(self, source: Source, folder: Path) -> None:
        log.info(
            "Tokenising %s",
            "the text" if source.private_folder else f"{source.name} (once: the result is cached)",
        )
        layout: set[str] = set()
        for leftover in (folder, *folder.parent.glob(f".{folder.name}.*")):
            shutil.rmtree(leftover, ignore_errors=True)
        with atomic_folder(folder) as stage:
            if isinstance(tokenizer := self.tokenizer, WordLevelTokenizer) and not tokenizer.frozen:
                if tokenizer.assumes_segmented:
                    tokenizer.check_assumption(even_sample((p.text for p in source.passages()), _SAMPLE))
                counted = [split for split, share in self.fractions.items() if share and self.train_all_words]
                write_words(stage, self._passages(source), tokenizer, counted, self.fast)
            else:
                if not tokenizer.frozen:
                    tokenizer.fit(
                        passage.text for split, passage in self._passages(source) if split == "train"
                    )
                write_tokens(stage, _noting_layout(self._passages(source), layout), tokenizer)
            complete_store(stage, tokenizer, {"layout": sorted(layout), "repeated": _repeated(stage)})
            if not folder.name.startswith(self.fingerprint()):
                raise FirthError(
                    f"{self.source.name} changed while being read. Run again once it is complete."
                )

    def _passages(self, source: Source) -> Iterator[tuple[str, Passage]]:
        yield from assign(source.passages(), self.fractions)
        for split in source.splits[1:]:
            yield from ((split, passage) for passage in source.passages(split))

    def fingerprint(self) -> str:
        """Return a digest that, with the `reading` that a run records, decides the tokens."""
        tokenizer = _content(self.tokenizer) if self.tokenizer.frozen else self.tokenizer.fingerprint()
        identity = [stamp("firth-token-store"), self.source.fingerprint(), tokenizer, self.fractions]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]


def _noting_layout(
    passages: Iterator[tuple[str, Passage]], layout: set[str]
) -> Iterator[tuple[str, Passage]]:
    """Pass the passages on, and add what they show to `layout`. See `Tokenizer.layout`."""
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
    train, *held_out = (open_stream(folder, split) for split in SPLITS)
    pairs = zip(SPLITS[1:], held_out, strict=True)
    return {split: (count_repeated(stream, train), len(stream.offsets) - 1) for split, stream in pairs}


def _content(tokenizer: Tokenizer) -> object:
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save(Path(scratch))
        files = [file_digest(file).hex() for file in sorted(Path(scratch).iterdir())]
    return [{key: value for key, value in tokenizer.identity().items() if key != "name"}, files]
