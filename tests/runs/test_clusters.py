"""What GPUs and SLURM do to a run, with stand-ins for them."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import submitit
import torch

from firth import FirthError
from firth.core.devices import send
from firth.runs.folder import RunFolder
from firth.runs.launch import slurm
from tests.runs.test_launch import command, saved_step
from tests.support import firth_command, firth_process, processes_of, python_process, result_of, wait_for

# Under NCCL, a hook of Lightning's waits at the exit for the other ranks.
FAULTY = """
import atexit, time, lightning
class Faulty(lightning.Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_rank == 1:
            atexit.register(time.sleep, 600)
            raise KeyError("on one rank")
"""


def quick(clusters):
    return ["train", "data=text", f"data.path={clusters}", "debug=fast", "run_dir=run"]


@pytest.mark.parametrize("launcher", ["firth", pytest.param("torchrun", marks=pytest.mark.matrix)])
def test_error_on_one_rank_ends_the_job_at_once(clusters, monkeypatch, launcher):
    Path("faulty.py").write_text(FAULTY)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    arguments = [*quick(clusters), "hardware=ddp_cpu", "callbacks.faulty._target_=faulty.Faulty"]
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    outcome = python_process(*torchrun * (launcher == "torchrun"), "-m", "firth", *arguments, timeout=300)
    assert outcome.status == 1
    assert "on one rank" in outcome.err


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_only_cuda_copies_without_blocking(kind):
    send(tensor := mock.Mock(), torch.device(kind))
    assert tensor.to.call_args.kwargs == {"non_blocking": kind == "cuda"}


def test_driver_that_is_too_old_is_named(clusters, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "driver is too old" in firth_command(*quick(clusters), "hardware=gpu").refusal()
    errors = firth_command(*quick(clusters), "model.engine=autograd").ok().err
    assert "driver is too old" in errors
    assert "Device: cpu (1 thread(s)). Precision: 32-true" in errors


@pytest.mark.matrix
def test_ranks_start_where_there_is_no_sigusr2(clusters, monkeypatch):
    Path("sitecustomize.py").write_text("import signal\ndel signal.SIGUSR2\n")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    firth_process(*quick(clusters), "hardware=ddp_cpu").ok()
    assert result_of(Path("run"))["steps"] == 4


@pytest.mark.matrix
def test_srun_with_only_a_number_of_tasks(clusters):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"NTASKS": 2, "STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 1, "NODELIST": "127.0.0.1", "JOB_ID": 7}
    tasks = [
        subprocess.Popen(
            [sys.executable, "-m", "firth", *quick(clusters)],
            env=os.environ
            | {f"SLURM_{name}": str(value) for name, value in (shared | {"PROCID": n, "LOCALID": n}).items()}
            | {"MASTER_PORT": str(port)},
        )
        for n in range(2)
    ]
    assert [task.wait(300) for task in tasks] == [0, 0]
    assert RunFolder(Path("run")).read_config()["hardware"]["devices"] == 2


@pytest.mark.matrix
def test_pre_emption_by_sigterm_saves_and_records_no_failure(clusters):
    arguments = [a for a in command(clusters, "xlnet") if a != "hardware=ddp_cpu"]
    with subprocess.Popen(
        [sys.executable, "-m", "firth", *arguments, "hydra/launcher=submitit_local"]
    ) as job:
        wait_for(lambda: job.poll() is not None or saved_step())
        for pid, variables in processes_of(os.environ["FIRTH_TEST"]).items():
            if "SUBMITIT_LOCAL_LOCALID" in variables:
                os.kill(pid, signal.SIGTERM)
    assert not list(Path("run/slurm").glob("*result.pkl"))
    assert "If SLURM requeues the job" in "".join(log.read_text() for log in Path("run/slurm").glob("*.err"))


def test_job_is_awaited_and_not_submitted_again_while_it_is_in_the_queue(monkeypatch):
    Path("squeue").write_text("#!/bin/sh\ncat queue\n")
    Path("squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    monkeypatch.setattr(slurm, "_SECONDS_BETWEEN_QUESTIONS", 0)
    job = SimpleNamespace(job_id="42", state="PENDING", done=lambda: job.state == "SUSPENDED")
    monkeypatch.setattr(submitit, "AutoExecutor", lambda *_, **__: mock.Mock(submit=lambda _: job))
    (folder := RunFolder(Path("run"))).write_config({"hardware": {}, "launcher": {"executor": "slurm"}})

    submission = slurm.Submission(folder, False, {})
    Path("queue").write_text("42\n")
    for job.state in ("PENDING", "SUSPENDED", "PREEMPTED"):
        assert submission.poll() is None
    with pytest.raises(FirthError, match="still in SLURM's queue as job 42"):
        slurm.Submission(folder, False, {})
    Path("queue").write_text("")
    assert submission.poll() == 1
