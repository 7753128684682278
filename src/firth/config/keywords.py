"""Translates the keyword arguments of `firth.train` into command-line overrides."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from hydra.core.override_parser.types import Quote, QuotedString

from firth.config.compose import Command
from firth.config.hints import hint
from firth.config.overrides import key_of
from firth.config.trust import conf_folder
from firth.core.errors import FirthError

_ALIASES = {
    "epochs": "trainer.max_epochs",
    # The rest are gensim's names.
    "vector_size": "model.dim",
    "iter": "trainer.max_epochs",
    "alpha": "model.lr",
    "sample": "model.subsample",
    "bucket": "model.buckets",
    "negative": "approximation.noise_words",
    "ns_exponent": "approximation.power",
    "max_final_vocab": "tokenizer.max_words",
    "workers": "hardware.threads",
}
_UNSUPPORTED = {  # advice on gensim's arguments that have no equivalent
    "min_alpha": "The rate falls to 1/10,000 of its peak. 'scheduler.floor=0.01' changes that.",
    "cbow_mean": "CBOW always takes the mean.",
    "compute_loss": "The loss is always logged, in the metrics.csv of a run_dir.",
    "batch_words": "The nearest is batch_size.",
    "max_vocab_size": "Words are counted exactly, and max_final_vocab limits the vocabulary.",
}
ONE_MODEL = "firth.train trains one model. For several, call it in a loop, or use firth train -m."
_LABELLED = "firth.finetune.LabelledData"


def overrides_for(overrides: Sequence[str], settings: Mapping[str, Any], path: Any, ready: bool) -> list[str]:
    """Return the command line for a call of `firth.train`. `ready` says that the texts at `path` are tokenised."""
    if wrong := [item for item in overrides if not isinstance(item, str)]:
        expected = "overrides such as 'model.dim=300' or keywords"
        raise FirthError(f"After the texts come {expected}, not {wrong[0]!r}.")
    settings, arguments = _translate_gensim_switches(dict(settings)), list(overrides)
    for group in [name for name in settings if (conf_folder() / name).is_dir() and name != "hydra"]:
        arguments.append(f"{group}={_option(group, settings.pop(group))}")
    if path is not None:
        arguments = _implied_groups(arguments, ready and settings.get("init_from") is None) + arguments
        settings = _merge_disjoint(settings, {"data.path": path})
    config = _config(_groups_in(arguments)) if settings else {}
    named = set(map(key_of, arguments))
    for name, value in settings.items():
        if (key := _key(name, config)) in named:
            raise FirthError(f"{key} is set twice. Leave {name} out.")
        named.add(key)
        arguments.append(f"{key}={_value(name, value)}")
    return arguments


def _translate_gensim_switches(settings: dict[str, Any]) -> dict[str, Any]:
    implied: dict[str, Any] = {}
    if isinstance(settings.get("size"), int):  # gensim 3's name
        implied["dim"] = settings.pop("size")
    if settings.get("min_count") == 0:
        settings["min_count"] = 1
    if settings.get("model") == "fasttext":
        raise FirthError("For fastText's method, give subwords=True, with model='skipgram' or 'cbow'.")
    if "sg" in settings:
        implied["model"] = "skipgram" if settings.pop("sg") else "cbow"
    if settings.pop("hs", False):
        if settings.pop("negative", 0):
            raise FirthError("A model has a tree or noise words, and not both. With hs=1, set negative=0.")
        implied |= {"approximation": "hierarchical_softmax", "tree": "huffman"}
    return _merge_disjoint(settings, implied)


def _merge_disjoint(settings: dict[str, Any], implied: dict[str, Any]) -> dict[str, Any]:
    if both := sorted(settings.keys() & implied.keys()):
        raise FirthError(f"{both[0]} is set twice, since another argument implies it. Leave it out.")
    return settings | implied


def _implied_groups(arguments: list[str], ready: bool) -> list[str]:
    """Return the `data` option that suits the model, and the whitespace tokenizer for tokenised texts."""
    config, chosen = _config(_groups_in(arguments)), set(map(key_of, arguments))
    implied = {"data": "labelled" if config["loader"]["_target_"] == _LABELLED else "text"}
    if ready and "tokenizer" in config and "init_from" not in chosen:
        implied["tokenizer"] = "whitespace"
    return [f"{group}={option}" for group, option in implied.items() if group not in chosen]


def _groups_in(arguments: list[str]) -> list[str]:
    """Drop the overrides of single keys, which may belong to a group that has not been chosen yet."""
    return [item for item in arguments if item.startswith("-") or "=" not in item or "." not in key_of(item)]


def _config(arguments: list[str]) -> dict[str, Any]:
    jobs = Command(arguments).jobs()
    if len(jobs) != 1:
        raise FirthError(ONE_MODEL)
    return jobs[0].config


def _key(name: str, config: Mapping[str, Any]) -> str:
    if name in config or "." in (name := _ALIASES.get(name, name)):
        return name
    from lightning import Trainer

    found = [key for key in _keys(config) if key.endswith(f".{name}")]
    if len(found) > 1:
        raise FirthError(f"{name} could be {' or '.join(found)}. Give it as an override: '{found[0]}=VALUE'.")
    if not found and name not in inspect.signature(Trainer.__init__).parameters:
        advice = _UNSUPPORTED.get(name) or hint(name, conf_folder(), True)
        raise FirthError(f"{name} is not a setting of the options chosen. {advice}")
    return found[0] if found else f"trainer.{name}"


def _keys(node: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in node.items():
        yield from _keys(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [prefix + name]


def _option(group: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(_option(group, item) for item in value)}]"
    if value is not None and not isinstance(value, str):
        options = ", ".join(sorted(file.stem for file in (conf_folder() / group).glob("*.yaml")))
        raise FirthError(
            f"{group} takes the name of an option ({options}), and not {value!r}. "
            "docs/extending.md shows how to use a class of your own."
        )
    return value or "null"


def _value(name: str, value: Any) -> str:
    """Write a Python value as a literal in Hydra's override grammar."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str | os.PathLike):
        text = str(Path(value)) if isinstance(value, os.PathLike) else value
        return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()
    if isinstance(value, list | tuple):
        return f"[{','.join(_value(name, item) for item in value)}]"
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{key}:{_value(name, item)}' for key, item in value.items())}}}"
    if value is not None and not isinstance(value, int | float):
        kind = type(value).__name__
        raise FirthError(f"{name} takes a number, a string, a path or a list, and not a {kind}.")
    return "null" if value is None else repr(value)
