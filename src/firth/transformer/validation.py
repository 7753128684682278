"""The metrics of a Transformer on held-out text.

Shapes: B rows of T tokens, with N targets in all; width D.
"""

import math
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from firth.core import random
from firth.training.records import Sums
from firth.transformer import likelihood
from firth.transformer.held_out import HeldOut
from firth.transformer.likelihood import nll_at

if TYPE_CHECKING:
    from firth.transformer.module import Transformer


def evaluate(model: "Transformer", batch: HeldOut) -> Sums:
    """Read each row from start to end in windows, once for the objective's own task and once for the gaps."""
    generator = random.generator(0, "held out", batch.key)
    values: dict[str, list[Tensor]] = defaultdict(list)
    memory, gap_memory, gap_nlls, weights = None, None, [], []
    is_causal = model.true_likelihood and not model.reads_queries
    for text, gap_BT in batch.windows(model.seq_len, masked=is_causal):
        task = model.make_held_out_task(text, generator)
        hidden_ND, memory = model.encode(text, task, memory)
        label_N = model.send(text.ids_BT[task.target_BT])
        log_prob_N, right_N = model.approximation.log_prob_and_correct(hidden_ND, label_N)
        weights.append(task.weights()[task.target_BT])
        values["nll"].append(-log_prob_N)
        values["accuracy"].append(right_N)
        values["unigram_nll"].append(model.unigram_nll_V[label_N])
        hidden_ND, gap_memory = model.encode(text, model.make_gap_task(text, gap_BT, generator), gap_memory)
        gap_nlls.append(nll_at(model, hidden_ND, text, gap_BT))

    weight_N = np.concatenate(weights)
    sums: Sums = {
        name: (float(torch.cat(parts).detach().float().cpu().numpy() @ weight_N), float(weight_N.sum()))
        for name, parts in values.items()
    }
    sums |= batch.by_gap_length(np.concatenate(gap_nlls, 1), "gap_nll")
    if model.vocabulary.lossless:  # every batch reports it, since the ranks add up the same scores
        sums["gap_bits_per_character"] = _gap_bits(model, batch.common) if batch.common else (0.0, 0)
    tokens = int(batch.text.present_BT.sum())
    nats = likelihood.whole_text(model, batch)
    sums |= {name: (total, tokens) for name, total in nats.items()}
    if model.vocabulary.lossless:
        rows = zip(batch.text.ids_BT, batch.text.present_BT, strict=True)
        characters = sum(len(model.vocabulary.decode(ids[present].tolist())) for ids, present in rows)
        sums["bits_per_character"] = (nats["text_nll"] / math.log(2), characters)
    return sums


def summarise(model: "Transformer", means: dict[str, float]) -> dict[str, float]:
    """Return the means, with what follows from them and with the score on any minimal pairs."""
    if "nll" in means:
        exact = model.reads_queries or model.true_likelihood
        means = means | {"perplexity": math.exp(min(means["nll"], 700)), "text_nll_exact": float(exact)}
    if model.pairs and not model.trainer.testing:
        from firth.inference.language_model import LanguageModel

        own = model.pairs[model.ranks.share(len(model.pairs))]
        right = LanguageModel(model, warns=False).prefers_good(own).sum()
        total = model.ranks.sum(torch.tensor(float(right), device=model.device))
        means = means | {"minimal_pairs/accuracy": float(total) / len(model.pairs)}
    return means


def _gap_bits(model: "Transformer", batch: HeldOut) -> tuple[float, int]:
    generator, memory, nats = random.generator(0, "common gaps", batch.key), None, 0.0
    for text, gap_BT in batch.windows(model.seq_len):
        hidden_ND, memory = model.encode(text, model.make_gap_task(text, gap_BT, generator), memory)
        nats += nll_at(model, hidden_ND, text, gap_BT).sum()
    return nats / math.log(2), batch.gap_characters
