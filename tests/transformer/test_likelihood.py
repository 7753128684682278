"""The likelihood that all the objectives share, and the count of operations."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import firth
from firth.approximation import HierarchicalSoftmax, NegativeSampling
from firth.runs.sweep.folder import Sweep
from firth.training.callbacks import Throughput
from firth.training.records import Setup
from firth.transformer import (
    Causal,
    Diffusion,
    Layer,
    Masked,
    Mixed,
    MPNet,
    Rotary,
    TransformerData,
    TransformerXL,
    XLNet,
)
from firth.transformer.flops import steps_within
from tests.published.tiny import saved
from tests.support import corpus_of, firth_command, history_of, plain_trainer, result_of

STAY, STATES, LENGTH = 0.7, 4, 8
ENTROPY = -STAY * np.log(STAY) - (1 - STAY) * np.log((1 - STAY) / (STATES - 1))


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """One long document from a Markov chain, which moves on to the next word with the probability STAY."""
    others = [(1 - STAY) / (STATES - 1)] * (STATES - 1)
    states = (1 + np.random.default_rng(0).choice(STATES, 200_000, p=[STAY, *others])).cumsum() % STATES
    path = tmp_path_factory.mktemp("chain") / "chain.txt"
    path.write_text(" ".join(np.array(["north", "east", "south", "west"])[states]))
    return corpus_of(path, val_fraction=0.05)


def true_nll(data):
    """The chain's own NLL on the held-out sample, which differs from its entropy by chance."""
    ids = [data.corpus.tokenizer.ids_of([word])[0] for word in ("north", "east", "south", "west")]
    following = np.full(data.vocabulary.size, -1)
    following[ids] = np.roll(ids, -1)
    texts = [batch.text for batch in data.held_out_batches(data.corpus.store.val)]
    stays = np.concatenate([(following[text.previous_BT] == text.ids_BT)[text.present_BT] for text in texts])
    return -np.log(np.where(stays, STAY, (1 - STAY) / (STATES - 1))).mean()


@pytest.mark.parametrize(
    "make",
    [
        Causal,
        pytest.param(lambda **settings: XLNet(permutation=Mixed(), **settings), marks=pytest.mark.matrix),
        Diffusion,
        pytest.param(lambda **settings: MPNet(permutation=Mixed(), **settings), marks=pytest.mark.matrix),
        pytest.param(lambda **settings: Masked(k=2, **settings), marks=pytest.mark.matrix),
    ],
    ids=["causal", "xlnet", "diffusion", "mpnet", "masked"],
)
def test_text_nll_comes_near_the_entropy_and_never_under_it(chain, make):
    model, data = (
        make(dim=32, heads=4, layers=2, backbone=Rotary()),
        TransformerData(chain, 64, LENGTH + 1, val_tokens=8192),
    )
    plain_trainer(max_steps=120, limit_val_batches=0).fit(model, data)
    (scores,) = plain_trainer().validate(model, data, verbose=False)
    exact = model.reads_queries or model.true_likelihood
    assert true_nll(data) == pytest.approx(ENTROPY, abs=0.03)
    assert scores["val/text_nll_exact"] == exact
    assert ("val/any_order_nll" in scores) != isinstance(model, Causal)
    for name in {"val/text_nll", "val/any_order_nll"} & scores.keys():
        noise = (
            0.002 if exact and name == "val/text_nll" else 0.015
        )  # of the sample of text, and of the orders
        # An XLNet query that sees one token cannot tell how far away that is.
        excess = 0.08 if name == "val/text_nll" else 0.2
        assert true_nll(data) - noise < scores[name] < true_nll(data) + excess


@pytest.mark.parametrize("kind", [Causal, XLNet, MPNet, Masked, Diffusion])
@pytest.mark.parametrize("mem_len", [0, 5])
def test_every_objective_scores_each_held_out_token_once(clusters, kind, mem_len):
    """With zero weights, every model predicts the frequencies, whatever its task."""
    model, data = (
        kind(dim=8, heads=2, mem_len=mem_len),
        TransformerData(corpus_of(clusters), 2, 50, val_tokens=333),
    )
    plain_trainer().validate(model, data, verbose=False)
    model.backbone.embedding.weight.data.zero_()
    (scores,) = plain_trainer().validate(model, data, verbose=False)
    (batch,) = data.held_out_batches(data.corpus.store.val)
    expected = model.unigram_nll_V[batch.text.ids_BT[batch.text.present_BT]].mean().item()
    assert scores["val/text_nll"] == pytest.approx(expected, abs=1e-4)
    assert scores.get("val/any_order_nll", expected) == pytest.approx(expected, abs=1e-4)


def assert_flops_are_those_of_pytorch(model, data):
    model.fast = False
    trainer = plain_trainer(max_steps=3, limit_val_batches=0)
    with (
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):  # it knows no fused CPU kernel
        trainer.fit(model, data)
    assert Throughput.of(trainer).totals()["flops"] == pytest.approx(counter.get_total_flops(), rel=0.05)


@pytest.mark.parametrize(
    "backbone", [TransformerXL, lambda: Rotary(kv_heads=2, head_dim=16)], ids=["xl", "rotary"]
)
@pytest.mark.parametrize(
    ("kind", "layer", "mem_len"),
    [
        (Causal, None, 0),
        (XLNet, None, 32),
        (MPNet, NegativeSampling, 0),
        (Diffusion, HierarchicalSoftmax, 0),
        (Masked, None, 0),
    ],
)
def test_flops_are_those_of_pytorchs_counter(clusters, backbone, kind, layer, mem_len):
    layer = layer and (layer("huffman") if layer is HierarchicalSoftmax else layer())
    model = kind(layer, dim=32, mem_len=mem_len, backbone=backbone(), optimizer=torch.optim.SGD, lr=1e-3)
    assert_flops_are_those_of_pytorch(model, TransformerData(corpus_of(clusters), 4, 48))


@pytest.mark.parametrize(("name", "kind"), [("bert", XLNet), ("gpt2", Causal)])
def test_flops_of_a_pretrained_network(clusters, name, kind):
    source = firth.load(saved(name)).module
    shape = {key: getattr(source, key) for key in ("layers", "dim", "heads", "inner_dim")}
    model = kind(backbone=source.backbone.unbuilt(), optimizer=torch.optim.SGD, lr=1e-5, **shape)
    source.tokenizer.frozen = True
    corpus = firth.corpus.Corpus(firth.corpus.TextFiles(clusters), source.tokenizer)
    assert_flops_are_those_of_pytorch(model, TransformerData(corpus, 4, 24))


@pytest.mark.matrix
def test_sweep_compares_objectives_at_equal_operations(clusters, monkeypatch):
    monkeypatch.setattr(
        "firth.cli.resume.run_jobs",
        lambda sweep, *_: [firth_command("resume", job.folder.path).ok() for job in sweep.jobs],
    )
    settings = (
        "model=causal,xlnet,diffusion backbone=rotary model.dim=16 model.flops_budget=5e7 tokenizer=char"
    )
    common = f"data=text data.path={clusters} loader.batch_size=2 loader.seq_len=16 run_dir=out"
    outcome = firth_command("train", "-m", *settings.split(), *common.split()).ok()
    assert "val/text_nll" in outcome.out
    assert "upper bound" in Sweep(Path("out")).caveat()
    results = [result_of(Path("out", str(job))) for job in range(3)]
    assert [result["flops"] for result in results] == pytest.approx([5e7] * 3, rel=0.08)
    assert results[0]["targets"] == results[0]["tokens"]
    assert results[0]["steps"] > results[1]["steps"]
    assert 0.4 < results[2]["targets"] / results[2]["tokens"] < 0.7
    assert results[0]["val/text_nll"] == pytest.approx(results[0]["val/nll"], abs=1e-5)
    ratios = [result["val/bits_per_character"] / result["val/text_nll"] for result in results]
    assert ratios == pytest.approx([1 / np.log(2)] * 3, rel=1e-3)  # each token is a character
    assert history_of(Path("out/1"))[-1]["flops"] == results[1]["flops"]
    page = Path("out/0/report.html").read_text()
    assert all(
        f"The loss against {axis}" in page for axis in ("tokens", "floating-point operations", "seconds")
    )


def test_length_for_a_budget_does_not_depend_on_the_seed(clusters):
    lengths = set()
    for seed in range(3):
        model, data = XLNet(dim=8, heads=2, seed=seed), TransformerData(corpus_of(clusters), 2, 16, seed=seed)
        model.prepare(data, Setup())
        lengths.add(steps_within(model, data, 1e12))
    assert len(lengths) == 1


def test_layer_with_its_own_attention_trains_and_gets_an_estimate_of_its_flops(clusters):
    class Renamed(Layer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.mixer = self._modules.pop("attention")

        def forward(self, x, content, inputs, dropout_p):
            x = self.attention_norm(x + self.mixer(x, content, inputs, dropout_p))
            return self.output_norm(x + self.feed_forward(x, dropout_p))

    class Own(TransformerXL):
        layer_class = Renamed

    flops = []
    for backbone in (Own(), TransformerXL()):
        trainer = plain_trainer(max_steps=1, limit_val_batches=0)
        trainer.fit(Causal(dim=32, backbone=backbone), TransformerData(corpus_of(clusters), 4, 16))
        flops.append(Throughput.of(trainer).totals()["flops"])
    assert flops[0] == pytest.approx(flops[1], rel=0.1)
