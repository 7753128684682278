"""Skip-gram and CBOW, their DataModule, and the two engines that train them."""

from firth.word2vec.cbow import CBOW
from firth.word2vec.data import Word2VecData
from firth.word2vec.module import Word2Vec
from firth.word2vec.pilot import pilot_vectors
from firth.word2vec.skipgram import SkipGram
from firth.word2vec.windows import PaddedWindows

__all__ = ["CBOW", "PaddedWindows", "SkipGram", "Word2Vec", "Word2VecData", "pilot_vectors"]
