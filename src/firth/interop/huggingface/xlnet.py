"""Imports and exports XLNet as a Hugging Face folder. Only reading a spiece.model needs `transformers`."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from firth.approximation import Approximation, NegativeSampling, Softmax
from firth.config.instantiation import instantiate
from firth.config.trust import Trust
from firth.core.errors import FirthError
from firth.core.extras import require
from firth.corpus.tokenizers.subwords import TOKENIZER_FILE, PretrainedTokenizer
from firth.interop.huggingface.tokenizer import FIRST, SECOND
from firth.interop.huggingface.tokenizer_files import no_form, write_tokenizer
from firth.interop.huggingface.weight_files import read_weights
from firth.interop.huggingface.xlnet_reference import ACTIVATIONS, reference_logits
from firth.interop.huggingface.xlnet_weights import from_huggingface, to_huggingface
from firth.io.atomic import atomic_folder
from firth.io.formats import check_stamp, stamp, write_json
from firth.storage import migrate
from firth.transformer import Diffusion, Masked, MPNet, Span, Transformer, TransformerXL, XLNet
from firth.transformer.backbones.base import Backbone, Queries, Tokens
from firth.transformer.vocabulary import Vocabulary

_SHAPE = {
    "layers": "n_layer",
    "dim": "d_model",
    "heads": "n_head",
    "inner_dim": "d_inner",
    "dropout": "dropout",
}
# Firth's backbone supports only these values.
_FIXED = {"attn_type": "bi", "clamp_len": -1, "layer_norm_eps": 1e-12}
_PRETRAINED_LENGTH = 512
_NEVER = -1e4  # the bias of a token that a model lacks


def export_folder(model: Transformer, path: Path) -> None:
    layer, vocabulary = model.approximation, model.vocabulary
    if not isinstance(model, XLNet | Masked | Diffusion):
        raise no_form(f"its XLNet reads a text in both directions, and this model is {type(model).__name__}")
    if isinstance(model, MPNet):
        raise no_form(
            "its XLNet cannot hold a mask and a token at one position, as MPNet does. Use model=xlnet"
        )
    if type(layer) not in (Softmax, NegativeSampling):
        raise no_form(f"its output layer is a softmax, and this model's is {type(layer).__name__}")
    activation = activation_of(model.backbone)
    check_unused(path)

    weights = to_huggingface(dict(model.named_parameters(remove_duplicate=False)), model.heads)
    del weights["lm_loss.weight"]  # it is tied
    weights["lm_loss.bias"] = output_bias(layer)
    weights = {name: weight.detach().float().cpu().contiguous().clone() for name, weight in weights.items()}
    if not _gives_the_same_results(model, weights, activation):
        raise no_form("its XLNet would give other results from these weights, since the code differs")

    plain = {"approximation": Softmax().describe(), "backbone": TransformerXL(activation).describe()}
    config = xlnet_config({name: getattr(model, name) for name in _SHAPE}, activation, vocabulary)
    config |= {"architectures": ["XLNetLMHeadModel"], "mem_len": model.mem_len or None}
    config["firth"] = stamp("firth-model") | {"model": model.describe() | plain, "seq_len": model.seq_len}
    config["firth"]["tokenizer_layout"] = sorted(vocabulary.tokenizer.layout)
    templates = [(FIRST, 0)], [(FIRST, 0), (vocabulary.sep, 0), (SECOND, 1)]
    with atomic_folder(path) as stage:
        write_tokenizer(vocabulary, stage, templates, segments=True, left=True)  # XLNet pools the last token
        (stage / "model.safetensors").write_bytes(save(weights, {"format": "pt"}))
        write_json(stage / "config.json", config)


def output_bias(layer: Approximation) -> Tensor:
    """Return the bias of the softmax that gives a layer's log-probabilities."""
    assert layer.bias is not None
    return layer.bias + layer.log_noise() if isinstance(layer, NegativeSampling) else layer.bias


def check_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise FirthError(f"{path} is in use, and Firth never overwrites a folder. Choose a new one.")


def xlnet_config(shape: dict[str, Any], activation: str, vocabulary: Vocabulary) -> dict[str, Any]:
    config = {"model_type": "xlnet", "vocab_size": vocabulary.size, "ff_activation": activation} | _FIXED
    config |= {theirs: shape[ours] for ours, theirs in _SHAPE.items() if ours in shape}
    config |= {"mem_len": None, "bi_data": False, "pad_token_id": vocabulary.pad}
    return config | {"bos_token_id": vocabulary.eod, "eos_token_id": vocabulary.eod}


def backbone_for(config: dict[str, Any], name: object) -> TransformerXL:
    for key, value in _FIXED.items():
        if config.get(key, value) != value:
            raise FirthError(f"{name} has {key}={config[key]}, and Firth's XLNet can only have {value}.")
    if (activation := config.get("ff_activation", "gelu")) not in ACTIVATIONS:
        raise FirthError(
            f"{name} has ff_activation={activation}, and Firth reads only {', '.join(ACTIVATIONS)}."
        )
    return TransformerXL(activation)


def import_folder(config: dict[str, Any], path: Path, trust_code: Trust) -> Transformer:
    if (path / "modules.json").exists() and "firth" not in config:  # Firth exports only its own pooling
        raise FirthError(
            f"{path} is a sentence-transformers model on XLNet, whose pooling Firth does not compute. "
            "To use the network alone, delete its modules.json."
        )
    description: dict[str, Any] = {"_target_": "firth.transformer.XLNet", "init": "paper"}
    description["permutation"] = Span(k=6, left_to_right=0.0, every_token=0.0).describe()
    exported = config["firth"] if "model" in (config.get("firth") or {}) else {}
    if exported:
        check_stamp("firth-model", exported, path / "config.json")
        description = migrate.model(exported)["model"]
    description = description | {"backbone": backbone_for(config, path).describe()}
    shape = {ours: config[theirs] for ours, theirs in _SHAPE.items() if theirs in config}
    model = instantiate("model", description | shape | {"mem_len": config.get("mem_len") or 0}, trust_code)
    model.seq_len = exported["seq_len"] if exported else _PRETRAINED_LENGTH
    model.tokenizer = _tokenizer(path)
    model.tokenizer.layout = frozenset(exported.get("tokenizer_layout", ()))
    model.vocabulary = vocabulary = Vocabulary(model.tokenizer)

    state = from_huggingface(read_weights(path), model.layers)
    rows = len(state.get("backbone.embedding.weight", ()))
    if rows and not model.tokenizer.size <= rows <= vocabulary.size:
        raise FirthError(
            f"The tokenizer in {path} does not match the model: it has {model.tokenizer.size:,} tokens, "
            f"and the model {rows:,}. Put the model's own tokenizer there."
        )
    model.predicts = "approximation.bias" in state
    try:
        # Special tokens that its tokenizer lacks get new rows.
        table = torch.nn.functional.pad(state["backbone.embedding.weight"], (0, 0, 0, vocabulary.size - rows))
        bias = torch.full((vocabulary.size,), _NEVER)
        bias[:rows] = state.get("approximation.bias", 0)
        state["backbone.embedding.weight"] = state["approximation.weight"] = table
        state |= {"approximation.bias": bias, "counts_V": torch.zeros(vocabulary.size, dtype=torch.long)}
        return model.restore(state)
    except (KeyError, RuntimeError) as error:
        raise FirthError(f"The weights in {path} do not match its config.json. Download it again.") from error


def activation_of(backbone: Backbone) -> str:
    if not isinstance(backbone, TransformerXL):
        raise no_form(f"its XLNet is a Transformer-XL, and this backbone is {type(backbone).__name__}")
    if backbone.norm != "post":
        raise no_form(
            f"its XLNet normalises after each block, and this model has backbone.norm={backbone.norm}. "
            "Train with backbone.norm=post"
        )
    if backbone.activation not in ACTIVATIONS:
        raise no_form(f"its XLNet has no activation {backbone.activation}")
    return backbone.activation


@torch.no_grad()
def _gives_the_same_results(model: Transformer, weights: dict[str, Tensor], activation: str) -> bool:
    """Compare both streams with `reference_logits` on random tokens, which detects edits to the model's code."""
    generator, length = torch.Generator().manual_seed(0), max(model.seq_len, 8)
    ids_T = torch.randint(model.vocabulary.size, (length,), generator=generator)
    order_T, segment_T = torch.randperm(length, generator=generator), torch.arange(length) * 2 // length
    tokens = Tokens(*(x[None].to(model.device) for x in (ids_T, order_T, segment_T)))
    every = Queries.at(tokens, torch.arange(length, device=model.device)[None])
    streams = model.backbone(tokens)[0], model.backbone(tokens, queries=every)[0]
    try:
        references = reference_logits(weights, model.layers, activation, ids_T, order_T, segment_T)
    except (KeyError, RuntimeError):  # a weight is missing, or has another shape
        return False
    for hidden_1TD, logit_TV in zip(streams, references, strict=True):
        ours_TV = model.approximation.log_probs(hidden_1TD[0]).cpu()
        seeing_T = order_T > 0  # the two differ on purpose for a query that sees nothing
        if not torch.allclose(ours_TV[seeing_T], logit_TV.log_softmax(1)[seeing_T], rtol=1e-5, atol=2e-3):
            return False
    return True


def _tokenizer(path: Path) -> PretrainedTokenizer:
    tokenizer = PretrainedTokenizer(path)
    if (path / TOKENIZER_FILE).exists():
        tokenizer.load(path)
    elif (path / "spiece.model").exists():
        transformers = require("transformers", "huggingface", f"Reading the spiece.model in {path}")
        with tempfile.TemporaryDirectory() as scratch:
            transformers.XLNetTokenizer.from_pretrained(path).save_pretrained(scratch)
            tokenizer.load(Path(scratch))
    else:
        raise FirthError(
            f"{path} has no {TOKENIZER_FILE}. Save the model's tokenizer there with save_pretrained."
        )
    return tokenizer
