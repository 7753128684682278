"""`firth train`: one run, or a sweep of them."""

import argparse
import functools
import logging
import re
import shlex
from collections.abc import Mapping
from itertools import filterfalse
from pathlib import Path
from typing import Any

from firth.cli.composing import compose
from firth.cli.resume import refuse_sweep_in_a_rank, run_sweep
from firth.cli.summary import print_summary
from firth.core.errors import FirthError
from firth.core.instantiation import Trust, classes_in, classes_in_folder
from firth.corpus.locations import keep_if_piped
from firth.runs.launch.launcher import train_elsewhere
from firth.runs.launch.placement import leads
from firth.runs.sweep.folder import PROBES_SHARE, Planned, Sweep, key_of

log = logging.getLogger(__name__)

_TRUST = "--trust-code"
_SWEEP_KEYS = ("rank_by", "jobs_at_once", "search", "grids", "probe")  # they are not settings of a run
_NOT_IN_A_PROBE = (*PROBES_SHARE, *_SWEEP_KEYS, "init_from", "ckpt_path", "run_dir", "hydra")
# A recipe's values for these give way to `init_from`, where on a command line they would be refused.
_COMES_WITH_A_MODEL = re.compile(
    r"tokenizer|backbone$|model\.(dim|layers|heads|inner_dim|m[ia][nx]_n|buckets)$"
)


def train(arguments: list[str]) -> None:
    jobs, settings, sweep_dir = plan([item for item in arguments if item != _TRUST], _TRUST in arguments)
    if settings is not None:
        refuse_sweep_in_a_rank()
        from firth.runs.config import check_any

        for group in filter(None, (jobs, settings["probes"])):
            check_any([job.config for job in group], jobs[0].trust_code)
        run_sweep(Sweep.plan(jobs, sweep_dir, **settings), jobs[0].trust_code, changes={})
    elif jobs:  # --help has none
        if not (folder := train_elsewhere(jobs[0].config, jobs[0].trust_code)):
            from firth.runs import run  # imports torch

            folder = run.train(jobs[0].config, jobs[0].trust_code)
        if leads():
            print_summary(folder)


def plan(
    arguments: list[str], trust_code: Trust = False
) -> tuple[list[Planned], dict[str, Any] | None, Path | None]:
    """Return the jobs, the settings of their sweep if they are one, and any folder that Hydra was given for it.

    The jobs trust the classes that the user's own configs name, beside those in `trust_code`.
    """
    jobs, sweeping, sweep_dir = compose(arguments)
    if not jobs:
        return [], None, None
    if sweeping and (grids := jobs[0].config.get("grids")) is not None:
        jobs = _grids(grids, arguments, jobs[0].overrides)
    settings = _take_sweep_settings(jobs)
    if not (sweeping or settings["search"]):
        if key := next((key for key, value in settings.items() if value is not None), None):
            raise FirthError(f"{key} applies to a sweep. Add -m, or leave it out.")
        return _completed(jobs, _trusted(jobs, arguments, trust_code)), None, None
    if settings["search"] and (settings["grids"] or settings["probe"]):
        raise FirthError("A search cannot have grids or a probe. Leave them out.")
    del settings["grids"]
    settings["probes"] = _probes(settings.pop("probe"), arguments)
    return (
        _completed(jobs, _trusted([*jobs, *settings["probes"]], arguments, trust_code)),
        settings,
        sweep_dir,
    )


def _trusted(jobs: list[Planned], arguments: list[str], trust_code: Trust) -> Trust:
    """Return the classes that the jobs' configs name, before any model's settings are added to them."""
    if trust_code is True:
        return True
    folder = _config_dir(arguments)
    options = classes_in_folder(Path(folder)) if folder else set()
    return sorted({*classes_in([job.config for job in jobs]), *options, *(trust_code or ())})


def _config_dir(arguments: list[str]) -> str | None:
    flags = argparse.ArgumentParser("firth train", add_help=False, allow_abbrev=False)
    flags.add_argument("--config-dir", "-cd")
    return flags.parse_known_args(arguments)[0].config_dir


def _take_sweep_settings(jobs: list[Planned]) -> dict[str, Any]:
    settings, *_ = [{key: job.config.pop(key, None) for key in _SWEEP_KEYS} for job in jobs]
    return settings


def _grids(grids: object, arguments: list[str], chosen: list[str]) -> list[Planned]:
    """The jobs of each grid in turn. Hydra's own sweep is always a single grid."""
    if not isinstance(grids, Mapping) or not grids:
        raise FirthError("grids needs at least one name with its overrides, as in conf/experiment.")
    lines = {}
    for name, line in grids.items():
        overrides = _overrides(f"grids.{name}", line)
        if both := sorted(set(map(key_of, overrides)) & set(map(key_of, chosen))):
            raise FirthError(
                f"The grid {name} sets {both[0]} itself. Leave it out, or drop that grid with '~grids.{name}'."
            )
        lines[name] = overrides
    jobs = []
    for name, overrides in lines.items():
        log.info("Planning the grid %s", name)  # Hydra takes about half a second for each job
        jobs += compose(["-m", *overrides, *arguments])[0]
    return jobs


def _probes(line: object, arguments: list[str]) -> list[Planned]:
    if line is None:
        return []
    folder = _config_dir(arguments)
    search = [f"--config-dir={folder}"] if folder else []
    given = ["model=classifier", "init_from='later'"]
    probes = compose(["-m", *given, *_overrides("probe", line), *search])[0]
    for override in (item for probe in probes for item in probe.overrides if item not in given):
        key = key_of(override)
        if re.split(r"[./]", key)[0] in _NOT_IN_A_PROBE and key not in (
            "checkpoint.monitor",
            "checkpoint.mode",
        ):
            raise FirthError(f"A probe takes {key} from its job or its sweep. Set it outside probe.")
    _take_sweep_settings(probes)
    return probes


def _overrides(key: str, line: object) -> list[str]:
    try:
        if isinstance(line, str):
            return shlex.split(line)
    except ValueError:
        pass
    raise FirthError(f"{key} must be overrides as on a command line, and not {line!r}.")


def _completed(jobs: list[Planned], trust_code: Trust) -> list[Planned]:
    """With what only this process can know: piped input, and which settings are the user's own."""
    keep = functools.cache(keep_if_piped)
    for config, overrides, recipe_keys, _ in jobs:
        data = config["data"] if isinstance(config.get("data"), dict) else {}
        for key in ("path", "val_path", "test_path"):
            if isinstance(paths := data.get(key), str | list):
                data[key] = [keep(str(path)) for path in paths] if isinstance(paths, list) else keep(paths)
        if config.get("init_from") is not None:
            from firth.runs.config import with_inherited_settings

            chosen = {*map(key_of, overrides), *filterfalse(_COMES_WITH_A_MODEL.match, recipe_keys)}
            config.update(with_inherited_settings(config, chosen, trust_code))
        if config.get("ckpt_path") is not None:
            from firth.runs.start import with_defaults_of_checkpoint

            config.update(
                with_defaults_of_checkpoint(config, {*map(key_of, overrides), *recipe_keys}, trust_code)
            )
        _move_to_hardware(config)
    return [job._replace(trust_code=trust_code) for job in jobs]


def _move_to_hardware(config: dict[str, Any]) -> None:
    """Lightning's names for the hardware stand for the keys of `hardware`, which a resume may change."""
    trainer, hardware = config.get("trainer"), config.get("hardware")
    if not (isinstance(trainer, dict) and isinstance(hardware, dict)):
        return
    for theirs, ours in {"accelerator": "accelerator", "devices": "devices", "num_nodes": "nodes"}.items():
        if (value := trainer.pop(theirs, None)) is not None:
            hardware[ours] = "gpu" if value == "cuda" else value
    if hardware.get("devices") in ("auto", -1):
        hardware["devices"] = None if hardware.get("accelerator") == "gpu" else 1
