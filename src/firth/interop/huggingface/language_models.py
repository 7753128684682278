"""Imports and exports BERT and GPT-2 language models as Hugging Face folders."""

from pathlib import Path
from typing import Any

import torch

from firth.approximation import NegativeSampling, Softmax
from firth.config.instantiation import instantiate
from firth.config.trust import Trust
from firth.core.errors import FirthError, in_one_line
from firth.interop.huggingface.architectures import quiet_library
from firth.interop.huggingface.backbone import HuggingFace
from firth.interop.huggingface.llama import export_llama
from firth.interop.huggingface.sentence_pooling import sentence_pooling_of
from firth.interop.huggingface.sentence_transformers import read_steps, write_steps
from firth.interop.huggingface.tokenizer import PublishedTokenizer
from firth.interop.huggingface.tokenizer_files import no_form
from firth.interop.huggingface.weight_files import read_weights, weight_files
from firth.interop.huggingface.xlnet import check_unused, export_folder, output_bias
from firth.io.atomic import atomic_folder
from firth.io.formats import check_stamp, stamp
from firth.storage import migrate
from firth.transformer import Causal, Masked, Rotary, Tokens, Transformer
from firth.transformer.vocabulary import Vocabulary

_ROW = 128  # tokens, for the validation of a BERT. Unmasking them in turn takes a pass for each gap.


def read_pretrained(kind: Any, path: Path, name: str) -> tuple[Any, set[str]]:
    """Load a model of the `transformers` class `kind`, and name its missing weights. No remote code runs."""
    weight_files(path, name)  # raises if there are none
    try:
        with quiet_library(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # the library draws the weights that the folder lacks
            model, report = kind.from_pretrained(
                path,
                dtype=torch.float32,
                attn_implementation="eager",
                trust_remote_code=False,
                weights_only=True,
                output_loading_info=True,
            )
    except Exception as error:  # the library raises many types
        raise FirthError(
            f"The weights in {name} are damaged, or do not match its config.json. Download it again. "
            f"transformers says: {in_one_line(error)[:200]}"
        ) from error
    missing = set(report["missing_keys"])
    if any(key.startswith(f"{model.base_model_prefix}.") and "pooler" not in key for key in missing):
        raise FirthError(f"The weights in {name} do not match its config.json. Download it again.")
    return model.eval(), missing


def backbone_and_tokenizer(
    config: dict[str, Any], path: Path, name: str
) -> tuple[HuggingFace, PublishedTokenizer]:
    """Return a folder's backbone and tokenizer. Defaults are written out, in case `transformers` changes them."""
    with quiet_library():
        backbone = HuggingFace(config)
        settings = backbone.library_config()
        tokenizer = PublishedTokenizer.from_folder(path, name, settings.vocab_size)
        return HuggingFace(settings.to_dict(), Vocabulary(tokenizer).mask), tokenizer


def import_language_model(config: dict[str, Any], path: Path, name: str, trust_code: Trust) -> Transformer:
    backbone, tokenizer = backbone_and_tokenizer(config, path, name)
    theirs, missing = read_pretrained(backbone.language_model_class, path, name)
    extras = _add_extras(backbone, tokenizer, path, name)
    description = (Causal() if backbone.causal else Masked(k=6)).describe()
    del description["backbone"]
    if (exported := config.get("firth")) and "model" in exported:
        check_stamp("firth-model", exported, path / "config.json")
        description = migrate.model(exported)["model"]
    shape = backbone.shape()._asdict()
    size = shape.pop("vocabulary_size")
    model = instantiate("model", description | shape, trust_code, backbone=backbone)

    network, transform = backbone.parts_of(theirs)
    state = {f"backbone.network.{key}": value for key, value in network.state_dict().items()}
    state |= {f"backbone.transform.{key}": value for key, value in transform.state_dict().items()}
    output = theirs.get_output_embeddings()
    state |= {"approximation.weight": output.weight, "counts_V": torch.zeros(size, dtype=torch.long)}
    state |= {"approximation.bias": torch.zeros(size) if output.bias is None else output.bias}
    try:
        model.restore(state | {f"backbone.{key}": value for key, value in extras.items()})
    except RuntimeError as error:
        raise FirthError(f"The weights in {name} do not match its settings. Download it again.") from error
    fine_tuned = backbone.causal and "GPT2For" in "".join(config.get("architectures") or ())
    usable = not (missing or fine_tuned) and (backbone.causal or bool(tokenizer.mask_token))
    model.set_tokenizer(tokenizer, {"predicts": usable})
    default_length = model.max_context if backbone.causal else _ROW
    model.seq_len = min(model.max_context, (exported or {}).get("seq_len") or default_length)
    return model


def _add_extras(
    backbone: HuggingFace, tokenizer: PublishedTokenizer, path: Path, name: str
) -> dict[str, Any]:
    """Give the backbone the settings of any pooler and sentence pooling in the folder, and return their weights."""
    longest = min(int(tokenizer.library_settings.get("model_max_length") or 1 << 30), backbone.max_length)
    backbone.sentence, weights = read_steps(path, name, longest)
    pooler = read_weights(path, "pooler.dense.") if backbone.config["model_type"] == "bert" else {}
    backbone.has_pooler = bool(pooler)
    extras = {f"pretrained_pooler.{key.rpartition('.')[2]}": value for key, value in pooler.items()}
    return extras | {f"sentence_pooling.{key}": value for key, value in weights.items()}


@torch.no_grad()
def export_language_model(model: Transformer, path: Path) -> None:
    """Write a folder that `transformers` loads: in the architecture that the model came from, or else as XLNet."""
    if isinstance(backbone := model.backbone, Rotary):
        export_llama(model, backbone, path)
        return
    if not isinstance(backbone, HuggingFace):
        export_folder(model, path)
        return
    layer = model.approximation
    has_softmax_form = type(layer) is NegativeSampling and backbone.traits.output_bias
    if type(layer) is not Softmax and not has_softmax_form:
        raise no_form(f"its output layer is a softmax, and this model's is {type(layer).__name__}")
    check_unused(path)
    described = {k: v for k, v in model.describe().items() if k not in ("backbone", "approximation")}
    note = stamp("firth-model") | {"model": described, "seq_len": model.seq_len}
    with quiet_library():
        theirs = backbone.language_model_class.from_config(backbone.library_config(firth=note)).eval()
    try:
        for part, ours in zip(backbone.parts_of(theirs), (backbone.network, backbone.transform), strict=True):
            part.load_state_dict(ours.state_dict())
    except RuntimeError as error:
        raise no_form("it has no place for some of this model's weights") from error
    if (bias_V := theirs.get_output_embeddings().bias) is not None:
        bias_V.copy_(output_bias(layer))

    vocabulary, length = model.vocabulary, min(16, model.max_context)
    ids_1T = torch.randint(vocabulary.size, (1, length), generator=torch.Generator().manual_seed(0))
    ids_1T[ids_1T == vocabulary.pad] = vocabulary.eod  # RoBERTa gives padding no position
    order_1T = torch.arange(length)[None] if backbone.causal else torch.zeros_like(ids_1T)
    hidden_TD = backbone(Tokens(ids_1T.to(model.device), order_1T.to(model.device)))[0][0]
    ours_TV = layer.log_probs(backbone.readout(hidden_TD)).cpu()
    if not torch.allclose(ours_TV, theirs(ids_1T).logits[0].log_softmax(1), rtol=1e-4, atol=2e-3):
        raise no_form("it would give other results from these weights, since this model's code differs")
    assert model.tokenizer is not None
    if backbone.has_pooler and backbone.pretrained_pooler is not None:
        theirs.base_model.pooler = torch.nn.ModuleDict({"dense": backbone.pretrained_pooler})
    with atomic_folder(path) as stage, quiet_library():
        if backbone.sentence:
            write_steps(sentence_pooling_of(backbone), model.dim, stage)
        (theirs if model.predicts else theirs.base_model).save_pretrained(stage)
        model.tokenizer.save(stage)
