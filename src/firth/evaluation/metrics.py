"""The torchmetrics metrics that validation uses."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from firth.evaluation.sets import AnalogySet, SimilaritySet
from firth.evaluation.words import TOP_WORDS, Scorer


class Ratio(Metric):
    """A sum over a count: a true mean, however the items are divided among batches and ranks.

    `MeanMetric` would add in float32, which cannot count past 16 million, and Apple's GPUs have no float64.
    So the parts wait on the device, with no sync, and are added on the host.
    """

    full_state_update = False
    parts: list[Tensor]

    def __init__(self) -> None:
        super().__init__(compute_with_cache=False)
        self.add_state("parts", [], dist_reduce_fx="cat")

    def update(self, total: Tensor | float, count: Tensor | float) -> None:
        pair = [torch.as_tensor(value, dtype=torch.float32).detach() for value in (total, count)]
        self.parts.append(torch.stack([value.to(self.device, non_blocking=True) for value in pair])[None])

    def compute(self) -> Tensor:
        """NaN when nothing was counted."""
        parts = torch.cat(self.parts) if isinstance(self.parts, list) else self.parts
        total, count = parts.cpu().double().sum(0)
        return total / count


class WordScores(Metric):
    """Similarity and analogy scores of the latest vectors. All ranks hold the same ones, so none syncs."""

    full_state_update = False
    vectors: list[Tensor]

    def __init__(self, similarity: list[SimilaritySet], analogies: list[AnalogySet]) -> None:
        super().__init__(sync_on_compute=False)
        self.similarity = similarity
        self.analogies = analogies
        self.add_state("vectors", [], dist_reduce_fx=None)

    def update(self, words: Sequence[str], vectors_VD: Tensor) -> None:
        self.words = words
        self.vectors = [vectors_VD.detach()]

    def compute(self) -> dict[str, float]:
        scorer = Scorer(self.words, self.vectors[0][:TOP_WORDS].float().cpu().numpy())
        results: dict[str, dict[str, Any]] = {test.name: scorer.similarity(test) for test in self.similarity}
        for test in self.analogies:
            results[test.name] = scorer.analogies(test)
            results |= {f"{test.name}/{name}": row for name, row in results[test.name]["sections"].items()}
        return {
            f"{name}/{score}": row[score]
            for name, row in results.items()
            for score in ("spearman", "3cosadd", "3cosmul", "coverage")
            if row.get(score) is not None
        }
