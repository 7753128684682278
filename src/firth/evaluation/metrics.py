"""The torchmetrics metrics that validation uses."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from firth.core.devices import send
from firth.evaluation.sets import SetNames, analogy_sets, similarity_sets
from firth.evaluation.words import TOP_WORDS, Scorer

# A default set is scored only if it has this many known items. Two pairs would always correlate perfectly.
_FEWEST_TO_SCORE = 20


class Ratio(Metric):
    """A sum divided by a count, which is the exact mean however the items are spread over batches and ranks.

    `MeanMetric` adds in float32, which cannot count past 16 million, and Apple's GPUs have no float64. This metric
    therefore keeps the terms on the device, without synchronising, and adds them on the host at the end.
    """

    full_state_update = False
    parts: list[Tensor]

    def __init__(self) -> None:
        super().__init__(compute_with_cache=False)
        self.add_state("parts", [], dist_reduce_fx="cat")

    def update(self, total: Tensor | float, count: Tensor | float) -> None:
        pair = [torch.as_tensor(value, dtype=torch.float32).detach() for value in (total, count)]
        self.parts.append(torch.stack([send(value, self.device) for value in pair])[None])

    def compute(self) -> Tensor:
        """Return the mean, or NaN if nothing was counted."""
        parts = torch.cat(self.parts) if isinstance(self.parts, list) else self.parts
        total, count = parts.cpu().double().sum(0)
        return total / count


class Gathered(Metric):
    """The rows of all the updates, on all ranks. Importing torchmetrics' `CatMetric` would take seconds."""

    full_state_update = False
    parts: list[Tensor]

    def __init__(self) -> None:
        super().__init__(compute_with_cache=False)
        self.add_state("parts", [], dist_reduce_fx="cat")

    def update(self, rows: Tensor) -> None:
        self.parts.append(rows.detach())

    def compute(self) -> Tensor:
        return torch.cat(self.parts) if isinstance(self.parts, list) else self.parts


class LabelCounts(Metric):
    """Accuracy and macro F1, from three counts for each label. F1 leaves out labels that never occur.

    Under deterministic algorithms, the F1 of torchmetrics would build an array of batch x labels x labels.
    """

    full_state_update = False
    counts_3C: Tensor  # how often each label is predicted, is true, and is both

    def __init__(self, labels: int) -> None:
        super().__init__(compute_with_cache=False)
        self.add_state("counts_3C", torch.zeros(3, labels, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, guess_B: Tensor, truth_B: Tensor) -> None:
        one_B = torch.ones_like(truth_B)
        self.counts_3C[0].index_add_(0, guess_B, one_B)
        self.counts_3C[1].index_add_(0, truth_B, one_B)
        self.counts_3C[2].index_add_(0, truth_B, (guess_B == truth_B).long())

    def compute(self) -> dict[str, Tensor]:
        guessed_C, true_C, right_C = self.counts_3C.cpu().double()
        f1 = (2 * right_C / (guessed_C + true_C)).nanmean().nan_to_num()
        return {"accuracy": right_C.sum() / true_C.sum().clamp(min=1), "f1": f1}


class WordScores(Metric):
    """Similarity and analogy scores of the latest vectors. All ranks hold the same vectors, so none syncs."""

    full_state_update = False
    vectors: list[Tensor]

    def __init__(self, similarity: SetNames, analogies: SetNames, fast: bool = True) -> None:
        super().__init__(sync_on_compute=False)
        self.fast = fast
        self.similarity, self.analogies = similarity_sets(similarity), analogy_sets(analogies)
        self._default_sets = {test.name for test in self.similarity if similarity is None}
        self._default_sets |= {test.name for test in self.analogies if analogies is None}
        self.add_state("vectors", [], dist_reduce_fx=None)

    def update(self, words: Sequence[str], vectors_VD: Tensor) -> None:
        self.words = words
        self.vectors = [vectors_VD.detach()]

    def compute(self) -> dict[str, float]:
        scorer = Scorer(self.words, self.vectors[0][:TOP_WORDS].float().cpu().numpy(), fast=self.fast)
        results: dict[str, dict[str, Any]] = {test.name: scorer.similarity(test) for test in self.similarity}
        for test in self.analogies:
            results[test.name] = scorer.analogies(test)
            results |= {f"{test.name}/{name}": row for name, row in results[test.name]["sections"].items()}
        skipped = {name for name in self._default_sets if results[name]["covered"] < _FEWEST_TO_SCORE}
        return {
            f"{name}/{score}": row[score]
            for name, row in results.items()
            for score in ("spearman", "3cosadd", "3cosmul", "coverage")
            if row.get(score) is not None and (score == "coverage" or name.partition("/")[0] not in skipped)
        }
