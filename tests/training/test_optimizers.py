"""Optimisers, schedules and gradients, with a plain Trainer."""

import math
from functools import partial

import pytest
import torch
from lightning import Callback
from lightning.pytorch.plugins import MixedPrecision
from torch.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau, StepLR

from firth.training import ConstantSchedule, CosineSchedule, LinearSchedule, Muon, WSDSchedule
from firth.training.callbacks import Throughput
from firth.transformer import Causal, TransformerData
from firth.word2vec import SkipGram, Word2VecData
from tests.support import corpus_of, plain_trainer


class Rates(Callback):
    def __init__(self):
        self.logged = []

    def on_train_batch_end(self, trainer, model, *_):
        self.logged.append(model.scores.get("train/lr"))


class Gradient(Callback):
    """Of the last step, after unscaling and clipping."""

    def on_train_batch_end(self, trainer, model, *_):
        self.values = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


def fit(model, corpus, steps, *callbacks, batch_size=4, **settings):
    words = isinstance(model, SkipGram)
    data = (
        Word2VecData(corpus_of(corpus), 500)
        if words
        else TransformerData(corpus_of(corpus), batch_size, 8, val_tokens=64)
    )
    settings = {"limit_val_batches": 0, "log_every_n_steps": 1} | settings
    plain_trainer(max_steps=steps, callbacks=list(callbacks), **settings).fit(model, data)
    return model


def rates_of(model, corpus, steps, **settings):
    fit(model, corpus, steps, rates := Rates(), **settings)
    return rates.logged


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        (LinearSchedule, [1, 0.75, 0.5, 0.25]),
        (CosineSchedule, [1, (1 + 0.5**0.5) / 2, 0.5, (1 - 0.5**0.5) / 2]),
        (WSDSchedule, [1, 1, 1, 0.5]),
        (ConstantSchedule, [1, 1, 1, 1]),
    ],
)
def test_schedule_warms_up_and_then_has_its_shape(clusters, schedule, shares):
    rates = rates_of(Causal(dim=8, lr=0.03, warmup=1 / 3, scheduler=schedule), clusters, 6)
    assert rates == pytest.approx([0.01, 0.02, *(0.03 * share for share in shares)])


def test_torch_scheduler_is_told_the_length_and_the_peak(clusters):
    rates = rates_of(Causal(dim=8, lr=0.03, scheduler=partial(OneCycleLR, pct_start=0.5)), clusters, 6)
    assert (rates.index(max(rates)), max(rates), rates[0]) == (
        2,
        pytest.approx(0.03),
        pytest.approx(0.03 / 25),
    )


def test_plateau_scheduler_hears_each_validation_once(clusters):
    model = Causal(
        dim=8, lr=1e-4, scheduler=partial(ReduceLROnPlateau, patience=0, factor=0.5, threshold=0.9)
    )
    rates = rates_of(model, clusters, 8, limit_val_batches=1, val_check_interval=2)
    assert rates == pytest.approx([1e-4] * 4 + [5e-5] * 2 + [2.5e-5] * 2)


@pytest.mark.parametrize("base", [Causal, SkipGram])
def test_scheduler_from_a_subclass_is_the_one_that_runs(clusters, base):
    class Mine(base):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.04)
            scheduler = StepLR(optimizer, self.trainer.estimated_stepping_batches // 2, 0.0)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    class Weights(Callback):
        def on_train_batch_end(self, trainer, model, *_):
            seen.append(torch.cat([parameter.detach().flatten() for parameter in model.parameters()]))

    seen, rates = [], Rates()
    model = fit(Mine(dim=16), clusters, 4, rates, Weights())
    assert rates.logged == [0.04, 0.04, 0, 0]
    assert [torch.equal(weights, seen[-1]) for weights in seen] == [False, True, True, True]
    assert getattr(model, "engine", "fused") == "fused"


def test_other_optimiser_from_a_subclass_moves_word2vec_to_autograd(clusters):
    class Mine(SkipGram):
        def configure_optimizers(self):
            return torch.optim.Adagrad(self.parameters(), 0.5)

    model = fit(Mine(dim=16), clusters, 3)
    assert (model.engine, model.scores["train/lr"]) == ("autograd", 0.5)
    assert model.trainer.optimizers[0].state[model.embedding.weight]["sum"].any()


def test_term_added_in_training_step_counts_with_micro_batches_too(clusters):
    class Penalised(Causal):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx) / 2 + self.approximation.bias.sum()

    gradients = []
    for kind, size in ((Causal, None), (Penalised, None), (Penalised, 3)):
        model = fit(kind(dim=8, clip=0, micro_batch_size=size), clusters, 1)
        gradients.append((model.approximation.bias.grad, model.backbone.layers[0].expand.weight.grad))
    expected = gradients[0][0] / 2 + 1, gradients[0][1] / 2
    torch.testing.assert_close(gradients[1:], [expected, expected])


def test_lightning_accumulates_different_batches_over_micro_batches(clusters):
    class Each(Callback):
        def on_after_backward(self, trainer, model):
            seen.append(model.approximation.bias.grad.clone())

    seen = []
    fit(Causal(dim=8, lr=1e-30, clip=0), clusters, 2, Each())
    model = fit(Causal(dim=8, clip=0, micro_batch_size=3), clusters, 1, accumulate_grad_batches=2)
    assert not torch.allclose(*seen)
    torch.testing.assert_close(model.approximation.bias.grad, (seen[0] + seen[1]) / 2)
    assert Throughput.of(model.trainer).tokens == 2 * 4 * 8


@pytest.mark.parametrize(("algorithm", "size"), [("norm", torch.norm), ("value", lambda x: x.abs().max())])
def test_clipping_of_the_trainer_replaces_that_of_the_model(clusters, algorithm, size):
    settings = {"gradient_clip_val": 0.01, "gradient_clip_algorithm": algorithm}
    model = fit(Causal(dim=8, clip=1e-6), clusters, 1, gradient := Gradient(), **settings)
    assert size(gradient.values).item() == pytest.approx(0.01, 1e-3)
    assert model.scores["train/grad_norm"] > 0.1


@pytest.mark.parametrize("micro_batch_size", [None, 3])
def test_float16_with_a_loss_scale_gives_the_gradient_of_float32(clusters, micro_batch_size):
    """Lightning takes bfloat16 for 16-mixed on a CPU, unless it is handed the plugin."""
    scaler, found = torch.amp.GradScaler("cpu", init_scale=1024.0), []
    for plugins in (None, [MixedPrecision("16-mixed", "cpu", scaler)]):
        model = Causal(dim=8, clip=0.1, micro_batch_size=micro_batch_size)
        fit(model, clusters, 1, gradient := Gradient(), plugins=plugins)
        found.append((gradient.values, model.scores["train/grad_norm"]))
    assert found[1][0].norm().item() == pytest.approx(0.1, 1e-3)
    torch.testing.assert_close(*found, atol=1e-3, rtol=0.02)


@pytest.mark.parametrize("shape", [(24, 8), (8, 24)])
def test_muon_steps_as_torchs_muon_and_adamw_do(shape):
    ours, theirs = (
        {name: torch.ones(shape, requires_grad=True) for name in ("layer.weight", "embedding.weight")}
        for _ in range(2)
    )
    optimizers = [
        Muon(ours.items(), lr=0.02, weight_decay=0.1, adamw_lr_ratio=0.5),
        torch.optim.Muon([theirs["layer.weight"]], lr=0.02, weight_decay=0.1),
        torch.optim.AdamW([theirs["embedding.weight"]], 0.01, (0.5, 0.999), 1e-5, weight_decay=0.1),
    ]
    for _ in range(3):
        for name in ours:
            ours[name].grad = theirs[name].grad = torch.randn(shape)
        for optimizer in optimizers:
            optimizer.step()
    assert (ours["layer.weight"] - 1).abs().max() > 0.02
    torch.testing.assert_close(ours["embedding.weight"], theirs["embedding.weight"])
    torch.testing.assert_close(
        ours["layer.weight"], theirs["layer.weight"], atol=1e-3, rtol=0
    )  # it has bfloat16


def test_muon_takes_the_hidden_matrices_alone_and_learns(clusters):
    model = fit(Causal(dim=16, layers=1, lr=0.02, optimizer=Muon), clusters, 150, batch_size=16)
    groups = model.trainer.optimizers[0].param_groups
    taken = {name.split(".")[-2] for group in groups if group["muon"] for name in group["names"]}
    assert taken == {"query", "key", "value", "position", "output", "expand", "contract"}
    assert model.scores["train/loss"] < math.log(50) - 0.7
