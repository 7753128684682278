"""Computes the validation metrics on a user's file, without a Trainer."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from firth.core import checks
from firth.core.errors import FirthError
from firth.corpus.sources import TextFiles
from firth.corpus.store import stream_of
from firth.corpus.streams import Stream
from firth.io.split_files import held_out_files
from firth.training.callbacks.kernels import use_kernels
from firth.training.records import Sums
from firth.transformer import Masked, Transformer
from firth.transformer.held_out import held_out_text
from firth.word2vec import Word2Vec
from firth.word2vec.data import held_out_spans

log = logging.getLogger(__name__)


@torch.inference_mode()
def score_text(
    model: Transformer | Word2Vec, path: str | Path, max_tokens: int | None, encoding: str
) -> dict[str, float]:
    """Return the metrics of a model on a file. `max_tokens` limits them to a sample from all over the file."""
    assert model.tokenizer is not None
    if files := next(iter(held_out_files(path)), None):
        log.info("Scoring %s", ", ".join(map(str, files)))
    uses_whitespace = bool(model.tokenizer.layout) or model.tokenizer.keeps_line_breaks
    source = TextFiles(files or path, encoding).for_tokenizer(uses_whitespace)
    stream = stream_of(source.passages(), model.tokenizer)
    limit = 1 << 62 if max_tokens is None else checks.integer("max_tokens", max_tokens)
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    use_kernels(model)
    for own in _evaluations(model, stream, limit):
        for name, (total, count) in own.items():
            sums[name] += float(total), float(count)
    if not sums["nll"][1]:
        raise FirthError(f"{path} has nothing to predict. Give more text, in words that the model knows.")
    means = {name: float(total / count) for name, (total, count) in sums.items() if count}
    if not model.counts_V.any():  # an imported model has no token counts, and so no unigram baseline
        means = {name: mean for name, mean in means.items() if "unigram" not in name}
    return means | {"perplexity": math.exp(min(means["nll"], 700)), "predictions": int(sums["nll"][1])}


def _evaluations(model: Transformer | Word2Vec, stream: Stream, tokens: int) -> Iterator[Sums]:
    if isinstance(model, Word2Vec):
        yield from map(model.evaluate, held_out_spans(stream, tokens) if len(stream) else [])
        return
    for batch in held_out_text(stream, model.vocabulary, tokens):
        yield model.evaluate(batch)
        if isinstance(model, Masked) and not model.sequential:  # too slow to run at every validation
            yield {**model.unmask_in_turn(batch)}
