"""The Transformer-XL backbone, its three objectives, and their DataModule."""

from firth.transformer.causal import Causal
from firth.transformer.data import TransformerData
from firth.transformer.masked import Masked
from firth.transformer.module import Transformer
from firth.transformer.permutations import (
    Blockwise,
    Full,
    LeftToRight,
    Mixed,
    Permutation,
    RightToLeft,
    Span,
    Uniform,
)
from firth.transformer.text import Task, Text
from firth.transformer.xlnet import XLNet

__all__ = [
    "Blockwise",
    "Causal",
    "Full",
    "LeftToRight",
    "Masked",
    "Mixed",
    "Permutation",
    "RightToLeft",
    "Span",
    "Task",
    "Text",
    "Transformer",
    "TransformerData",
    "Uniform",
    "XLNet",
]
