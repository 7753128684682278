"""What the rest of Firth needs to know about a kind of backbone."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Traits(NamedTuple):
    """The limits of a backbone, and the defaults that suit it. These values fit most networks."""

    # What it can compute.
    max_length: int | None = None  # the longest row, special tokens included, if it has absolute positions
    causal: bool = False  # whether it can read only from left to right
    key_value_cache: bool = False  # whether its `forward` takes a `KeyValueCache`
    packs_rows: bool = False  # whether several short texts should share a row, each with its own positions
    output_bias: bool = True  # whether its softmax and its classifier may have a bias

    # Its defaults as a language model.
    inner_ratio: float = 4  # the width of its feed-forward blocks, as a multiple of the model's
    max_epochs: int | None = None  # if this is None, the optimiser decides
    loader: Mapping[str, int] = {}  # upper limits for the settings of `loader` in continued pretraining
    loss_margin: float = 1.0  # the multiple of the chance loss that is normal at the start of a run

    # Its defaults under the head of a task.
    finetuning_epochs: int = 4
    pooling: str = "mean"
    summary_token: int = -1  # the position that a classifier reads with the pooling "cls"
    pooler: str | None = None  # the activation of a dense layer between that token and the classifier
    head_std: float = 0.0  # the standard deviation of the head's initial weights
    drops_output: bool = True  # whether it applies dropout to its own output
    sentence: Mapping[str, Any] | None = None  # the settings of its sentence-transformers pooling, if any


# The defaults of a pretrained network.
PRETRAINED_DEFAULTS: dict[str, Any] = {
    "max_epochs": 3,
    "loader": {"seq_len": 128, "batch_size": 8, "val_tokens": 8192},  # it is far larger than `tiny`
    "loss_margin": 2.0,  # under a new objective, it is confident of its wrong answers at first
    "finetuning_epochs": 3,
    "head_std": 0.02,  # as in `transformers`, since a low rate is slow to leave zero
}
