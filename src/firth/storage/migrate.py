"""From what an earlier release stored to the current formats.

Version 3 of a run, a checkpoint and a model came with corrections to how files are read. Each correction has a
setting, so a migration records the earlier reading as ordinary settings, and an old run resumes exactly.
`version1.py` has the further steps for the first checkpoints.
"""

from collections.abc import Mapping
from typing import Any

from firth.core.formats import stamp
from firth.core.instantiation import Trust
from firth.core.settings import find_class, parameters
from firth.corpus import HuggingFaceDataset

Settings = dict[str, dict[str, Any]]  # by section of the config

_WORD_TOKENIZERS = ("WordTokenizer", "ChineseTokenizer")


def model(description: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a model.json, or Firth's part of a checkpoint, in the current version."""
    if description["format_version"] >= 3:
        return description
    current = description | {"format_version": 3}
    if _cuts_words(tokenizer := description.get("tokenizer") or {}):
        current["tokenizer"] = {"segment": False} | tokenizer
    settings = description.get("model")
    if isinstance(settings, dict) and isinstance(design := settings.get("design"), dict):
        columns = {"keep_whitespace": False} | design.get("columns", {})
        current["model"] = settings | {"truncate": True, "design": design | {"columns": columns}}
    return current


def checkpoint(content: dict[str, Any]) -> None:
    """Bring a checkpoint of version 2 up to date, in place."""
    firth = content["firth"]
    if firth["format_version"] >= 3:
        return
    settings = firth.get("model") or {}
    # A run that goes on from it by `ckpt_path` takes these in the place of today's defaults.
    kept = {
        "data": _earlier_reading(settings, labelled="design" in settings),
        "tokenizer": {"segment": False},
        "permutation": {"every_token": 0.0},
        "backbone": {"sentence": None, "has_pooler": False},
        "model": {key: settings[key] for key in ("task", "pooling", "max_len") if key in settings}
        | {"truncate": True},
    }
    content["firth"] = model(firth) | {"reading": kept}


def run_settings(config: Mapping[str, Any], marker: Mapping[str, Any], trust_code: Trust) -> Settings:
    """Return the settings to write into a run's config, so that it reads its data as its release did."""
    if marker["format_version"] >= 3 or not isinstance(data := config.get("data"), Mapping):
        return {}
    labelled, kind = "tokenizer" not in config, find_class("data", data, trust_code)
    accepted = {*parameters(kind), "train_all_words"}
    if issubclass(kind, HuggingFaceDataset):
        accepted |= {"unlabelled", "label_separators", "detect_layout"}
    reading = _earlier_reading(config.get("model") or {}, labelled)
    settings = {"data": {k: v for k, v in reading.items() if k in accepted and data.get(k, v) in (v, "auto")}}
    if _cuts_words(tokenizer := config.get("tokenizer") or {}) and not tokenizer.get("segment"):
        settings["tokenizer"] = {"segment": False}
    if labelled:
        settings["model"] = {"truncate": True}
    return settings


def run_marker(config: Mapping[str, Any], marker: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of a run.json in the current version."""
    current = {**marker, **stamp("firth-run")}
    grows_vocabulary = config.get("init_from") and str(config.get("loader", {}).get("_target_")).endswith(
        "Word2VecData"
    )
    if marker["format_version"] < 3 and grows_vocabulary and "corpus" in marker:
        # Its fingerprint covers the vocabulary of init_from, which its checkpoints did not record. A changed corpus
        # still shows in the counts of the words.
        current["corpus"] = None
    return current


def job_marker(sweep: Mapping[str, Any]) -> dict[str, Any]:
    """Return what to record in the run.json of a search's next trial, whose config is as old as its sweep."""
    versions = {key: sweep.get(key, 1) for key in ("text_rules", "defaults")}
    return versions | ({"format_version": 2} if sweep["format_version"] == 1 else {})


def _earlier_reading(model: Mapping[str, Any], labelled: bool) -> dict[str, Any]:
    if not labelled:
        return {"format": "guess", "keep_whitespace": False, "train_all_words": False}
    reading = {"keep_whitespace": False, "unlabelled": [], "detect_layout": False, "class_names": False}
    return reading | ({"label_separators": ",;|"} if model.get("task") == "multilabel" else {})


def _cuts_words(tokenizer: Any) -> bool:
    name = str(tokenizer.get("_target_")) if isinstance(tokenizer, dict) else ""
    return name.startswith("firth.") and name.endswith(_WORD_TOKENIZERS)
