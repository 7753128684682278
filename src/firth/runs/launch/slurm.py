"""A run as a SLURM job, through submitit, with the settings of Hydra's submitit launcher.

The job has one task on each node, which supervises that node's ranks. It resumes the run from its folder, so a
job that is requeued after a timeout or a pre-emption simply starts again.
"""

import logging
import os
import signal
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from firth.core.errors import Failed, FirthError, Stopped
from firth.core.extras import require
from firth.core.signals import StopRequest
from firth.runs.claiming import locked
from firth.runs.folder import RunFolder
from firth.runs.launch.hardware import Hardware
from firth.runs.launch.placement import Placement
from firth.runs.launch.supervisor import on_this_machine, supervise

log = logging.getLogger(__name__)

_COMMON = ("timeout_min", "cpus_per_task", "gpus_per_node", "mem_gb", "name", "stderr_to_stdout")


class Submission:
    """Like a `Popen`, it can be polled and terminated."""

    def __init__(self, folder: RunFolder, trust_code: bool, changes: Mapping[str, Any]) -> None:
        submitit = require("submitit", "slurm", "hardware=slurm")
        with locked(folder.path):  # refuses a run that is still going
            pass
        self.folder, self.logs = folder, folder.path.absolute() / "slurm"
        config = folder.read_config(changes)
        hardware, settings = Hardware.of(config), dict(config["launcher"])
        cluster = settings.pop("executor")
        retries = {f"{cluster}_max_num_timeout": settings.pop("max_num_timeout", 3)}
        gpus = hardware.devices if hardware.accelerator == "gpu" and not settings.get("gres") else None
        settings["gpus_per_node"] = settings.get("gpus_per_node") or gpus
        named = {k if k in _COMMON else f"{cluster}_{k}": v for k, v in settings.items() if v is not None}
        task = {"folder": str(folder.path.absolute()), "trust_code": trust_code, "hardware": dict(changes)}
        try:
            executor = submitit.AutoExecutor(self.logs, cluster, **retries)
            executor.update_parameters(**named, nodes=hardware.nodes, tasks_per_node=1)
            self.job = executor.submit(_Node(task))
        except (RuntimeError, ValueError, NameError, OSError) as error:
            raise FirthError(f"Cannot submit {folder.path} to {cluster}: {error}") from error
        log.info("Submitted job %s. Its output goes to %s", self.job.job_id, self.logs)

    def poll(self) -> int | None:
        """Submitit would keep the outcome in a pickle. The run folder tells it without one."""
        return int(not self.folder.result.exists()) if self.job.done() else None

    def terminate(self) -> None:
        if self.job.__class__.__name__ == "LocalJob":  # its `cancel` would leave no time to save
            os.kill(int(self.job.job_id), signal.SIGTERM)
        else:
            self.job.cancel(check=False)

    def wait(self) -> None:
        with StopRequest() as stop:
            while (status := self.poll()) is None and not stop.signal:
                time.sleep(0.5)
        if status is None:
            self.terminate()
            raise Stopped(f"The job is cancelled. {self.folder.how_to_resume()}", stop.signal)
        if status:
            ending = "\n".join((self.job.task(0).stderr() or "").splitlines()[-5:])
            raise Failed(
                f"The job ended before its run did. Its output is in {self.logs}, and ends:\n{ending}"
            )


class _Node:
    def __init__(self, task: dict[str, Any]) -> None:
        self.task = task

    def __call__(self) -> None:
        import submitit

        job, folder = submitit.JobEnvironment(), RunFolder(Path(self.task["folder"]))
        if folder.result.exists():
            return
        devices = Hardware.of(folder.read_config(self.task["hardware"])).ranks_here()
        first = on_this_machine(devices)
        if job.num_nodes > 1:
            port = 20_000 + zlib.crc32(job.job_id.encode()) % 10_000
            first = Placement(job.node * devices, job.node, devices, job.num_nodes, job.hostnames[0], port)

        # Submitit would requeue the moment that SLURM gives notice. The ranks must save first.
        notices = []

        def save_first(number: int, _: object) -> None:
            notices.append(number)
            signal.raise_signal(signal.SIGTERM)

        requeue: Any = signal.signal(signal.SIGUSR2, save_first)
        try:
            supervise(self.task, first)
        except Stopped as stop:
            if not notices:
                raise Failed(str(stop)) from None
            requeue(signal.SIGUSR2, None)

    def checkpoint(self) -> Any:
        """What submitit runs after a requeue."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)
