"""Turn the arguments of `firth train` into jobs whose configs are ready to run."""

import functools
import logging
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from firth.config.compose import Command, Planned
from firth.config.overrides import key_of
from firth.config.trust import Trust, classes_in, classes_in_folder
from firth.core.errors import FirthError
from firth.io.locations import keep_if_piped
from firth.runs.inputs import PATH_KEYS
from firth.runs.sweep.folder import PROBES_SHARE

log = logging.getLogger(__name__)

_SWEEP_KEYS = ("rank_by", "jobs_at_once", "search", "grids", "probe")  # settings of the sweep itself
_NOT_IN_A_PROBE = (*PROBES_SHARE, *_SWEEP_KEYS, "init_from", "ckpt_path", "run_dir", "hydra")


class Plan(NamedTuple):
    jobs: list[Planned]
    sweep: dict[str, Any] | None  # the arguments of `Sweep.plan`, if the jobs are a sweep


def command_for(arguments: list[str]) -> Command:
    """Parse a command line."""

    def checkpoint_defaults(config: dict[str, Any]) -> dict[str, Any]:
        from firth.runs.start import defaults_of_checkpoint  # imports torch

        return defaults_of_checkpoint(config)

    return Command(arguments, checkpoint_defaults)


def plan(arguments: list[str], trust_code: Trust = False, command: Command | None = None) -> Plan:
    """Compose the jobs. They trust the classes that the user's own configs name, and those in `trust_code`."""
    command = command or command_for(arguments)
    jobs, folder = command.jobs(), command.flags.config_dir
    if command.is_sweep and (grids := jobs[0].config.get("grids")) is not None:
        jobs = _grids(grids, arguments, jobs[0].keys)
    settings = _take_sweep_settings(jobs)
    is_sweep = command.is_sweep or bool(settings["search"])
    if not is_sweep and (key := next((key for key, value in settings.items() if value is not None), None)):
        raise FirthError(f"{key} applies to a sweep. Add -m, or leave it out.")
    if settings["search"] and (settings["grids"] or settings["probe"]):
        raise FirthError("A search cannot have grids or a probe. Leave them out.")
    del settings["grids"]
    probes = _probes(settings.pop("probe"), folder)
    if trust_code is not True:  # list the trusted classes before a stored model can add its own to the config
        named = classes_in([job.config for job in (*jobs, *probes)]) | set(trust_code or ())
        trust_code = sorted(named | (classes_in_folder(Path(folder)) if folder else set()))
    sweep = settings | {"probes": probes, "hydra_dir": command.sweep_dir}
    return Plan(_completed(jobs, trust_code), sweep if is_sweep else None)


def _take_sweep_settings(jobs: list[Planned]) -> dict[str, Any]:
    settings, *_ = [{key: job.config.pop(key, None) for key in _SWEEP_KEYS} for job in jobs]
    return settings


def _grids(grids: object, arguments: list[str], chosen: list[str]) -> list[Planned]:
    """Return the jobs of each grid in turn, since Hydra itself can sweep only a single grid."""
    if not isinstance(grids, Mapping) or not grids:
        raise FirthError("grids needs at least one name with its overrides, as in conf/experiment.")
    parsed = {}
    for name, line in grids.items():
        parsed[name] = _overrides(f"grids.{name}", line)
        if both := sorted(set(map(key_of, parsed[name])) & set(chosen)):
            raise FirthError(
                f"The grid {name} sets {both[0]} itself. Leave it out, or drop that grid with '~grids.{name}'."
            )
    jobs = []
    for name, overrides in parsed.items():
        log.info("Planning the grid %s", name)  # Hydra takes about half a second for each job
        jobs += command_for(["-m", *overrides, *arguments]).jobs()
    return jobs


def _probes(line: object, folder: str | None) -> list[Planned]:
    if line is None:
        return []
    search = [f"--config-dir={folder}"] if folder else []
    given = ["model=classifier", "init_from='later'"]
    probes = Command(["-m", *given, *_overrides("probe", line), *search]).jobs()
    for override in (item for probe in probes for item in probe.overrides if item not in given):
        key = key_of(override)
        is_shared = re.split(r"[./]", key)[0] in _NOT_IN_A_PROBE
        if is_shared and key not in ("checkpoint.monitor", "checkpoint.mode"):
            raise FirthError(f"A probe takes {key} from its job or its sweep. Set it outside probe.")
    _take_sweep_settings(probes)
    return probes


def _overrides(key: str, line: object) -> list[str]:
    if isinstance(line, str):
        with suppress(ValueError):
            return shlex.split(line)
    raise FirthError(f"{key} must be overrides as on a command line, and not {line!r}.")


def _completed(jobs: list[Planned], trust_code: Trust) -> list[Planned]:
    """Keep any piped input, make the paths of models absolute, and fill in the values that `init_from` brings."""
    keep = functools.cache(keep_if_piped)
    for config, *_ in jobs:
        data = config["data"] if isinstance(config.get("data"), dict) else {}
        for key in PATH_KEYS:
            if isinstance(paths := data.get(key), str | list):
                data[key] = [keep(str(path)) for path in paths] if isinstance(paths, list) else keep(paths)
        for key in ("init_from", "ckpt_path"):
            path = Path(str(config.get(key))).expanduser()
            if config.get(key) is not None and (key == "ckpt_path" or path.exists()):
                config[key] = str(path.absolute())
        if config.get("init_from") is not None:
            from firth.runs.start import with_inherited_settings  # imports torch

            config.update(with_inherited_settings(config, trust_code))
        _move_to_hardware(config)
    return [job._replace(trust_code=trust_code) for job in jobs]


def _move_to_hardware(config: dict[str, Any]) -> None:
    """Move Lightning's hardware arguments from `trainer` to `hardware`, where a resume may change them."""
    trainer, hardware = config.get("trainer"), config.get("hardware")
    if not (isinstance(trainer, dict) and isinstance(hardware, dict)):
        return
    for theirs, ours in {"accelerator": "accelerator", "devices": "devices", "num_nodes": "nodes"}.items():
        if (value := trainer.pop(theirs, None)) is not None:
            hardware[ours] = "gpu" if value == "cuda" else value
    if hardware.get("devices") in ("auto", -1):
        hardware["devices"] = None if hardware.get("accelerator") == "gpu" else 1
