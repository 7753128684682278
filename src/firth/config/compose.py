"""Composes the config of each job from a command line.

Firth uses Hydra only to compose, and runs the jobs itself. This module therefore calls Hydra's loader directly,
and leaves `sys.argv` and the state of any surrounding Hydra application unchanged.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from firth.config.overrides import added_or_set, as_typed, explain, first_choice, key_of, quoted
from firth.config.trust import Trust, conf_folder
from firth.core.errors import FirthError
from firth.io.cache import short_hash

_EXECUTORS = {"SlurmLauncher": "slurm", "LocalLauncher": "local"}
_HELPERS = ("size", "family")  # sections of the composed config that only decide other keys

Defaults = Callable[[dict[str, Any]], dict[str, Any]]


class Planned(NamedTuple):
    """The composed config of a job, with the overrides that produced it."""

    config: dict[str, Any]
    overrides: list[str]
    trust_code: Trust = False  # the classes that the user's own configs name

    @property
    def keys(self) -> list[str]:
        """The keys that the job's overrides set."""
        return list(map(key_of, self.overrides))


class Command:
    """The arguments of `firth train`: Hydra's flags, and overrides.

    Args:
        arguments: The command line.
        checkpoint_defaults: A function from a config with `ckpt_path` to the settings stored in that checkpoint.
    """

    def __init__(self, arguments: Sequence[str], checkpoint_defaults: Defaults | None = None) -> None:
        self.parser, self.checkpoint_defaults = get_args_parser(), checkpoint_defaults
        self.parser.prog = "firth train"
        self.flags = flags = self.parser.parse_intermixed_args(arguments)
        if flags.resolve and not (flags.cfg or flags.help):
            raise FirthError("--resolve goes with --cfg. For the config of a run, add: --cfg job")
        if flags.config_name == "config" and Path(flags.config_dir or conf_folder(), "config.yaml").exists():
            flags.config_path = flags.config_path or flags.config_dir  # Firth's own file would hide it
        folder = Path(flags.config_path or conf_folder()).absolute()
        search_path = create_config_search_path(str(folder))
        others = [flags.config_dir, conf_folder() if flags.config_path else None]  # Firth's options remain
        for other in map(Path, filter(None, others)):
            if not other.is_dir():
                raise FirthError(f"The config directory {other} does not exist.")
            search_path.prepend("command-line", f"file://{other.absolute()}", SearchPathQuery("schema"))
        self.hydra = Hydra("firth train", ConfigLoaderImpl(search_path))
        self.name = flags.config_name or "config"
        with _in_hydra():
            # The sweep itself may choose groups, so it is read before any key within a group is overridden.
            first = [first_choice(own) or own for own in self._escaped(flags.overrides, flags.multirun)]
            state = self._load([own for own in first if re.match(r"hydra\.|[^.]*$", key_of(own))]).hydra
        self.is_sweep: bool = flags.multirun or state.mode == RunMode.MULTIRUN
        self.sweep_dir = None if state.sweep.dir == "." else Path(state.sweep.dir)
        self._sweeper = state.sweeper

    def jobs(self) -> list[Planned]:
        """Return the job, or each job of a sweep."""
        with _in_hydra():
            return [self._job(number, own) for number, own in enumerate(self._overrides_of_jobs())]

    def show(self) -> None:
        """Print what `--help`, `--cfg`, `--info` or a similar flag asks for, for the first job."""
        flags = self.flags
        with _in_hydra():
            flags.overrides = self._compose(self._overrides_of_jobs()[0])[1]
            if flags.cfg:
                self.hydra.show_cfg(self.name, flags.overrides, flags.cfg, flags.package, flags.resolve)
            elif flags.info:
                self.hydra.show_info(flags.info, self.name, flags.overrides)
            else:
                (self.hydra.app_help if flags.help else self.hydra.hydra_help)(self.name, self.parser, flags)

    def _overrides_of_jobs(self) -> list[list[str]]:
        if not self.is_sweep:
            return [self._escaped(self.flags.overrides, sweeping=False)]
        if not (sweeper := self._sweeper["_target_"]).startswith("hydra._internal"):
            advice = "For a search: sweep=optuna."
            raise FirthError(f"Firth runs its sweeps itself, and cannot use {sweeper}. {advice}")
        params = [f"{key}={value}" for key, value in (self._sweeper.params or {}).items()]
        overrides = self._escaped([*params, *self.flags.overrides], sweeping=True)
        deleting = [own for own in overrides if own.startswith("~")]  # the sweeper would give these a value
        parser = OverridesParser.create(self.hydra.config_loader)
        parsed = parser.parse_overrides([own for own in overrides if own not in deleting])
        return [[*job, *deleting] for job in BasicSweeper.split_arguments(parsed, None)[0]]

    def _escaped(self, overrides: Sequence[str], sweeping: bool) -> list[str]:
        return [added_or_set(quoted(override, sweeping)) for override in overrides]

    def _load(self, overrides: list[str]) -> DictConfig:
        return self.hydra.config_loader.load_configuration(self.name, overrides, RunMode.RUN)

    def _compose(self, overrides: list[str]) -> tuple[DictConfig, list[str]]:
        """Return a job's composed config, and its overrides with the `warm_start` option that the job needs.

        That group comes after the model and before `experiment`, so the user's own settings replace its values.
        """
        composed, option = self._load(overrides), None
        chosen = composed.hydra.runtime.choices.get("warm_start", "")
        if chosen is not None or "warm_start" in map(key_of, overrides):
            return composed, overrides
        family = OmegaConf.select(composed, "family") if OmegaConf.select(composed, "init_from") else None
        if family and self.hydra.config_loader.repository.config_exists(f"warm_start/{family}"):  # type: ignore[attr-defined]
            composed, option = self._load([*overrides, f"warm_start={family}"]), family
        if OmegaConf.select(composed, "ckpt_path") and self.checkpoint_defaults:
            node = self.checkpoint_defaults(_resolved(composed))
            node["defaults"] = [*filter(None, [option]), *node.get("defaults", []), "_self_"]
            ConfigStore.instance().store(option := f"ckpt_{short_hash(node)}", node, "warm_start", "_global_")
            composed = self._load([*overrides, f"warm_start={option}"])
        return composed, [*overrides, f"warm_start={option}"] if option else overrides

    def _job(self, number: int, overrides: list[str]) -> Planned:
        composed = self._compose(overrides)[0]
        composed.hydra.job.id, composed.hydra.job.num = str(number), number
        config, state = _resolved(composed), composed.hydra
        overrides = [as_typed(own) for own in overrides if not re.match(r"hydra[./]", key_of(own))]
        if any(key_of(override).startswith("size.") for override in overrides):
            advice = "Set model.KEY, loader.KEY or tokenizer.vocab_size."
            raise FirthError(f"size has no settings of its own. {advice}")
        _check_no_logger_is_lost(config, overrides)
        if not self.is_sweep and state.run.dir != ".":
            config["run_dir"] = config["run_dir"] or state.run.dir
        return Planned(config | _launcher(state.launcher), overrides)


@contextmanager
def _in_hydra() -> Iterator[None]:
    """Restore Hydra's global state after the block, and turn its errors into `FirthError`s."""
    outer, base = HydraConfig.instance().cfg, version.VersionBase.instance().version_base
    version.setbase("1.3")
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise FirthError(explain(error, conf_folder())) from error
    finally:
        HydraConfig.instance().cfg, version.VersionBase.instance().version_base = outer, base


def _resolved(composed: DictConfig) -> dict[str, Any]:
    """Return the job's part of a config as plain values."""
    HydraConfig.instance().set_config(composed)  # for ${hydra:...}
    job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    config: Any = OmegaConf.to_container(job, resolve=True, throw_on_missing=True)
    return {key: value for key, value in config.items() if key not in _HELPERS}


def _check_no_logger_is_lost(config: Mapping[str, Any], overrides: list[str]) -> None:
    """Refuse a list of loggers in which Hydra's merging has replaced one `_target_` with another."""
    for override in overrides:
        if listed := re.fullmatch(r"logger=\[(.*)\]", override):
            node, options = config["logger"], set(listed[1].split(",")) - {"csv", ""}
            found = ("_target_" in node) + sum(isinstance(v, dict) and "_target_" in v for v in node.values())
            if found < len(options):
                raise FirthError(
                    f"In {override}, one logger replaces another. In your own logger's file, "
                    "put its keys under a name, as conf/logger/tensorboard.yaml does."
                )


def _launcher(node: DictConfig) -> dict[str, Any]:
    """Return the settings of a submitit launcher. The run stores them, so that a resume can submit it again."""
    settings: Any = OmegaConf.to_container(node, resolve=True)
    if (target := settings.pop("_target_")).startswith("hydra._internal"):
        return {}
    if not (executor := _EXECUTORS.get(target.rpartition(".")[2])):
        raise FirthError(f"Firth starts its jobs itself, and cannot use {target}. Set jobs_at_once instead.")
    if settings.pop("nodes") * settings.pop("tasks_per_node") > 1:
        wanted = "hardware.nodes and hardware.devices"
        raise FirthError(f"Set {wanted}, and not the launcher's nodes or tasks_per_node.")
    del settings["submitit_folder"]
    return {"launcher": {"executor": executor} | settings}
