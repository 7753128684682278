"""Submit a run as a SLURM job through submitit, with the settings of Hydra's submitit launcher.

The job has one task on each node, which supervises that node's ranks. It resumes the run from its folder, so a
job that is requeued after a timeout or a pre-emption simply starts again.
"""

import logging
import math
import os
import signal
import subprocess
import sys
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from firth.config.trust import Trust
from firth.core.errors import Failed, FirthError, Stopped
from firth.core.extras import require
from firth.core.signals import StopRequest
from firth.io.atomic import write_text
from firth.runs.claiming import locked
from firth.runs.folder import RunFolder, commands_in
from firth.runs.launch.hardware import Hardware
from firth.runs.launch.placement import Placement
from firth.runs.launch.supervisor import on_this_machine, supervise

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_QUESTIONS = 30  # between queries to the scheduler
_COMMON = ("timeout_min", "cpus_per_task", "gpus_per_node", "mem_gb", "name", "stderr_to_stdout")


class Submission:
    """A submitted SLURM job. Like a `Popen`, it can be polled and terminated."""

    def __init__(self, folder: RunFolder, trust_code: Trust, changes: Mapping[str, Any]) -> None:
        with locked(folder.path):  # refuses a run that is still going
            pass
        self.folder, self.logs = folder, folder.path.absolute() / "slurm"
        self._polled_at, record = -math.inf, self.logs / "job_id"
        if record.exists() and _in_queue(earlier := record.read_text("ascii", "replace").strip()):
            raise FirthError(
                f"The run in {folder.path} is still in SLURM's queue as job {earlier}, and will go on."
            )
        config = folder.read_config(changes)
        hardware, settings = Hardware.of(config), dict(config["launcher"])
        if trust_code is False and (key := commands_in(settings)):
            raise FirthError(
                f"launcher.{key} in {folder.config} can run commands in the job. To allow that, add --trust-code."
            )
        cluster = settings["executor"]
        gpus = hardware.devices if hardware.accelerator == "gpu" and not settings.get("gres") else None
        settings["gpus_per_node"] = settings.get("gpus_per_node") or gpus
        task = {"folder": str(folder.path.absolute()), "trust_code": trust_code, "hardware": dict(changes)}
        try:
            self.job = executor_for(settings, self.logs, hardware.nodes).submit(_Node(task))
        except (RuntimeError, ValueError, NameError, OSError) as error:
            raise FirthError(f"Cannot submit {folder.path} to {cluster}: {error}") from error
        self._queued = cluster == "slurm"
        if self._queued:
            write_text(record, f"{self.job.job_id}\n")
        log.info("Submitted job %s. Its output goes to %s", self.job.job_id, self.logs)

    def poll(self) -> int | None:
        """Return the exit status, or None until the job ends. The run folder gives it, so no pickle is loaded."""
        done = self.job.done()
        if done and self.folder.result.exists():
            return 0
        if not self._queued:
            return 1 if done else None
        # Submitit takes a suspended job for done, and waits for a pre-empted one even if it is not requeued.
        if time.monotonic() - self._polled_at < _SECONDS_BETWEEN_QUESTIONS:
            return None
        self._polled_at = time.monotonic()
        ended = (done or self.job.state == "PREEMPTED") and not _in_queue(self.job.job_id)
        return int(not self.folder.result.exists()) if ended else None

    def terminate(self) -> None:
        if self.job.__class__.__name__ == "LocalJob":  # LocalJob.cancel would leave no time to save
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
                f"The job ended before its run did. Its output is in {self.logs}, and ends:\n{ending}\n"
                + self.folder.how_to_resume()
            )


def executor_for(launcher: Mapping[str, Any], logs: Path, nodes: int) -> Any:
    """Return submitit's executor for the `launcher` section of a config, with one task on each node."""
    submitit, settings = require("submitit", "slurm", "hardware=slurm"), dict(launcher)
    cluster = settings.pop("executor")
    retries = {f"{cluster}_max_num_timeout": settings.pop("max_num_timeout", 3)}
    named = {k if k in _COMMON else f"{cluster}_{k}": v for k, v in settings.items() if v is not None}
    executor = submitit.AutoExecutor(logs, cluster, **retries)
    executor.update_parameters(**named, nodes=nodes, tasks_per_node=1)
    return executor


def _in_queue(job_id: str) -> bool:
    """Return whether a job is waiting, running or suspended."""
    try:
        command = ["squeue", "--noheader", f"--jobs={job_id}", "--format=%i"]
        return bool(subprocess.run(command, capture_output=True, check=False).stdout.strip())
    except OSError:
        return False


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
            if not notices:  # an exception would make submitit record a failure, though SLURM may requeue it
                print("Stopped by SIGTERM. If SLURM requeues the job, it goes on by itself.", file=sys.stderr)
                raise SystemExit(stop.status) from None
            requeue(signal.SIGUSR2, None)

    def checkpoint(self) -> Any:
        """Return the task that submitit runs after a requeue."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)
