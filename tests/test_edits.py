"""A change to a model's definition, in a fork or in a subclass, takes effect in training and in every use."""

import functools
import importlib
import json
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
from firth.fast import guard
from firth.fast.swapping import accelerate
from firth.fast.transformer import dispatch
from firth.transformer import Backbone, Causal, Layer, TransformerXL
from firth.transformer.backbones import attention
from firth.word2vec import CBOW, SkipGram
from tests.edited import (
    assert_uses_agree_with,
    digest,
    log_prob,
    measured,
    trained_skipgram,
    trained_xlnet,
    validated,
)
from tests.support import python_process

ROOT = Path(__file__).parents[1]
ADDED = "from firth.transformer import XLNet\n\n\nclass Added(XLNet):\n    pass\n"
XL = "transformer/backbones/transformer_xl.py"
# The model, the file, and each piece of its text with the replacement.
EDITS = {
    "temperature": (
        "xlnet",
        "approximation/softmax.py",
        {"self.scores(hidden_BD).log_softmax": "(self.scores(hidden_BD) / 3).log_softmax"},
    ),
    "feed-forward": (
        "xlnet",
        XL,
        {
            "self.expand": "self.up",
            "self.contract": "self.down",
            "(self.up(x_BQD))": "(self.up(x_BQD)).square()",
        },
    ),
    "mask": (
        "xlnet",
        XL,
        {
            "return order_BK[:, None] >= limit_BQ[:, :, None]": "return (order_BK[:, None] >= limit_BQ[:, :, None])"
            " | (distance_BQK.abs() > 2)"
        },
    ),
    "activation": ("xlnet", XL, {'"gelu": F.gelu': '"gelu": torch.tanh'}),
    "pre-norm": ("xlnet", XL, {"if self.pre_norm:": "if True:"}),
    "noise loss": (
        "skipgram",
        "approximation/negative_sampling.py",
        {
            "return self.binary_loss(hidden_BND,": "return self.binary_loss(3 * hidden_BND,",
            "(self.scores(hidden_BD) +": "(3 * self.scores(hidden_BD) +",
        },
    ),
    "skip-gram loss": (
        "skipgram",
        "word2vec/skipgram.py",
        {
            "self.embedding(input_BN)": "self.embedding(input_BN).tanh()",
            "self.embedding(windows.centre_B)": "self.embedding(windows.centre_B).tanh()",
        },
    ),
}
QUICK = ("feed-forward", "noise loss")


def in_a_fork(corpus, family, file=None, replacements=()):
    """What `tests.edited` measures in an edited copy of the checkout, and its log."""
    shutil.copytree(ROOT / "src", "fork/src")
    shutil.copytree(ROOT / "conf", "fork/conf")
    Path("fork/src/firth/transformer/added.py").write_text(ADDED)
    for old in replacements:
        path = Path("fork/src/firth", file)
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, replacements[old]))
    paths = os.pathsep.join(map(str, [Path("fork/src").absolute(), ROOT]))
    done = python_process("-m", "tests.edited", family, corpus, env=os.environ | {"PYTHONPATH": paths}).ok()
    return done.json(), done.err


@pytest.mark.matrix
def test_fork_without_an_edit_trains_the_same_weights_and_exports(clusters):
    found, log = in_a_fork(clusters, "xlnet")
    assert (found["weights"], found["export"]) == (digest(trained_xlnet(clusters)), "exported")
    assert found["val/nll"] == pytest.approx(measured(trained_xlnet, clusters)[1])
    assert "has been changed" not in log


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.matrix) for name in EDITS]
)
def test_edit_in_a_fork_takes_effect_in_training_in_validation_and_after_loading(clusters, name):
    """The fork's own checks hold its kernels, its validation and its loaded model to the edited definition."""
    family = EDITS[name][0]
    found, _ = in_a_fork(clusters, *EDITS[name])
    train = trained_xlnet if family == "xlnet" else trained_skipgram
    unedited, nll = measured(train, clusters)
    assert found["weights"] not in (digest(unedited), digest(train(clusters, fast=False)))
    assert found["val/nll"] != pytest.approx(nll, abs=1e-5)
    assert found["val/nll"] == pytest.approx(found["val/nll with fast=false"], abs=1e-4)
    # The same weights give another result without the edit.
    torch.nn.utils.vector_to_parameters(torch.tensor(found["parameters"]), unedited.parameters())
    assert validated(unedited) != pytest.approx(found["val/nll"], abs=1e-5)
    if family == "xlnet":
        assert "exported" not in found["export"]
    else:
        assert found["engine"] == "autograd"


def test_record_of_the_definitions_is_current():
    """After a change to a definition and to its kernel, run `python -m firth.fast.guard`."""
    assert guard.current_digests() == json.loads(guard.RECORD.read_text())


def test_comments_and_layout_do_not_count_as_an_edit(monkeypatch, tmp_path):
    texts = [
        "def f(x):\n    return x + 1",
        'def f(x: int) -> int:\n    """Add."""\n    return (x\n + 1)  # one',
    ]
    monkeypatch.syspath_prepend(tmp_path)
    digests = []
    for number, text in enumerate([*texts, texts[0].replace("1", "2")]):
        Path(f"version{number}.py").write_text(text + "\n")
        importlib.invalidate_caches()
        digests.append(guard.digest(importlib.import_module(f"version{number}").f))
    assert digests[0] == digests[1] != digests[2]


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
def test_attention_kernels_give_way_to_an_edit(clusters, caplog, monkeypatch, name):
    original = attention.RelativeAttention.attend

    def attend(self, *given):
        return ATTENTION_EDITS[name](functools.partial(original, self), *given)

    monkeypatch.setattr(attention.RelativeAttention, "attend", attend)
    for kernel in ("Attend", "attend_few"):
        monkeypatch.delattr(dispatch, kernel)
    trained = trained_xlnet(clusters)
    assert all(isinstance(layer.feed_forward, guard.Swapped) for layer in trained.backbone.layers)
    assert caplog.text.count("RelativeAttention.attend has been changed") == 1
    if name == "sharper":
        assert_uses_agree_with(trained)


@torch.inference_mode()
def test_decoding_kernel_equals_the_definition(monkeypatch):
    layer = attention.RelativeAttention(15, 3).eval()
    layer.content_bias.normal_()
    layer.position_bias.normal_()
    masked = torch.rand(2, 3, 9) < torch.tensor([[0.0], [0.5], [1.0]])
    inputs = attention.AttentionInputs(None, torch.randint(40, (2, 3, 9)), masked, None, cache=object())
    q, k, v = (4 * torch.randn(2, 12, 3, 5)[:, :length] for length in (3, 9, 9))
    given = inputs, 0.0, q, k, v, torch.randn(40, 3, 5), torch.empty(0, 0, 0)
    expected = layer.attend(*given)
    accelerate(layer)
    monkeypatch.delattr(F, "scaled_dot_product_attention")
    torch.testing.assert_close(layer.attend(*given), expected, atol=1e-4, rtol=1e-4)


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
    assert "Using the autograd engine, because" in caplog.text
    assert f".{method} has been changed" in caplog.text
    with pytest.raises(firth.FirthError, match=r"model\.engine=fused does not apply"):
        train(engine="fused")


def test_compiling_the_fused_kernel_leaves_the_tables_as_they_were(clusters):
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


def test_heavier_loss_is_not_taken_for_divergence(clusters, monkeypatch):
    wrap(monkeypatch, NegativeSampling, "loss_against", lambda f, *given: 3 * f(*given))
    model = trained_skipgram(clusters, lr=1e-4)
    assert model.scores["train/loss"] > 2 * model.chance_loss()
