"""Imports Llama, SmolLM2, Qwen2 and Qwen3 into the rotary backbone, and exports a causal model on it."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from firth.approximation import Softmax
from firth.core.errors import FirthError, in_one_line
from firth.interop.huggingface.architectures import library, network_settings, quiet_library
from firth.interop.huggingface.sentence_transformers import MODULES_FILE, WITHOUT_START
from firth.interop.huggingface.tokenizer import FIRST, SECOND, PublishedTokenizer
from firth.interop.huggingface.tokenizer_files import no_form, write_tokenizer
from firth.interop.huggingface.weight_files import read_weights
from firth.interop.huggingface.xlnet import check_unused
from firth.io.atomic import atomic_folder
from firth.transformer import Causal, Rotary, Transformer

# Firth's name and the library's, for each module of the backbone and each setting.
_MODULES = {
    "embedding": "model.embed_tokens",
    "output_embedding": "lm_head",
    "final_norm": "model.norm",
    "attention_norm": "input_layernorm",
    "output_norm": "post_attention_layernorm",
    "gate": "mlp.gate_proj",
    "expand": "mlp.up_proj",
    "contract": "mlp.down_proj",
    **{f"attention.{part}": f"self_attn.{part[0]}_proj" for part in ("query", "key", "value", "output")},
    **{f"attention.{part}_norm": f"self_attn.{part[0]}_norm" for part in ("query", "key")},
}
_SHAPE = {
    "layers": "num_hidden_layers",
    "dim": "hidden_size",
    "heads": "num_attention_heads",
    "inner_dim": "intermediate_size",
}
_SETTINGS = {
    "kv_heads": "num_key_value_heads",
    "norm_eps": "rms_norm_eps",
    "tie_embeddings": "tie_word_embeddings",
}


def import_llama(config: dict[str, Any], path: Path, name: str) -> Transformer:
    if (path / MODULES_FILE).exists() and not (path / WITHOUT_START).exists():
        raise FirthError(
            f"{name} is a sentence-transformers model on {config['model_type']}, whose pooling Firth does not "
            "compute. To use the network alone, delete its modules.json."
        )
    with quiet_library():
        try:  # the library knows the default of each setting
            theirs = library().AutoConfig.for_model(**network_settings(config))
        except Exception as error:  # it raises many types
            raise FirthError(f"The config.json of {name} is not valid: {in_one_line(error)}") from error
        tokenizer = PublishedTokenizer.from_folder(path, name, theirs.vocab_size)
    backbone = Rotary(
        head_dim=getattr(theirs, "head_dim", None),
        rope_base=theirs.rope_parameters["rope_theta"],
        qkv_bias=theirs.model_type == "qwen2" or theirs.attention_bias,
        qk_norm=theirs.model_type == "qwen3",
        pretrained=network_settings(config),
        **{ours: getattr(theirs, key) for ours, key in _SETTINGS.items()},
    )
    shape = {ours: getattr(theirs, key) for ours, key in _SHAPE.items()}
    model = Causal(backbone=backbone, init="paper", **shape)
    # A folder of the network alone has no prefix.
    weights = {
        re.sub(r"^(?=embed|layers|norm)", "model.", key): own for key, own in read_weights(path).items()
    }
    if any(key.endswith("o_proj.bias") and weight.any() for key, weight in weights.items()):
        raise FirthError(f"{name} has attention_bias=true, and Firth's attention has no bias on its output.")
    predicts = (backbone.tie_embeddings or "lm_head.weight" in weights) and not any(
        key.startswith(("score.", "qa_outputs.")) for key in weights
    )
    try:
        table = weights["model.embed_tokens.weight"]
        weights["lm_head.weight"] = (
            table if backbone.tie_embeddings else weights.get("lm_head.weight", 0 * table)
        )
        model.restore({"counts_V": torch.zeros(theirs.vocab_size, dtype=torch.long)}, strict=False)
        state = {key: weights.pop(their_name(key)) for key in backbone.state_dict() if key != "query_start"}
        if any(re.fullmatch(r"model\..*(weight|[qkv]_proj\.bias)", key) for key in weights):
            raise KeyError("The config.json has no place for some of the weights.")
        backbone.load_state_dict(state | {"query_start": table.mean(0)})
    except (KeyError, RuntimeError) as error:
        raise FirthError(f"The weights in {name} do not match its config.json. Download it again.") from error
    model.set_tokenizer(tokenizer, {"predicts": predicts, "seq_len": theirs.max_position_embeddings})
    return model


@torch.no_grad()
def export_llama(model: Transformer, backbone: Rotary, path: Path) -> None:
    """Write a causal model in the architecture that it came from, or else as Llama, or as Qwen3 with QK-norm."""
    if model.reads_queries or not model.true_likelihood:
        raise no_form(
            "a rotary model is exported as a Llama, which reads from left to right. Only model=causal does that"
        )
    if type(model.approximation) is not Softmax:
        raise no_form(
            f"its output layer is a softmax, and this model's is {type(model.approximation).__name__}"
        )
    check_unused(path)
    vocabulary = model.vocabulary
    with quiet_library():
        theirs = library().AutoModelForCausalLM.from_config(_library_config(model, backbone)).eval()
    state = {their_name(key): own for key, own in backbone.state_dict().items() if key != "query_start"}
    state.setdefault("lm_head.weight", backbone.output_vectors)
    state |= {key: 0 * own for key, own in theirs.state_dict().items() if key.endswith("o_proj.bias")}
    try:
        theirs.load_state_dict(state)
    except RuntimeError as error:
        raise no_form("it has no place for some of this model's weights") from error
    shape, generator = (1, min(model.seq_len, 256)), torch.Generator().manual_seed(0)
    ids_1T = torch.randint(vocabulary.size, shape, generator=generator)
    expected: Tensor = theirs(ids_1T).logits.log_softmax(2)
    if not torch.allclose(model(ids_1T).cpu(), expected, rtol=1e-4, atol=2e-3):
        raise no_form("it would give other results from these weights, since this model's code differs")
    with atomic_folder(path) as stage, quiet_library():
        theirs.save_pretrained(stage)
        start, end = (vocabulary.eod, 0), (vocabulary.sep, 0)
        templates = [start, (FIRST, 0)], [start, (FIRST, 0), end, (SECOND, 0)]
        write_tokenizer(vocabulary, stage, templates, segments=False, left=True)


def _library_config(model: Transformer, backbone: Rotary) -> Any:
    vocabulary = model.vocabulary
    config = dict(backbone.pretrained or {}) or {
        "model_type": "qwen3" if backbone.qk_norm else "llama",
        "attention_bias": backbone.qkv_bias,
        "max_position_embeddings": model.seq_len + model.mem_len,
        "bos_token_id": vocabulary.eod,
        "eos_token_id": vocabulary.eod,
    }
    config.pop("rope_theta", None)
    config |= {theirs: getattr(model, ours) for ours, theirs in _SHAPE.items()}
    config |= {theirs: getattr(backbone, ours) for ours, theirs in _SETTINGS.items()}
    config |= {"rope_parameters": {"rope_type": "default", "rope_theta": backbone.rope_base}}
    config.pop("rope_scaling", None)
    return library().AutoConfig.for_model(
        **config | {"vocab_size": vocabulary.size, "head_dim": backbone.head_dim}
    )


def their_name(name: str) -> str:
    """Return the library's name for a weight of the backbone. An unknown one keeps its own."""
    found = re.fullmatch(r"(layers\.\d+\.)?(.*)\.(\w+)", name)
    if not found or found[2] not in _MODULES:
        return name
    return f"{'model.' + found[1] if found[1] else ''}{_MODULES[found[2]]}.{found[3]}"
