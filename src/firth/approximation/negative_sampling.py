"""Negative sampling (Mikolov et al. 2013). With s_w = u_w . h and K noise tokens k drawn from q:

    loss = -log sigmoid(s_target) - sum over k of log sigmoid(-s_k)
    P(w | h) = softmax(s + log q)_w

P is always normalised. It is a consistent estimate only when no token is excluded from the noise, for only
then do the scores tend to log P(w | h) - log(K q(w)).
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firth.approximation.base import Approximation
from firth.approximation.noise import Noise, keyed_integers
from firth.core import checks


class NegativeSampling(Approximation):
    """An output layer that learns to tell the target from a few noise tokens.

    Args:
        noise_words: The number of noise tokens for each target. By default it is 5, or 64 in a Transformer.
        power: The noise is drawn in proportion to each token's count, raised to this power.
        exclude: What is never drawn as noise: the target and its "window" (the default), the "target" alone, or
            "none" (the default in a Transformer).
    """

    def __init__(
        self, noise_words: int | None = None, power: float = 0.75, exclude: str | None = None
    ) -> None:
        super().__init__()
        if noise_words is not None:
            checks.integer("approximation.noise_words", noise_words, high=10_000)
        self.noise_words: Any = noise_words
        self.power = checks.number("approximation.power", power)
        if exclude is not None:
            checks.choice("approximation.exclude", exclude, ("window", "target", "none"))
        self.exclude = exclude

    def build(self, counts_V: np.ndarray, dim: int, seed: int = 0) -> None:
        super().build(counts_V, dim, seed)
        self.default_to(noise_words=5, exclude="window")
        self.noise = Noise(counts_V, self.power)

    def tie(self, embedding_VD: Tensor, log_share_V: Tensor) -> None:
        super().tie(embedding_VD, log_share_V - (self.noise_words * self.noise.probabilities()).log())

    def loss(
        self,
        hidden_BND: Tensor,
        target_BT: Tensor,
        window_BW: Tensor | None = None,
        key_B: Tensor | None = None,
    ) -> Tensor:
        return self.loss_against(hidden_BND, target_BT, self.draw(target_BT, window_BW, key_B))

    def draw(self, target_BT: Tensor, window_BW: Tensor | None = None, key_B: Tensor | None = None) -> Tensor:
        """Return K noise tokens for each target, with the shape BTK. They are -1 if every token is excluded."""
        excluded_XW = target_BT.reshape(-1, 1)
        if self.exclude == "none":
            excluded_XW = excluded_XW[:, :0]
        elif self.exclude != "target" and window_BW is not None:
            excluded_XW = torch.cat([excluded_XW, window_BW.repeat_interleave(target_BT.shape[1], 0)], 1)
        if key_B is None:
            key_B = torch.randint(1 << 62, target_BT.shape[:1], device=target_BT.device)
        random_XK = keyed_integers(key_B, target_BT.shape[1] * self.noise_words).view(-1, self.noise_words)
        return self.noise.draw(random_XK, excluded_XW).unflatten(0, target_BT.shape)

    def loss_against(self, hidden_BND: Tensor, target_BT: Tensor, noise_BTK: Tensor) -> Tensor:
        """Return the loss of telling each target from the given noise tokens."""
        target_BT1 = target_BT[:, :, None]
        row_BTM = torch.cat([target_BT1, noise_BTK.clamp(min=0)], 2)
        sign_BTM = torch.cat([torch.ones_like(target_BT1), -(noise_BTK >= 0).long()], 2)
        return self.binary_loss(hidden_BND, row_BTM, sign_BTM)

    def log_probs(self, hidden_BD: Tensor) -> Tensor:
        return (self.scores(hidden_BD) + self.log_noise()).log_softmax(-1, dtype=self.weight.dtype)

    def log_noise(self) -> Tensor:
        """Return log q for every token."""
        return self.noise.probabilities().log().to(self.weight.dtype)

    def chance_loss(self) -> float:
        return (1 + self.noise_words) * math.log(2)
