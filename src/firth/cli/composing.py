"""From a command line to the config of each job. With `overrides.py`, the only code that composes configs."""

import os
import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest import mock

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, flag_override
from omegaconf.errors import OmegaConfBaseException

from firth.cli.overrides import added_or_set, as_typed, explain, first_choice, quoted
from firth.core.errors import FirthError
from firth.core.instantiation import conf_folder
from firth.runs.sweep.folder import Planned, key_of

_SWEEP_FLAGS = ("-m", "--multirun")
_FLAGS_WITH_A_VALUE = (
    *("-c", "--cfg", "-p", "--package", "--experimental-rerun"),
    *("-cd", "--config-dir", "-cp", "--config-path", "-cn", "--config-name"),
)
_SHOWING_FLAGS = ("-c", "--cfg", "-i", "--info", "-h", "--help")
_FROM_SIZE = (
    "permutation.k",
    "permutation.left_to_right",
    "permutation.every_token",
    "model.k",
    "model.default_steps",
)
_EXECUTORS = {"SlurmLauncher": "slurm", "LocalLauncher": "local"}


def compose(arguments: list[str]) -> tuple[list[Planned], bool, Path | None]:
    """Each job's config and overrides, whether they are a sweep, and any folder that Hydra was given for it.

    Hydra only composes the configs. They run once it has returned, and it can add nothing to their errors.
    """
    jobs: list[Planned] = []
    sweep_dirs: set[str] = set()

    def collect(composed: DictConfig) -> None:
        state = HydraConfig.get()
        if state.mode == RunMode.MULTIRUN:
            sweep_dirs.add(state.sweep.dir)
        try:
            config: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
        except OmegaConfBaseException as error:
            raise _Refusal(explain(error, conf_folder())) from error
        if any(key_of(override).startswith("size.") for override in state.overrides.task):
            raise _Refusal(
                "size has no settings of its own. Set model.KEY, loader.KEY or tokenizer.vocab_size."
            )
        overrides = list(map(as_typed, state.overrides.task))
        _check_no_logger_is_lost(config, overrides)
        config.pop("size", None)  # it only feeds other keys
        if not sweep_dirs and state.run.dir != ".":
            config["run_dir"] = config["run_dir"] or state.run.dir
        recipe = state.runtime.choices.get("experiment")
        keys = (*(_keys_in(f"experiment/{recipe}") if recipe else ()), *_written_out(composed))
        jobs.append(Planned(config | _launcher(state.launcher), overrides, keys))

    with tempfile.TemporaryDirectory() as scratch, _hydra_set_up(arguments, scratch):
        try:
            hydra.main(str(conf_folder()), "config", version_base="1.3")(collect)()
        except (HydraException, OmegaConfBaseException, _Refusal) as error:
            raise FirthError(explain(error, conf_folder())) from error
    return jobs, bool(sweep_dirs), next(map(Path, sweep_dirs - {scratch}), None)


def _keys_in(name: str) -> Iterator[str]:
    """The groups and the settings that a config sets, with those of the configs beside it that it builds on."""
    sources = GlobalHydra.instance().config_loader().get_sources()
    for source in [own for own in sources if own.available() and own.is_config(name)][:1]:
        content: Any = OmegaConf.to_container(source.load_config(name).config)
        for entry in content.pop("defaults", []):
            if isinstance(entry, dict):
                yield from (group.rpartition("/")[2] for group in entry)
            elif entry != "_self_":
                yield from _keys_in(posixpath.join(posixpath.dirname(name), entry).lstrip("/"))
        for section, value in content.items():
            yield from (f"{section}.{key}" for key in value) if isinstance(value, dict) else [section]


def _written_out(composed: DictConfig) -> Iterator[str]:
    """The settings that Firth's configs take from `size`, and to which the user's give a value instead."""
    for key in _FROM_SIZE:
        section, name = key.split(".")
        node = composed.get(section)
        if isinstance(node, DictConfig) and name in node and not OmegaConf.is_interpolation(node, name):
            yield key


@contextmanager
def _hydra_set_up(arguments: list[str], scratch: str) -> Iterator[None]:
    """Hydra works through globals. The program that calls `firth.train` may be a Hydra application too."""
    # Without the first, Hydra would print errors itself, and exit with 1.
    variables = {"HYDRA_FULL_ERROR": "1", "FIRTH_HYDRA_SCRATCH": scratch}
    outer: dict[type, Any] = {
        kind: Singleton._instances.pop(kind)
        for kind in (GlobalHydra, HydraConfig)
        if kind in Singleton._instances
    }
    try:
        with (
            mock.patch.dict(os.environ, variables),
            mock.patch("sys.argv", ["firth train", *_for_hydra(arguments)]),
        ):
            yield
    finally:
        Singleton._instances.update(outer)


def _for_hydra(arguments: list[str]) -> list[str]:
    """The overrides and then the flags. Hydra refuses overrides on both sides of a flag."""
    flags: list[str] = []
    given: list[str] = []
    for before, argument in pairwise(["", *arguments]):
        is_value = before in _FLAGS_WITH_A_VALUE or (before in ("-i", "--info") and "=" not in argument)
        (flags if argument.startswith("-") or is_value else given).append(argument)
    sweeping = any(flag in _SWEEP_FLAGS for flag in flags)
    given = [added_or_set(quoted(argument, sweeping)) for argument in given]
    if any(flag.partition("=")[0] in _SHOWING_FLAGS for flag in flags):  # of a sweep, the first job
        firsts = [first_choice(argument) or argument for argument in given]
        return [*firsts, *(flag for flag in flags if flag not in _SWEEP_FLAGS)]
    # Hydra first composes one config without the overrides that sweep, in which the others would find no keys.
    # So each group that sweeps is first set to its first option.
    overrides = []
    for argument in given:
        first = first_choice(argument) if "." not in key_of(argument) else None
        overrides += [first, argument] if first else [argument]
    return [*overrides, *flags]


def _check_no_logger_is_lost(config: dict[str, Any], overrides: list[str]) -> None:
    """Hydra merges a list of options into one section, where a second `_target_` replaces the first."""
    for override in overrides:
        if listed := re.fullmatch(r"logger=\[(.*)\]", override):
            node, options = config["logger"], set(listed[1].split(",")) - {"csv", ""}
            found = ("_target_" in node) + sum(isinstance(v, dict) and "_target_" in v for v in node.values())
            if found < len(options):
                raise _Refusal(
                    f"In {override}, one logger replaces another. In your own logger's file, "
                    "put its keys under a name, as conf/logger/tensorboard.yaml does."
                )


def _launcher(node: Any) -> dict[str, Any]:
    """The settings of a submitit launcher stay with the run, so that a resume can submit it again."""
    settings: Any = OmegaConf.to_container(node, resolve=True)
    if (target := settings.pop("_target_")).startswith("hydra._internal"):
        return {}
    if not (executor := _EXECUTORS.get(target.rpartition(".")[2])):
        raise _Refusal(f"Firth starts its jobs itself, and cannot use {target}. Set jobs_at_once instead.")
    if settings.pop("nodes") * settings.pop("tasks_per_node") > 1:
        raise _Refusal(
            "Set hardware.nodes and hardware.devices, and not the launcher's nodes or tasks_per_node."
        )
    del settings["submitit_folder"]
    return {"launcher": {"executor": executor} | settings}


class ComposeOnly(Callback):
    """Keeps Hydra from sending the composing of the jobs to a cluster. Each job still sees the user's launcher."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        if not (sweeper := config.hydra.sweeper["_target_"]).startswith("hydra._internal"):
            raise _Refusal(
                f"Firth runs its sweeps itself, and cannot use {sweeper}. For a search: sweep=optuna."
            )
        with flag_override(config.hydra, ["readonly", "struct"], False):
            config.hydra.launcher = {"_target_": "hydra._internal.core_plugins.basic_launcher.BasicLauncher"}


class _Refusal(BaseException):
    """Hydra would catch an `Exception` in a job, and print a line of its own about it."""
