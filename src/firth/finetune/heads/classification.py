"""The heads that predict labels. Each starts by predicting every label's frequency in the training data.

Shapes: B rows, or N words from all the rows, of width D; C labels.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from firth.evaluation.entities import are_entity_tags, entities
from firth.evaluation.metrics import LabelCounts
from firth.finetune.heads.base import LinearHead
from firth.training.records import Sums

_UNKNOWN = -1


class SoftmaxHead(LinearHead):
    def __init__(self, width: int, labels: Sequence[str], counts_C: np.ndarray) -> None:
        self.log_share_C = np.log(counts_C / counts_C.sum())
        super().__init__(width, self.log_share_C)
        self.labels, self.numbers = list(labels), {label: number for number, label in enumerate(labels)}

    def forward(self, vector_BD: Tensor) -> Tensor:
        """Return the log-probabilities of the labels, with the shape (B, C)."""
        return super().forward(vector_BD).log_softmax(1)

    def chance_loss(self) -> float:
        return 2 * float(np.log(len(self.numbers)))  # twice the uniform loss, because fine-tuning is noisy

    def _targets(self, labels: Iterable[str]) -> Tensor:
        return torch.tensor([self.numbers.get(own, _UNKNOWN) for own in labels], device=self.weight.device)


class ClassesHead(SoftmaxHead):
    """A head that predicts one label for each row."""

    def __init__(self, width: int, labels: Sequence[str], counts_C: np.ndarray) -> None:
        super().__init__(width, labels, counts_C)
        self.metrics = LabelCounts(len(counts_C))

    def loss(self, output: Tensor, labels: Sequence[str]) -> Tensor:
        return F.nll_loss(output, self._targets(labels), reduction="sum")

    def evaluate(self, output: Tensor, labels: Sequence[str], count: bool) -> Sums:
        unigram_nll = -float(sum(self.log_share_C[self.numbers[label]] for label in labels))
        if count:
            self.metrics.update(output.argmax(1), self._targets(labels))
        return {"nll": (self.loss(output, labels), len(labels)), "unigram_nll": (unigram_nll, len(labels))}

    def scores(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.metrics.compute().items()}

    def reset(self) -> None:
        self.metrics.reset()


class TagsHead(SoftmaxHead):
    """A head that predicts one tag for each word.

    A tag that training lacked counts as an error and is left out of the NLL. `unknown_tags` is their share.
    """

    def loss(self, output: Tensor, labels: Sequence[Sequence[str]]) -> Tensor:
        return F.nll_loss(output, self._targets(chain(*labels)), ignore_index=_UNKNOWN, reduction="sum")

    def evaluate(self, output: Tensor, labels: Sequence[Sequence[str]], count: bool) -> Sums:
        truth, guesses = list(chain(*labels)), [self.labels[number] for number in output.argmax(1).tolist()]
        known = [self.numbers[tag] for tag in truth if tag in self.numbers]
        sums: Sums = {
            "nll": (self.loss(output, labels), len(known)),
            "unigram_nll": (-float(self.log_share_C[known].sum()), len(known)),
            "accuracy": (sum(map(str.__eq__, truth, guesses)), len(truth)),
            "unknown_tags": (len(truth) - len(known), len(truth)),
        }
        if are_entity_tags(self.labels):
            rest = iter(guesses)
            pairs = [(set(entities(own)), set(entities(list(islice(rest, len(own)))))) for own in labels]
            right, true, found = np.sum([[len(a & b), len(a), len(b)] for a, b in pairs], 0).tolist()
            sums |= {"precision": (right, found), "recall": (right, true), "f1": (2 * right, true + found)}
        return sums


class MultilabelHead(LinearHead):
    """A head that predicts any number of labels for each row. Its outputs are the log-odds of each label."""

    def __init__(self, width: int, labels: Sequence[str], counts_C: np.ndarray, rows: int) -> None:
        self.log_odds_C = np.log((counts_C + 0.5) / (rows - counts_C + 0.5))
        super().__init__(width, self.log_odds_C)
        self.labels, self.numbers = list(labels), {label: number for number, label in enumerate(labels)}

    def loss(self, output: Tensor, labels: Sequence[Sequence[str]]) -> Tensor:
        return F.binary_cross_entropy_with_logits(output, self._targets(labels).float(), reduction="sum")

    def chance_loss(self) -> float:
        return 2 * len(self.labels) * math.log(2)

    def evaluate(self, output: Tensor, labels: Sequence[Sequence[str]], count: bool) -> Sums:
        truth_BC, guess_BC = self._targets(labels), output > 0
        prior_BC = output.new_tensor(self.log_odds_C).expand_as(output)
        return {
            "nll": (self.loss(output, labels), len(labels)),
            "unigram_nll": (self.loss(prior_BC, labels), len(labels)),
            "accuracy": ((truth_BC == guess_BC).all(1).sum(), len(labels)),
            "f1": (2 * (truth_BC & guess_BC).sum(), truth_BC.sum() + guess_BC.sum()),
        }

    def _targets(self, labels: Sequence[Sequence[str]]) -> Tensor:
        truth_BC = np.zeros((len(labels), len(self.labels)), bool)
        for truth_C, own in zip(truth_BC, labels, strict=True):
            truth_C[[self.numbers[label] for label in own]] = True
        return torch.tensor(truth_BC, device=self.weight.device)
