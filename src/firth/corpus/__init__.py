"""Files to text, text to tokens, and the memory-mapped token store."""

from firth.corpus.corpus import Corpus
from firth.corpus.sources import StateOfTheUnion, TextFiles
from firth.corpus.subwords import CharTokenizer, PretrainedTokenizer, UnigramTokenizer
from firth.corpus.words import WhitespaceTokenizer, WordTokenizer

__all__ = [
    "CharTokenizer",
    "Corpus",
    "PretrainedTokenizer",
    "StateOfTheUnion",
    "TextFiles",
    "UnigramTokenizer",
    "WhitespaceTokenizer",
    "WordTokenizer",
]
