"""A config as objects. Making them checks every setting that can be checked without reading the corpus."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml

from firth.core import checks
from firth.core.errors import FirthError, close_spellings
from firth.core.instantiation import Trust, conf_folder, instantiate
from firth.core.settings import construct, find_class, make_argument, parameters, section
from firth.corpus import PretrainedTokenizer
from firth.corpus.rules import recorded_rules
from firth.inference.loading import load_for
from firth.runs import trainer_settings
from firth.runs.launch.hardware import Hardware
from firth.runs.launch.placement import Placement, leads
from firth.runs.loggers import Loggers
from firth.runs.tree_vectors import tree_vectors
from firth.storage.checkpoint import Checkpoint
from firth.training.callbacks.checkpoints import Checkpoints
from firth.training.data import CorpusData
from firth.training.learner import Learner
from firth.training.optimizers import configure_for_trial, keywords_of
from firth.training.records import Setup, gradient_user

log = logging.getLogger(__name__)

_KEYS = ("run_dir", "seed", "trainer", "checkpoint", "hardware", "logger", "data", "loader", "model")
_OPTIONAL_KEYS = ("deterministic", "init_from", "ckpt_path", "launcher", "tokenizer", "callbacks")
_FACTORIES = ("optimizer", "scheduler")
# A family's config brings these, and a model that takes no such argument has its own built in.
_IMPLIED = {"backbone": ["transformer_xl"], "optimizer": ["adamw", "muon"], "scheduler": ["linear"]}


class Experiment:
    """A top-level key beyond the common ones, such as `approximation`, is an argument of the model or loader."""

    def __init__(self, config: Mapping[str, Any], trust_code: Trust) -> None:
        trainer_settings.quieten(leads())
        self.config, self.trust_code = dict(config), trust_code
        if missing := [key for key in _KEYS if key not in config]:
            raise FirthError(f"The config has no {missing[0]}.")
        self.seed = checks.integer("seed", config["seed"], low=0)
        self.run_dir = None if config["run_dir"] is None else Path(str(config["run_dir"])).expanduser()
        self.hardware = Hardware.of(config)
        self.deterministic = checks.flag("deterministic", config.get("deterministic", False))
        self.trainer = trainer_settings.checked(config)
        self.callbacks = trainer_settings.make_callbacks(config, trust_code)
        self.checkpoints = Checkpoints(**section(config, "checkpoint", parameters(Checkpoints)))
        self.loggers = Loggers(config, trust_code)

        loader: Any = find_class("loader", config["loader"], trust_code)
        self.corpus = loader.make_corpus(config, trust_code)
        self.parts: dict[str, Any] = {}
        self.model: Learner = self._make("model")
        self.data: CorpusData = self._make("loader", corpus=self.corpus)
        self._refuse_unused_keys()
        self.source: Any = None

    def keep_rules(self, record: Mapping[str, Any]) -> None:
        """Read the text by the rules that an earlier run recorded. This comes before `read_init_from`."""
        self.corpus.source.rules = recorded_rules(record)
        if hasattr(self.corpus, "tokenizer"):
            self.corpus.tokenizer.rules = recorded_rules(record)

    def read_init_from(self) -> None:
        """It can decide the tokens, so this comes before any use of the corpus."""
        if (name := self.config.get("init_from")) is None:
            return
        inheritance = self.model.inheritance
        try:
            self.source = load_for("it", str(name), self.trust_code, *inheritance.accepts)
        except FirthError as error:
            raise FirthError(f"init_from: {error}") from error
        if hasattr(self.corpus, "tokenizer"):
            self.corpus.tokenizer = inheritance.tokenizer(self.source, self.corpus.tokenizer)
        inheritance.design(self.model, self.source, self.data)

    @property
    def needs_other_models(self) -> bool:
        """Whether the run starts from the weights, the tokenizer or the vectors of another model."""
        approximation = self.config.get("approximation") or {}
        others = self.config.get("init_from"), self.config.get("ckpt_path"), approximation.get("vectors")
        return any(others) or isinstance(getattr(self.corpus, "tokenizer", None), PretrainedTokenizer)

    def restore_inherited(self, checkpoint: Checkpoint | None) -> None:
        """For a resume: take from the run's own checkpoint what it took from other models when it began."""
        if checkpoint is None or not checkpoint.holds_tokenizer:
            self.read_init_from()
        elif self.config.get("init_from") is not None:
            self.model.inheritance.restore(self.model, checkpoint, self.data)
        elif isinstance(getattr(self.corpus, "tokenizer", None), PretrainedTokenizer):
            self.corpus.tokenizer = checkpoint.tokenizer()

    def prepare(self) -> None:
        """Tokenise the corpus, build the model, and choose the settings that are automatic."""
        hardware, model, data = self.hardware, self.model, self.data
        hardware.place(Placement.current())
        torch.set_num_threads(hardware.threads or 1)
        ranks, precision = (hardware.devices or 1) * hardware.nodes, trainer_settings.precision(self.trainer)
        setup = Setup(hardware.device, ranks, precision, gradient_user(self.trainer, self.callbacks))
        model.prepare(data, setup, self.source)
        self.source = None
        if (lr := keywords_of(model.optimizer).get("lr", model.lr)) != model.lr:
            log.info("Using optimizer.lr=%g as the peak rate, in the place of model.lr", lr)
            model.lr = lr
        hardware.choose_device(model.prefers_cpu)
        data.resolve_defaults(model)
        self.steps = trainer_settings.resolve_defaults(self.trainer, model, data, hardware.device)
        configure_for_trial(
            model, self.steps
        )  # shows a mistake in the optimiser's or the scheduler's settings

    def resolved_config(self) -> dict[str, Any]:
        """The config with the value that each automatic setting took, and with absolute paths."""
        made = {
            "model": self.model,
            "loader": self.data,
            "data": self.corpus.source,
            "tokenizer": getattr(self.corpus, "tokenizer", None),
            "checkpoint": self.checkpoints,
        }
        hardware = {key: getattr(self.hardware, key) for key in self.config["hardware"]}
        if self.hardware.nodes > 1:  # under torchrun, any hardware option can have several
            hardware["nodes"] = self.hardware.nodes
        config = self.config | {"trainer": self.trainer, "hardware": hardware}
        for name, thing in (made | self.parts).items():
            if isinstance(config.get(name), Mapping) and hasattr(thing, "describe"):
                described = thing.describe() | {"_target_": config[name].get("_target_")}
                config[name] = {key: described.get(key, value) for key, value in config[name].items()}
        return config

    def _make(self, name: str, **given: Any) -> Any:
        node = section(self.config, name)
        for key in parameters(find_class(name, node, self.trust_code)):
            if key in self.config and node.get(key) is None and key not in given:
                given[key] = self._part(key)
        return construct(name, node, self.trust_code, **given)

    def _part(self, key: str) -> Any:
        if key not in self.parts:
            node = self.config[key]
            if key in _FACTORIES and node is not None:
                self.parts[key] = instantiate(key, node, self.trust_code, partial=True)
            elif not isinstance(node, Mapping):
                self.parts[key] = node
            elif key == "approximation" and node.get("tree") == "learned":
                vectors = partial(tree_vectors, node.get("vectors"), self.corpus, self.seed, self.trust_code)
                self.parts[key] = construct(key, node, self.trust_code, vectors=vectors)
            else:
                self.parts[key] = make_argument(key, node, self.trust_code)
        return self.parts[key]

    def _refuse_unused_keys(self) -> None:
        for key, node in self.config.items():
            if key in (*_KEYS, *_OPTIONAL_KEYS, *self.parts):
                continue
            files = [conf_folder() / key / f"{option}.yaml" for option in _IMPLIED.get(key, [])]
            if any(node == yaml.safe_load(file.read_bytes()) for file in files):
                continue
            if key in self.config["model"]:
                raise FirthError(f"Set {key} or model.{key}, and not both.")
            hint = close_spellings(key, _KEYS) or " Leave it out."
            raise FirthError(f"{key} does not apply to {type(self.model).__name__}.{hint}")


def check_any(configs: Sequence[Mapping[str, Any]], trust_code: Trust) -> None:
    """A mistake that spoils every job of a sweep is refused before the sweep begins."""
    for config in configs[1:]:
        with suppress(FirthError):
            Experiment(config, trust_code)
            return
    Experiment(configs[0], trust_code)


def with_inherited_settings(config: dict[str, Any], chosen: set[str], trust_code: Trust) -> dict[str, Any]:
    """A new run's config, with what the model in `init_from` brings. The user set the `chosen` keys."""
    local = Path(str(config["init_from"])).expanduser()
    config = config | {"init_from": str(local.absolute() if local.exists() else config["init_from"])}
    kind: Any = find_class("model", section(config, "model"), trust_code)
    load = partial(
        load_for, f"{kind.__name__}'s init_from", config["init_from"], trust_code, *kind.inheritance.accepts
    )
    return kind.inheritance.config(config, load, chosen)
