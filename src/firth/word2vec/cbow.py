"""The continuous bag of words (Mikolov et al. 2013). The mean of a window's vectors predicts its centre c:

    loss = sum over the windows of -log P(c | mean of u_o)

The true gradient of each u_o is the mean's gradient divided by the number of words. word2vec.c and gensim
leave it undivided, and the usual learning rate for SGD assumes that. With subwords, many words share each row,
and SGD with the undivided gradient moves those rows so far that spelling outweighs meaning. The fused SGD
kernel then takes the true gradient by default, at a higher rate.

Shapes: B windows of up to W words around a centre, with vectors of width D.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor

from firth.approximation import Approximation
from firth.core import checks
from firth.training.records import Setup
from firth.word2vec.data import Word2VecData
from firth.word2vec.module import Word2Vec
from firth.word2vec.windows import PaddedWindows, Windows

_RATE_FOR_SUBWORDS = 8 / 3


class CBOW(Word2Vec):
    """The mean of a window's words predicts its centre.

    Args:
        input_gradient: "divided" by the number of words, or "undivided". See the top of this file for the default.
        approximation, settings: As for `Word2Vec`.
    """

    default_lr: ClassVar[dict[str, float]] = {"sgd": 0.05, "fused_noise": 0.075, "adam": 0.02}

    def __init__(
        self,
        approximation: Approximation | None = None,
        *,
        input_gradient: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(approximation, **settings)
        if input_gradient is not None:
            checks.choice("model.input_gradient", input_gradient, ("undivided", "divided"))
        self.input_gradient = input_gradient

    @property
    def undivided(self) -> bool:
        return self.input_gradient == "undivided" if self.input_gradient else self.sums_loss

    def prepare(self, data: Word2VecData, setup: Setup) -> None:  # type: ignore[override]
        has_rate = self.lr is not None
        super().prepare(data, setup)
        assert self.plan
        assert self.lr
        if self.subwords and self.engine == "fused" and self.plan.optimizer_name == "SGD":
            self.input_gradient = self.input_gradient or "divided"
            if not (has_rate or self.undivided):
                self.lr = round(self.lr * _RATE_FOR_SUBWORDS, 4)
        self.input_gradient = "undivided" if self.undivided else "divided"

    def forward(self, ids: Tensor) -> Tensor:
        """Return normalised logits for the centre of each row of context words."""
        return self.approximation.log_probs(self.embedding(ids).mean(-2))

    def loss(self, windows: PaddedWindows) -> Tensor:
        hidden_BD, centre_B1, _ = self.questions(windows)
        return self.approximation.total_loss(hidden_BD[:, None], centre_B1, windows.context_BW, windows.key_B)

    def predictions(self, windows: Windows) -> int:
        return len(windows.bounds)

    def questions(self, windows: PaddedWindows) -> tuple[Tensor, Tensor, Tensor]:
        centre_B1, present_BW = windows.centre_B[:, None], windows.present_BW
        sum_BD = (self.embedding(windows.context_BW) * present_BW[:, :, None]).sum(1)
        mean_BD = sum_BD / present_BW.sum(1, keepdim=True)
        if self.undivided:
            mean_BD = mean_BD.detach() + (sum_BD - sum_BD.detach())
        return mean_BD, centre_B1, torch.ones_like(centre_B1, dtype=torch.bool)

    def input_words(self, windows: PaddedWindows) -> Tensor:
        present_B1 = windows.context_BW.gather(1, windows.present_BW.int().argmax(1, keepdim=True))
        return windows.context_BW.where(windows.present_BW, present_B1)
