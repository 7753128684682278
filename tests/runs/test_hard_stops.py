"""No kill, full disk, damaged file or failing tracker loses a run, or changes it in silence."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from lightning.pytorch.loggers import CSVLogger

import firth
from firth.runs.claiming import claim
from firth.runs.folder import RunFolder
from firth.tracking import Tracker
from tests.runs.test_resume import assert_same_as_uninterrupted, command, stopped_at
from tests.support import (
    assert_same_run,
    firth_command,
    firth_process,
    processes_of,
    python_process,
    wait_for,
)


def zero(path):
    """Within the largest tensor."""
    with Path(path).open("rb+") as file:
        file.seek(file.read().index(b"/data/1") + 256)
        file.write(bytes(512))


def test_damaged_checkpoint_gives_way_to_an_older_one(clusters, monkeypatch):
    stopped_at(8, monkeypatch, command(clusters, "fused"))
    zero("run/checkpoints/last.ckpt")
    with pytest.raises(firth.FirthError, match="damaged"):
        firth.load("run/checkpoints/last.ckpt")
    assert "step 6" in firth_command("similar", "run", "fruit1").ok().err
    outcome = firth_command("resume", "run").ok()
    assert "last.ckpt is damaged" in outcome.err
    assert "Resuming from step 6" in outcome.err
    assert_same_as_uninterrupted(clusters, "fused")


def test_damaged_checkpoint_with_no_other_is_refused_and_kept(clusters, monkeypatch):
    stopped_at(3, monkeypatch, command(clusters, "fused"))
    zero(last := Path("run/checkpoints/last.ckpt"))
    assert "no other checkpoint" in firth_command("resume", "run").refusal()
    last.rename("aside")
    firth_command("resume", "run").ok()
    assert_same_as_uninterrupted(clusters, "fused")


def test_edited_config_is_refused_and_a_moved_corpus_is_not(clusters, monkeypatch):
    stopped_at(3, monkeypatch, command(shutil.copy(clusters, "before.txt"), "fused"))
    config = Path("run/config.yaml")
    text = config.read_text()
    for old, new in [("window: 5", "window: 2"), ("seed: 0", "seed: 1"), ("max_steps: null", "max_steps: 9")]:
        config.write_text(text.replace(old, new))
        message = firth_command("resume", "run").refusal()
        assert f"{old.replace(':', ' was')} and is {new[-1]}" in message
        assert "ckpt_path=run/checkpoints/last.ckpt" in message
    Path("before.txt").rename("after.txt")
    config.write_text(text.replace("before.txt", "after.txt").replace("every_n_steps: 5", "every_n_steps: 4"))
    firth_command("resume", "run").ok()
    assert_same_as_uninterrupted(clusters, "fused")


@pytest.mark.parametrize(
    ("sweep", "writes"),
    [(False, 0), (False, 1), *(pytest.param(True, n, marks=pytest.mark.matrix) for n in (3, 4))],
)
def test_folder_is_free_again_after_a_full_disk_at_the_start(clusters, monkeypatch, sweep, writes):
    arguments = [*command(clusters, "fused"), *(["-m", "seed=0,1"] if sweep else [])]
    firth_command(*command(clusters, "fused", "whole")).ok()  # the corpus is cached from here on
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in firth_command(*arguments).refusal()
    assert "firth train command again" in firth_command("resume", "run").refusal()
    firth_command(*arguments).ok()
    assert_same_run("run/0" if sweep else "run", "whole")


def test_folder_that_is_being_claimed_or_has_other_files_is_not_free(clusters):
    with claim(Path("run"), "other"):
        assert "another process" in firth_command(*command(clusters, "fused")).refusal()
    Path("run/notes.txt").touch()
    assert "in use" in firth_command(*command(clusters, "fused")).refusal()
    Path("mine").mkdir()
    Path("mine/config.yaml").touch()
    assert "in use" in firth_command(*command(clusters, "fused", "mine")).refusal()


def test_resume_writes_a_report_that_a_kill_left_out(vectors_run):
    folder = RunFolder(shutil.copytree(vectors_run, Path(vectors_run.name)))
    folder.report.unlink()
    firth_command("resume", folder.path).ok()
    assert "Map of the embeddings" in folder.report.read_text()


def fail(*_, **__):
    raise ConnectionError("the server is gone")


class BrokenTracker(Tracker):
    open = log = conclude = close = fail


class BrokenLogger(CSVLogger):
    log_hyperparams = log_metrics = save = finalize = fail


def test_failing_trackers_cost_one_warning_each(clusters, monkeypatch):
    loggers = [
        f"+logger.{kind.__name__}._target_={__name__}.{kind.__name__}"
        for kind in (BrokenTracker, BrokenLogger)
    ]
    stopped_at(3, monkeypatch, [*command(clusters, "fused"), *loggers])
    assert RunFolder(Path("run")).how_to_resume().endswith("firth resume run --trust-code")
    assert firth_command("resume", "--trust-code", "run").ok().err.count("the server is gone") == 2
    assert_same_as_uninterrupted(clusters, "fused")


def started(arguments):
    return subprocess.Popen([sys.executable, "-m", "firth", *arguments], stderr=subprocess.PIPE, text=True)


@pytest.mark.matrix
def test_sigterm_to_every_process_of_a_job_with_wandb_saves(clusters):
    arguments = [*command(clusters, "fused"), "logger=wandb", "trainer.max_epochs=1000000"]
    with started([*arguments, "checkpoint.every_n_steps=null", "trainer.log_every_n_steps=1"]) as job:
        wait_for(Path("run/metrics.csv").exists)
        for process in processes_of(os.environ["FIRTH_TEST"]).keys() - {job.pid}:
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGTERM)
        wait_for(lambda: processes_of(os.environ["FIRTH_TEST"]).keys() <= {job.pid})
        job.terminate()
        try:
            assert "Stopped and saved" in job.communicate(timeout=120)[1]
        finally:
            job.kill()
    assert job.returncode == 128 + signal.SIGTERM
    assert len(firth.load("run/checkpoints/last.ckpt")) == 50


def test_output_to_a_full_disk_is_one_message(vectors_run):
    script = (
        "import os; os.dup2(os.open('/dev/full', os.O_WRONLY), 1); from firth.cli.main import main; main()"
    )
    assert "No space left" in python_process("-c", script, "similar", vectors_run, "fruit1").refusal()


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["fused", "xlnet"])
def test_kill_at_any_moment(clusters, name):
    """Nothing is written during the imports, so most of the 30 moments count from when the folder appears."""
    firth_process(*command(clusters, name, "warm")).ok()
    began = time.monotonic()
    with started(command(clusters, name, "whole")) as job:
        wait_for(Path("whole").exists)
        start_up = time.monotonic() - began
        job.communicate()
    rest, draws, states = time.monotonic() - began - start_up, random.Random(0), set()
    for moment in range(30):
        run, arguments = Path(str(moment)), command(clusters, name, str(moment))
        with started(arguments) as job:
            if moment < 3:
                time.sleep(start_up * (moment + draws.random()) / 3)
            else:
                while not run.exists() and job.poll() is None:
                    time.sleep(0.0005)
                time.sleep(rest * ((moment - 3 + draws.random()) / 27) ** 2)
            job.kill()
        states.add(tuple((run / part).exists() for part in ("run.json", "checkpoints", "result.json")))
        if firth_command("resume", run).status:
            firth_command(*arguments).ok()
        assert_same_run(run, "whole")
        assert (run / "report.html").exists()
    assert len(states) >= 3
