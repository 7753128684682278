"""Files to text, text to tokens, and the memory-mapped token store."""

from firth.corpus.corpus import Corpus
from firth.corpus.passages import Passage
from firth.corpus.published import PublishedTokenizer
from firth.corpus.sources import HuggingFaceDataset, Source, StateOfTheUnion, Text8, TextFiles
from firth.corpus.subwords import BPETokenizer, CharTokenizer, PretrainedTokenizer, UnigramTokenizer
from firth.corpus.tokenizer import Tokenizer
from firth.corpus.words import ChineseTokenizer, WhitespaceTokenizer, WordTokenizer

__all__ = [
    "BPETokenizer",
    "CharTokenizer",
    "ChineseTokenizer",
    "Corpus",
    "HuggingFaceDataset",
    "Passage",
    "PretrainedTokenizer",
    "PublishedTokenizer",
    "Source",
    "StateOfTheUnion",
    "Text8",
    "TextFiles",
    "Tokenizer",
    "UnigramTokenizer",
    "WhitespaceTokenizer",
    "WordTokenizer",
]
