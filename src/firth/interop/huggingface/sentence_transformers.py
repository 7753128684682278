"""Reads and writes the files that sentence-transformers adds to a model's folder, and embeds as that library does.

`modules.json` names a class for each step. Firth implements the steps that it knows, and never imports a class.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
from safetensors.torch import save
from torch import Tensor

from firth.core import checks
from firth.core.errors import FirthError
from firth.interop.huggingface.sentence_pooling import (
    ACTIVATIONS,
    LAYERS,
    SentencePooling,
    sentence_pooling_of,
)
from firth.interop.huggingface.tokenizer import PublishedTokenizer
from firth.interop.huggingface.weight_files import read_weights
from firth.io.formats import read_json, write_json
from firth.transformer import Tokens, Transformer
from firth.transformer.backbones.base import PADDING

MODULES_FILE = "modules.json"
WITHOUT_START = "WithoutStart"  # the folder of the step that makes the library's mean equal Firth's own
_NETWORK_FILE, _MODEL_FILE = "sentence_bert_config.json", "config_sentence_transformers.json"
# Every version of the library reads the pooling from these flags, and concatenates in this order.
_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


def read_steps(path: Path, name: str, longest: int) -> tuple[dict[str, Any] | None, dict[str, Tensor]]:
    """Return the settings and the weights of a `SentencePooling`, or None for a folder that has no such steps.

    `longest` is the most tokens that the network and its tokenizer take.
    """
    if not (path / MODULES_FILE).exists():
        return None, {}
    try:
        modules = read_json(path / MODULES_FILE)
        steps = [(_kind(module["type"]), path / Path(module["path"]).name) for module in modules]
        kinds = [kind for kind, _ in steps]
        if kinds == ["Transformer"] or steps[1:2] == [("WordWeights", path / WITHOUT_START)]:
            return None, {}
        if kinds[:2] != ["Transformer", "Pooling"] or not LAYERS.keys() >= set(kinds[2:]):
            raise FirthError(
                f"{name} has the sentence-transformers modules {', '.join(kinds)}, and Firth computes only "
                f"Transformer and Pooling, followed by {', '.join(LAYERS)}. "
                f"To use the network alone, delete its {MODULES_FILE}."
            )
        pooling = read_json(steps[1][1] / "config.json")
        network, model = _optional(path / _NETWORK_FILE), _optional(path / _MODEL_FILE)
        flagged = [mode for mode, flag in _FLAGS.items() if pooling.get(flag)]
        modes = pooling.get("pooling_mode") or flagged or "mean"
        length = checks.integer("max_seq_length", network.get("max_seq_length") or longest)
        settings = {
            "modes": [modes] if isinstance(modes, str) else list(modes),
            "include_prompt": bool(pooling.get("include_prompt", True)),
            "layers": [_layer(kind, _optional(folder / "config.json"), name) for kind, folder in steps[2:]],
            "max_seq_length": length,
            "do_lower_case": bool(network.get("do_lower_case")),
            "prompts": {str(key): str(text or "") for key, text in (model.get("prompts") or {}).items()},
            "default_prompt_name": model.get("default_prompt_name"),
            "similarity_fn_name": model.get("similarity_fn_name"),
            "truncate_dim": model.get("truncate_dim"),
        }
        if settings["truncate_dim"]:
            settings["truncate_dim"] = checks.integer("truncate_dim", model["truncate_dim"])
    except (KeyError, TypeError, AttributeError) as error:
        raise FirthError(
            f"The sentence-transformers settings of {name} are damaged. Download it again."
        ) from error
    weights = {
        f"layers.{number}.{key}": weight
        for number, (kind, folder) in enumerate(steps[2:])
        if kind != "Normalize"
        for key, weight in read_weights(folder).items()
    }
    return settings, weights


def write_steps(pooling: SentencePooling, dim: int, folder: Path) -> None:
    """Add the files with which sentence-transformers gives this pooling's vectors."""
    settings = pooling.settings
    config = {"word_embedding_dimension": dim, "include_prompt": settings["include_prompt"]}
    if pooling.modes == [mode for mode in _FLAGS if mode in pooling.modes]:
        config |= {flag: mode in pooling.modes for mode, flag in _FLAGS.items()}
    else:
        config["pooling_mode"] = pooling.modes
    write_json(folder / "1_Pooling" / "config.json", config)
    weighting = [("WordWeights", WITHOUT_START)] if (folder / WITHOUT_START).exists() else []
    steps = [("Transformer", ""), *weighting, ("Pooling", "1_Pooling")]
    for layer, own in zip(pooling.layers, settings["layers"], strict=True):
        steps.append((own["type"], place := f"{len(steps)}_{own['type']}"))
        if weights := {key: weight.float().cpu().contiguous() for key, weight in layer.state_dict().items()}:
            write_json(folder / place / "config.json", _library_config(own))
            (folder / place / "model.safetensors").write_bytes(save(weights))
    modules = [
        {"idx": number, "name": str(number), "path": place, "type": f"sentence_transformers.models.{kind}"}
        for number, (kind, place) in enumerate(steps)
    ]
    write_json(folder / MODULES_FILE, modules)
    write_json(folder / _NETWORK_FILE, {key: settings[key] for key in ("max_seq_length", "do_lower_case")})
    model_keys = "prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim"
    write_json(folder / _MODEL_FILE, {key: settings[key] for key in model_keys})


class SentenceEncoder:
    """Embeds texts as sentence-transformers does: by default it parses special tokens, and it cuts long texts."""

    def __init__(self, module: Transformer) -> None:
        self.module, self.pooling = module, sentence_pooling_of(module.backbone)
        assert isinstance(module.tokenizer, PublishedTokenizer)
        self.tokenizer = module.tokenizer
        network_limit = module.backbone.traits.max_length or math.inf
        self.max_length = min(self.pooling.settings["max_seq_length"], network_limit)
        self.backend = tokenizers.Tokenizer.from_str(self.tokenizer.backend.to_str())
        self.backend.encode_special_tokens = bool(self.tokenizer.library_settings.get("split_special_tokens"))
        side = self.tokenizer.library_settings.get("truncation_side", "right")
        self.backend.enable_truncation(int(self.max_length), direction=side)

    def encode(self, texts: Sequence[str], prompt: str) -> tuple[list[list[int]], bool]:
        """Return the tokens of each text after the prompt, and whether any text was cut."""
        encodings = self.backend.encode_batch([self.pooling.with_prompt(text, prompt) for text in texts])
        return [encoding.ids for encoding in encodings], any(encoding.overflowing for encoding in encodings)

    def vectors(self, rows: Sequence[Sequence[int]], prompt: str) -> list[np.ndarray]:
        """Return the vector of each row of tokens."""
        place_T = np.arange(max(1, *map(len, rows)))
        present_BT = place_T < np.array([[len(row)] for row in rows])
        ids_BT = np.zeros(present_BT.shape, np.int64)
        ids_BT[present_BT] = [token for row in rows for token in row]
        order_BT = np.where(present_BT, place_T if self.module.backbone.traits.causal else 0, PADDING)
        arrays = ids_BT, order_BT, present_BT
        ids, order, present = (torch.from_numpy(array).to(self.module.device) for array in arrays)
        hidden_BTD = self.module.backbone(Tokens(ids, order))[0]
        vector_BE = self.pooling(hidden_BTD, present, self.pooling.prompt_length(self.tokenizer, prompt))
        return list(vector_BE.float().cpu().numpy())


def _kind(name: str) -> str:
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


def _optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _layer(kind: str, config: Mapping[str, Any], name: str) -> dict[str, Any]:
    for key in ("module_input_name", "module_output_name"):
        if config.get(key) not in (None, "sentence_embedding"):
            raise FirthError(
                f"{name} has a {kind} layer with {key}={config[key]}, which Firth does not compute."
            )
    if kind != "Dense":
        return {"type": kind} | ({"dimension": config["dimension"]} if kind == "LayerNorm" else {})
    function = config.get("activation_function", "torch.nn.Tanh")
    if not function.startswith("torch.nn.") or (activation := function.rpartition(".")[2]) not in ACTIVATIONS:
        raise FirthError(
            f"{name} has a Dense layer with the activation {function}, which Firth does not compute."
        )
    sizes = {key: checks.integer(key, config[key], high=100_000) for key in ("in_features", "out_features")}
    flags = {"bias": bool(config.get("bias", True)), "use_residual": bool(config.get("use_residual"))}
    return {"type": kind, **sizes, **flags, "activation": activation}


def _library_config(layer: Mapping[str, Any]) -> dict[str, Any]:
    """Invert `_layer`. A false `use_residual` is omitted, since early versions of the library lack it."""
    config = {k: v for k, v in layer.items() if k != "type" and (v or k != "use_residual")}
    if "activation" in config:
        config["activation_function"] = f"torch.nn.{config.pop('activation')}"
    return config
