"""Rough vectors for a corpus's tokens, from which a tree can be learned."""

import logging
import math

import numpy as np
import torch
from torch import nn

from firth.approximation import NegativeSampling
from firth.core import random
from firth.corpus import Corpus
from firth.fast.swapping import swap_kernels
from firth.fast.word2vec import kernel
from firth.fast.word2vec.hogwild import Hogwild, default_batch_size
from firth.word2vec.data import epoch_batch
from firth.word2vec.windows import WindowSampler

log = logging.getLogger(__name__)

_DIM, _LR, _EPOCHS, _MOST_TOKENS = 64, 0.05, 5, 50_000_000


def pilot_vectors(corpus: Corpus, seed: int = 0) -> np.ndarray:
    """Return a vector for each token id, from a short CBOW run on one thread, which is reproducible.

    Args:
        corpus: The text to train on, with its tokenizer.
        seed: The seed of the initial vectors and of the training run.
    """
    log.info("Learning the tree from a short CBOW run")
    stream, counts_V = corpus.store.train, corpus.store.counts
    approximation = NegativeSampling()
    approximation.build(counts_V, _DIM)
    start_VD = random.generator(seed, "pilot").uniform(-1 / _DIM, 1 / _DIM, (len(counts_V), _DIM))
    embedding = nn.Parameter(torch.from_numpy(start_VD).float())
    sampler = WindowSampler(counts_V, len(counts_V), window=5, subsample=1e-3)
    swap_kernels(sampler)
    hogwild = Hogwild(embedding, approximation, sampler, kernel.MEAN_UNDIVIDED, share_noise=False)

    batch_size = default_batch_size(len(stream))
    steps_per_epoch = math.ceil(len(stream) / batch_size)
    steps = min(_EPOCHS * steps_per_epoch, _MOST_TOKENS // batch_size)
    for step in range(steps):
        batch = epoch_batch(stream, steps_per_epoch, step, seed)
        hogwild.step(batch, _LR * (1 - step / steps), _LR * (1 - (step + 1) / steps))
    return embedding.detach().numpy().copy()
