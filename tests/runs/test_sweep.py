import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from firth.runs.sweep import Sweep
from tests.support import firth_command, result_of


@pytest.fixture
def common(clusters):
    return ["data=text", f"data.path={clusters}", "model.subsample=0"]


def test_sweep_outlives_a_failed_job_and_ranks_the_rest(common):
    outcome = firth_command(
        "train", *common, "model.dim=16", "model.lr=0.00001,500,0.025", "run_dir=out", "-m"
    )
    assert outcome.status == 1
    assert [path.name for path in Path().iterdir()] == ["out"]
    assert [line.split() for line in outcome.out.splitlines()] == [
        ["Job", "val/nll", "Folder"],
        ["model.lr=0.025", f"{result_of(Path('out/2'))['val/nll']:.3f}", "out/2"],
        ["model.lr=1e-05", f"{result_of(Path('out/0'))['val/nll']:.3f}", "out/0"],
        ["model.lr=500", "failed", "out/1"],
    ]
    assert "Warning" not in outcome.err


def test_mistake_in_every_job_is_refused_at_once():
    assert "typo.txt" in firth_command("train", "-m", "seed=0,1", "data=text", "data.path=typo.txt").refusal()
    assert not list(Path().iterdir())


@pytest.mark.matrix
def test_stopped_sweep_goes_on_without_repeating_a_finished_job(common):
    command = ["train", "-m", *common, "trainer.max_epochs=1,150", "run_dir=out"]
    with subprocess.Popen([sys.executable, "-m", "firth", *command]) as sweep:
        while sweep.poll() is None and not Path("out/1/checkpoints").exists():
            time.sleep(0.02)
        sweep.terminate()
    assert sweep.returncode == 128 + signal.SIGTERM
    assert Path("out/1/checkpoints/last.ckpt").exists()
    assert not Path("out/1/result.json").exists()
    first = result_of(Path("out/0"))
    firth_command("resume", "out").ok()
    assert (result_of(Path("out/0")), result_of(Path("out/1"))["steps"]) == (first, 900)


@pytest.mark.parametrize(
    ("where", "folders"),
    [
        ("run_dir=a", ["a/0", "a/1"]),
        ("hydra.sweep.dir=b", ["b/0", "b/1"]),
        ("run_dir=c${seed}", ["c1", "c2"]),
    ],
)
def test_each_job_has_a_folder_that_is_never_reused(common, monkeypatch, where, folders):
    monkeypatch.setattr(Sweep, "run", lambda *_: None)
    firth_command("train", "-m", *common, "seed=1,2", where)
    assert ["seed: 2\n" in Path(folder, "config.yaml").read_text() for folder in folders] == [False, True]
    firth_command("train", "-m", *common, "seed=1,2", where).refusal()


@pytest.mark.parametrize(
    ("corpora", "baselines", "metric", "caveat"),
    [
        ("ab", (5, 5), None, "vocabularies"),
        ("aa", (5, 6), "val/nll", "different targets"),
        ("aa", (5, 6), "val/nl", "No job measured"),
        ("aa", (5, 6), None, None),
    ],
)
def test_incomparable_jobs_get_a_warning(corpora, baselines, metric, caveat):
    sweep = Sweep.plan([({"run_dir": "out"}, [])] * 2, None, metric)
    for job, corpus, baseline in zip(sweep.jobs, corpora, baselines, strict=True):
        job.folder.marker.write_text(json.dumps(job.folder.read_marker() | {"corpus": corpus}))
        job.folder.result.write_text(
            json.dumps({"val/nll": 3, "val/gap_nll": 4, "val/unigram_nll": baseline})
        )
    assert caveat in sweep.caveat() if caveat else sweep.caveat() is None
