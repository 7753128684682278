"""The data of a report's embedding map. The run stores it, so that a report needs neither the model nor torch.

Shapes: V tokens, D dimensions, N neighbours.
"""

from typing import Any, NamedTuple

import numpy as np

from firth.core import random
from firth.evaluation.words import unit_rows

SHOWN_TOKENS, _NEIGHBOURS = 2000, 8


class ReportData(NamedTuple):
    """What a run's report and its trackers show of a trained model."""

    examples: list[dict[str, str]]  # the rows of a small table
    tokens: list[str]  # up to SHOWN_TOKENS of the most frequent ones
    vectors: np.ndarray  # a row for each of them
    exhibits: dict[str, Any]  # further parts of the report, by their kind


def embedding_map(tokens: list[str], vectors_VD: np.ndarray) -> dict[str, Any] | None:
    """Return each token's neighbours, and the two principal components from which the page's t-SNE starts."""
    if len(tokens) < 3:
        return None
    unit_VD = unit_rows(vectors_VD)
    cosine_VV = unit_VD @ unit_VD.T
    np.fill_diagonal(cosine_VV, -np.inf)
    count = min(_NEIGHBOURS, len(tokens) - 1)
    near_VN = np.argpartition(-cosine_VV, count - 1)[:, :count]
    near_VN = np.take_along_axis(near_VN, np.take_along_axis(-cosine_VV, near_VN, 1).argsort(1), 1)
    centred_VD = unit_VD - unit_VD.mean(0)
    start_V2 = random.generator(0, "map").normal(size=(len(tokens), 2))
    for _ in range(10):  # subspace iteration
        start_V2 = np.linalg.qr(centred_VD @ (centred_VD.T @ start_V2))[0]
    return {
        "tokens": tokens,
        "neighbours": near_VN.tolist(),
        "cosines": np.take_along_axis(cosine_VV, near_VN, 1).astype(float).round(2).tolist(),
        "start": start_V2.round(4).tolist(),
    }
