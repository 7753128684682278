"""A source of text with its tokenizer and splits, tokenised once and then served from a cache."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from firth.config.instantiation import find_target, instantiate
from firth.config.trust import Trust
from firth.core import checks
from firth.core.errors import FirthError, close_spellings
from firth.core.workers import cores
from firth.corpus.mixture import Mixture, Weighted
from firth.corpus.preparation import Preparation, Text, fingerprint_of
from firth.corpus.sources import Source
from firth.corpus.store import TokenStore
from firth.corpus.token_files import NEEDS_ITS_TOKENIZER, TokenFiles
from firth.corpus.tokenizers.base import Tokenizer
from firth.corpus.tokenizers.subwords import PretrainedTokenizer
from firth.corpus.tokenizers.words import WordLevelTokenizer

CORPUS_KEYS = ("val_fraction", "test_fraction", "train_all_words", "workers")  # the rest are for the source
_FINE_TUNING_KEYS = ("unlabelled", "label_separators", "detect_layout")  # data=huggingface has these too


class Corpus:
    """A source of text, with its tokenizer and held-out splits. The text is tokenised when `store` is first read.

    Args:
        source: The text.
        tokenizer: The tokenizer, which is fitted on the training split.
        val_fraction, test_fraction: The shares of the text to hold out, unless the source has its own splits.
        train_all_words: Whether to move held-out text into training, where a word would otherwise miss `min_count`.
        fast: Whether to count words with the compiled kernel.
        workers: The number of processes that tokenise a large corpus, by default one for each core.
    """

    def __init__(
        self,
        source: Source,
        tokenizer: Tokenizer,
        val_fraction: float = 0.01,
        test_fraction: float = 0.0,
        train_all_words: bool = True,
        fast: bool = True,
        workers: int | None = None,
    ) -> None:
        self.fast = checks.flag("fast", fast)
        self.source = checks.instance("The source of a Corpus", source, Source, "TextFiles(path)")
        self.tokenizer = checks.instance("The tokenizer of a Corpus", tokenizer, Tokenizer, "WordTokenizer()")
        self.train_all_words = checks.flag("data.train_all_words", train_all_words)
        self.workers = checks.optional_integer("data.workers", workers, high=4096) or cores()
        fractions = {"val": val_fraction, "test": test_fraction}
        each = source.sources.values() if isinstance(source, Mixture) else [Weighted(source)]
        self.texts = [Text(own.source, _fractions(own, fractions)) for own in each]

    @classmethod
    def described_by(cls, data: Mapping[str, Any], tokenizer: Tokenizer, trust_code: Trust) -> "Corpus":
        """Build a corpus from the `data` section of a config."""
        own = {key: data[key] for key in CORPUS_KEYS if data.get(key) is not None}
        source = {key: value for key, value in data.items() if key not in CORPUS_KEYS + _FINE_TUNING_KEYS}
        if stray := [key for key in _FINE_TUNING_KEYS if data.get(key) is not None]:
            raise FirthError(f"data.{stray[0]} is for fine-tuning. Leave it out.")
        given = {}
        if issubclass(find_target("data", data, trust_code), Mixture) and isinstance(
            data.get("sources"), Mapping
        ):
            given["sources"] = {
                name: _weighted(name, node, trust_code) for name, node in data["sources"].items()
            }
        return cls(instantiate("data", source, trust_code, **given), tokenizer, **own)  # type: ignore[arg-type]

    def reading(self) -> dict[str, dict[str, Any]]:
        """Return the settings that affect the tokens but not the fingerprint, grouped by config section."""
        data: dict[str, Any] = {"keep_whitespace": self.source.keep_whitespace}
        data["train_all_words"] = self.train_all_words
        data["literal"] = getattr(self.source, "literal", False)
        if getattr(self.source, "format", None) == "guess":
            data["format"] = "guess"
        return {"data": data, "tokenizer": self.tokenizer.reading()}

    def fingerprint(self) -> str:
        """Return a digest that determines the tokens, together with the settings in `reading`."""
        return fingerprint_of(self.texts, self.tokenizer)

    def entries(self) -> list[Preparation | Text]:
        """Return the corpus's entries in the cache, and any sources of tokens, which are read in place.

        Sources share one entry if the tokenizer is fitted on them, and otherwise each has its own.
        """
        tokenizer, settings = self.tokenizer, (self.tokenizer, self.train_all_words, self.fast)
        is_fixed = tokenizer.frozen or isinstance(tokenizer, PretrainedTokenizer)
        if is_fixed and not isinstance(tokenizer, WordLevelTokenizer):
            return [
                text if isinstance(text.source, TokenFiles) else Preparation([text], *settings)
                for text in self.texts
            ]
        if any(isinstance(text.source, TokenFiles) for text in self.texts):
            raise FirthError(NEEDS_ITS_TOKENIZER)
        return [Preparation(self.texts, *settings)]

    @cached_property
    def store(self) -> TokenStore:
        """The token store. Reading it also fits the tokenizer, or loads it from the cache."""
        stores = []
        for entry in self.entries():
            if isinstance(entry, Preparation):
                stores.append(entry.store(self.workers))
            elif isinstance(entry.source, TokenFiles):
                fingerprint = fingerprint_of(
                    [entry], self.tokenizer
                )  # this also reads a pretrained tokenizer
                stores.append(entry.source.store(self.tokenizer, entry.fractions, fingerprint))
                self.tokenizer.layout |= stores[-1].layout
        return (
            self.source.store(stores, self.fingerprint()) if isinstance(self.source, Mixture) else stores[0]
        )


def _fractions(own: Weighted, usual: Mapping[str, float]) -> dict[str, float]:
    fractions = {}
    for split, fraction in usual.items():
        given = getattr(own, f"{split}_fraction")
        fractions[split] = checks.number(
            f"data.{split}_fraction", fraction if given is None else given, below=1
        )
    fractions |= dict.fromkeys(own.source.splits[1:], 0.0)  # a split with its own files needs no share
    if sum(fractions.values()) >= 1:
        raise FirthError("data.val_fraction and data.test_fraction leave no training text. Lower them.")
    return fractions


def _weighted(name: str, node: object, trust_code: Trust) -> Weighted:
    """Build a source of a mixture from its keys. It is text, unless they name another class."""
    key = f"data.sources.{name}"
    if not isinstance(node, Mapping) or not node.keys() & {"path", "_target_"}:
        raise FirthError(f"{key} needs its text. Add +{key}.path=PATH.")
    for field in node:
        if (
            field not in Weighted._fields
            and (hint := close_spellings(field, ["weight"]))
            and "_" not in field
        ):
            raise FirthError(f"{key}.{field} is not a setting.{hint}")
    own = {field: node[field] for field in Weighted._fields[1:] if node.get(field) is not None}
    source = {field: value for field, value in node.items() if field not in Weighted._fields[1:]}
    try:
        return Weighted(instantiate(key, {"_target_": "firth.corpus.TextFiles"} | source, trust_code), **own)
    except FirthError as error:
        raise FirthError(str(error) if key in str(error) else f"{key}: {error}") from error
