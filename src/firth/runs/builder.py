"""The builder, which turns the config of a run into its objects. Every way to start a run comes through here."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from firth.config.instantiation import find_target, instantiate, instantiate_all
from firth.config.settings import parameters, section
from firth.config.trust import Trust, conf_folder
from firth.core import checks, random
from firth.core.errors import FirthError, close_spellings
from firth.corpus import Corpus, PretrainedTokenizer, Source
from firth.corpus.tokenizers.words import WordLevelTokenizer
from firth.finetune.loader import NEEDS_LABELS, LabelledData, labelled_described_by
from firth.inference.loading import load_for, load_vectors, locate
from firth.runs import trainer_settings
from firth.runs.families import family_of
from firth.runs.launch.hardware import Hardware
from firth.runs.launch.placement import Placement, is_rank_zero
from firth.runs.loggers import Loggers
from firth.storage.checkpoint import Checkpoint
from firth.training import Muon
from firth.training.callbacks.checkpoints import Checkpoints
from firth.training.data import CorpusData
from firth.training.module import BaseModule
from firth.training.optimizers import configure_for_trial, keywords_of
from firth.training.records import Setup, gradient_user

log = logging.getLogger(__name__)

_KEYS = ("run_dir", "seed", "trainer", "checkpoint", "hardware", "logger", "data", "loader", "model")
_OPTIONAL_KEYS = ("deterministic", "fast", "init_from", "ckpt_path", "launcher", "tokenizer", "callbacks")
_FACTORIES = ("optimizer", "scheduler")
# A family's config selects these options by default, so a model that takes no such argument may ignore them.
_IMPLIED = {"backbone": ["transformer_xl"], "optimizer": ["adamw", "muon"], "scheduler": ["linear"]}


class Experiment:
    """The objects of a run. The constructor checks every setting that does not depend on reading the corpus.

    Any further top-level key of the config, such as `approximation`, is an argument of the model or the loader.
    """

    def __init__(self, config: Mapping[str, Any], trust_code: Trust) -> None:
        trainer_settings.quieten(is_rank_zero())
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

        self.corpus = self._make_corpus()
        self.parts: dict[str, Any] = {}  # the objects made from further top-level keys
        self.model: BaseModule = self._make("model")
        self.family = family_of(type(self.model))
        if not isinstance(self.corpus, Corpus) and "tokenizer" in config:  # labelled data has no tokenizer
            self.model.tokenizer = instantiate("tokenizer", config["tokenizer"], trust_code)
        if self.model.optimizer is Muon and "optimizer" in config:  # a subclass may lack this argument
            self.model.optimizer = self._part("optimizer")
        self.model.fast = self.model.fast and self.corpus.fast
        self.data: CorpusData = self._make("loader", corpus=self.corpus)
        self._refuse_unused_keys()
        self.source: object = None  # the model in `init_from`, until its weights have been copied
        self.revision: str | None = None  # its commit, if it came from the hub

    def read_init_from(self) -> None:
        """Load the model in `init_from`. It can replace the tokenizer, so call this before using the corpus."""
        if (name := self.config.get("init_from")) is None:
            self.family.design(self.model, self.data)
            return
        warm_start = self.family.warm_start
        try:
            self.source = load_for("it", str(name), self.trust_code, *warm_start.accepts)
            if not Path(str(name)).expanduser().exists():
                self.revision = locate(str(name)).name
        except FirthError as error:
            raise FirthError(f"init_from: {error}") from error
        if hasattr(self.corpus, "tokenizer"):
            self.corpus.tokenizer = warm_start.tokenizer(self.source, self.corpus.tokenizer)
        warm_start.design(self.model, self.source, self.data)

    @property
    def needs_other_models(self) -> bool:
        """Whether the run starts from the weights, the tokenizer or the vectors of another model."""
        approximation = self.config.get("approximation") or {}
        others = self.config.get("init_from"), self.config.get("ckpt_path"), approximation.get("vectors")
        return any(others) or isinstance(getattr(self.corpus, "tokenizer", None), PretrainedTokenizer)

    def restore_inherited(self, latest: tuple[Path, dict[str, Any]] | None) -> None:
        """Restore what a resumed run took from other models, from its own checkpoint where possible."""
        checkpoint = None
        if latest and self.needs_other_models:
            checkpoint = Checkpoint(latest[0], self.trust_code, latest[1])
        if checkpoint is None or not checkpoint.holds_tokenizer:
            self.read_init_from()
        elif self.config.get("init_from") is not None:
            self.family.warm_start.restore(self.model, checkpoint, self.data)
        elif isinstance(getattr(self.corpus, "tokenizer", None), PretrainedTokenizer):
            self.corpus.tokenizer = checkpoint.tokenizer()

    def prepare(self, placement: Placement | None) -> None:
        """Tokenise the corpus, build the model, and fill in the settings that are null."""
        hardware, model, data = self.hardware, self.model, self.data
        hardware.place(placement)
        torch.set_num_threads(hardware.threads or 1)
        ranks, precision = (hardware.devices or 1) * hardware.nodes, trainer_settings.precision(self.trainer)
        setup = Setup(hardware.device, ranks, precision, gradient_user(self.trainer, self.callbacks))
        is_new = not model.built_shapes
        model.prepare(data, setup)
        if is_new and self.source is not None:
            self.family.warm_start.copy_weights(model, self.source, data)
        self.source = None
        if (lr := keywords_of(model.optimizer).get("lr", model.lr)) != model.lr:
            log.info("Using optimizer.lr=%g as the peak rate, in the place of model.lr", lr)
            model.lr = lr
        hardware.choose_device(self.family.prefers_cpu(model))
        self.steps = trainer_settings.resolve_defaults(self.trainer, model, data, hardware.device)
        configure_for_trial(model, self.steps)  # checks the optimiser and scheduler settings

    def resolved_config(self) -> dict[str, Any]:
        """Return the config with its automatic values filled in and its paths made absolute."""
        made = {
            "model": self.model,
            "loader": self.data,
            "data": self.corpus.source,
            "tokenizer": getattr(self.corpus, "tokenizer", self.model.tokenizer),
            "checkpoint": self.checkpoints,
        }
        hardware = {key: getattr(self.hardware, key) for key in self.config["hardware"]}
        if self.hardware.nodes > 1:  # torchrun can add nodes to any hardware option
            hardware["nodes"] = self.hardware.nodes
        config = self.config | {"trainer": self.trainer, "hardware": hardware}
        for name, thing in (made | self.parts).items():
            if isinstance(config.get(name), Mapping) and hasattr(thing, "describe"):
                described = thing.describe() | {"_target_": config[name].get("_target_")}
                config[name] = {key: described.get(key, value) for key, value in config[name].items()}
        return config

    def _make_corpus(self) -> Any:
        config, trust_code, data = self.config, self.trust_code, section(self.config, "data")
        if issubclass(find_target("loader", config["loader"], trust_code), LabelledData):
            if "tokenizer" in config and config.get("init_from") is not None:
                raise FirthError(
                    "A fine-tuned model has the tokenizer of the model in init_from. Leave tokenizer out."
                )
            corpus: Any = labelled_described_by(data, trust_code)
        elif issubclass(find_target("data", data, trust_code), Source):
            tokenizer = instantiate("tokenizer", config.get("tokenizer"), trust_code)
            corpus = Corpus.described_by(data, tokenizer, trust_code)
        else:
            raise FirthError(NEEDS_LABELS)
        corpus.fast = checks.flag("fast", config.get("fast", True))
        return corpus

    def _make(self, name: str, **given: Any) -> Any:
        node = section(self.config, name)
        for key in parameters(find_target(name, node, self.trust_code)):
            if key in self.config and node.get(key) is None and key not in given:
                given[key] = self._part(key)
        return instantiate(name, node, self.trust_code, **given)

    def _part(self, key: str) -> Any:
        if key not in self.parts:
            node = self.config[key]
            if key in _FACTORIES and node is not None:
                factory = section(self.config, key) | {"_partial_": True}
                self.parts[key] = instantiate(key, factory, self.trust_code, any_class=True)
            elif key == "approximation" and isinstance(node, Mapping) and node.get("vectors") is not None:
                vectors = partial(_tree_vectors, node["vectors"], self.corpus, self.seed, self.trust_code)
                self.parts[key] = instantiate(key, node, self.trust_code, vectors=vectors)
            else:
                self.parts[key] = instantiate_all(key, node, self.trust_code)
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
    """Raise the first config's error if none of the configs is valid."""
    for config in configs[1:]:
        with suppress(FirthError):
            Experiment(config, trust_code)
            return
    Experiment(configs[0], trust_code)


def _tree_vectors(source: object, corpus: Corpus, seed: int, trust_code: Trust) -> np.ndarray:
    """Return a vector for each token, from which `approximation.tree=learned` learns its tree."""
    known, tokenizer = load_vectors(str(source), trust_code), corpus.tokenizer
    if not isinstance(tokenizer, WordLevelTokenizer) or not any(word in known for word in tokenizer.words):
        raise FirthError(f"approximation.vectors={source} has none of this corpus's tokens. Leave it out.")
    # A word that the source lacks goes to a random place in the tree.
    vectors = random.generator(seed, "tree").normal(size=(tokenizer.size, known.vectors.shape[1]))
    for row, word in enumerate(tokenizer.words):
        if word in known:
            vectors[row] = known[word]
    return vectors
