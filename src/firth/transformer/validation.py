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
from firth.transformer.held_out import HeldOut
from firth.transformer.text import Text

if TYPE_CHECKING:
    from firth.transformer.module import Transformer


def evaluate(model: "Transformer", batch: HeldOut) -> Sums:
    """Read each row from start to end in windows, once for the objective's own task and once for the gaps."""
    generator = random.generator(0, "held out", batch.key)
    values: dict[str, list[Tensor]] = defaultdict(list)
    memory, gap_memory, gap_nlls = None, None, []
    for text, gap_BT in batch.windows(model.seq_len):
        task = model.make_held_out_task(text, generator)
        hidden_ND, memory = model.encode(text, task, memory)
        label_N = model.send(text.ids_BT[task.target_BT])
        log_prob_N, right_N = model.approximation.log_prob_and_correct(hidden_ND, label_N)
        values["nll"].append(-log_prob_N)
        values["accuracy"].append(right_N)
        values["unigram_nll"].append(model.unigram_nll_V[label_N])
        hidden_ND, gap_memory = model.encode(text, model.make_gap_task(text, gap_BT, generator), gap_memory)
        gap_nlls.append(nll_at(model, hidden_ND, text, gap_BT))

    sums: Sums = {name: (torch.cat(parts).sum(), sum(map(len, parts))) for name, parts in values.items()}
    sums |= batch.by_gap_length(np.concatenate(gap_nlls, 1), "gap_nll")
    if model.vocabulary.lossless:  # every batch reports it, since the ranks add up the same scores
        sums["gap_bits_per_character"] = _gap_bits(model, batch.common) if batch.common else (0.0, 0)
    if model.true_likelihood and model.vocabulary.lossless:
        rows = zip(batch.text.ids_BT, batch.text.present_BT, strict=True)
        characters = sum(len(model.vocabulary.decode(ids[present].tolist())) for ids, present in rows)
        sums["bits_per_character"] = (sums["nll"][0] / math.log(2), characters)
    return sums


def _gap_bits(model: "Transformer", batch: HeldOut) -> tuple[float, int]:
    generator, memory, nats = random.generator(0, "common gaps", batch.key), None, 0.0
    for text, gap_BT in batch.windows(model.seq_len):
        hidden_ND, memory = model.encode(text, model.make_gap_task(text, gap_BT, generator), memory)
        nats += nll_at(model, hidden_ND, text, gap_BT).sum()
    return nats / math.log(2), batch.gap_characters


def nll_at(model: "Transformer", hidden_ND: Tensor, text: Text, target_BT: np.ndarray) -> np.ndarray:
    """Return each target's -log p at its position, with the shape BT, and 0 elsewhere."""
    log_prob_N, _ = model.approximation.log_prob_and_correct(hidden_ND, model.send(text.ids_BT[target_BT]))
    nll_BT = np.zeros(target_BT.shape)
    nll_BT[target_BT] = -log_prob_N.detach().float().cpu().numpy()
    return nll_BT
