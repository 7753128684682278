"""The method that each size trains with, and what changes it."""

from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import firth
from firth.cli.train import plan
from firth.runs.builder import Experiment
from firth.transformer import Causal, Span, Uniform, XLNet
from tests.published.tiny import saved
from tests.support import firth_command

QUICK, PAPER = ("Muon", 2), ("AdamW", 6)


class OwnOptimizer(Causal):
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.lr)


def method_of(config):
    return config["optimizer"]["_target_"].rpartition(".")[2], config.get("permutation", config["model"]).get(
        "k"
    )


def planned(overrides):
    return plan(overrides.split())[0][0].config


@pytest.fixture
def train(clusters):
    def run(overrides, run_dir="run"):
        common = f"data=text data.path={clusters} debug=fast loader.batch_size=2 loader.val_tokens=64"
        firth_command("train", *f"{common} {overrides} run_dir={run_dir}".split()).ok()
        return yaml.safe_load(Path(run_dir, "config.yaml").read_text())

    return run


@pytest.mark.parametrize(
    ("overrides", "method"),
    [
        ("model=xlnet", QUICK),
        ("model=masked size=small", ("Muon", 3)),
        ("model=mpnet permutation=uniform", QUICK),
        ("model=causal", ("Muon", None)),
        ("model=xlnet size=base", PAPER),
        ("model=masked size=large", PAPER),
        ("experiment=paper", PAPER),
        ("experiment=paper model=masked size=small", PAPER),
        ("experiment=paper optimizer=sgd permutation.k=4", ("SGD", 4)),
    ],
)
def test_small_sizes_take_the_quick_method_and_the_others_the_papers(overrides, method):
    assert method_of(planned(overrides)) == method


@pytest.mark.parametrize(
    ("overrides", "lr"),
    [
        ("", 0.015),
        ("model.dim=256", 0.0106),
        ("model.lr=0.003", 0.003),
        ("optimizer.lr=0.004", 0.004),
        ("optimizer=adamw model.dim=256", 1e-3),
        ("optimizer._target_=torch.optim.RMSprop", 2e-3),
        (f"model._target_={__name__}.OwnOptimizer", 2e-3),
    ],
)
def test_automatic_rate_suits_the_optimiser_that_runs(train, overrides, lr):
    assert train(f"model=causal tokenizer=word model.layers=1 {overrides}")["model"]["lr"] == lr
    (optimizer,) = torch.load("run/checkpoints/last.ckpt")["optimizer_states"]
    assert {group.get("initial_lr", group["lr"]) for group in optimizer["param_groups"]} == {lr}


@pytest.mark.parametrize(("recipe", "epochs"), [("model=xlnet", 5), ("experiment=paper", 40)])
def test_default_length_on_a_small_corpus_is_a_number_of_epochs(clusters, recipe, epochs):
    experiment = Experiment(planned(f"{recipe} data=text data.path={clusters} tokenizer=word"), False)
    experiment.prepare(None)
    assert experiment.steps == epochs * experiment.data.steps_per_epoch


@pytest.mark.parametrize(("size", "steps"), [("tiny", 2000), ("small", 10_000), ("large", 500_000)])
def test_papers_method_keeps_its_own_length(size, steps):
    assert planned(f"experiment=paper size={size}")["model"]["default_steps"] == steps


@pytest.mark.parametrize("share", [0, 0.75, 1])
def test_share_of_the_rows_goes_from_left_to_right(share):
    key = Span(2, share).order((2000, 12), np.random.default_rng(0))
    assert (np.diff(key) > 0).all(1).mean() == pytest.approx(share, abs=0.03)


def test_log_names_the_optimiser_and_its_rate(clusters):
    command = (
        f"train model=causal tokenizer=word data=text data.path={clusters} debug=fast loader.batch_size=2"
    )
    assert "Muon at a rate of 0.015" in firth_command(*command.split()).ok().err


@pytest.mark.parametrize(
    ("overrides", "warns"),
    [
        ("", False),
        ("model.lr=0.005", False),
        ("model.lr=1e-3", True),
        ("optimizer.lr=1e-3", True),
        ("model.lr=1e-3 optimizer=adamw", False),
    ],
)
def test_rate_that_suits_adamw_is_warned_of_under_muon(clusters, overrides, warns):
    command = (
        f"train model=causal tokenizer=word data=text data.path={clusters} debug=fast loader.batch_size=2"
    )
    assert firth_command(*f"{command} {overrides}".split()).ok().err.count("low for Muon") == warns


def test_share_over_one_is_refused():
    assert "from 0 to 1" in firth_command("train", "model=xlnet", "permutation.left_to_right=75").refusal()


def test_going_on_from_a_model_takes_adamw_and_its_share_of_targets(train):
    Path("bert").symlink_to(saved("bert"))
    train("model=masked tokenizer=word model.dim=16 model.k=4")
    assert method_of(planned("model=xlnet init_from=bert")) == PAPER
    assert method_of(planned("model=xlnet init_from=run")) == ("AdamW", 4)
    assert method_of(planned("model=xlnet init_from=bert optimizer=muon permutation.k=2")) == QUICK
    assert planned("model=xlnet init_from=run")["model"]["lr"] == 2e-3
    assert planned("model=xlnet init_from=run optimizer=muon")["model"]["lr"] == 0.015
    with pytest.raises(firth.FirthError, match="inner_dim=64, and not 256"):  # the experiment states a shape
        planned("experiment=speedrun init_from=run")
    assert planned("model=mpnet init_from=bert")["permutation"]["left_to_right"] == 0


@pytest.mark.parametrize(
    ("overrides", "steps"), [("", 2000), ("size=small", 10_000), ("model.default_steps=1050", 1050)]
)
def test_going_on_from_a_model_lasts_as_long_as_the_papers_method(overrides, steps):
    assert planned(f"model=xlnet init_from={saved('bert')} {overrides}")["model"]["default_steps"] == steps


def test_value_in_the_users_own_config_stays_though_it_equals_a_default():
    Path("mine/permutation").mkdir(parents=True)
    Path("mine/permutation/own.yaml").write_text(
        "_target_: firth.transformer.Span\nk: 2\nleft_to_right: 0.75"
    )
    config = planned(f"model=xlnet init_from={saved('bert')} permutation=own --config-dir=mine")
    assert (config["permutation"]["k"], config["permutation"]["left_to_right"]) == (2, 0.75)


@pytest.mark.matrix
def test_speedrun_fills_as_it_scores_and_exports(train):
    config = train("experiment=speedrun")
    assert config["tokenizer"]["_target_"].endswith("UnigramTokenizer")
    model = firth.load("run")
    (found,) = model.fill("fruit1 [WORD] fruit2 [WORD]", 1)
    (given,) = model.fill("fruit1 [WORD] fruit2 [WORD]", candidates=[[word] for word in found.fills])
    assert found.log_prob == pytest.approx(given.log_prob, abs=1e-4)
    model.export("exported")
    (ours,), (theirs,) = (own.score("fruit1 fruit2") for own in (model, firth.load("exported")))
    assert ours.log_prob == pytest.approx(theirs.log_prob, abs=1e-4)


@pytest.mark.parametrize(
    ("k", "share", "warns"), [(6, 0.3, False), (6, 0.4, True), (2, 0.7, False), (2, 1, True), (1, 1, False)]
)
def test_model_that_always_had_context_is_untrained_for_scoring_a_whole_text(k, share, warns):
    assert bool(XLNet(permutation=Uniform(k)).untrained_for("left_to_right", share)) == warns
