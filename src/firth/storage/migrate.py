"""Converts what earlier releases stored into the current formats. No other code knows about those releases.

Wherever a default or the reading of a file has changed, the earlier behaviour is recorded as ordinary settings, so
that a stopped run resumes exactly. Besides `format_version`, an earlier record may have two more version numbers:

    text_rules   1: every cell of a table is plain text, and an invisible character divides a word
    defaults     1: word2vec has the learning rates of word2vec.c, or Adam, and a classifier always has classes
                 1 and 2: a Transformer trains by the method of the XLNet paper
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from firth import corpus
from firth.config.instantiation import find_target, instantiate
from firth.config.settings import parameters
from firth.config.trust import Trust
from firth.core.errors import FirthError
from firth.corpus import Tokenizer
from firth.io.cache import cache_folder
from firth.io.formats import read_json, stamp

Settings = dict[str, dict[str, Any]]  # by section of the config
Record = Mapping[str, Any]

_WORD_TOKENIZERS = ("firth.corpus.WordTokenizer", "firth.corpus.ChineseTokenizer")
_FIRST_RATES = {"firth.word2vec.SkipGram": 0.025, "firth.word2vec.CBOW": 0.05}
_ADAMW = {"_target_": "torch.optim.AdamW", "_partial_": True}


def model(description: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a model.json, or the same part of a checkpoint, in the current version."""
    if description["format_version"] >= 3:
        return description
    current = description | {"format_version": 3}
    if isinstance(tokenizer := description.get("tokenizer"), dict):
        rules = description.get("tokenizer_rules", 1)
        current["tokenizer"] = _tokenizer_settings(tokenizer, rules) | tokenizer
    if isinstance(settings := description.get("model"), dict):
        current["model"] = settings = dict(settings)
        if isinstance(permutation := settings.get("permutation"), dict):
            settings["permutation"] = permutation | _span_settings(permutation)
        if "engine" in settings:
            settings["share_noise"] = False
        if isinstance(design := settings.get("design"), dict):
            columns = {"keep_whitespace": False} | design.get("columns", {})
            settings |= {"truncate": True, "sparse": False, "design": design | {"columns": columns}}
            if description.get("kind", "classifier") == "classifier":
                settings.setdefault("task", "classes")
    return current


def checkpoint(content: dict[str, Any]) -> None:
    """Bring a checkpoint up to date, in place."""
    firth, callbacks = content["firth"], content.setdefault("callbacks", {})
    if firth["format_version"] == 1:
        firth["optimizers"] = list(map(_optimizer, content.get("optimizer_states", [])))
        firth.setdefault("ranks", 1)
        callbacks["MetricsLog"] = {"unlogged": [step[:2] for step in firth.pop("unlogged", [])]}
        if "Checkpoints" in callbacks:
            callbacks["Checkpoints"] = {"best": callbacks["Checkpoints"]["best_nll"], "finished": False}
    if "scores" in firth:  # the callbacks' state used to be stored with the model
        callbacks["Throughput"] = {"tokens": firth.pop("tokens_seen"), "seconds": firth.pop("train_seconds")}
        callbacks.setdefault("MetricsLog", {"unlogged": []})
        callbacks["MetricsLog"] |= {key: firth.pop(key) for key in ("scores", "validated_step")}
    if firth["format_version"] >= 3:
        return
    content["firth"] = current = model(firth)
    settings, rules, defaults = current["model"], firth.get("text_rules", 1), firth.get("defaults", 1)
    # A new run takes these in place of today's defaults, if it continues from the checkpoint by `ckpt_path`.
    keys = ["task", "pooling", "max_len", "truncate", "sparse", "input_gradient", "share_noise"]
    current["reading"] = {
        "data": _data_settings(settings, "design" in settings, rules),
        "tokenizer": {"segment": False, "keep_invisible": rules == 1},
        "permutation": {"every_token": 0.0},
    }
    if "default_steps" in settings:
        current["reading"]["loader"] = {"shuffle": False}
    if "default_steps" in settings and defaults < 3:
        permutation = settings.get("permutation", {})
        current["reading"]["permutation"] |= {"k": permutation.get("k", 6), "left_to_right": 0.0}
        current["reading"]["optimizer"] = {}
        keys += ["k", "default_steps"]
    elif "engine" in settings and defaults == 1:
        keys += ["lr", "optimizer"]
    current["reading"]["model"] = {key: settings[key] for key in keys if key in settings}
    if rules == 1:
        current["corpus"] = None  # the fingerprint has changed, but the counts still reveal another corpus


def standalone_checkpoint(
    content: Record, path: Path, trust_code: Trust
) -> tuple[dict[str, Any], Tokenizer | None]:
    """Return a checkpoint's description as a model, and the tokenizer of a version 1 checkpoint."""
    description, state = dict(content["firth"]), content["state_dict"]
    if "tokenizer_files" in description:
        return description, None
    run, config = path.resolve().parents[1], dict[str, Any]()
    with suppress(OSError, yaml.YAMLError, TypeError, ValueError):  # the checkpoint may have been moved
        config |= yaml.safe_load((run / "config.yaml").read_bytes())
    if "head.weight" in state:
        description["kind"] = "classifier"
    elif "embedding.weight" in state:
        description["kind"] = "word-vectors"
    else:
        description |= {"kind": "language-model", "seq_len": config.get("loader", {}).get("seq_len", 64)}
    if not config:
        return description, None

    def load(node: Record, folder: Path) -> Tokenizer:
        (tokenizer := instantiate("tokenizer", node, trust_code)).load(folder)
        return tokenizer

    folders = [run / "model"]
    if config.get("init_from") and description["kind"] != "word-vectors":  # word2vec adds to the vocabulary
        folders += [Path(config["init_from"]), Path(config["init_from"], "model")]
    for folder in folders:
        if (folder / "model.json").exists():
            return description, load(model(read_json(folder / "model.json"))["tokenizer"], folder)
    if "tokenizer" not in config:
        return description, None
    config = with_settings(config, run_settings(config, {"format_version": 1}, trust_code))
    with suppress(FirthError, OSError, KeyError):
        cached = cache_folder() / "corpora" / read_json(run / "run.json")["corpus"]
        return description, load(config["tokenizer"], cached)
    with suppress(FirthError):
        fitted = instantiate("tokenizer", config["tokenizer"], trust_code)
        counts_V = corpus.Corpus.described_by(config["data"], fitted, trust_code).store.counts
        stored_V = state["counts_V"][: len(counts_V)].numpy()
        # A Transformer adds the number of documents to the count of one token.
        may_differ = 0 if description["kind"] == "word-vectors" else 1
        if stored_V.shape == counts_V.shape and (stored_V != counts_V).sum() <= may_differ:
            return description, fitted
    return description, None


def run_settings(config: Record, marker: Record, trust_code: Trust) -> Settings:
    """Return the settings to write into a run's config, so that it trains as it did in its release."""
    if marker["format_version"] >= 3 or not isinstance(data := config.get("data"), Mapping):
        return {}
    settings, rules = config.get("model") or {}, marker.get("text_rules", 1)
    labelled, kind = "tokenizer" not in config, find_target("data", data, trust_code)
    accepted = {*parameters(kind), "train_all_words"}
    if issubclass(kind, corpus.HuggingFaceDataset):
        accepted |= {"unlabelled", "label_separators", "detect_layout"}
    reading = _data_settings(settings, labelled, rules)
    added = {"data": {k: v for k, v in reading.items() if k in accepted and data.get(k, v) in (v, "auto")}}
    if config.get("logger") == {"name": "csv"}:
        added["logger"] = {"name": None}
    if labelled:
        task = {"task": "classes"} if marker.get("defaults", 1) == 1 else {}
        added["model"] = {"truncate": True, "sparse": False} | task
        return added
    added["tokenizer"] = _tokenizer_settings(config["tokenizer"] or {}, rules)
    if "engine" in settings:
        added["model"] = _word2vec_settings(config, marker.get("defaults", 1)) | {"share_noise": False}
        is_undecided = settings.get("subwords") and settings.get("input_gradient", "") is None
        if is_undecided and settings.get("optimizer") != "adam":
            added["model"]["input_gradient"] = "undivided"
    elif "optimizer" not in config:
        added["optimizer"] = _ADAMW
    if "seq_len" in (config.get("loader") or {}):
        added["loader"] = {"shuffle": False}
    if "permutation" in config:
        added["permutation"] = _span_settings(config["permutation"] or {})
    return {name: own for name, own in added.items() if own}


def with_settings(config: Record, added: Settings) -> dict[str, Any]:
    """Return a config with the result of `run_settings` in it."""
    return {**config, **{name: (config.get(name) or {}) | settings for name, settings in added.items()}}


def run_marker(config: Record, marker: Record) -> dict[str, Any]:
    """Return the content of a run.json in the current version."""
    current = {key: marker[key] for key in marker if key not in ("text_rules", "defaults")}
    current |= stamp("firth-run")
    # The fingerprint of these runs was computed differently, or covers a vocabulary that their checkpoints did not
    # record. The counts still reveal a changed corpus.
    grows_vocabulary = config.get("init_from") and "engine" in config.get("model", {})
    is_stale = grows_vocabulary or marker.get("text_rules", 1) == 1
    if marker["format_version"] < 3 and "corpus" in marker and is_stale:
        current["corpus"] = None
    return current


def first_config(config: Record, content: Record) -> dict[str, Any]:
    """Return the config that a run of version 1 began with. Only its checkpoint's model records any of it."""
    stored = content["firth"]["model"]
    sections = {"model": stored} | {k: v for k, v in stored.items() if isinstance(config.get(k), dict)}
    top_level = stored.keys() & (config.keys() - sections.keys())
    began = {key: stored[key] for key in top_level if config[key] is not None}
    for name, own in sections.items():
        kept = {key: value for key, value in (own or {}).items() if key != "_target_" and value is not None}
        began[name] = {k: None if v is None else kept.get(k, v) for k, v in config[name].items()}
    return {**config, **began}


def job_marker(sweep: Record) -> dict[str, Any]:
    """Return what to record in the run.json of a search's next trial, whose config is as old as its sweep."""
    if sweep["format_version"] > 1:
        return {}
    return {"format_version": 2} | {key: sweep.get(key, 1) for key in ("text_rules", "defaults")}


def _data_settings(model: Record, labelled: bool, rules: int) -> dict[str, Any]:
    reading: dict[str, Any] = {"keep_whitespace": False} | ({"literal": True} if rules == 1 else {})
    if not labelled:
        return reading | {"format": "guess", "train_all_words": False}
    reading |= {"unlabelled": [], "detect_layout": False, "class_names": False}
    return reading | ({"label_separators": ",;|"} if model.get("task") == "multilabel" else {})


def _tokenizer_settings(tokenizer: Record, rules: int) -> dict[str, Any]:
    if tokenizer.get("_target_") not in _WORD_TOKENIZERS or tokenizer.get("segment"):
        return {}
    return {"segment": False} | ({"keep_invisible": True} if rules == 1 else {})


def _span_settings(permutation: Record) -> dict[str, Any]:
    is_span = permutation.get("_target_") == "firth.transformer.Span" or "left_to_right" in permutation
    return {key: 0.0 for key in ("left_to_right", "every_token") if is_span and key not in permutation}


def _word2vec_settings(config: Record, defaults: int) -> dict[str, Any]:
    """Return the optimiser or the rate that a job which has not yet started would have chosen."""
    settings, layer = config["model"], str((config.get("approximation") or {}).get("_target_"))
    has_kernel = layer in ("firth.approximation.NegativeSampling", "firth.approximation.HierarchicalSoftmax")
    on_cpu = config["hardware"].get("accelerator") in ("auto", "cpu")
    if settings["engine"] == "fused" or (settings["engine"] == "auto" and has_kernel and on_cpu):
        is_unset = defaults == 1 and settings.get("lr") is None and settings.get("optimizer") in (None, "sgd")
        rate = _FIRST_RATES.get(settings["_target_"]) if is_unset else None
        return {"lr": rate} if rate else {}
    is_unset = not (settings.get("optimizer") or config.get("optimizer"))
    return {"optimizer": "adam"} if is_unset and (defaults == 1 or (settings.get("lr") or 1) < 0.1) else {}


def _optimizer(state: Record) -> dict[str, Any]:
    group = state["param_groups"][0]
    kind = "AdamW" if "scale" in group else "Adam" if "betas" in group else "SGD"
    return {"kind": kind, "parameters": None}
