"""A change to the backbone: a gated feed-forward block (Shazeer 2020).

feed_forward(x) = W2 (activation(W1 x) * W3 x)
"""

from torch import Tensor, nn
from torch.nn import functional as F

from firth.transformer import Layer, Shape, TransformerXL


class GatedLayer(Layer):
    def __init__(self, shape: Shape, activation: str, norm: str) -> None:
        super().__init__(shape, activation, norm)
        self.gate = nn.Linear(shape.dim, shape.inner_dim)

    def feed_forward(self, x_BQD: Tensor, dropout_p: float) -> Tensor:
        return self.contract(F.dropout(self.activation(self.expand(x_BQD)) * self.gate(x_BQD), dropout_p))


class Gated(TransformerXL):
    layer_class = GatedLayer
