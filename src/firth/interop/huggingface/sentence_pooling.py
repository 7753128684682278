"""The steps that follow a sentence-transformers network: pooling, and then any dense layers and normalisation.

Shapes: B rows of T tokens; width D; a sentence vector's width E.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from firth.core import checks
from firth.core.errors import FirthError, close_spellings
from firth.interop.huggingface.tokenizer import PublishedTokenizer

MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid", "LeakyReLU", "ELU", "Mish", "Softplus")


class Dense(nn.Module):
    """A linear layer with an activation, and optionally a residual connection."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool, activation: str, use_residual: bool
    ) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias)
        self.activation = getattr(nn, checks.choice("A Dense layer's activation", activation, ACTIVATIONS))()
        self.residual: nn.Module | None = None
        if use_residual:
            same = in_features == out_features
            self.residual = nn.Identity() if same else nn.Linear(in_features, out_features, bias=False)

    def forward(self, vector_BD: Tensor) -> Tensor:
        output_BE = self.activation(self.linear(vector_BD))
        return output_BE if self.residual is None else output_BE + self.residual(vector_BD)


class LayerNorm(nn.Module):
    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dimension)

    def forward(self, vector_BD: Tensor) -> Tensor:
        return self.norm(vector_BD)


class Normalize(nn.Module):
    def forward(self, vector_BD: Tensor) -> Tensor:
        return F.normalize(vector_BD, dim=-1)


LAYERS = {"Dense": Dense, "LayerNorm": LayerNorm, "Normalize": Normalize}


class SentencePooling(nn.Module):
    """Turns the vectors of a text's tokens into one vector. Its weights are never trained.

    Args:
        dim: The width of the network.
        settings: The pooling `modes`, whose vectors are concatenated; `include_prompt`; the `layers` that follow,
            each with its `type` and arguments; `max_seq_length`; `do_lower_case`; the `prompts` by name; the
            `default_prompt_name`; and `truncate_dim`, the number of dimensions to keep.
    """

    def __init__(self, dim: int, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.settings = settings
        self.modes = [checks.choice("The pooling mode", mode, MODES) for mode in settings["modes"]]
        self.width, self.layers = dim * len(self.modes), nn.Sequential()
        for layer in settings["layers"]:
            self.layers.append(LAYERS[layer["type"]](**{k: v for k, v in layer.items() if k != "type"}))
            self.width = layer.get("out_features", self.width)
        self.width = min(self.width, settings.get("truncate_dim") or self.width)
        self.normalises = len(self.layers) > 0 and isinstance(self.layers[-1], Normalize)
        self.requires_grad_(False)

    def forward(self, hidden_BTD: Tensor, present_BT: Tensor, prompt_length: int = 0) -> Tensor:
        """Return the sentence vectors, as BE. The rows are padded on the right."""
        place_T = torch.arange(hidden_BTD.shape[1], device=hidden_BTD.device)
        pooled_BT = present_BT & (place_T >= prompt_length)
        vectors = [_pool(mode, hidden_BTD, pooled_BT, place_T) for mode in self.modes]
        return self.layers(torch.cat(vectors, 1))[:, : self.width]

    def prompt(self, name: str | None = None) -> str:
        """Return the prompt with this name, or the default one. Most models have none."""
        prompts, name = self.settings["prompts"], name or self.settings["default_prompt_name"]
        if name is not None and name not in prompts:
            hint = close_spellings(name, prompts) or f" It has {', '.join(map(repr, prompts)) or 'none'}."
            raise FirthError(f"This model has no prompt called {name!r}.{hint}")
        return prompts.get(name) or ""

    def with_prompt(self, text: str, prompt: str | None = None) -> str:
        """Return the text as the network reads it: after the prompt, and in lower case if the model wants that."""
        text = (self.prompt() if prompt is None else prompt) + text
        return text.lower() if self.settings["do_lower_case"] else text

    def prompt_length(self, tokenizer: PublishedTokenizer, prompt: str | None = None) -> int:
        """Return how many tokens at the start of a row the pooling leaves out."""
        if self.settings["include_prompt"] or not (text := self.with_prompt("", prompt)):
            return 0
        return len(tokenizer.encode([text])[0]) + bool(tokenizer.frame)


def _pool(mode: str, hidden_BTD: Tensor, pooled_BT: Tensor, place_T: Tensor) -> Tensor:
    if mode == "max":
        return hidden_BTD.masked_fill(~pooled_BT[:, :, None], -torch.inf).amax(1).nan_to_num(neginf=0.0)
    if mode in ("cls", "lasttoken"):
        count_BT = pooled_BT.cumsum(1)
        weight_BT = pooled_BT & (count_BT == (1 if mode == "cls" else count_BT[:, -1:]))
    else:
        weight_BT = pooled_BT * (place_T + 1) if mode == "weightedmean" else pooled_BT
    total_B1 = weight_BT.sum(1, keepdim=True).clamp(min=1)
    return (hidden_BTD * weight_BT[:, :, None]).sum(1) / (total_B1.sqrt() if "sqrt" in mode else total_B1)


def sentence_pooling_of(backbone: nn.Module) -> SentencePooling:
    """Return the pooling of a backbone whose traits say that it has one."""
    pooling = backbone.sentence_pooling
    assert isinstance(pooling, SentencePooling)
    return pooling
