"""The objectives, their backbones, and their DataModule."""

from typing import TYPE_CHECKING

from firth.core.extras import imported_on_use
from firth.transformer.backbones.attention import AttentionInputs
from firth.transformer.backbones.base import Backbone, Memory, Queries, Shape, Tokens
from firth.transformer.backbones.rotary import Rotary, RotaryLayer
from firth.transformer.backbones.transformer_xl import Layer, TransformerXL
from firth.transformer.data import TransformerData
from firth.transformer.module import Transformer
from firth.transformer.objectives.causal import Causal
from firth.transformer.objectives.diffusion import Diffusion
from firth.transformer.objectives.masked import Masked
from firth.transformer.objectives.mpnet import MPNet
from firth.transformer.objectives.permutations import Permutation, Span, Uniform
from firth.transformer.objectives.variants import Blockwise, Full, LeftToRight, Mixed, RightToLeft
from firth.transformer.objectives.xlnet import XLNet
from firth.transformer.text import Task, Text

if TYPE_CHECKING:
    from firth.interop.huggingface.backbone import HuggingFace

__all__ = [
    "AttentionInputs",
    "Backbone",
    "Blockwise",
    "Causal",
    "Diffusion",
    "Full",
    "HuggingFace",
    "Layer",
    "LeftToRight",
    "MPNet",
    "Masked",
    "Memory",
    "Mixed",
    "Permutation",
    "Queries",
    "RightToLeft",
    "Rotary",
    "RotaryLayer",
    "Shape",
    "Span",
    "Task",
    "Text",
    "Tokens",
    "Transformer",
    "TransformerData",
    "TransformerXL",
    "Uniform",
    "XLNet",
]

__getattr__ = imported_on_use(HuggingFace="firth.interop.huggingface.backbone")
