"""With a plain Trainer, and no Hydra."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning import Trainer

import firth
from firth.approximation import HierarchicalSoftmax, NegativeSampling, Softmax
from firth.corpus import CharTokenizer, Corpus, TextFiles
from firth.training.callbacks import Throughput
from firth.transformer import Causal, Full, Masked, Shape, TransformerData, TransformerXL, XLNet
from firth.transformer.backbones.attention import sinusoids
from firth.transformer.data import HeldOut
from tests.support import corpus_of, plain_trainer
from tests.transformer.models import text_of

KINDS = [XLNet, Causal, Masked]
SMALL = {"dim": 32, "heads": 2, "lr": 5e-3}


def fitted(model, corpus, steps, precision=None, **loader):
    data = TransformerData(corpus, **{"batch_size": 16, "seq_len": 16, "val_tokens": 2048} | loader)
    trainer = plain_trainer(max_steps=steps, limit_val_batches=0, precision=precision, log_every_n_steps=1)
    trainer.fit(model, data)
    trainer.limit_val_batches = 1.0
    trainer.validate(model, data, verbose=False)
    return model


@pytest.mark.parametrize("approximation", [Softmax, NegativeSampling, HierarchicalSoftmax])
@pytest.mark.parametrize("kind", KINDS)
def test_every_objective_learns_with_every_approximation(clusters, kind, approximation):
    scores = fitted(kind(approximation(), **SMALL), corpus_of(clusters), 250).scores
    assert math.log(10) - 0.3 < scores["val/nll"] < scores["val/unigram_nll"] - 0.4
    assert scores["val/perplexity"] == pytest.approx(math.exp(scores["val/nll"]))
    assert 0.04 < scores["val/accuracy"] < 0.25
    assert "val/bits_per_character" not in scores  # the word tokenizer drops characters


@pytest.mark.matrix
@pytest.mark.parametrize("kind", KINDS)
def test_every_objective_learns_under_bf16(clusters, kind):
    model = fitted(kind(**SMALL, dropout=0.1, mem_len=4), corpus_of(clusters), 200, "bf16-mixed", pairs=True)
    assert model.scores["val/nll"] < model.scores["val/unigram_nll"] - 0.2


@pytest.mark.parametrize(
    "make",
    [XLNet, Causal, Masked, lambda **settings: XLNet(permutation=Full(), **settings)],
    ids=["span", "causal", "masked", "full"],
)
@pytest.mark.parametrize("layout", [{}, {"pairs": True, "bidirectional": True}], ids=["plain", "pairs"])
def test_no_objective_beats_the_entropy_of_random_tokens(tmp_path, make, layout):
    (tmp_path / "text").write_text(" ".join(np.random.default_rng(0).choice(list("abcd"), 200_000)))
    model = fitted(make(**SMALL, layers=3, mem_len=8), corpus_of(tmp_path / "text"), 100, **layout)
    assert min(model.scores["val/nll"], model.scores["val/gap_nll"]) > math.log(4) - 0.01
    assert model.scores["train/loss"] > math.log(4) - 0.25  # the masked model is shown a tenth of its targets


@pytest.mark.parametrize(("dim", "heads"), [(128, 4), (768, 12)])
def test_each_head_starts_on_a_neighbour(dim, heads):
    (backbone := TransformerXL()).build(Shape(10, dim, 1, heads, dim), init="local")
    attention, distances = backbone.layers[0].attention, torch.arange(-60.0, 61)
    keys = attention.position(sinusoids(distances, dim)).view(len(distances), heads, -1)
    peaks = distances[(keys * attention.position_bias).sum(2).argmax(0)]
    wanted = torch.tensor([1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6, -6][:heads])
    assert (peaks - wanted).abs().max() <= (dim > 128)  # wide models' fastest sinusoids are more alike


def test_xlnet_learns_from_its_neighbours_within_a_few_steps(tmp_path):
    """Each letter is followed by one of two others, so only a model that finds its place beats the counts."""
    letters = np.random.default_rng(0).integers(1, 3, 50_000).cumsum() % 26
    (tmp_path / "text").write_text(" ".join(chr(97 + letter) for letter in letters))
    local, paper = (
        fitted(XLNet(**SMALL, init=init), corpus_of(tmp_path / "text"), 60, seq_len=64).scores["val/nll"]
        for init in ("local", "paper")
    )
    assert local < math.log(26) - 1 < paper


def test_gaps_are_told_apart_by_their_length():
    gaps = np.array([[1, 0, 1, 1, 0, 1], [1, 1, 1, 0, 0, 0]], bool)
    nll = np.array([[1, 0, 10, 20, 0, 2], [30, 40, 50, 0, 0, 0]])
    assert HeldOut(None, gaps, 0).by_gap_length(nll, "x") == {
        "x": (153, 7),
        "short_x": (3, 2),
        "long_x": (150, 5),
    }


def test_barebones_trainer_is_enough(clusters):
    data = TransformerData(corpus_of(clusters), batch_size=2, seq_len=8)
    Trainer(barebones=True, max_steps=2, limit_val_batches=0, accelerator="cpu").fit(
        model := Causal(**SMALL), data
    )
    assert Throughput.of(model.trainer).tokens == 32


def test_bits_per_character_of_a_character_model_is_its_nll_in_bits(clusters):
    corpus = Corpus(TextFiles(clusters), CharTokenizer())
    for model in (Causal(**SMALL), XLNet(permutation=Full(), **SMALL)):
        scores = fitted(model, corpus, 5).scores
        assert scores["val/bits_per_character"] == pytest.approx(scores["val/text_nll"] / math.log(2))
    assert "val/bits_per_character" not in fitted(XLNet(**SMALL), corpus_of(clusters), 1).scores  # of words


@pytest.mark.matrix
def test_xlnet_fills_correlated_gaps_jointly_and_the_masked_model_cannot(tmp_path):
    k = 4
    cities = np.random.default_rng(0).integers(k, size=20_000)
    (tmp_path / "text").write_text("".join(f"in first{city} second{city} now\n" for city in cities))
    corpus, joint = corpus_of(tmp_path / "text"), {}
    for model in (XLNet(permutation=firth.transformer.Uniform(2.5), **SMALL), Masked(k=2.5, **SMALL)):
        fitted(model, corpus, 600, batch_size=32, seq_len=7).eval()
        rows = corpus.tokenizer.encode([f"in first{city} second{city} now" for city in range(k)])
        eod = model.vocabulary.eod
        text = text_of([[eod, *row, eod, row[0]] for row in rows])
        gaps = np.tile(np.isin(np.arange(7), [2, 3]), (k, 1))
        hidden, _ = model.encode(text, model.make_gap_task(text, gaps, np.random.default_rng(0)))
        log_probs, _ = model.approximation.log_prob_and_correct(hidden, torch.tensor(text.ids_BT[gaps]))
        joint[type(model)] = -log_probs.sum().item() / k
    assert joint == pytest.approx({XLNet: math.log(k), Masked: 2 * math.log(k)}, abs=0.15)


@pytest.mark.parametrize("approximation", [Softmax, NegativeSampling])
def test_accumulation_changes_nothing(clusters, approximation):
    models = [XLNet(approximation(), **SMALL, mem_len=8, micro_batch_size=size) for size in (None, 3)]
    whole, parts = (fitted(model, corpus_of(clusters), 4, pairs=True) for model in models)
    torch.testing.assert_close(parts.state_dict(), whole.state_dict(), atol=2e-4, rtol=0)
    assert parts.scores["train/grad_norm"] == pytest.approx(whole.scores["train/grad_norm"], 1e-3)


def test_training_draws_anew_and_validation_does_not(clusters):
    drawn = []

    class Watched(XLNet):
        def make_task(self, text, random):
            task = super().make_task(replace(text, starts_word_BT=text.present_BT), random)
            drawn.append((self.training, task.order_BT.tobytes()))
            return task

    for seed in (0, 1):
        fitted(Watched(**SMALL, seed=seed), corpus_of(clusters), 3, seed=seed)
    held_out = [ranks for training, ranks in drawn if not training]
    assert len({ranks for training, ranks in drawn if training}) == 6
    assert held_out[: len(held_out) // 2] == held_out[len(held_out) // 2 :]


@pytest.mark.matrix
def test_memory_carries_text_from_one_step_to_the_next(clusters):
    without, remembering = (
        fitted(Causal(**SMALL, mem_len=n), corpus_of(clusters), 300, batch_size=64, seq_len=2)
        for n in (0, 12)
    )
    assert remembering.scores["val/nll"] < without.scores["val/nll"] - 0.02


def test_rate_warms_up_and_then_falls(clusters, monkeypatch):
    rates = []
    monkeypatch.setattr(
        Causal, "on_before_optimizer_step", lambda _, optimizer: rates.append(optimizer.param_groups[0]["lr"])
    )
    fitted(Causal(lr=1e-3, dim=8, warmup=0.3), corpus_of(clusters), 10)
    assert [rate * 28_000 for rate in rates] == pytest.approx([7, 14, 21, 28, 24, 20, 16, 12, 8, 4])


@pytest.mark.parametrize("approximation", [Softmax, HierarchicalSoftmax])
def test_saved_model_predicts_as_before(clusters, approximation):
    model = fitted(XLNet(approximation(), **SMALL), corpus_of(clusters), 3).eval()
    firth.save(model, "model")
    text = text_of(np.arange(20))
    task = model.make_task(text, np.random.default_rng(0))
    assert torch.equal(
        *(m.approximation.log_probs(m.encode(text, task)[0]) for m in (model, firth.load("model").module))
    )


@pytest.mark.matrix
def test_compiled_layers_train_as_the_plain_ones(clusters):
    plain, compiled = (fitted(XLNet(**SMALL, compile=on), corpus_of(clusters), 4) for on in (False, True))
    assert compiled.scores["train/grad_norm"] == pytest.approx(plain.scores["train/grad_norm"], 1e-3)
    assert compiled.scores["val/nll"] == pytest.approx(plain.scores["val/nll"], 1e-4)
