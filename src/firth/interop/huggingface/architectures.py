"""The pretrained architectures that Firth wraps, and where `transformers` keeps each of their parts."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from firth.core.errors import FirthError
from firth.core.extras import require


class Architecture(NamedTuple):
    """The layout of one architecture. Each name is the path of a module in a `transformers` model."""

    transform: tuple[str, ...]  # between the last layer and the softmax; "gelu" is that function
    pooler: str | None  # the dense layer of a sequence classifier
    pooler_activation: str | None
    classifier: str  # its last layer
    causal: bool = False
    positions_follow_padding: bool = False  # the first position is the padding's id + 1


_ROBERTA = Architecture(
    ("lm_head.dense", "gelu", "lm_head.layer_norm"),
    "classifier.dense",
    "tanh",
    "classifier.out_proj",
    positions_follow_padding=True,
)
ARCHITECTURES = {
    "bert": Architecture(("cls.predictions.transform",), "bert.pooler.dense", "tanh", "classifier"),
    "distilbert": Architecture(
        ("vocab_transform", "activation", "vocab_layer_norm"), "pre_classifier", "relu", "classifier"
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
    "gpt2": Architecture((), None, None, "score", causal=True),
}
ROTARY = ("llama", "qwen2", "qwen3")  # these are loaded into Firth's own rotary backbone
# XLNet is not wrapped: its weights are loaded into Firth's own Transformer-XL.
XLNET = Architecture((), "sequence_summary.summary", "tanh", "logits_proj")

# These keys of a config.json describe the folder or the code that runs it, and not the network.
_NOT_OF_THE_NETWORK = (
    *("architectures", "auto_map", "dtype", "firth", "id2label", "label2id", "problem_type"),
    *("return_dict", "task_specific_params", "torch_dtype", "transformers_version"),
)
_UNSUPPORTED = ("is_decoder", "add_cross_attention", "quantization_config")


def check_architecture(config: object, name: object) -> None:
    """Refuse a model whose config.json, given as `config`, describes a network that Firth cannot run."""
    settings = config if isinstance(config, Mapping) else {}
    if (kind := settings.get("model_type")) not in (*ARCHITECTURES, *ROTARY, "xlnet"):
        known = ", ".join([*ARCHITECTURES, *ROTARY])
        raise FirthError(f"{name} is a Hugging Face model of the type {kind}. Firth reads {known} and xlnet.")
    found = [key for key in _UNSUPPORTED if settings.get(key) and (kind, key) != ("gpt2", "is_decoder")]
    if kind in ROTARY:
        found += _unsupported_by_rotary(settings)
    elif settings.get("tie_word_embeddings") is False:
        found.append("tie_word_embeddings")
    if settings.get("position_embedding_type", "absolute") != "absolute":
        found.append("position_embedding_type")
    if found:
        raise FirthError(f"{name} has {found[0]}={settings[found[0]]}, which Firth's {kind} cannot have.")


def _unsupported_by_rotary(settings: Mapping[str, Any]) -> list[str]:
    """Return the settings of a Llama or a Qwen that the rotary backbone does not implement."""
    found = [key for key in ("use_sliding_window", "mlp_bias") if settings.get(key)]
    for key in ("rope_scaling", "rope_parameters"):
        rope = settings.get(key) or {}
        if (
            rope.get("rope_type", rope.get("type", "default")) != "default"
            or rope.get("partial_rotary_factor", 1) != 1
        ):
            found.append(key)
    fixed = {"hidden_act": "silu", "partial_rotary_factor": 1, "rope_interleaved": False}
    found += [key for key, value in fixed.items() if settings.get(key, value) not in (value, None)]
    return found + (["layer_types"] if set(settings.get("layer_types") or ()) - {"full_attention"} else [])


def network_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in config.items()
        if not (key in _NOT_OF_THE_NETWORK or key.startswith(("_", "output_")) or "implementation" in key)
    }


def library() -> Any:
    return require("transformers", "transformers", "A pretrained model")


@contextmanager
def quiet_library() -> Iterator[None]:
    """Silence the progress bars of `transformers`, and its warnings on weights that Firth omits on purpose."""
    notices = library().utils.logging
    level, bars = notices.get_verbosity(), notices.is_progress_bar_enabled()
    notices.set_verbosity(logging.ERROR)
    notices.disable_progress_bar()
    try:
        yield
    finally:
        notices.set_verbosity(level)
        if bars:
            notices.enable_progress_bar()
