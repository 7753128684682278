"""Runs on several ranks, started as users start them."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from firth.runs.folder import RunFolder
from tests.support import assert_same_run, firth_command, history_of, processes_of, result_of, wait_for

MODELS = {
    "xlnet": "model=xlnet model.dim=16 model.mem_len=8 model.dropout=0.1 loader.seq_len=16 loader.batch_size=5 "
    "loader.val_tokens=64 data.test_fraction=0.01 trainer.log_every_n_steps=7",
    "word2vec": "model.dim=16 deterministic=true hardware.threads=2 loader.batch_size=1000 model.merge_every=100",
}
STEPS = 120


def command(corpus, name, run="run"):
    common = f"train data=text hardware=ddp_cpu checkpoint.every_n_steps=10 trainer.max_steps={STEPS}"
    return [*common.split(), f"data.path={corpus}", f"run_dir={run}", *MODELS[name].split()]


def saved_step(run="run"):
    path = RunFolder(Path(run)).last_checkpoint
    return torch.load(path, weights_only=True)["global_step"] if path.exists() else 0


@contextmanager
def training(*arguments):
    """A command that has got as far as a new checkpoint, with the process id of each of its ranks."""
    before, marker = saved_step(), os.environ["FIRTH_TEST"]
    with subprocess.Popen(
        [sys.executable, "-m", "firth", *arguments], stderr=subprocess.PIPE, text=True
    ) as job:
        wait_for(lambda: job.poll() is not None or saved_step() > before)
        assert job.poll() is None, job.stderr.read()
        yield job, {int(env["RANK"]): pid for pid, env in processes_of(marker).items() if "RANK" in env}
    wait_for(lambda: not processes_of(marker), 30)
    assert before < saved_step() < STEPS


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["xlnet", pytest.param("word2vec", marks=pytest.mark.matrix)])
def test_two_ranks_killed_and_stopped_end_as_uninterrupted_ones(clusters, name):
    with training(*command(clusters, name)) as (job, ranks):
        os.kill(ranks[1], signal.SIGKILL)
        errors = job.communicate(timeout=60)[1]
    assert job.returncode == 1
    assert errors.endswith("firth: Rank 1 died: Killed.\nTo go on, run: firth resume run\n")
    assert "Traceback" not in errors

    with training("resume", "run") as (job, ranks):
        os.kill(ranks[1], signal.SIGTERM)  # the other must hear of it
        errors = job.communicate(timeout=60)[1]
    assert job.returncode == 128 + signal.SIGTERM
    assert errors.count(f"saved at step {saved_step()}.") == 1

    firth_command("resume", "run").ok()
    firth_command(*command(clusters, name, "whole")).ok()
    assert_same_run("run", "whole")


@pytest.mark.matrix
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_ranks_save_when_their_supervisor_ends_and_one_process_can_go_on(clusters, number):
    with training(*command(clusters, "xlnet")) as (job, _):
        job.send_signal(number)
        job.communicate(timeout=60)
    assert (
        "from 2 to 1, so this resume is not exact"
        in firth_command("resume", "run", "hardware.devices=1").ok().err
    )
    steps = [row["step"] for row in history_of(Path("run")) if "train/loss" in row]
    assert steps == [*range(7, STEPS, 7), STEPS]


@pytest.mark.matrix
def test_hung_rank_ends_the_job(clusters):
    with training(*command(clusters, "xlnet"), "hardware.timeout=20") as (job, ranks):
        os.kill(ranks[1], signal.SIGSTOP)
        errors = job.communicate(timeout=120)[1]
    assert job.returncode == 1
    assert any(words in errors for words in ("Timed out", "Application timeout"))


@pytest.mark.matrix
def test_mistake_on_every_rank_is_one_message(clusters, capfd):
    refusal = firth_command(*command(clusters, "xlnet"), "loader.batch_size=1").refusal()
    assert "1 row(s) for all 2 ranks" in refusal
    assert "loader.batch_size" in refusal
    assert not Path("run").exists()
    assert "diverged" in firth_command(*command(clusters, "word2vec"), "model.lr=500").refusal()
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.matrix
def test_two_torchrun_nodes_train_together(clusters):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    nodes = [
        subprocess.Popen(
            [
                *torchrun,
                f"--master-port={port}",
                f"--node-rank={node}",
                "-m",
                "firth",
                *command(clusters, "word2vec"),
            ],
            stdout=subprocess.PIPE,
            text=True,
        )
        for node in range(2)
    ]
    assert ["Trained for" in node.communicate(timeout=300)[0] for node in nodes] == [True, False]
    assert [node.returncode for node in nodes] == [0, 0]
    assert RunFolder(Path("run")).read_config()["hardware"]["nodes"] == 2
    firth_command(*command(clusters, "word2vec", "one_node")).ok()
    assert_same_run("run", "one_node")


@pytest.mark.matrix
def test_submitit_job_saves_on_notice_and_is_requeued(clusters):
    slurm = [
        "hardware=slurm",
        "hydra/launcher=submitit_local",
        "hardware.accelerator=cpu",
        "hardware.devices=2",
    ]
    arguments = [a for a in command(clusters, "xlnet") if a != "hardware=ddp_cpu"] + slurm
    with subprocess.Popen([sys.executable, "-m", "firth", *arguments]) as job:
        wait_for(lambda: job.poll() is not None or saved_step())
        for pid, variables in processes_of(os.environ["FIRTH_TEST"]).items():
            if "SUBMITIT_LOCAL_LOCALID" in variables:  # as SLURM does, to the task and its children
                os.kill(pid, signal.SIGUSR2)
    assert job.returncode == 0
    assert "Resuming from step" in "".join(log.read_text() for log in Path("run/slurm").glob("*.err"))
    firth_command(*command(clusters, "xlnet", "whole")).ok()
    assert_same_run("run", "whole")


@pytest.mark.parametrize("jobs", ["seed=1", pytest.param("seed=1,2", marks=pytest.mark.matrix)])
@pytest.mark.matrix
def test_sweep_goes_through_submitit(clusters, jobs):
    settings = ["data=text", f"data.path={clusters}", "debug=fast", "run_dir=out", jobs]
    firth_command(
        "train", "-m", "hydra/launcher=submitit_local", "hydra.launcher.timeout_min=5", *settings
    ).ok()
    for number in range(jobs.count(",") + 1):
        assert result_of(Path(f"out/{number}"))["steps"] == 4
        assert "Training SkipGram" in next(Path(f"out/{number}/slurm").glob("*.err")).read_text()


@pytest.mark.matrix
def test_slurm_is_asked_for_the_hardware(clusters, monkeypatch):
    for name in ("sbatch", "srun"):
        Path(name).write_text('#!/bin/sh\ncp "$1" script\necho "no such partition" >&2\nexit 1\n')
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    settings = ["hardware=slurm", "hardware.nodes=2", "hardware.devices=8", "hydra.launcher.partition=long"]
    assert "no such partition" in firth_command("train", "model=xlnet", *settings).refusal()
    wanted = ("nodes=2", "gpus-per-node=8", "ntasks-per-node=1", "partition=long", "signal=USR2@120")
    assert {f"#SBATCH --{option}" for option in wanted} <= set(Path("script").read_text().splitlines())


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU is present")
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("hardware=ddp", "finds none"),
        ("hardware=ddp_cpu hardware.nodes=2", "needs torchrun"),
        ("jobs_at_once=2", "applies to a sweep"),
        ("model.engine=autograd model.merge_every=100", "fused engine"),
        ("hardware=slurm hydra.launcher.nodes=2", "hardware.nodes"),
    ],
)
def test_absent_hardware_is_refused(clusters, settings, cause):
    assert cause in firth_command("train", "data=text", f"data.path={clusters}", *settings.split()).refusal()
    assert not list(Path().iterdir())
