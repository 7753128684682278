"""Run each job of a sweep in fresh processes, so that no state leaks and a failure ends only its own job.

The sweep's own process joins no process group and starts no W&B run.
"""

import json
import logging
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from firth.config.trust import Trust
from firth.core.errors import FirthError, Stopped
from firth.core.signals import StopRequest, child_environment
from firth.runs.launch.hardware import Hardware, threads_for_each, visible_gpus
from firth.runs.launch.slurm import Submission
from firth.runs.sweep.folder import Job, Sweep

log = logging.getLogger(__name__)

_Running = subprocess.Popen[bytes] | Submission


def run_jobs(sweep: Sweep, trust_code: Trust, changes: Mapping[str, Any]) -> None:
    """Run the unfinished jobs, `jobs_at_once` at a time. A probe waits for the job that trains its model."""
    waiting, forwarded = sweep.unfinished(), False
    slots: dict[int, tuple[Job, _Running]] = {}
    new: Job | None = None
    with StopRequest() as stop:
        while True:
            for slot, (job, process) in list(slots.items()):
                if process.poll() is not None:
                    del slots[slot]
                    if sweep.jobs_at_once > 1 and not stop.signal:
                        output = job.log if job.log.exists() else job.folder.path
                        log.info("%s: %s", job.name, "finished" if job.result() else f"failed; see {output}")
            free = next((slot for slot in range(sweep.jobs_at_once) if slot not in slots), None)
            if stop.signal and not forwarded:
                forwarded = True
                for _, process in slots.values():
                    process.terminate()  # a job saves on SIGTERM, and gets Ctrl-C from the terminal itself
            elif (
                not stop.signal
                and free is not None
                and (new := new or next(waiting, None))
                and new.after not in [sweep.jobs.index(job) for job, _ in slots.values()]
            ):
                log.info("\nJob %d of %d: %s", sweep.jobs.index(new) + 1, sweep.length, new.name)
                try:
                    slots[free] = new, _start(sweep, new, free, trust_code, changes)
                except FirthError as error:
                    log.error("firth: %s", error)
                new = None
            elif slots:
                time.sleep(0.05)
            else:
                break
    if stop.signal:
        trust = ["--trust-code"] if any(job.folder.needs_trust() for job in sweep.jobs) else []
        command = shlex.join(["firth", "resume", str(sweep.path), *trust])
        raise Stopped(f"The sweep has stopped. To go on, run: {command}", stop.signal)


def _start(sweep: Sweep, job: Job, slot: int, trust_code: Trust, changes: Mapping[str, Any]) -> _Running:
    config = job.folder.read_config(changes)
    if config.get("launcher"):
        return Submission(job.folder, trust_code, changes)
    started_in = Path(sweep.marker["started_in"])
    path = job.folder.path if started_in == Path.cwd() else job.folder.path.absolute()  # the job prints it
    trust = ["--trust-code"] if trust_code is True else [f"--trust-class={name}" for name in trust_code or ()]
    command = [sys.executable, "-P", "-m", "firth", "resume", *trust, "--", str(path)]
    command += [f"hardware.{key}={json.dumps(value)}" for key, value in changes.items()]
    shared = sweep.jobs_at_once > 1
    share = share_of_machine(Hardware.of(config), slot, sweep.jobs_at_once) if shared else {}
    with job.log.open("ab") if shared else nullcontext(2) as output:  # 2 is stderr, for progress
        return subprocess.Popen(
            command,
            stdout=output,
            stderr=output,
            cwd=started_in if started_in.is_dir() else None,
            env=child_environment(**share),
        )


def share_of_machine(hardware: Hardware, slot: int, slots: int) -> dict[str, str]:
    """Return the environment variables that give a parallel job its own GPUs and its share of the cores."""
    gpus = visible_gpus() if hardware.accelerator in ("auto", "gpu") else []
    if hardware.accelerator == "gpu" and 0 < len(gpus) < slots * (hardware.devices or 1):
        raise FirthError(
            f"{len(gpus)} GPUs are too few for jobs_at_once={slots}. Lower it, or hardware.devices."
        )
    each = max(1, len(gpus) // slots)
    ranks = hardware.devices or (each if gpus else hardware.ranks_here())
    share = {"OMP_NUM_THREADS": str(threads_for_each(slots * ranks))}
    if gpus:
        first = slot * each % len(gpus)
        share["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[first : first + each])
    return share
