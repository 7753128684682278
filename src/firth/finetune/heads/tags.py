"""A tag for each word: a linear layer and a softmax. It starts by predicting each tag's share.

Shapes: N words of width D, from all the rows; C tags.
"""

from collections.abc import Sequence
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from firth.evaluation.entities import are_entity_tags, entities
from firth.finetune.heads.base import LinearHead
from firth.training.records import Sums

_UNKNOWN = -1


class TagsHead(LinearHead):
    """A held-out tag that training lacked is always missed, and is left out of the NLL.

    The score `unknown_tags` is the share of the words that have such a tag.
    """

    def __init__(self, width: int, labels: Sequence[str], counts_C: np.ndarray) -> None:
        self.log_share_C = np.log(counts_C / counts_C.sum())
        super().__init__(width, self.log_share_C)
        self.labels, self.numbers = list(labels), {label: number for number, label in enumerate(labels)}

    def forward(self, vector_ND: Tensor) -> Tensor:
        """The log-probabilities of the tags, as NC."""
        return self.logits(vector_ND).log_softmax(1)

    def loss(self, output: Tensor, labels: Sequence[Sequence[str]]) -> Tensor:
        number_N = torch.tensor(
            [self.numbers.get(tag, _UNKNOWN) for tag in chain(*labels)], device=output.device
        )
        return F.nll_loss(output, number_N, ignore_index=_UNKNOWN, reduction="sum")

    def chance_loss(self) -> float:
        return 2 * float(np.log(len(self.labels)))

    def evaluate(self, output: Tensor, labels: Sequence[Sequence[str]], count: bool) -> Sums:
        truth, guesses = list(chain(*labels)), [self.labels[number] for number in output.argmax(1).tolist()]
        known = [self.numbers[tag] for tag in truth if tag in self.numbers]
        sums: Sums = {
            "nll": (self.loss(output, labels), len(known)),
            "unigram_nll": (-float(self.log_share_C[known].sum()), len(known)),
            "accuracy": (sum(map(str.__eq__, truth, guesses)), len(truth)),
        }
        sums["unknown_tags"] = (len(truth) - len(known), len(truth))
        if are_entity_tags(self.labels):
            rest = iter(guesses)
            pairs = [(set(entities(own)), set(entities(list(islice(rest, len(own)))))) for own in labels]
            right, true, found = np.sum([[len(a & b), len(a), len(b)] for a, b in pairs], 0).tolist()
            sums |= {"precision": (right, found), "recall": (right, true), "f1": (2 * right, true + found)}
        return sums
