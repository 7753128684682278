"""Files to text, text to tokens, and the memory-mapped token store."""

from firth.corpus.corpus import Corpus
from firth.corpus.sources import StateOfTheUnion, TextFiles
from firth.corpus.words import WhitespaceTokenizer, WordTokenizer

__all__ = ["Corpus", "StateOfTheUnion", "TextFiles", "WhitespaceTokenizer", "WordTokenizer"]
