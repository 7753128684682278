"""Text sources, tokenizers and the memory-mapped token store."""

from typing import TYPE_CHECKING

from firth.core.extras import imported_on_use

if TYPE_CHECKING:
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
    from firth.corpus.tokenizers.words import (
        ChineseTokenizer,
        SymbolTokenizer,
        WhitespaceTokenizer,
        WordTokenizer,
    )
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
    "SymbolTokenizer",
    "Text8",
    "TextFiles",
    "TokenFiles",
    "Tokenizer",
    "UnigramTokenizer",
    "Weighted",
    "WhitespaceTokenizer",
    "WordTokenizer",
]

# A loaded model needs few of these, so each is imported when it is first used.
__getattr__ = imported_on_use(
    BPETokenizer="firth.corpus.tokenizers.subwords",
    CharTokenizer="firth.corpus.tokenizers.subwords",
    ChineseTokenizer="firth.corpus.tokenizers.words",
    Corpus="firth.corpus.corpus",
    HuggingFaceDataset="firth.corpus.huggingface",
    Mixture="firth.corpus.mixture",
    Passage="firth.corpus.passages",
    PretrainedTokenizer="firth.corpus.tokenizers.subwords",
    PublishedTokenizer="firth.interop.huggingface.tokenizer",
    Source="firth.corpus.sources",
    StateOfTheUnion="firth.corpus.sources",
    SymbolTokenizer="firth.corpus.tokenizers.words",
    Text8="firth.corpus.sources",
    TextFiles="firth.corpus.sources",
    TokenFiles="firth.corpus.token_files",
    Tokenizer="firth.corpus.tokenizers.base",
    UnigramTokenizer="firth.corpus.tokenizers.subwords",
    Weighted="firth.corpus.mixture",
    WhitespaceTokenizer="firth.corpus.tokenizers.words",
    WordTokenizer="firth.corpus.tokenizers.words",
)
