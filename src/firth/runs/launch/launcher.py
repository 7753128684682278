"""Send a run to new ranks on this machine, or to a SLURM cluster, if its config asks for that."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from firth.config.trust import Trust
from firth.core.errors import FirthError
from firth.runs.claiming import new_run
from firth.runs.folder import RunFolder
from firth.runs.inputs import keep_init_from
from firth.runs.launch.hardware import Hardware
from firth.runs.launch.placement import Placement
from firth.runs.launch.supervisor import on_this_machine, supervise


def launch_distributed(config: dict[str, Any], trust_code: Trust) -> RunFolder | None:
    """Train in other processes and return the run folder, or return None if this process should train."""
    hardware, placement = Hardware.of(config), Placement.current()
    if config.get("launcher"):
        from firth.runs.builder import check_any
        from firth.runs.launch.slurm import Submission

        check_any([config], trust_code)
        path = None if config["run_dir"] is None else Path(str(config["run_dir"])).expanduser()
        folder = new_run(path, config["model"]["_target_"].rpartition(".")[2].lower(), config)
        keep_init_from(config, folder.path)
        Submission(folder, trust_code, changes={}).wait()
        return folder
    if placement and hardware.devices not in (None, 1, placement.devices):
        raise FirthError(
            f"hardware.devices={hardware.devices}, but {placement.devices} ranks were started on each node. "
            "Leave hardware.devices out."
        )
    if not placement and (ranks := _ranks(hardware)) > 1:
        return supervise({"config": config, "trust_code": trust_code}, on_this_machine(ranks))
    return None


def resume_distributed(folder: RunFolder, trust_code: Trust, changes: Mapping[str, Any]) -> bool:
    """Resume in other processes, with `changes` to the hardware. Return False if this process should train."""
    config, placement = folder.read_config(changes), Placement.current()
    if config.get("launcher") and not placement:
        from firth.runs.launch.slurm import Submission

        Submission(folder, trust_code, changes).wait()
    elif not placement and (ranks := _ranks(Hardware.of(config))) > 1:
        task = {"folder": str(folder.path), "trust_code": trust_code, "hardware": dict(changes)}
        supervise(task, on_this_machine(ranks))
    else:
        return False
    return True


def _ranks(hardware: Hardware) -> int:
    if hardware.nodes > 1:
        raise FirthError(
            f"hardware.nodes={hardware.nodes} needs torchrun, srun or hardware=slurm to start the other nodes. "
            "For this machine alone, set hardware.nodes=1."
        )
    return hardware.ranks_here()
