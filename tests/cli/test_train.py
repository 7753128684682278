import shutil
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

import firth
from tests.support import firth_command, history_of, python_process, result_of

RUN = Path("run")


@pytest.fixture
def train(clusters):
    common = ["data=text", f"data.path={clusters}", "model.dim=16", "run_dir=run"]
    return lambda *overrides: firth_command("train", *common, *overrides)


def test_default_run_learns_english_and_prints_nothing_stray():
    outcome = python_process("-m", "firth", "train").ok()
    (run,) = Path("runs").iterdir()
    assert [path.name for path in Path().iterdir()] == ["runs"]
    assert result_of(run)["val/wordsim353/spearman"] >= 0.31
    countries = (
        "italy spain germany netherlands denmark portugal prussia belgium england austria sweden russia"
    )
    assert len({near.word for near in firth.load(run).similar("france")} & set(countries.split())) >= 4
    assert "fused engine" in outcome.err
    assert all(
        line.startswith(("Using", "Compiling", "Tokenising", "Training", "Device", "Run folder"))
        or "words/s" in line
        for line in outcome.err.splitlines()
    )
    assert f"firth similar {run} france" in outcome.out


def test_run_folder_holds_the_whole_run(vectors_run):
    result, history = result_of(vectors_run), history_of(vectors_run)
    assert result["val/nll"] == history[-1]["val/nll"] < result["val/unigram_nll"]
    assert [row["step"] for row in history] == list(range(1, result["steps"] + 1))
    weights = load_file(vectors_run / "model" / "model.safetensors")
    assert result["tokens_per_second"] * result["train_seconds"] == pytest.approx(
        5 * weights["counts_V"].sum()
    )
    checkpoint = torch.load(vectors_run / "checkpoints" / "last.ckpt", weights_only=True)
    assert checkpoint["global_step"] == result["steps"]
    torch.testing.assert_close(dict(checkpoint["state_dict"]), weights)
    config = yaml.safe_load((vectors_run / "config.yaml").read_text())
    assert (config["model"]["lr"], config["model"]["engine"], config["trainer"]["max_epochs"]) == (
        0.05,
        "fused",
        5,
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data.path=absent.txt", "absent.txt does not exist"),
        ("data.path=null", "data.path=FILE"),
        ("tokenizer.min_count=100000", "too small"),
        ("model.dim=0", "model.dim"),
        ("model.lr=fast", "model.lr"),
        ("model.dimm=3", "model.dimm is not a setting of the options chosen. Did you mean model.dim?"),
        ("epochs=3", "Did you mean trainer.max_epochs?"),
        ("colour=red", "Add --help"),
        ("model.heads=2", "It comes with model=causal or model=diffusion or model=masked"),
        ("permutation=span", "It comes with model=mpnet or model=xlnet."),
        ("+model.dimm=3", "'dim'"),
        ("model=glove", "skipgram"),
        ("+sede=1", "'seed'"),
        ("approximation=softmax model.engine=fused", "no kernel for Softmax"),
        ("approximation.tree=huffman", "It comes with approximation=hierarchical_softmax."),
        ("data.val_fraction=1", "data.val_fraction"),
        ("trainer.max_epochs=0", "trainer.max_epochs"),
        ("model.engine=fused +trainer.precision=bf16-mixed", "float32"),
        ("model.engine=fused +trainer.gradient_clip_val=1", "trainer.gradient_clip_val"),
        ("model.engine=autograd trainer.precision=8", "Precision 8"),
        ("+trainer.limit_train_batches=0", "trainer.limit_train_batches"),
        ("+trainer.check_val_every_n_epoch=1 trainer.val_check_interval=9", "6 batches of an epoch"),
        ("+corpus=text.txt", "corpus does not apply"),
        ("+size.dim=3", "size has no settings"),
        ("hardware.threads=0", "hardware.threads"),
        ("seed=${nowhere}", "nowhere"),
        ("skipgram", "'skipgram' is not of the form KEY=VALUE. See --help"),
        pytest.param(
            "hardware=gpu",
            "finds none",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="GPU"),
        ),
    ],
)
def test_mistake_is_refused_before_a_folder_is_made(train, overrides, message):
    assert message in train(*overrides.split()).refusal()
    assert not RUN.exists()


def test_file_without_its_data_option_is_told_of_it(clusters):
    assert "data=text" in firth_command("train", f"data.path={clusters}").refusal()
    assert "data=text data.path=FILE" in firth_command("train", clusters).refusal()


@pytest.mark.parametrize(
    ("override", "remarks"),
    [
        ("model.lr=0.025", []),
        ("model.lr=1e-9", ["no better than counts"]),
        ("data.val_fraction=0", ["no held-out text"]),
    ],
)
def test_summary_says_when_a_run_shows_no_learning(train, override, remarks):
    out = train(override, "model.subsample=0", "approximation=hierarchical_softmax").ok().out
    assert [remark for remark in ("no better than counts", "no held-out text") if remark in out] == remarks


def test_folder_in_use_is_left_alone(train):
    RUN.mkdir()
    (RUN / "notes.txt").write_text("mine")
    assert "in use" in train().refusal()
    assert [path.name for path in RUN.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("engine", ["fused", "autograd"])
def test_diverging_run_stops_at_once_and_exports_nothing(train, engine):
    message = train("model.lr=500", f"model.engine={engine}", "model.subsample=0").refusal()
    assert "Lower the learning rate" in message
    assert int(message.split("step ")[1].split(":")[0]) <= 5
    assert not (RUN / "model").exists()
    assert "has not finished" in firth_command("similar", RUN, "fruit1").refusal()


@pytest.mark.parametrize("name", ["my café, (1).txt", "007", "a=b's.txt"])
def test_path_means_itself(train, clusters, name):
    shutil.copy(clusters, name)
    train(f"data.path={name}", f"run_dir=run {name}", "trainer.max_steps=1").ok()
    assert len(firth.load(f"run {name}")) == 50


def test_run_cut_short_is_validated_and_tested_at_its_end(train):
    train("trainer.max_steps=8", "data.test_fraction=0.1", "model.subsample=0").ok()
    result, history = result_of(RUN), history_of(RUN)
    assert [row["step"] for row in history if "val/nll" in row] == [6, 8]
    assert [row["step"] for row in history if "test/nll" in row] == [result["steps"]] == [8]
    assert result["test/nll"] < result["test/unigram_nll"]


def test_run_without_held_out_text_says_so(train):
    assert "no val/nll" in train("data.val_fraction=0").ok().err
    assert "val/nll" not in result_of(RUN)


@pytest.mark.parametrize("source", ["pilot", "model"])
def test_default_tree_is_learned_and_needs_no_other_setting(train, vectors_run, source):
    given = [f"approximation.vectors={vectors_run}"] * (source == "model")
    train(
        "model=cbow",
        "approximation=hierarchical_softmax",
        "model.subsample=0",
        *given,
    ).ok()
    assert "tree: learned" in (RUN / "config.yaml").read_text()
    assert firth.load(RUN).similar("river1")[0].word.startswith("river")


def test_hydras_own_run_folder_is_honoured(train):
    train("run_dir=null", "hydra.run.dir=there", "trainer.max_steps=1").ok()
    assert result_of(Path("there"))["steps"] == 1


def test_lack_of_memory_is_one_message(train, monkeypatch):
    monkeypatch.setattr("firth.word2vec.SkipGram.compute_loss", lambda *_: torch.empty(1 << 60))
    assert "Out of memory" in train().refusal()


def test_hydra_flags_work():
    config = yaml.safe_load(firth_command("train", "model=cbow", "--cfg", "job").ok().out)
    assert config["model"]["_target_"] == "firth.word2vec.CBOW"
    assert "hierarchical_softmax" in firth_command("train", "--help").ok().out
