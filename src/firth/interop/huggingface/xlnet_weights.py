"""Each weight's name and layout in Hugging Face's `XLNetLMHeadModel`."""

from collections.abc import Mapping

from torch import Tensor

from firth.interop.huggingface.tokenizer_files import no_form

_OUTSIDE_LAYERS = {
    "backbone.embedding.weight": "transformer.word_embedding.weight",
    "backbone.query_start": "transformer.mask_emb",
    "approximation.weight": "lm_loss.weight",
    "approximation.bias": "lm_loss.bias",
}
_IN_A_LAYER = {
    "attention.query.weight": "rel_attn.q",
    "attention.key.weight": "rel_attn.k",
    "attention.value.weight": "rel_attn.v",
    "attention.position.weight": "rel_attn.r",
    "attention.output.weight": "rel_attn.o",
    "attention.content_bias": "rel_attn.r_w_bias",
    "attention.position_bias": "rel_attn.r_r_bias",
    "attention.segment_bias": "rel_attn.r_s_bias",
    "attention.segments": "rel_attn.seg_embed",
    **{f"attention_norm.{part}": f"rel_attn.layer_norm.{part}" for part in ("weight", "bias")},
    **{f"expand.{part}": f"ff.layer_1.{part}" for part in ("weight", "bias")},
    **{f"contract.{part}": f"ff.layer_2.{part}" for part in ("weight", "bias")},
    **{f"output_norm.{part}": f"ff.layer_norm.{part}" for part in ("weight", "bias")},
}


def to_huggingface(weights: Mapping[str, Tensor], heads: int) -> dict[str, Tensor]:
    """Convert the named parameters of a `Transformer` with a full softmax. Any other weight is refused."""
    result = {}
    for name, weight in weights.items():
        if name in _OUTSIDE_LAYERS:
            result[_OUTSIDE_LAYERS[name]] = weight[None, None] if name.endswith("query_start") else weight
            continue
        depth, _, part = name.removeprefix("backbone.layers.").partition(".")
        if part not in _IN_A_LAYER:
            raise no_form(f"its XLNet has no place for this model's weight {name}")
        if part.startswith("attention.") and part.endswith(".weight"):  # theirs are (width, head, its width)
            weight = (weight if "output" in part else weight.T).unflatten(1, (heads, -1))
        result[f"transformer.layer.{depth}.{_IN_A_LAYER[part]}"] = weight
    return result


def from_huggingface(weights: Mapping[str, Tensor], layers: int) -> dict[str, Tensor]:
    """Invert `to_huggingface` for the weights that are present. The weights of any other head are omitted."""
    names = _OUTSIDE_LAYERS | {
        f"backbone.layers.{depth}.{ours}": f"transformer.layer.{depth}.{theirs}"
        for depth in range(layers)
        for ours, theirs in _IN_A_LAYER.items()
    }
    result = {}
    for ours, theirs in names.items():
        weight = weights.get(theirs, weights.get(theirs.removeprefix("transformer.")))  # as in XLNetModel
        if weight is not None and weight.ndim == 3 and ours.endswith(".weight"):
            weight = weight.flatten(1) if "output" in ours else weight.flatten(1).T
        if weight is not None:
            result[ours] = weight.flatten() if ours.endswith("query_start") else weight
    return result
