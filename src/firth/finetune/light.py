"""A classifier on word vectors in NumPy, so that a loaded one predicts without PyTorch.

It computes `Classifier.forward`. When a classifier is saved, the two are compared. If they differ, as after an edit
to the encoder or the head, the model folder says so, and it is loaded with PyTorch instead.

Shapes: B rows of width D; C outputs.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from firth.corpus.tokenizers.words import WordLevelTokenizer
from firth.finetune.bags import Bagger


class LightClassifier:
    """The outputs of a stored classifier, given its settings, its tokenizer and its state dict as arrays."""

    def __init__(
        self, settings: Mapping[str, Any], tokenizer: WordLevelTokenizer, arrays: Mapping[str, np.ndarray]
    ) -> None:
        self.task = settings["task"]
        keys = (arrays.get(f"encoder.{name}", np.empty(0, int)) for name in ("bucket_R", "phrase_P"))
        self.bagger = Bagger(tokenizer, settings["design"]["encoder"], *map(np.asarray, keys))
        self.table_RD, self.weight_CD, self.bias_C = (
            np.asarray(arrays[name]) for name in ("encoder.embedding.weight", "head.weight", "head.bias")
        )

    def __call__(self, rows: Sequence[Sequence[str]]) -> np.ndarray:
        vector_BD = self.bagger(list(chain(*rows))).sums(self.table_RD)
        if len(vector_BD) > len(rows):
            a_BD, b_BD = vector_BD[::2], vector_BD[1::2]
            vector_BD = np.concatenate([a_BD, b_BD, np.abs(a_BD - b_BD), a_BD * b_BD], 1)
        logit_BC = vector_BD @ self.weight_CD.T + self.bias_C
        if self.task != "classes":
            return logit_BC
        logit_BC -= logit_BC.max(1, keepdims=True)
        return logit_BC - np.log(np.exp(logit_BC).sum(1, keepdims=True))
