"""Chooses where a run goes: this process, new ranks on this machine, or a SLURM cluster."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from firth.core.errors import FirthError
from firth.runs.folder import RunFolder, new_run
from firth.runs.hardware import Hardware
from firth.runs.placement import Placement
from firth.runs.supervisor import on_this_machine, supervise


def train(config: dict[str, Any]) -> RunFolder:
    hardware, placement = Hardware.of(config), Placement.current()
    if config.get("launcher"):
        from firth.runs.run import check_any
        from firth.runs.slurm import Submission

        check_any([config])
        path = None if config["run_dir"] is None else Path(str(config["run_dir"])).expanduser()
        folder = new_run(path, config["model"]["_target_"].rpartition(".")[2].lower(), config)
        Submission(folder, trust_code=True, changes={}).wait()
        return folder
    if placement and hardware.devices not in (None, 1, placement.devices):
        raise FirthError(
            f"hardware.devices={hardware.devices}, but {placement.devices} ranks were started on each node. "
            "Leave hardware.devices out."
        )
    if not placement and (ranks := _ranks(hardware)) > 1:
        return supervise({"config": config}, on_this_machine(ranks))
    from firth.runs.run import begin

    with begin(config) as run:
        run.finish()
    return run.folder


def resume(folder: RunFolder, trust_code: bool, changes: Mapping[str, Any]) -> None:
    """`changes` are new values for the keys of `hardware`."""
    config, placement = folder.read_config(changes), Placement.current()
    if config.get("launcher") and not placement:
        from firth.runs.slurm import Submission

        Submission(folder, trust_code, changes).wait()
    elif not placement and (ranks := _ranks(Hardware.of(config))) > 1:
        task = {"folder": str(folder.path), "trust_code": trust_code, "hardware": dict(changes)}
        supervise(task, on_this_machine(ranks))
    else:
        from firth.runs.run import reopen

        with reopen(folder, trust_code, changes) as run:
            run.finish()


def _ranks(hardware: Hardware) -> int:
    if hardware.nodes > 1:
        raise FirthError(
            f"hardware.nodes={hardware.nodes} needs torchrun, srun or hardware=slurm to start the other nodes. "
            "For this machine alone, set hardware.nodes=1."
        )
    return hardware.ranks_here()
