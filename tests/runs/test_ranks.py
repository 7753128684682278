"""What two ranks compute, against one process."""

import json

import pytest
import torch

from firth.runs.launch.placement import Placement
from firth.training.ranks import Ranks
from tests.runs import on_ranks
from tests.support import firth_command, python_process, write_labelled

# Odd numbers of rows and of held-out batches, so that no share is half.
TRANSFORMER = (
    "model.dim=16 model.mem_len=8 model.clip=0 loader.seq_len=256 loader.batch_size=5 model.micro_batch_size=2 "
    "loader.val_tokens=300 trainer.max_steps=3"
)
WORD2VEC = "model.dim=16 model.subsample=0 loader.val_tokens=5000 data.val_fraction=0.3 trainer.max_epochs=2"
BY_GRADIENT = {
    "xlnet": f"model=xlnet {TRANSFORMER} tokenizer=char loader.val_tokens=17000 data.val_fraction=0.3",
    "causal": f"model=causal {TRANSFORMER} approximation=negative_sampling loader.pairs=true",
    "masked": f"model=masked {TRANSFORMER} approximation=hierarchical_softmax approximation.tree=huffman",
    "rotary xlnet": f"model=xlnet backbone=rotary backbone.kv_heads=2 tokenizer=word {TRANSFORMER}",
    "rotary diffusion": f"model=diffusion backbone=rotary tokenizer=word {TRANSFORMER}",
    "skipgram": f"model=skipgram {WORD2VEC} model.engine=autograd loader.batch_size=4001",
    "grouped skipgram": f"model=skipgram {WORD2VEC} model.engine=autograd loader.batch_size=9001",
    "cbow": f"model=cbow {WORD2VEC} approximation=softmax loader.batch_size=4001",
}
FUSED = {
    "fused skipgram": f"model=skipgram {WORD2VEC} model.merge_every=500 loader.batch_size=4096",
    "fused cbow": f"model=cbow {WORD2VEC} model.merge_every=500 loader.batch_size=4096 "
    "approximation=hierarchical_softmax",
}
OTHERS = {
    "dropout": f"model=xlnet {TRANSFORMER} model.dropout=0.1 model.activation_checkpointing=true",
    "shared tables": f"{FUSED['fused cbow']} hardware.threads=2",
}


def arguments(corpus, settings):
    return ["data=text", f"data.path={corpus}", "hardware=cpu", "hardware.threads=1", *settings.split()]


@pytest.fixture(scope="module")
def classifier(xlnet_run, tmp_path_factory):
    table = write_labelled(tmp_path_factory.mktemp("labelled") / "t.csv")
    settings = (
        "model=classifier data=labelled model.dropout=0 loader.batch_size=7 trainer.max_steps=3 hardware=cpu"
    )
    return [*settings.split(), f"init_from={xlnet_run}", f"data.path={table}"]


@pytest.fixture(scope="module")
def two_ranks(clusters, classifier, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    cases = {name: arguments(clusters, settings) for name, settings in (BY_GRADIENT | FUSED | OTHERS).items()}
    python_process(*on_ranks.torchrun(2), folder, json.dumps(cases | {"classifier": classifier})).ok()
    return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in range(2)]


@pytest.mark.parametrize("name", BY_GRADIENT | FUSED | OTHERS)
def test_ranks_end_with_equal_weights_and_scores(two_ranks, name):
    first, second = (rank[name] for rank in two_ranks)
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert first["after"]["val/nll"] == second["after"]["val/nll"] != first["before"]["val/nll"]


def test_ranks_keep_their_number_of_threads(two_ranks):
    assert [two_ranks[1][name]["threads"] for name in ("dropout", "shared tables")] == [1, 2]


@pytest.mark.parametrize("name", BY_GRADIENT)
def test_two_ranks_have_the_gradient_and_the_scores_of_one_process(two_ranks, clusters, name):
    alone, together = on_ranks.observe(arguments(clusters, BY_GRADIENT[name])), two_ranks[1][name]
    assert any(gradient.any() for gradient in alone["gradient"].values())
    torch.testing.assert_close(together["gradient"], alone["gradient"], rtol=1e-4, atol=1e-6)
    assert together["before"] == pytest.approx(alone["before"], rel=1e-9)
    for metric in ("val/nll", "train/loss"):  # later steps read the memory too
        assert together["after"][metric] == pytest.approx(alone["after"][metric], rel=1e-3)


def test_classifier_on_two_ranks_is_that_of_one_process(two_ranks, classifier):
    alone, together = on_ranks.observe(classifier), two_ranks[1]["classifier"]
    torch.testing.assert_close(together["gradient"], alone["gradient"], rtol=1e-4, atol=1e-6)
    for metric in ("val/nll", "val/accuracy", "val/f1"):
        assert together["after"][metric] == pytest.approx(alone["after"][metric], rel=1e-3)


def test_classifier_in_micro_batches_has_the_same_gradient_and_scores(classifier):
    whole, parts = (on_ranks.observe([*classifier, f"model.micro_batch_size={n}"]) for n in ("null", 3))
    torch.testing.assert_close(parts["gradient"], whole["gradient"], rtol=1e-4, atol=1e-6)
    for metric in ("val/nll", "val/accuracy", "train/loss"):
        assert parts["after"][metric] == pytest.approx(whole["after"][metric], rel=1e-3)


def test_classifier_trains_in_bf16(classifier):
    whole, rounded = (on_ranks.observe([*classifier, f"trainer.precision={p}"]) for p in (32, "bf16-mixed"))
    assert 0 < abs(rounded["after"]["val/nll"] - whole["after"]["val/nll"]) < 0.05


@pytest.mark.parametrize("name", FUSED)
def test_two_fused_ranks_are_two_deterministic_threads(two_ranks, clusters, name):
    threads = on_ranks.observe(arguments(clusters, f"{FUSED[name]} deterministic=true hardware.threads=2"))
    torch.testing.assert_close(two_ranks[0][name]["weights"], threads["weights"], rtol=1e-4, atol=1e-5)
    assert threads["after"]["val/nll"] < threads["before"]["val/nll"] - 0.5


@pytest.mark.parametrize(("items", "size"), [(5, 2), (3, 8), (64, 7)])
def test_shares_cover_every_item_once(items, size):
    assert [i for rank in range(size) for i in range(items)[Ranks(rank, size).share(items)]] == [
        *range(items)
    ]


def test_tasks_of_srun_are_ranks(monkeypatch):
    variables = {
        "NTASKS": 8,
        "STEP_NUM_TASKS": 8,
        "STEP_NUM_NODES": 2,
        "PROCID": 5,
        "NODELIST": "box[3-4]",
        "JOB_ID": 42,
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert Placement.current() == Placement(5, 1, 4, 2, "box3", 15_042)
    assert "without torchrun or srun" in firth_command("train", "-m", "seed=0,1").refusal()
    assert "4 ranks were started" in firth_command("train", "hardware.devices=2").refusal()
