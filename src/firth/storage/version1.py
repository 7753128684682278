"""Checkpoints of version 1. They hold no tokenizer, no scheduler and no names for the optimiser's state."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from firth.core.errors import FirthError
from firth.core.settings import construct
from firth.corpus import Corpus
from firth.corpus.cache import cache_folder
from firth.corpus.tokenizer import Tokenizer
from firth.storage.folder import DESCRIPTION_FILE, ModelFolder
from firth.storage.migrate import run_settings
from firth.storage.stored import StoredModel


def migrate(checkpoint: dict[str, Any]) -> None:
    """In place. A checkpoint of a later version stays as it is."""
    firth = checkpoint["firth"]
    if firth["format_version"] > 1:
        return
    firth["format_version"] = 2
    firth["optimizers"] = [_optimizer(state) for state in checkpoint.get("optimizer_states", [])]
    if "callbacks" in checkpoint:
        states = checkpoint["callbacks"]
        states["MetricsLog"] = {"unlogged": [step[:2] for step in firth.pop("unlogged")]}
        if "Checkpoints" in states:
            states["Checkpoints"] = {"best": states["Checkpoints"]["best_nll"], "finished": False}


def description(firth: dict[str, Any], state: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """With what a model folder would record, from the weights and from the run's config."""
    if "head.weight" in state:
        return firth | {"kind": "classifier"}
    if "embedding.weight" in state:
        return firth | {"kind": "word-vectors"}
    loader = _run_config(path).get("loader", {})
    return firth | {"kind": "language-model"} | {key: loader[key] for key in loader.keys() & {"seq_len"}}


def tokenizer(checkpoint: StoredModel) -> Tokenizer | None:
    """From the run's model, from the model that it began with, from the cache, or else from the corpus."""
    if not (config := _run_config(checkpoint.path)):
        return None
    folders = [checkpoint.path.resolve().parents[1] / "model"]
    if config.get("init_from") and checkpoint.kind != "word-vectors":  # word2vec adds to the vocabulary
        folders += [Path(config["init_from"]), Path(config["init_from"], "model")]
    for folder in folders:
        if (folder / DESCRIPTION_FILE).exists():
            return ModelFolder(folder, checkpoint.trust_code).tokenizer()
    if "tokenizer" not in config:
        return None
    earlier = run_settings(config, {"format_version": 1}, checkpoint.trust_code)
    config |= {name: config[name] | settings for name, settings in earlier.items()}
    fingerprint = checkpoint.description["corpus"]
    if (cached := cache_folder() / "corpora" / fingerprint).is_dir():
        return checkpoint.read_tokenizer(config["tokenizer"], cached)
    fitted = construct("tokenizer", config["tokenizer"], checkpoint.trust_code)
    with suppress(FirthError):
        corpus = Corpus.described_by(config["data"], fitted, checkpoint.trust_code)
        corpus.source.rules = fitted.rules = 1
        if corpus.fingerprint() == fingerprint and corpus.store:
            return fitted
    return None


def _optimizer(state: Mapping[str, Any]) -> dict[str, Any]:
    group = state["param_groups"][0]
    kind = "AdamW" if "scale" in group else "Adam" if "betas" in group else "SGD"
    return {"kind": kind, "parameters": None}


def _run_config(checkpoint: Path) -> dict[str, Any]:
    """Empty if the checkpoint has left its run folder."""
    with suppress(OSError, yaml.YAMLError):
        config = yaml.safe_load((checkpoint.resolve().parent.parent / "config.yaml").read_bytes())
        return config if isinstance(config, dict) else {}
    return {}
