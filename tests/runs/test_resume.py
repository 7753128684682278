import errno
import json
import os
import shutil
import signal
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import torch

from firth.runs import code
from firth.runs.claiming import locked
from firth.runs.folder import RunFolder
from firth.training.module import BaseModule
from tests.support import assert_same_run, firth_command, python_process

MODELS = {
    "fused": "model.dim=16 trainer.max_epochs=3",  # an epoch has 6 steps
    "threads": "model.dim=16 trainer.max_epochs=3 deterministic=true hardware.threads=3 model.merge_every=500 "
    "loader.batch_size=4096",
    "subwords": "model.dim=16 trainer.max_epochs=3 model.subwords=true",
    "autograd": "model=cbow model.engine=autograd model.dim=16 loader.batch_size=4096 trainer.max_steps=17 "
    "approximation=hierarchical_softmax approximation.tree=learned",
    "xlnet": "model=xlnet model.dim=16 model.mem_len=8 model.dropout=0.1 loader.seq_len=16 loader.batch_size=4 "
    "loader.val_tokens=64 trainer.max_steps=18 data.test_fraction=0.01",
    "rotary": "model=diffusion backbone=rotary backbone.kv_heads=2 tokenizer=word model.dim=16 model.mem_len=8 "
    "model.dropout=0.1 loader.seq_len=16 loader.batch_size=4 loader.val_tokens=64 trainer.max_steps=18",
}
# Sends itself a signal once a step has been taken, as a scheduler might at any time.
KILLED = """
import os, sys
from firth.cli.main import main
from firth.training.module import BaseModule
step, signal, *arguments = sys.argv[1:]
BaseModule.on_train_batch_end = lambda self, *_: self.global_step == int(step) and os.kill(os.getpid(), int(signal))
main(arguments)
"""


def command(corpus, name, run="run"):
    common = "train data=text hardware.threads=1 checkpoint.every_n_steps=5"
    return [*common.split(), f"data.path={corpus}", f"run_dir={run}", *MODELS[name].split()]


def stopped_at(step, monkeypatch, arguments, number=signal.SIGTERM):
    with monkeypatch.context() as patch:
        patch.setattr(
            BaseModule,
            "on_train_batch_end",
            lambda self, *_: self.global_step == step and os.kill(os.getpid(), number),
        )
        outcome = firth_command(*arguments)
    assert outcome.status == 128 + number
    assert f"saved at step {step}. To go on, run: firth resume" in outcome.err


def assert_same_as_uninterrupted(corpus, name):
    firth_command(*command(corpus, name, "whole")).ok()
    assert_same_run("run", "whole")


@pytest.mark.parametrize("name", MODELS)
def test_run_stopped_again_and_again_ends_as_an_uninterrupted_one(clusters, monkeypatch, name):
    stopped_at(3, monkeypatch, command(clusters, name))
    for step in (4, 6, 7, 12):  # among them the ends of epochs, and validations
        stopped_at(step, monkeypatch, ["resume", "run"], signal.SIGINT)
    firth_command("resume", "run").ok()
    assert_same_as_uninterrupted(clusters, name)


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["xlnet", "threads"])
def test_killed_run_ends_as_an_uninterrupted_one(clusters, name):
    assert python_process("-c", KILLED, 7, 9, *command(clusters, name)).status == -9
    assert python_process("-c", KILLED, 14, 9, "resume", "run").status == -9
    firth_command("resume", "run").ok()
    assert_same_as_uninterrupted(clusters, name)


@pytest.mark.parametrize(
    "lost", ["result.json", "result.json model checkpoints/last.ckpt", "result.json model checkpoints"]
)
@pytest.mark.parametrize("name", ["fused", pytest.param("xlnet", marks=pytest.mark.matrix)])
def test_run_that_died_before_its_first_save_or_after_its_last_is_completed(clusters, name, lost):
    firth_command(*command(clusters, name)).ok()
    for part in lost.split():
        Path("run", part).rename(Path(part).name)
    firth_command("resume", "run").ok()
    assert Path("run/checkpoints/last.ckpt").exists()
    assert_same_as_uninterrupted(clusters, name)


def test_full_disk_is_loud_and_keeps_the_last_checkpoint(clusters, monkeypatch):
    stopped_at(3, monkeypatch, command(clusters, "fused"))
    before = Path("run/checkpoints/last.ckpt").read_bytes()

    def fill_the_disk(checkpoint, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(torch, "save", fill_the_disk)
    assert "last.ckpt: No space left" in firth_command("resume", "run").refusal()
    assert [path.read_bytes() for path in Path("run/checkpoints").iterdir()] == [before]


def test_changed_corpus_is_refused(clusters, monkeypatch):
    corpus = Path(shutil.copy(clusters, "text"))
    stopped_at(3, monkeypatch, command(corpus, "fused"))
    corpus.write_text(corpus.read_text().replace("fruit1 ", "fruit2 ", 1))
    assert "corpus has changed" in firth_command("resume", "run").refusal()


def test_only_a_stopped_run_is_resumed(clusters, vectors_run, monkeypatch):
    assert "already finished" in firth_command("resume", vectors_run).ok().err
    assert "not the folder of a run" in firth_command("resume", ".").refusal()
    stopped_at(3, monkeypatch, command(clusters, "fused"))
    with locked(Path("run")):
        assert "still going" in firth_command("resume", "run").refusal()
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("firth.word2vec.SkipGram", "os.system"))
    assert "--trust-code" in firth_command("resume", "run").refusal()


def test_kill_during_a_save_keeps_the_last_checkpoint(clusters, monkeypatch):
    stopped_at(3, monkeypatch, command(clusters, "fused"))
    before = Path("run/checkpoints/last.ckpt").read_bytes()
    die = "import torch; torch.save = lambda _, file: (file.write(b'half'), file.flush(), os.kill(os.getpid(), 9))"
    assert (
        python_process("-c", KILLED.replace("main(a", die + "; main(a"), 0, 0, "resume", "run").status == -9
    )
    assert Path("run/checkpoints/last.ckpt").read_bytes() == before
    assert list(Path("run/checkpoints").glob(".*.partial"))
    firth_command("resume", "run").ok()
    assert not list(Path("run").rglob(".*.partial"))
    assert_same_as_uninterrupted(clusters, "fused")


def test_resume_changes_the_hardware_and_nothing_else(clusters, monkeypatch):
    stopped_at(3, monkeypatch, command(clusters, "xlnet"))
    config = Path("run/config.yaml").read_text()
    assert "only hardware" in firth_command("resume", "run", "model.lr=1").refusal()
    assert "hardware.cores is not" in firth_command("resume", "run", "hardware.cores=1").refusal()
    assert Path("run/config.yaml").read_text() == config
    assert RunFolder(Path("run")).read_config({"devices": 4})["hardware"]["threads"] is None
    firth_command("resume", "run", "hardware.threads=2").ok()
    assert Path("run/config.yaml").read_text() == config.replace("threads: 1", "threads: 2")


def test_run_records_its_code_and_a_resume_under_other_code_says_so(clusters, monkeypatch):
    package = Path(shutil.copytree(Path(code.__file__).parents[1] / "core", "fork/firth")).absolute()
    monkeypatch.setattr(code, "_PACKAGE", package)
    monkeypatch.setattr(code, "conf_folder", lambda: package)
    assert (code.current_code()["commit"], code.current_code()["dirty"]) == (None, None)
    Path("fork/.gitignore").write_text("__pycache__\n")
    for arguments in (
        "init",
        "add .",
        "-c user.name=a -c user.email=a@example.org -c commit.gpgsign=false commit -m a",
    ):
        subprocess.run(["git", "-C", "fork", *arguments.split()], check=True, capture_output=True)
    stopped_at(3, monkeypatch, command(clusters, "fused"))
    stopped_at(5, monkeypatch, ["resume", "run"])
    first = json.loads(Path("run/run.json").read_text())
    assert (first["code"]["torch"], len(first["code"]["commit"]), first["code"]["dirty"]) == (
        version("torch"),
        40,
        False,
    )
    assert "resumed_with" not in first
    (package / "errors.py").write_text("edited = True")
    assert "code has changed since this run stopped (source was" in firth_command("resume", "run").ok().err
    last = json.loads(Path("run/run.json").read_text())
    assert (last["code"], [own["dirty"] for own in last["resumed_with"]]) == (first["code"], [True])
