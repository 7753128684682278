"""A change to a model's definition, in a fork or in a subclass, takes effect in training and in every use."""

import functools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import firth
from firth.approximation import HierarchicalSoftmax, NegativeSampling
from firth.fast.transformer.decoding import attend_few
from firth.transformer import Backbone, Causal, Layer, TransformerXL
from firth.transformer.backbones import attention
from firth.word2vec import CBOW, SkipGram
from tests.edited import assert_uses_agree_with, digest, log_prob, trained_skipgram, trained_xlnet
from tests.support import python_process

ROOT = Path(__file__).parents[1]
ADDED = "from firth.transformer import XLNet\n\n\nclass Added(XLNet):\n    pass\n"


def in_a_fork(family, corpus, file=None, old="", new=""):
    """The digest of the weights, what the program says beside it, and its log."""
    shutil.copytree(ROOT / "src", "fork/src")
    shutil.copytree(ROOT / "conf", "fork/conf")
    Path("fork/src/firth/transformer/added.py").write_text(ADDED)
    if file:
        path = Path("fork/src/firth", file)
        assert path.read_text().count(old) == 1
        path.write_text(path.read_text().replace(old, new))
    paths = os.pathsep.join(map(str, [Path("fork/src").absolute(), ROOT]))
    done = python_process("-m", "tests.edited", family, corpus, env=os.environ | {"PYTHONPATH": paths}).ok()
    return *done.out.strip().split(" ", 1), done.err


@pytest.mark.matrix
def test_fork_without_an_edit_trains_the_same_weights_and_exports(clusters):
    assert in_a_fork("xlnet", clusters)[:2] == (digest(trained_xlnet(clusters)), "exported")


@pytest.mark.parametrize(
    ("old", "new", "notice"),
    [
        ('"gelu": F.gelu', '"gelu": torch.tanh', True),
        pytest.param(
            "        if self.pre_norm:",
            "        if True:",
            False,
            marks=pytest.mark.matrix,
        ),
    ],
    ids=["tanh", "pre-norm"],
)
def test_edit_to_the_layer_takes_effect_everywhere(clusters, old, new, notice):
    weights, export, log = in_a_fork("xlnet", clusters, "transformer/backbones/transformer_xl.py", old, new)
    assert weights != digest(trained_xlnet(clusters))
    assert "would give other results" in export
    assert ("feed-forward kernel does not compute" in log) == notice


def test_edit_to_the_loss_of_skipgram_takes_effect(clusters):
    edit = "self.embedding(input_BN)", "self.embedding(input_BN).tanh()"
    weights, engine, log = in_a_fork("skipgram", clusters, "word2vec/skipgram.py", *edit)
    assert weights not in [digest(trained_skipgram(clusters, engine=name)) for name in ("fused", "autograd")]
    assert engine == "autograd"
    assert "does not compute the loss that SkipGram defines" in log


@pytest.mark.parametrize("table", ["embedding", "approximation"])
def test_slight_penalty_in_the_loss_brings_the_autograd_engine(clusters, monkeypatch, table):
    loss = SkipGram.loss

    @functools.wraps(loss)
    def penalised(model, windows):
        rows = F.embedding(windows.centre_B, getattr(model, table).weight, sparse=model.embedding.sparse)
        return loss(model, windows) + 1e-7 * rows.square().sum()

    monkeypatch.setattr(SkipGram, "loss", penalised)
    assert trained_skipgram(clusters).engine == "autograd"


class PreNormLayer(Layer):
    def forward(self, x, content, inputs, dropout_p):
        x = x + self.attention(self.attention_norm(x), self.attention_norm(content), inputs, dropout_p)
        return x + self.feed_forward(self.output_norm(x), dropout_p)


class PreNorm(TransformerXL):
    layer_class = PreNormLayer


class GatedLayer(Layer):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.gate = nn.Parameter(torch.ones(()))

    def feed_forward(self, x, dropout_p):
        return self.gate * super().feed_forward(x, dropout_p)


class Gated(TransformerXL):
    layer_class = GatedLayer


@pytest.mark.parametrize(
    ("backbone", "refusal"),
    [
        (PreNorm, "would give other results"),
        (Gated, "no place for this model's weight backbone.layers.0.gate"),
        (lambda: TransformerXL(norm="pre"), "backbone.norm=pre"),
        (lambda: TransformerXL("relu"), None),
        (lambda: TransformerXL("relu2"), None),
    ],
)
def test_other_backbone_takes_effect_everywhere(clusters, caplog, backbone, refusal):
    trained = trained_xlnet(clusters, backbone=backbone())
    assert digest(trained) != digest(trained_xlnet(clusters))
    model = assert_uses_agree_with(trained)
    assert "kernel does not" not in caplog.text
    assert "cache does not" not in caplog.text
    if refusal:
        with pytest.raises(firth.FirthError, match=refusal):
            model.export("out")


def test_added_parameter_keeps_its_initial_value_and_learns(clusters):
    assert 0.7 < trained_xlnet(clusters, backbone=Gated()).backbone.layers[0].gate.item() != 1


def within_reach(attend, inputs, dropout_p, *arguments):
    far = (inputs.distance_BQK - inputs.distance_BQK[:1, :1, :1]).abs() > 20
    return attend(inputs._replace(masked_BQK=inputs.masked_BQK | far), dropout_p, *arguments)


ATTENTION_EDITS = {
    "sharper": lambda attend, inputs, p, q, *rest: attend(inputs, p, 2 * q, *rest),
    "no dropout": lambda attend, inputs, p, *rest: attend(inputs, 0.0, *rest),
    "no gradient for the keys": lambda attend, inputs, p, q, k, *rest: attend(
        inputs, p, q, k.detach(), *rest
    ),
    "capped": lambda attend, inputs, p, q, *rest: attend(inputs, p, q.clamp(-6, 6), *rest),
    "only on long rows": within_reach,
}


@pytest.mark.parametrize("name", ATTENTION_EDITS)
def test_attention_kernel_steps_aside_for_an_edit(clusters, caplog, monkeypatch, name):
    original = attention.attend
    monkeypatch.setattr(attention, "attend", lambda *given: ATTENTION_EDITS[name](original, *given))
    trained = trained_xlnet(clusters)
    assert [(layer.attention.kernel_agrees, layer.kernel_agrees) for layer in trained.backbone.layers] == [
        (False, True)
    ] * 2
    assert caplog.text.count("attention kernel does not compute") == 1
    if name == "sharper":
        assert_uses_agree_with(trained)


@pytest.mark.parametrize("name", [None, "sharper", "capped", "only on long rows"])
@torch.inference_mode()
def test_decoding_kernel_equals_the_formula_or_steps_aside(caplog, name):
    calls = []

    def formula(*given):
        calls.append(name)
        return ATTENTION_EDITS[name](attention.attend, *given) if name else attention.attend(*given)

    masked = torch.rand(2, 3, 9) < torch.tensor([[0.0], [0.5], [1.0]])
    inputs = attention.AttentionInputs(None, torch.randint(40, (2, 3, 9)), masked, None)
    q, k, v = (4 * torch.randn(2, 12, 3, 5)[:, :length] for length in (3, 9, 9))
    given = inputs, 0.0, q, k, v, torch.randn(40, 3, 5), torch.randn(2, 3, 5), torch.empty(0, 0, 0)
    torch.testing.assert_close(attend_few(formula, *given), formula(*given), atol=1e-4, rtol=1e-4)
    calls.clear()
    attend_few(formula, *given)
    assert len(calls) == caplog.text.count("decoding kernel does not compute") == (1 if name else 0)


class ShiftingLayer(Layer):
    """It mixes each token with the one before, outside attention, which no cache of keys can follow."""

    def forward(self, x, content, inputs, dropout_p):
        return super().forward(x, content + nn.functional.pad(content, (0, 0, 1, -1)), inputs, dropout_p)


class Shifting(TransformerXL):
    layer_class = ShiftingLayer


class TwiceLayer(Layer):
    def forward(self, x, content, inputs, dropout_p):
        return super().forward(super().forward(x, content, inputs, dropout_p), content, inputs, dropout_p)


class Twice(TransformerXL):
    layer_class = TwiceLayer


class Bag(Backbone):
    """Only what the interface demands: the mean of the visible tokens."""

    def build(self, shape, seed=0, init="local"):
        self.embedding, self.mix = (
            nn.Embedding(shape.vocabulary_size, shape.dim),
            nn.Linear(shape.dim, shape.dim),
        )

    def forward(self, tokens, read_BP=None, queries=None, memory=None):
        limit = tokens.order_BT + 1 if queries is None else queries.order_BP
        seen = (tokens.order_BT[:, None] < limit[:, :, None]).float()
        hidden = self.mix(seen @ self.embedding(tokens.ids_BT) / seen.sum(2, keepdim=True).clamp(min=1))
        return hidden if read_BP is None else hidden.take_along_dim(read_BP[:, :, None], 1), []


@pytest.mark.parametrize("backbone", [Bag, Twice])
def test_backbone_with_no_cache_of_keys_works_in_every_use(clusters, backbone):
    assert_uses_agree_with(trained_xlnet(clusters, backbone=backbone()))


def test_decoding_goes_without_the_cache_when_a_layer_mixes_tokens(clusters, caplog):
    trained = trained_xlnet(clusters, Causal, backbone=Shifting())
    model = firth.LanguageModel(trained)
    (new,) = model.generate("fruit1 fruit2", 5, seed=0, past_end=True)
    ids = [*model.score("fruit1 fruit2")[0].ids, *new.ids]
    hidden, _ = trained.backbone(firth.transformer.Tokens(torch.tensor([ids]), torch.arange(8)[None]))
    expected = trained.approximation.log_probs(hidden[0])[range(2, 7), new.ids].sum()
    assert new.log_prob == pytest.approx(expected.item(), abs=1e-3)
    assert "goes without" in caplog.text


def test_loaded_model_follows_a_later_change_to_its_weights(clusters):
    model = firth.LanguageModel(trained_xlnet(clusters))
    (before,) = model.score("fruit1 fruit2 tool3")
    model.module.backbone.layers[0].attention.position.weight.data.neg_()
    (after,) = model.score("fruit1 fruit2 tool3")
    assert after.log_prob == pytest.approx(log_prob(model.module, after.ids, [1, 2, 3]), abs=1e-4)
    assert abs(after.log_prob - before.log_prob) > 1e-3


def wrap(monkeypatch, owner, name, change):
    """As an edit inside the package would."""
    original = getattr(owner, name)
    edited = lambda *arguments, **options: change(original, *arguments, **options)  # noqa: E731
    edited.__module__ = original.__module__
    monkeypatch.setattr(owner, name, edited)


WORD2VEC_EDITS = {
    "penalty": (
        SkipGram,
        "loss",
        lambda f, self, w: f(self, w) + 1e-3 * self.embedding.weight.square().sum(),
    ),
    "large scores": (NegativeSampling, "binary_loss", lambda f, *given: f(*given).clamp(max=12)),
    "uniform noise": (
        NegativeSampling,
        "draw",
        lambda f, self, *given: torch.randint_like(f(self, *given), 8),
    ),
    "sum of the window": (CBOW, "questions", lambda f, *given: (2 * f(*given)[0], *f(*given)[1:])),
    "tree": (HierarchicalSoftmax, "loss", lambda f, *given: f(*given) / 2),
}


@pytest.mark.parametrize("name", WORD2VEC_EDITS)
def test_fused_engine_steps_aside_for_an_edit(clusters, caplog, monkeypatch, name):
    owner, method, change = WORD2VEC_EDITS[name]

    def train(**settings):
        layer = HierarchicalSoftmax() if owner is HierarchicalSoftmax else NegativeSampling()
        return trained_skipgram(
            clusters, CBOW if owner is CBOW else SkipGram, approximation=layer, **settings
        )

    assert train().engine == "fused"
    wrap(monkeypatch, owner, method, change)
    assert train().engine == "autograd"
    assert "Using the autograd engine, because the fused kernel does not compute" in caplog.text
    with pytest.raises(firth.FirthError, match=r"model\.engine=fused does not apply"):
        train(engine="fused")


def test_check_of_the_fused_kernel_leaves_the_tables_as_they_were(clusters):
    fused, plain = (trained_skipgram(clusters, engine=name, lr=1e-30) for name in ("fused", "autograd"))
    np.testing.assert_array_equal(fused.embedding.weight.detach(), plain.embedding.weight.detach())
    assert fused.approximation.weight.abs().max() < 1e-20


def test_frozen_table_stays_as_it_is(clusters):
    class Frozen(SkipGram):
        def build(self, counts, empty):
            super().build(counts, empty)
            self.start = self.embedding.weight.requires_grad_(False).clone()

    model = trained_skipgram(clusters, Frozen)
    assert torch.equal(model.embedding.weight, model.start)
    assert model.approximation.weight.any()
