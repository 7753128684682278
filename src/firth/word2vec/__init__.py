"""Skip-gram and CBOW, their DataModule, and the autograd step that trains them."""

from typing import TYPE_CHECKING

from firth.core.extras import imported_on_use
from firth.word2vec.cbow import CBOW
from firth.word2vec.data import Word2VecData
from firth.word2vec.module import Word2Vec
from firth.word2vec.skipgram import SkipGram
from firth.word2vec.windows import PaddedWindows

if TYPE_CHECKING:
    from firth.fast.word2vec.pilot import pilot_vectors

__all__ = ["CBOW", "PaddedWindows", "SkipGram", "Word2Vec", "Word2VecData", "pilot_vectors"]

__getattr__ = imported_on_use(pilot_vectors="firth.fast.word2vec.pilot")
