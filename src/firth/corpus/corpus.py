"""A source of text with its tokenizer and splits, tokenised once and then served from a cache."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from firth.core import checks
from firth.core.atomic import atomic_folder
from firth.core.errors import FirthError
from firth.core.formats import stamp
from firth.corpus.passages import Passage
from firth.corpus.sources import TextFiles
from firth.corpus.splits import assign
from firth.corpus.store import TokenStore, open_store, write_store
from firth.corpus.tokenizer import Tokenizer

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    if chosen := os.environ.get("FIRTH_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "firth"


class Corpus:
    """Constructing one only checks the settings. The work happens when `store` is first read."""

    def __init__(
        self, source: TextFiles, tokenizer: Tokenizer, val_fraction: float = 0.01, test_fraction: float = 0.0
    ) -> None:
        self.source = source
        self.tokenizer = tokenizer
        self.fractions = {
            "val": checks.number("data.val_fraction", val_fraction, below=1),
            "test": checks.number("data.test_fraction", test_fraction, below=1),
        }
        if val_fraction + test_fraction >= 1:
            raise FirthError(
                "data.val_fraction and data.test_fraction leave nothing to train on. Lower them."
            )

    @cached_property
    def store(self) -> TokenStore:
        """The tokens. From here on the tokenizer is fitted too."""
        folder = cache_folder() / "corpora" / self.fingerprint()
        try:
            return self._open(folder)
        except FirthError:
            pass  # absent or damaged
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                try:
                    return self._open(folder)  # another process may have prepared it while this one waited
                except FirthError:
                    self._prepare(folder)
        except OSError as error:
            raise FirthError(
                f"Cannot use the cache {folder.parent}: {error.strerror}. Set FIRTH_CACHE to another folder."
            ) from error
        return self._open(folder)

    def _open(self, folder: Path) -> TokenStore:
        store = open_store(folder)
        self.tokenizer.load(folder)
        return store

    def _prepare(self, folder: Path) -> None:
        if next(self.source.passages(), None) is None:
            raise FirthError(f"The corpus is empty: there is no text in {self.source.name}. Check data.path.")
        log.info("Tokenising %s (once: the result is cached)", self.source.name)
        for leftover in (folder, *folder.parent.glob(f".{folder.name}.*")):
            shutil.rmtree(leftover, ignore_errors=True)
        self.tokenizer.fit(passage.text for split, passage in self._passages() if split == "train")
        with atomic_folder(folder) as stage:
            write_store(stage, self._passages(), self.tokenizer)
            if self.fingerprint() != folder.name:
                raise FirthError(
                    f"{self.source.name} changed while being read. Run again once it is complete."
                )

    def _passages(self) -> Iterator[tuple[str, Passage]]:
        return assign(self.source.passages(), self.fractions)

    def fingerprint(self) -> str:
        tokenizer = self.tokenizer.fingerprint()
        identity = [stamp("firth-token-store"), self.source.fingerprint(), tokenizer, self.fractions]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]
