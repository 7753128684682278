"""Text sources, tokenizers and the memory-mapped token store."""

from typing import TYPE_CHECKING

from firth.core.extras import imported_on_use
from firth.corpus.corpus import Corpus
from firth.corpus.huggingface import HuggingFaceDataset
from firth.corpus.mixture import Mixture, Weighted
from firth.corpus.passages import Passage
from firth.corpus.sources import Source, StateOfTheUnion, Text8, TextFiles
from firth.corpus.token_files import TokenFiles
from firth.corpus.tokenizers.base import Tokenizer
from firth.corpus.tokenizers.subwords import (
    BPETokenizer,
    CharTokenizer,
    PretrainedTokenizer,
    UnigramTokenizer,
)
from firth.corpus.tokenizers.words import ChineseTokenizer, WhitespaceTokenizer, WordTokenizer

if TYPE_CHECKING:
    from firth.interop.huggingface.tokenizer import PublishedTokenizer

__all__ = [
    "BPETokenizer",
    "CharTokenizer",
    "ChineseTokenizer",
    "Corpus",
    "HuggingFaceDataset",
    "Mixture",
    "Passage",
    "PretrainedTokenizer",
    "PublishedTokenizer",
    "Source",
    "StateOfTheUnion",
    "Text8",
    "TextFiles",
    "TokenFiles",
    "Tokenizer",
    "UnigramTokenizer",
    "Weighted",
    "WhitespaceTokenizer",
    "WordTokenizer",
]

__getattr__ = imported_on_use(PublishedTokenizer="firth.interop.huggingface.tokenizer")
