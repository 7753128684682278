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

from firth.core import checks
from firth.core.atomic import atomic_folder
from firth.core.errors import FirthError
from firth.core.formats import stamp
from firth.core.settings import construct
from firth.corpus.cache import cache_folder, cache_lock, file_digest
from firth.corpus.passages import Passage
from firth.corpus.sources import Source
from firth.corpus.splits import assign
from firth.corpus.store import TokenStore, complete_store, open_store, write_tokens
from firth.corpus.tokenizer import Tokenizer
from firth.corpus.words import WordLevelTokenizer

log = logging.getLogger(__name__)

_SHARES = ("val_fraction", "test_fraction")


class Corpus:
    """Constructing one only checks the settings. The work happens when `store` is first read."""

    def __init__(
        self, source: Source, tokenizer: Tokenizer, val_fraction: float = 0.01, test_fraction: float = 0.0
    ) -> None:
        self.source = checks.instance("The source of a Corpus", source, Source, "TextFiles(path)")
        self.tokenizer = checks.instance("The tokenizer of a Corpus", tokenizer, Tokenizer, "WordTokenizer()")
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
    def described_by(cls, data: Mapping[str, Any], tokenizer: Tokenizer, trust_code: bool) -> "Corpus":
        """From the `data` section of a config, which has the source's settings and the held-out shares."""
        fractions = {key: data[key] for key in _SHARES if data.get(key) is not None}
        source = {key: value for key, value in data.items() if key not in _SHARES}
        return cls(construct("data", source, trust_code), tokenizer, **fractions)

    @cached_property
    def store(self) -> TokenStore:
        """The tokens. From here on the tokenizer is fitted too."""
        with closing(self.source.passages()) as passages:  # type: ignore[type-var]
            if not (sample := [passage.text for passage in islice(passages, 100)]):
                raise FirthError(
                    f"The corpus is empty: there is no text in {self.source.name}. Check data.path."
                )
        self.tokenizer.check_suits(sample)
        rules = f"-{self.source.rules}-{self.tokenizer.rules}".removesuffix("-1-1")
        folder = cache_folder() / "corpora" / f"{self.fingerprint()}{rules}"
        try:
            return self._open(folder)
        except FirthError:
            pass  # absent or damaged
        with cache_lock(folder.with_suffix(".lock")):
            try:
                return self._open(folder)  # another process may have prepared it while this one waited
            except FirthError:
                self._prepare(folder)
        return self._open(folder)

    def _open(self, folder: Path) -> TokenStore:
        store = open_store(folder)
        self.tokenizer.load(folder)
        return store

    def _prepare(self, folder: Path) -> None:
        log.info("Tokenising %s (once: the result is cached)", self.source.name)
        for leftover in (folder, *folder.parent.glob(f".{folder.name}.*")):
            shutil.rmtree(leftover, ignore_errors=True)
        with atomic_folder(folder) as stage:
            if isinstance(tokenizer := self.tokenizer, WordLevelTokenizer) and not tokenizer.frozen:
                from firth.corpus.counting import write_words  # imports Numba

                write_words(stage, self._passages(), tokenizer)
            else:
                if not tokenizer.frozen:
                    tokenizer.fit(passage.text for split, passage in self._passages() if split == "train")
                write_tokens(stage, self._passages(), tokenizer)
            complete_store(stage, tokenizer)
            if not folder.name.startswith(self.fingerprint()):
                raise FirthError(
                    f"{self.source.name} changed while being read. Run again once it is complete."
                )

    def _passages(self) -> Iterator[tuple[str, Passage]]:
        yield from assign(self.source.passages(), self.fractions)
        for split in self.source.splits[1:]:
            yield from ((split, passage) for passage in self.source.passages(split))

    def fingerprint(self) -> str:
        """With the version of the rules, which a run records beside it, this decides the tokens."""
        tokenizer = _content(self.tokenizer) if self.tokenizer.frozen else self.tokenizer.fingerprint()
        identity = [stamp("firth-token-store"), self.source.fingerprint(), tokenizer, self.fractions]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]


def _content(tokenizer: Tokenizer) -> object:
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save(Path(scratch))
        files = [file_digest(file).hex() for file in sorted(Path(scratch).iterdir())]
    return [{key: value for key, value in tokenizer.describe().items() if key != "name"}, files]
