import json
import math
import signal
import statistics
import subprocess
import sys
import time
from operator import length_hint
from pathlib import Path
from types import SimpleNamespace

import pytest

from firth import FirthError
from firth.config.compose import Planned
from firth.runs import read_runs
from firth.runs.launch.hardware import Hardware
from firth.runs.sweep.folder import Sweep
from firth.runs.sweep.jobs import share_of_machine
from tests.support import firth_command, result_of, write_labelled


@pytest.fixture
def common(clusters):
    return ["data=text", f"data.path={clusters}", "model.subsample=0"]


@pytest.mark.matrix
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
    command = ["train", "-m", *common, "trainer.max_epochs=1,30", "run_dir=out"]
    with subprocess.Popen([sys.executable, "-m", "firth", *command]) as sweep:
        while sweep.poll() is None and not Path("out/1/checkpoints").exists():
            time.sleep(0.02)
        sweep.terminate()
    assert sweep.returncode == 128 + signal.SIGTERM
    assert Path("out/1/checkpoints/last.ckpt").exists()
    assert not Path("out/1/result.json").exists()
    first = result_of(Path("out/0"))
    firth_command("resume", "out").ok()
    assert (result_of(Path("out/0")), result_of(Path("out/1"))["steps"]) == (first, 180)


@pytest.mark.parametrize(
    ("where", "folders"),
    [
        ("run_dir=a", ["a/0", "a/1"]),
        ("hydra.sweep.dir=b", ["b/0", "b/1"]),
        ("run_dir=c${seed}", ["c1", "c2"]),
    ],
)
def test_each_job_has_a_folder_that_is_never_reused(common, monkeypatch, where, folders):
    monkeypatch.setattr("firth.cli.resume.run_jobs", lambda *_: None)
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
    sweep = Sweep.plan([Planned({"run_dir": "out"}, [])] * 2, None, metric)
    for job, corpus, baseline in zip(sweep.jobs, corpora, baselines, strict=True):
        job.folder.marker.write_text(json.dumps(job.folder.read_marker() | {"corpus": corpus}))
        job.folder.result.write_text(
            json.dumps({"val/nll": 3, "val/gap_nll": 4, "val/unigram_nll": baseline})
        )
    assert caveat in sweep.caveat() if caveat else sweep.caveat() is None


@pytest.mark.matrix
def test_jobs_run_side_by_side_and_keep_their_own_logs(common):
    outcome = firth_command("train", "sweep=seeds", *common, "jobs_at_once=2", "run_dir=out").ok()
    events = [line.split(":")[0] for line in outcome.err.splitlines() if line]
    assert events[:2] == ["Job 1 of 3", "Job 2 of 3"]
    assert events[2] in ("seed=0", "seed=1")
    assert all(f"Run folder: out/{job}\n" in Path(f"out/{job}/log.txt").read_text() for job in range(3))


def test_each_slot_has_its_own_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,5,3,1")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    shares = [share_of_machine(Hardware("gpu", None), slot, 2)["CUDA_VISIBLE_DEVICES"] for slot in range(2)]
    assert shares == ["7,5", "3,1"]
    with pytest.raises(FirthError, match="too few"):
        share_of_machine(Hardware("gpu", 2), 0, 3)


def test_grid_recipe_gives_way_to_the_command_line(common, monkeypatch):
    monkeypatch.setattr("firth.cli.resume.run_jobs", lambda *_: None)
    firth_command("train", "sweep=grid", *common, "model.dim=8", "run_dir=out")
    configs = [job.folder.read_config() for job in Sweep(Path("out")).jobs]
    assert [(c["model"]["dim"], c["approximation"]["_target_"][20:24]) for c in configs] == [
        (8, "Nega"),
        (8, "Hier"),
    ]


@pytest.mark.parametrize(("metric", "sign"), [("val/nll", 1), ("val/accuracy", -1)])
@pytest.mark.matrix
def test_search_closes_in_on_the_best_value_across_resumes(common, monkeypatch, metric, sign):
    monkeypatch.setattr("firth.cli.resume.run_jobs", lambda *_: None)
    monkeypatch.setattr(Sweep, "caveat", lambda _: None)
    firth_command(
        "train",
        "sweep=optuna",
        "search.trials=30",
        *common,
        "model.dim=8",
        f"rank_by={metric}",
        "run_dir=out",
    )
    misses = []
    while job := next(Sweep(Path("out")).unfinished(), None):
        model = job.folder.read_config()["model"]
        assert model["dim"] == 8
        misses.append(abs(math.log10(model["lr"] / 0.01)))
        job.folder.result.write_text(json.dumps({metric: sign * misses[-1]}))
    assert len(set(misses)) == 30
    assert statistics.median(misses[10:]) < 0.4  # at random it would be 0.75


@pytest.mark.matrix
def test_search_runs_its_trials(common):
    table = firth_command("train", "sweep=optuna", "search.trials=2", *common, "run_dir=out").ok().out
    assert table.count("model.lr=") == 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("+search.space.model.layers=[1,2]", "model.layers"),
        ("search.space.model.lr.low=5", "search.space.model.lr"),
        ("-m seed=0,1", "also be a grid"),
    ],
)
def test_mistake_in_a_search_is_refused(common, settings, cause):
    assert cause in firth_command("train", "sweep=optuna", *common, *settings.split()).refusal()
    assert not list(Path().iterdir())


def test_grids_add_up_and_may_have_keys_of_their_own(common, monkeypatch):
    monkeypatch.setattr("firth.cli.resume.run_jobs", lambda *_: None)
    grids = '+grids={a:"model=cbow model.input_gradient=divided,undivided",b:"model=xlnet permutation.k=2"}'
    firth_command("train", "-m", grids, *common[:2], "seed=1,2", "run_dir=out", "--config-dir", ".")
    configs = [job.folder.read_config() for job in Sweep(Path("out")).jobs]
    assert sorted(
        (c["model"].get("input_gradient") or c["permutation"]["k"] * "k", c["seed"]) for c in configs
    ) == [(own, seed) for own in ("divided", "kk", "undivided") for seed in (1, 2)]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["experiment=ablations", "permutation.k=4"], "'~grids.k'"),
        (["-m", "grids=[a]"], "grids needs"),
        (["-m", "+grids={a:3}"], "grids.a must be"),
        (["-m", 'probe="data=\'eras"'], "probe must be"),
        (["-m", "probe='data=eras model.pooling=top'"], "model.pooling"),
        (["-m", "probe='data=eras seed=3'"], "takes seed from"),
        (["-m", "probe='data=eras sweep=seeds'"], "takes seed from"),
        (["-m", "probe='data=eras hardware.threads=1'"], "takes hardware.threads from"),
        (["-m", "probe='data=eras init_from=other'"], "takes init_from from"),
        (["probe='data=eras'"], "applies to a sweep"),
        (["sweep=optuna", "probe='data=eras'"], "search cannot have"),
    ],
)
def test_mistake_in_grids_or_a_probe_is_refused(settings, cause):
    assert cause in firth_command("train", *settings).refusal()
    assert not list(Path().iterdir())


def test_probes_wait_for_their_own_models_and_group_by_seed(common, monkeypatch):
    started = []

    def start(sweep, job, *_):
        """A job that ends only once the scheduler has had time to start others."""
        started.append((job.name, [other.name for other in sweep.jobs if other.result()]))
        polls = iter([None] * (3 if job.after is None else 0))
        return SimpleNamespace(
            poll=lambda: (
                next(polls, 0) if length_hint(polls) else firth_command("resume", job.folder.path).status
            )
        )

    monkeypatch.setattr("firth.runs.sweep.jobs._start", start)
    Path("mine/data").mkdir(parents=True)
    Path("mine/data/own.yaml").write_text(
        f"defaults: [labelled, _self_]\npath: {write_labelled(Path('labels.csv'))}"
    )
    settings = ["model.dim=8", "seed=1,2", "probe='data=own'", "jobs_at_once=4", "run_dir=out"]
    outcome = firth_command("train", "-m", *common, *settings, "--config-dir", "mine").ok()
    tables = [[line.split() for line in table.splitlines()] for table in outcome.out.split("\n\n")]
    assert [(rows[0][1], sorted(row[-1] for row in rows[1:])) for rows in tables] == [
        ("val/nll", ["out/0", "out/1"]),
        ("val/accuracy", ["out/2", "out/3"]),
    ]
    assert [name for name, _ in started] == ["seed=1", "seed=2", "seed=1 probe", "seed=2 probe"]
    assert all(name.removesuffix(" probe") in done for name, done in started[2:])
    _, probes = read_runs("out")
    assert (probes.name, probes.score("val/accuracy").runs) == ("probe", 2)
    configs = [record.folder.read_config() for record in probes.records]
    assert [(c["seed"], Path(c["init_from"])) for c in configs] == [
        (n + 1, Path(f"out/{n}").resolve()) for n in (0, 1)
    ]


def test_job_that_has_not_started_is_grouped_with_its_other_seeds(common, monkeypatch):
    monkeypatch.setattr("firth.cli.resume.run_jobs", lambda *_: firth_command("resume", "out/0").ok())
    firth_command("train", "-m", *common, "seed=1,2", "run_dir=out")
    (group,) = read_runs("out")
    assert [(own.settings["seed"], bool(own.result)) for own in group.records] == [(1, True), (2, False)]
