"""The weights with which word vectors are averaged into a text's vector.

Smooth inverse frequency (SIF; Arora et al. 2017) gives a word that has the share p of the training tokens the
weight a / (a + p), and an unseen word the weight 1. Unlike the paper, Firth removes no principal component.
"""

import numpy as np

from firth.core import checks
from firth.core.errors import FirthError

SIF_A = 1e-3


def word_weights(pooling: str, counts_V: np.ndarray | None, words: int) -> np.ndarray:
    """Return the weight of each word under the pooling "mean" or "sif"."""
    if checks.choice("For word vectors, the pooling", pooling, ("mean", "sif")) == "mean":
        return np.broadcast_to(np.float32(1), words)
    if counts_V is None or not counts_V.any():
        raise FirthError(
            "The pooling sif needs the words' counts, and these vectors have none. Give a run, a model folder "
            "or a fastText .bin file, or in Python set `counts`."
        )
    return np.asarray(SIF_A / (SIF_A + counts_V / counts_V.sum()), np.float32)
