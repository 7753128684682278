"""Every file in conf/ composes, and its classes accept what it says."""

import json
from pathlib import Path

import pytest

from benchmarks.experiments import summarise
from firth.config.trust import conf_folder
from firth.corpus import CharTokenizer
from firth.runs import read_runs
from firth.runs.builder import Experiment
from firth.runs.planning import plan
from tests.published.tiny import saved
from tests.support import firth_command, write_labelled

OPTIONS = sorted(f"{path.parent.name}={path.stem}" for path in conf_folder().glob("*/*.yaml"))
CLASSIFIER, TEXT = "model=classifier init_from=model", "data.path=labels.csv"
NEEDS = {  # of an option, or of a whole group
    "data=eras": CLASSIFIER,
    "data=huggingface": "data.path=.",
    "data=labelled": f"{CLASSIFIER} {TEXT}",
    "data=text": TEXT,
    "experiment=ptb": TEXT,
    "experiment=xlnet_base": TEXT,
    "model=classifier": "data=eras init_from=model",
    "model=tagger": f"{TEXT} init_from=model",
    "model=qa": f"{TEXT} init_from=model",
    "backbone": "model=xlnet",
    "backbone=huggingface": "model=masked init_from=bert",
    "experiment=conversion": "init_from=bert",
    "experiment=continuation": "init_from=llama",
    "data=tokens": "model=causal data.path=labels.csv tokenizer=pretrained tokenizer.name=tokenizer.json",
    "data=mixture": "+data.sources.a.path=labels.csv",
    "permutation": "model=xlnet",
    "size": "model=xlnet",
    "tokenizer": "model=xlnet",
    "tokenizer=pretrained": "model=xlnet tokenizer.name=tokenizer.json",
}
JOBS = {"approximations": 18, "trees": 6, "objectives": 4, "ablations": 7}  # for each seed
MANY_JOBS = [
    f"experiment={name}" for name in (*JOBS, "approximations_quick", "ablations_quick", "likelihoods")
]


def jobs_of(*overrides):
    return plan(list(overrides))[0]


@pytest.mark.parametrize(
    "option",
    [
        pytest.param(option, marks=[pytest.mark.matrix] * (option in MANY_JOBS))
        for option in OPTIONS
        if not option.startswith(("family=", "warm_start="))
        and not option.endswith("=inherited")  # see below
    ],
)
def test_option_composes_into_runs_that_pass_their_checks(option):
    write_labelled(Path("labels.csv"))
    (tokenizer := CharTokenizer()).fit(["abc"])
    tokenizer.save(Path())
    Path("bert").symlink_to(saved("bert"))
    Path("llama").symlink_to(saved("llama"))
    jobs = jobs_of(option, *NEEDS.get(option, NEEDS.get(option.partition("=")[0], "")).split())
    for job in jobs:
        Experiment(job.config, trust_code=False)
    assert len({json.dumps(job.config) for job in jobs}) == len(jobs) > 0
    group, _, name = option.partition("=")
    if group == "experiment" and (each := JOBS.get(name.removesuffix("_quick"))):
        assert sorted(job.config["seed"] for job in jobs) == sorted(
            [0, 1, 2][: 1 if "quick" in name else 3] * each
        )


def test_base_recipe_has_the_settings_of_the_paper():
    ((config, *_),) = jobs_of("experiment=xlnet_base", "data.path=text")
    model, loader = config["model"], config["loader"]
    assert [model[key] for key in ("layers", "dim", "heads", "mem_len", "init")] == [
        12,
        768,
        12,
        384,
        "paper",
    ]
    assert [loader[key] for key in ("batch_size", "seq_len", "reuse_len")] == [256, 512, 256]
    assert (config["hardware"]["accelerator"], config["hardware"]["devices"]) == ("gpu", 8)


@pytest.mark.matrix
@pytest.mark.parametrize("name", JOBS)
def test_experiment_runs_and_gives_its_tables(name, monkeypatch, capsys):
    """Its jobs run in this process, and for a few steps."""
    monkeypatch.setattr(
        "firth.cli.resume.run_jobs",
        lambda sweep, *_: [firth_command("resume", job.folder.path).ok() for job in sweep.jobs],
    )
    smaller = ["trainer.max_steps=2", "loader.val_tokens=256", "run_dir=out"]
    smaller += ["probe='data=eras data.sentences=12 trainer.max_steps=2'"] * (name == "objectives")
    firth_command("train", "-m", f"experiment={name}_quick", *smaller).ok()
    assert len(read_runs("out")) == JOBS[name] * (1 + (name == "objectives"))
    summarise(name, Path("out"), Path("chart.svg"))
    assert capsys.readouterr().out.count("\n| ") > JOBS[name]
    assert Path("chart.svg").read_text().count('<g id="axes_') > 1
