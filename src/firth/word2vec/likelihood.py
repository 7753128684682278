"""How well word vectors predict held-out text, beside what counts alone give.

Noise that avoids the window never teaches a model that its input words are unlikely targets, so it spends much
of its probability on them, however good its vectors are. The `novel` scores leave that out. They cover the targets
that are not among the set S of input words, and give those words no probability:

    novel_nll = -log (P(w | h) / (1 - sum over S of P(s | h)))

Shapes: B vectors of width D, each made from N words and predicting T; a vocabulary of V.
"""

import torch
from torch import Tensor

from firth.approximation import Approximation
from firth.training.records import Sums

_RESOLUTION = 1e-6  # of 1 less a sum of probabilities in float32


def likelihoods(
    layer: Approximation,
    unigram_nll_V: Tensor,
    hidden_BD: Tensor,
    target_BT: Tensor,
    counted_BT: Tensor,
    input_BN: Tensor | None,
) -> Sums:
    """Return the sums of the NLL and the novel NLL, under the model and under the unigram distribution."""
    targets, sums = target_BT.shape[1], {}
    asked_BX = target_BT if input_BN is None else torch.cat([target_BT, input_BN], 1)
    model_BX = layer.log_prob(hidden_BD, asked_BX) if len(hidden_BD) else unigram_nll_V[asked_BX]
    for name, log_prob_BX in (("nll", model_BX), ("unigram_nll", -unigram_nll_V[asked_BX])):
        log_prob_BT, log_prob_BN = log_prob_BX[:, :targets], log_prob_BX[:, targets:]
        sums[name] = -(log_prob_BT * counted_BT).sum(), counted_BT.sum()
        if input_BN is not None:
            novel_BT = counted_BT & (target_BT[:, :, None] != input_BN[:, None]).all(2)
            first_BN = ~(input_BN[:, :, None] == input_BN[:, None]).tril(-1).any(2)
            left_B1 = 1 - (log_prob_BN.exp() * first_BN).sum(1, keepdim=True)
            novel_nll_BT = (left_B1.clamp(min=_RESOLUTION).log() - log_prob_BT).clamp(min=0)
            sums[f"novel_{name}"] = (novel_nll_BT * novel_BT).sum(), novel_BT.sum()
    return dict(sums)
