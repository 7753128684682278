"""The full softmax: P(w | h) = exp(u_w . h) / sum over the vocabulary of exp(u_v . h)."""

from torch import Tensor

from firth.approximation.base import Approximation


class Softmax(Approximation):
    """An output layer that scores every token. It is exact, at a cost that grows with the vocabulary."""

    scores_every_token = True

    def loss(
        self,
        hidden_BND: Tensor,
        target_BT: Tensor,
        window_BW: Tensor | None = None,
        key_B: Tensor | None = None,
    ) -> Tensor:
        return -self.log_probs(hidden_BND).gather(2, target_BT[:, None].expand(-1, hidden_BND.shape[1], -1))

    def log_probs(self, hidden_BD: Tensor) -> Tensor:
        return self.scores(hidden_BD).log_softmax(-1, dtype=self.weight.dtype)
