"""Imports and exports fine-tuned models as Hugging Face folders, and checks each against `transformers`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from firth.config.instantiation import instantiate
from firth.core.errors import FirthError
from firth.interop.huggingface.architectures import XLNET, Architecture, library, quiet_library
from firth.interop.huggingface.backbone import HuggingFace
from firth.interop.huggingface.language_models import backbone_and_tokenizer, read_pretrained
from firth.interop.huggingface.tokenizer import PublishedTokenizer
from firth.interop.huggingface.tokenizer_files import no_form, write_tokenizer
from firth.interop.huggingface.xlnet import activation_of, backbone_for, check_unused, xlnet_config
from firth.interop.huggingface.xlnet_weights import from_huggingface, to_huggingface
from firth.io.atomic import atomic_folder
from firth.transformer import Backbone

if TYPE_CHECKING:
    from firth.finetune.module import FineTuned


class _Task(NamedTuple):
    module: str  # the name of Firth's class, which belongs to a higher layer and so cannot be imported here
    ending: str  # the suffix of the class names in `transformers`
    last_layer: str | None  # None where it depends on the architecture


_TASKS = {
    "classifier": _Task("Classifier", "ForSequenceClassification", None),
    "tagger": _Task("Tagger", "ForTokenClassification", "classifier"),
    "qa": _Task("QA", "ForQuestionAnswering", "qa_outputs"),
}
_PROBLEMS = {
    "classes": "single_label_classification",
    "multilabel": "multi_label_classification",
    "regression": "regression",
}


def kind_of(config: dict[str, Any]) -> str | None:
    """Return the kind of fine-tuned model that a config.json describes, or None if Firth has no such kind."""
    name = "".join((config.get("architectures") or [""])[:1])
    if name == "XLNetForQuestionAnswering":  # whose head is a beam search
        return None
    return next((kind for kind, task in _TASKS.items() if task.ending in name), None)


def import_task_model(config: dict[str, Any], path: Path, name: str, kind: str) -> Any:
    theirs, missing = read_pretrained(getattr(library(), f"AutoModel{_TASKS[kind].ending}"), path, name)
    if missing:
        raise FirthError(f"{name} lacks the weight {min(missing)} of its head. Download it again.")
    weights, own = theirs.state_dict(), theirs.config
    backbone: Any
    if own.model_type == "xlnet":
        backbone = backbone_for(config, name)
        with quiet_library():
            tokenizer = PublishedTokenizer.from_folder(path, name, own.vocab_size)
        shape = {"vocabulary_size": own.vocab_size, "dim": own.d_model, "layers": own.n_layer}
        shape |= {"heads": own.n_head, "inner_dim": own.d_inner}
        state = {k: v for k, v in from_huggingface(weights, own.n_layer).items() if k.startswith("backbone.")}
    else:
        backbone, tokenizer = backbone_and_tokenizer(config, path, name)
        shape = {key: value for key, value in backbone.shape()._asdict().items() if key != "dropout"}
        base = theirs.base_model.state_dict().items()
        state = {f"backbone.network.{key}": value for key, value in base if not key.startswith("pooler.")}
    state = {f"encoder.{key}": value for key, value in state.items()}
    state |= {ours: weights[key] for ours, key in _head_names(backbone, kind).items() if key in weights}
    state.setdefault("head.bias", torch.zeros(own.num_labels))

    pooler = _architecture(backbone).pooler_activation if "encoder.pooler.0.weight" in state else None
    shape |= {"ordered": backbone.traits.causal, "segmented": tokenizer.gives_segments, "pooler": pooler}
    settings, design = _settings_and_design(own, kind, name)
    settings["design"] = {"encoder": shape, "columns": {}, "published": True} | design
    target = {"_target_": f"firth.finetune.{_TASKS[kind].module}"}
    model = instantiate("model", target | settings, backbone=backbone)
    model.restore(state | {"counts_V": torch.ones(len(design["labels"]) or 1, dtype=torch.long)}).eval()
    model.tokenizer = tokenizer
    if not _agree(model, theirs):
        raise FirthError(f"{name} has a head that Firth does not compute. It can still be an init_from.")
    return model


@torch.no_grad()
def export_task_model(model: "FineTuned", path: Path) -> None:
    encoder, backbone = model.encoder, model.encoder.backbone
    if model.pooling in ("mean", "sentence"):
        own = "the mean" if model.pooling == "mean" else "a sentence vector"
        raise no_form(
            f"its classifiers read one token, and this one takes {own}. Train with model.pooling=cls"
        )
    check_unused(path)
    settings, vocabulary = _label_settings(model), encoder.vocabulary(model.tokenizer)
    if isinstance(backbone, HuggingFace):
        config = backbone.library_config(**settings)
        if backbone.causal:  # its classifier finds the last token by the padding
            config.pad_token_id = vocabulary.pad
        prefix = library().AutoModel._model_mapping[type(config)].base_model_prefix
        weights = {f"{prefix}.{key}": value for key, value in backbone.network.state_dict().items()}
    else:
        if encoder.ordered:
            raise no_form(
                "its XLNet reads a text in both directions. Start from model=xlnet or masked, not causal"
            )
        shape = model.design["encoder"]
        settings |= xlnet_config(shape, activation_of(backbone), vocabulary) | {"dropout": model.dropout}
        settings["summary_use_proj"] = bool(encoder.pooler)
        settings["summary_activation"] = "tanh" if encoder.pooler else "linear"
        config = library().AutoConfig.for_model(**settings)
        weights = to_huggingface(dict(backbone.named_parameters("backbone")), shape["heads"])
    if not callable(exported := getattr(model.head, "exported", None)):
        raise no_form(f"it has no head like {type(model.head).__name__}")
    ours = model.state_dict() | dict(zip(("head.weight", "head.bias"), exported(), strict=True))
    weights |= {key: ours[name] for name, key in _head_names(backbone, model.kind).items() if name in ours}
    with quiet_library():
        theirs = getattr(library(), f"AutoModel{_TASKS[model.kind].ending}").from_config(config).eval()
    if theirs.load_state_dict(weights, strict=False).missing_keys or not _agree(model, theirs):
        raise no_form("it would give other results from these weights, since this model's code differs")
    with atomic_folder(path) as stage, quiet_library():
        theirs.save_pretrained(stage)
        layout = encoder.layout(model.tokenizer)
        left, by_word = not isinstance(backbone, HuggingFace), model.kind == "tagger"
        templates = layout.single, layout.pair
        write_tokenizer(vocabulary, stage, templates, encoder.segmented, left, by_word, encoder.max_len)


def _architecture(backbone: Backbone) -> Architecture:
    return getattr(backbone, "architecture", XLNET)


def _head_names(backbone: Backbone, kind: str) -> dict[str, str]:
    """Map Firth's name to the `transformers` name, for each weight that this kind of head may have."""
    architecture = _architecture(backbone)
    layers = {"head": _TASKS[kind].last_layer or architecture.classifier}
    if kind == "classifier" and architecture.pooler:
        layers["encoder.pooler.0"] = architecture.pooler
    return {f"{ours}.{part}": f"{layers[ours]}.{part}" for ours in layers for part in ("weight", "bias")}


def _label_settings(model: "FineTuned") -> dict[str, Any]:
    if model.kind == "qa":
        names = ("max_len", "stride", "max_answer_len")
        return {"firth": {name: getattr(model, name) for name in names} | {"unanswerable": model.may_abstain}}
    labels = model.labels or ["score"]
    settings = {"id2label": dict(enumerate(labels)), "label2id": {label: n for n, label in enumerate(labels)}}
    units = {"units": model.design["units"]} if "units" in model.design else {}
    settings["firth"] = {"max_len": model.max_len} | units
    return settings | ({"problem_type": _PROBLEMS[model.task]} if model.kind == "classifier" else {})


def _settings_and_design(config: Any, kind: str, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a model's settings and design from its config. This inverts `_label_settings`."""
    note = getattr(config, "firth", None) or {}
    settings = {key: note[key] for key in ("max_len", "stride", "max_answer_len") if key in note}
    if kind == "qa":
        return settings, {"labels": [], "pairs": True, "unanswerable": bool(note.get("unanswerable"))}
    labels = [str(config.id2label[number]) for number in range(config.num_labels)]
    if kind == "tagger":
        return settings, {"labels": labels, "pairs": False, "units": str(note.get("units", "words"))}
    tasks = {problem: task for task, problem in _PROBLEMS.items()}
    task = tasks.get(config.problem_type, "regression" if len(labels) == 1 else "classes")
    if task == "regression" and len(labels) > 1:
        raise FirthError(f"{name} predicts {len(labels)} numbers, and Firth's regression one.")
    design = {"labels": [] if task == "regression" else labels, "pairs": None, "rows": 2}
    scale = {"mean": 0, "deviation": 1, "origin": 0}
    return settings | {"task": task, "pooling": "cls"}, design | {"scale": scale}


@torch.no_grad()
def _agree(model: "FineTuned", theirs: Any) -> bool:
    """Return whether the two models give the same logits on a row of random tokens."""
    encoder, vocabulary = model.encoder, model.encoder.vocabulary(model.tokenizer)
    ordinary = np.setdiff1d(vocabulary.ordinary_ids, [theirs.config.pad_token_id or 0])
    texts = np.random.default_rng(0).choice(ordinary, (2, 2)).tolist()
    row = encoder.layout(model.tokenizer).row(*texts[: 2 if model.design["pairs"] else 1])
    inputs = {"input_ids": row.ids} | ({"token_type_ids": row.segments} if encoder.segmented else {})
    output = theirs(**{key: torch.tensor([values]) for key, values in inputs.items()})
    logits = torch.stack([output.start_logits, output.end_logits], 2) if model.kind == "qa" else output.logits
    vectors = encoder.pooled([row]) if model.kind == "classifier" else encoder.states([row])[0]
    ours = F.linear(vectors, *model.head.exported()).cpu()  # type: ignore[operator]
    tolerance = 1e-3 * logits.abs().max() + 1e-4
    return ours.shape == logits.shape and bool((ours - logits).abs().max() <= tolerance)
