"""`firth train`: with `overrides.py`, the only place that knows Hydra. What leaves it is a plain dict."""

import functools
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, flag_override
from omegaconf.errors import OmegaConfBaseException

import firth
from firth.cli.overrides import explain, quoted
from firth.cli.resume import refuse_sweep_in_a_rank, run_sweep
from firth.cli.summary import print_summary
from firth.core.errors import FirthError
from firth.corpus.locations import keep_if_piped
from firth.runs import launch
from firth.runs.placement import leads
from firth.runs.sweep import Sweep

_SWEEP_KEYS = ("rank_by", "jobs_at_once", "search")  # they are not settings of a run
_EXECUTORS = {"SlurmLauncher": "slurm", "LocalLauncher": "local"}


def conf_folder() -> Path:
    """Inside the package when it came from a wheel, and beside `src` in a checkout."""
    package = Path(firth.__file__).parent
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


def train(arguments: list[str]) -> None:
    jobs, sweeping, sweep_dir = compose(arguments)
    if not jobs:  # as with --help
        return
    jobs = _completed(jobs)
    settings, *_ = [{key: config.pop(key, None) for key in _SWEEP_KEYS} for config, _ in jobs]
    if sweeping or settings["search"]:
        refuse_sweep_in_a_rank()
        from firth.runs.run import check_any

        check_any([config for config, _ in jobs])
        run_sweep(Sweep.plan(jobs, sweep_dir, **settings), trust_code=True, changes={})
    elif key := next((key for key, value in settings.items() if value is not None), None):
        raise FirthError(f"{key} applies to a sweep. Add -m, or leave it out.")
    else:
        folder = launch.train(jobs[0][0])
        if leads():
            print_summary(folder)


def _completed(jobs: list[tuple[dict[str, Any], list[str]]]) -> list[tuple[dict[str, Any], list[str]]]:
    """With what only this process can know: piped input, and which settings are the user's own."""
    keep = functools.cache(keep_if_piped)
    for config, overrides in jobs:
        data = config["data"] if isinstance(config.get("data"), dict) else {}
        for key in ("path", "val_path", "test_path"):
            if isinstance(paths := data.get(key), str | list):
                data[key] = [keep(str(path)) for path in paths] if isinstance(paths, list) else keep(paths)
        if config.get("init_from") is not None:
            from firth.runs.inheritance import inherit

            config.update(inherit(config, overrides))
    return jobs


def compose(arguments: list[str]) -> tuple[list[tuple[dict[str, Any], list[str]]], bool, Path | None]:
    """Each job's config and overrides, whether they are a sweep, and any folder that Hydra was given for it.

    Hydra only composes the configs. They run once it has returned, and it can add nothing to their errors.
    """
    flags = [argument for argument in arguments if argument in ("-m", "--multirun")]
    sys.argv = [
        "firth train",
        *flags,
        *(quoted(item, bool(flags)) for item in arguments if item not in flags),
    ]
    jobs: list[tuple[dict[str, Any], list[str]]] = []
    sweep_dirs: set[str] = set()

    def collect(composed: DictConfig) -> None:
        state = HydraConfig.get()
        if state.mode == RunMode.MULTIRUN:
            sweep_dirs.add(state.sweep.dir)
        try:
            config: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
        except OmegaConfBaseException as error:
            raise _Refusal(explain(error)) from error
        if any(override.lstrip("+").startswith("size.") for override in state.overrides.task):
            raise _Refusal(
                "size has no settings of its own. Set model.KEY, loader.KEY or tokenizer.vocab_size."
            )
        config.pop("size", None)  # it only feeds other keys
        if not sweep_dirs and state.run.dir != ".":
            config["run_dir"] = config["run_dir"] or state.run.dir
        jobs.append((config | _launcher(state.launcher), list(state.overrides.task)))

    with tempfile.TemporaryDirectory() as scratch:
        # Without the first, Hydra would print errors itself, and exit with 1.
        os.environ.update(HYDRA_FULL_ERROR="1", FIRTH_HYDRA_SCRATCH=scratch)
        try:
            hydra.main(str(conf_folder()), "config", version_base="1.3")(collect)()
        except (HydraException, OmegaConfBaseException, _Refusal) as error:
            raise FirthError(explain(error)) from error
    return jobs, bool(sweep_dirs), next(map(Path, sweep_dirs - {scratch}), None)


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
