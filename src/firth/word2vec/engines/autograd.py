"""The autograd engine: the model's own `loss`, under any optimiser and on any device."""

import math
from typing import Any

import numpy as np

from firth.core import random
from firth.training.accumulation import accumulate
from firth.training.data import batches_done
from firth.training.records import Setup, Step
from firth.word2vec.data import Stretches
from firth.word2vec.engines.base import Engine
from firth.word2vec.windows import PaddedWindows

_FEWEST_TO_GROUP = 4096  # tokens


class AutogradEngine(Engine):
    name, default_optimizer, uses_autograd = "autograd", "adam", True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        model.sampler(model.data.corpus.store.train, np.zeros((1, 2), np.int64), 0)  # compiles

    @classmethod
    def default_batch_size(cls, model: Any, corpus_tokens: int, setup: Setup) -> int:
        if model.uses_sgd:  # a frequent word's updates add up within a batch, and many at once overshoot
            return 128
        return min(max(math.ceil(corpus_tokens / 256), 1 << 8), 1 << 15)

    def step(self, batch: Stretches) -> Step:
        model = self.model
        windows = model.sampler(batch.stream, batch.spans, batch.key)
        key = random.key(model.seed, "noise", batches_done(model.trainer))
        padded = PaddedWindows.on(
            model.device, windows, model.window, key, model.ranks.share(len(windows.bounds))
        )
        predictions = model.predictions(windows)
        divisor = 1 if model.uses_sgd else max(predictions, 1)  # SGD's rate is for one prediction
        looks_rows_up = model.device.type == "cpu" and not model.approximation.scores_every_token
        if looks_rows_up and batch.tokens >= _FEWEST_TO_GROUP * model.ranks.size:
            with model.sparse_gradients():
                losses = (model.loss(group) / divisor for group in padded.by_reach())
                loss = accumulate(model, losses, sparse=True)
        else:
            loss = model.loss(padded) / divisor
        return Step(loss, loss.detach() * divisor, predictions, batch.tokens)
