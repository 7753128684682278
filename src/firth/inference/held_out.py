"""A validation on a file of the user's, with no Trainer."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from firth.core import checks
from firth.core.errors import FirthError
from firth.corpus.sources import TextFiles
from firth.corpus.store import stream_of


@torch.inference_mode()
def score_text(model: Any, path: str | Path, max_tokens: int | None, encoding: str) -> dict[str, float]:
    """With `max_tokens`, on so many tokens from all over the file."""
    assert model.tokenizer is not None
    stream = stream_of(TextFiles(path, encoding).passages(), model.tokenizer)
    limit = 1 << 62 if max_tokens is None else checks.integer("max_tokens", max_tokens)
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for batch in model.held_out_batches(stream, limit):
        for name, (total, count) in model.evaluate_fully(batch).items():
            sums[name] += float(total), float(count)
    if not sums["nll"][1]:
        raise FirthError(f"{path} has nothing to predict. Give more text, in words that the model knows.")
    means = {name: float(total / count) for name, (total, count) in sums.items() if count}
    if not model.counts_V.any():  # a model from elsewhere
        means = {name: mean for name, mean in means.items() if "unigram" not in name}
    return means | {"perplexity": math.exp(min(means["nll"], 700)), "predictions": int(sums["nll"][1])}
