"""The config says what runs: Python fills in its nulls, and changes nothing else."""

import inspect
import pkgutil
from pathlib import Path

import pytest
import yaml

import firth
from firth.config.settings import parameters
from firth.runs.planning import plan
from tests.published.tasks import TASKS, arguments_for
from tests.published.tiny import saved
from tests.support import firth_command, history_of, python_process

QUICK = "trainer.max_steps=2 run_dir=run"
OWN_BATCH = ("model=qa", "batch_size")  # its rows are long, and it shares its DataModule with the other tasks
TRANSFORMERS = ["xlnet", "causal", "masked", "mpnet", "diffusion"]
SMALL = "tokenizer=word model.dim=16 loader.seq_len=16 loader.batch_size=4 loader.val_tokens=64"


def stated(config, name=""):
    for key, value in config.items():
        if isinstance(value, dict):
            yield from stated(value, f"{name}{key}.")
        elif value not in (None, "auto") and not key.endswith(
            "path"
        ):  # a path becomes a list of absolute ones
            yield name + key, value


def assert_printed_is_stored(*arguments):
    arguments = [*arguments, *QUICK.split()]
    printed = yaml.safe_load(firth_command("train", *arguments, "--cfg", "job", "--resolve").ok().out)
    assert not Path("run").exists()
    firth_command("train", *arguments).ok()
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    assert printed == stored
    composed = plan(list(map(str, arguments))).jobs[0].config
    found = dict(stated(stored))
    assert {key: (value, found.get(key)) for key, value in stated(composed) if found.get(key) != value} == {}
    return stored


@pytest.mark.parametrize("goes_on", [False, True], ids=["new", "init_from"])
@pytest.mark.parametrize("model", ["skipgram", "cbow", *TRANSFORMERS])
def test_printed_config_is_the_stored_one(request, clusters, model, goes_on):
    arguments = [f"model={model}", "data=text", f"data.path={clusters}"]
    if goes_on:
        source = request.getfixturevalue("xlnet_run" if model in TRANSFORMERS else "vectors_run")
        arguments.append(f"init_from={source}")
    elif model in TRANSFORMERS:
        arguments += SMALL.split()
    stored = assert_printed_is_stored(*arguments)
    if model in TRANSFORMERS:
        assert stored["optimizer"]["_target_"].endswith("AdamW" if goes_on else "Muon")
        assert stored["model"]["dim"] == (32 if goes_on else 16)


def test_printed_config_is_the_stored_one_for_a_pretrained_network(clusters):
    assert_printed_is_stored(
        "model=masked", f"init_from={saved('bert')}", "data=text", f"data.path={clusters}"
    )


@pytest.mark.parametrize("task", TASKS)
def test_printed_config_is_the_stored_one_for_a_task(task):
    assert_printed_is_stored(*arguments_for(task, saved("bert"), rows=40))


def test_printed_setting_of_continued_pretraining_can_be_overridden(xlnet_run):
    common = ["model=xlnet", f"init_from={xlnet_run}"]
    assert "momentum" not in plan(common).jobs[0].config["optimizer"]
    assert (
        plan([*common, "optimizer=muon", "optimizer.momentum=0.5"]).jobs[0].config["optimizer"]["momentum"]
        == 0.5
    )


def test_own_config_name_wins_over_what_is_inherited(xlnet_run):
    Path("mine").mkdir()
    Path("mine/own.yaml").write_text(
        "defaults: [config, {override /model: xlnet}, _self_]\nloader: {seq_len: 12}\nmodel: {dropout: 0.3}"
    )
    (job,) = plan(["--config-dir=mine", "--config-name=own", f"init_from={xlnet_run}"]).jobs
    assert (job.config["loader"]["seq_len"], job.config["model"]["dropout"]) == (12, 0.3)
    assert job.config["model"]["dim"] == 32


def test_parameters_of_hydras_sweeper_are_swept(xlnet_run):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/own.yaml").write_text(
        "# @package _global_\nhydra: {sweeper: {params: {model: 'xlnet,causal', loader.seq_len: '8,12'}}}"
    )
    jobs = plan(["-m", "--config-dir=mine", "experiment=own", f"init_from={xlnet_run}"]).jobs
    found = [
        (job.config["model"]["_target_"].rpartition(".")[2], job.config["loader"]["seq_len"]) for job in jobs
    ]
    assert found == [("XLNet", 8), ("XLNet", 12), ("Causal", 8), ("Causal", 12)]


@pytest.mark.parametrize(
    "choice",
    [
        *(f"model={name}" for name in ["skipgram", "cbow", *TRANSFORMERS]),
        *(f"model={name} data.path=a.csv" for name in ("classifier", "tagger", "qa")),
        *(f"approximation={name}" for name in ("softmax", "hierarchical_softmax")),
        *(f"model=xlnet permutation={name}" for name in ("uniform", "blockwise")),
        *(f"model=xlnet tokenizer={name}" for name in ("bpe", "char")),
        "model=xlnet backbone=rotary",
        "tokenizer=whitespace",
        "data=text data.path=a.txt",
    ],
)
def test_constructors_have_the_defaults_of_the_yaml(choice):
    config, compared = plan(choice.split()).jobs[0].config, 0
    for name, node in config.items():
        if not (isinstance(node, dict) and str(node.get("_target_")).startswith("firth.")):
            continue
        kind = pkgutil.resolve_name(node["_target_"])
        defaults = {key: own.default for key, own in inspect.signature(kind).parameters.items()} | parameters(
            kind
        )
        for key, value in node.items():
            default = defaults.get(key, inspect.Parameter.empty)
            if default is not inspect.Parameter.empty and key != "path" and (choice[:8], key) != OWN_BATCH:
                assert (list(default) if isinstance(default, tuple) else default) == value, f"{name}.{key}"
                compared += 1
    assert compared > 8


@pytest.mark.parametrize("model", ["skipgram", "xlnet"])
def test_default_parts_of_a_model_are_those_of_the_yaml(model):
    config = plan([f"model={model}"]).jobs[0].config
    made = pkgutil.resolve_name(config["model"]["_target_"])()
    for part in {"approximation", "backbone", "permutation", "optimizer"} & config.keys():
        kind = pkgutil.resolve_name(config[part]["_target_"])
        assert kind in (getattr(made, part), type(getattr(made, part)))


@pytest.mark.parametrize(
    "settings",
    [
        *(f"model={name} {SMALL}" for name in TRANSFORMERS),
        f"model=xlnet {SMALL} approximation=negative_sampling",
        "model=skipgram model.engine=autograd model.dim=16",
        "model=cbow model.engine=autograd model.dim=16 model.subwords=true model.buckets=99",
        "model=skipgram model.engine=autograd model.dim=16 approximation=softmax",
        "model=cbow model.engine=autograd model.dim=16 approximation=hierarchical_softmax "
        "approximation.tree=huffman",
    ],
)
def test_fast_false_gives_the_same_losses(clusters, monkeypatch, settings):
    histories = []
    for fast in ("true", "false"):
        monkeypatch.setenv(
            "FIRTH_CACHE", str(Path(f"cache-{fast}").absolute())
        )  # so that each counts the words
        common = f"data=text data.path={clusters} trainer.max_steps=6 fast={fast} run_dir={fast}.run"
        firth_command("train", *settings.split(), *common.split()).ok()
        histories.append(history_of(Path(f"{fast}.run")))
    for with_kernels, plain in zip(*histories, strict=True):
        timeless = {name: value for name, value in plain.items() if "second" not in name}
        assert {name: with_kernels[name] for name in timeless} == pytest.approx(timeless, rel=1e-3, abs=1e-6)
    assert len(histories[0]) == 6


@pytest.mark.matrix
def test_fast_false_imports_no_kernel(clusters):
    program = f"""
import sys, firth
from pathlib import Path
text = Path({str(clusters)!r})
firth.train(text, "trainer.max_steps=2", fast=False, dim=8).similar("tool1")
firth.train(text, "trainer.max_steps=2", *{SMALL.split()}, model="xlnet", fast=False).generate("tool1", 3)
print([name for name in sys.modules if name.startswith(("firth.fast", "numba"))])
"""
    assert python_process("-c", program).ok().out.splitlines()[-1] == "[]"


def test_python_and_the_command_line_give_the_same_config(clusters):
    firth_command("train", "data=text", f"data.path={clusters}", "model.dim=8", *QUICK.split()).ok()
    firth.train(clusters, "trainer.max_steps=2", dim=8, run_dir="python")
    ours, theirs = (yaml.safe_load(Path(run, "config.yaml").read_text()) for run in ("python", "run"))
    assert ours | {"run_dir": None} == theirs | {"run_dir": None}


def test_stored_config_runs_again_by_its_name(xlnet_run):
    (job,) = plan([f"--config-dir={xlnet_run}", "--config-name=config", "run_dir=again"]).jobs
    assert job.config == yaml.safe_load((xlnet_run / "config.yaml").read_text()) | {"run_dir": "again"}
