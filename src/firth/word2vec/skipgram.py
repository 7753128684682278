"""Skip-gram (Mikolov et al. 2013). A word c predicts each word o of its window, independently:

    loss = sum over the pairs (c, o) of -log P(o | v_c)

Pairs are symmetric, so they can be grouped by either word with the same expected loss. Grouped by c, they
share a softmax's normaliser. Grouped by o, they share one draw of noise or one path down a tree.

Shapes: B windows of up to W words around a centre.
"""

from typing import ClassVar

from torch import Tensor

from firth.word2vec.module import Word2Vec
from firth.word2vec.windows import PaddedWindows, Windows


class SkipGram(Word2Vec):
    """A word predicts each word of its window. The arguments are those of `Word2Vec`."""

    default_lr: ClassVar[dict[str, float]] = {"sgd": 0.025, "fused_noise": 0.05, "adam": 0.01}

    def loss(self, windows: PaddedWindows) -> Tensor:
        centre_B, context_BW, present_BW, key_B = windows
        if self.approximation.scores_every_token:
            input_BN, target_BT, counted_BNT = centre_B[:, None], context_BW, present_BW[:, None]
        else:
            input_BN, target_BT, counted_BNT = context_BW, centre_B[:, None], present_BW[:, :, None]
        return self.approximation.total_loss(
            self.embedding(input_BN), target_BT, context_BW, key_B, counted_BNT
        )

    def predictions(self, windows: Windows) -> int:
        return windows.pairs

    def questions(self, windows: PaddedWindows) -> tuple[Tensor, Tensor, Tensor]:
        return self.embedding(windows.centre_B), windows.context_BW, windows.present_BW

    def input_words(self, windows: PaddedWindows) -> Tensor:
        return windows.centre_B[:, None]
