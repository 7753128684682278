"""Masked diffusion, against the enumeration of all orders."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

import firth
from firth.core.errors import FirthError
from firth.inference.decoding.predictors import Question
from firth.inference.decoding.windows import predictor_for
from firth.transformer import Diffusion, Rotary, TransformerData, TransformerXL, XLNet
from firth.transformer.objectives.variants import diffusion_targets
from firth.transformer.text import Task
from tests.published.tiny import saved
from tests.support import corpus_of, firth_command, plain_trainer
from tests.transformer.models import language_model, text_of


def chain_rule(model, ids, order):
    return float(predictor_for(model.module).score([Question(np.array(ids), np.array(order))])[0].sum())


@pytest.mark.parametrize("backbone", [TransformerXL, Rotary])
@torch.no_grad()
def test_expected_loss_is_the_mean_nll_over_all_orders(backbone):
    model, ids = language_model(Diffusion, backbone=backbone()), [257, 259, 258, 257]
    module, text = model.module, text_of([ids] * 400)
    task, expected = module.make_task(text, np.random.default_rng(0)), 0.0
    _, rows = np.unique(task.target_BT, axis=0, return_index=True)
    assert len(rows) == 15  # every set of targets
    for row in rows:
        own, k = task[row : row + 1], task.target_BT[row].sum()
        labels = torch.tensor(text.ids_BT[:1][own.target_BT])
        nll = -module.approximation.log_prob(module.encode(text[:1], own)[0], labels[:, None])[:, 0].numpy()
        expected += nll @ own.weight_BT[own.target_BT] / (4 * math.comb(4, k))
    orders = itertools.permutations(range(4))
    assert expected == pytest.approx(-np.mean([chain_rule(model, ids, order) for order in orders]), abs=1e-4)


def test_masks_have_a_uniform_number_and_uniform_places_and_spare_the_padding():
    eligible = np.tile(np.arange(6) < 4, (8000, 1))
    eligible[0] = False
    target, weight = diffusion_targets(eligible, np.random.default_rng(0))
    assert np.bincount(target.sum(1)).tolist() == pytest.approx([1, 2000, 2000, 2000, 2000], abs=1)
    assert weight.mean(0) == pytest.approx([1, 1, 1, 1, 0, 0], abs=0.04)


@pytest.mark.parametrize("settings", [{}, {"fast": False}, {"micro_batch_size": 3}])
def test_any_objective_can_weight_its_targets(clusters, settings):
    class OnlyEarly(XLNet):
        def make_task(self, text, random):
            task = super().make_task(text, random)
            return self.only(task, np.indices(task.target_BT.shape)[1] < 8)

        def only(self, task, early):
            return Task(task.input_BT, task.order_BT, task.target_BT & early)

    class Weighted(OnlyEarly):
        def only(self, task, early):
            return Task(task.input_BT, task.order_BT, task.target_BT, 3.0 * early)

    models = [kind(dim=16, optimizer=torch.optim.SGD, lr=0.5, **settings) for kind in (OnlyEarly, Weighted)]
    for model in models:
        plain_trainer(max_steps=3, limit_val_batches=0).fit(
            model, TransformerData(corpus_of(clusters), 4, 16)
        )
    torch.testing.assert_close(*(model.state_dict() for model in models), atol=1e-5, rtol=0)


@pytest.mark.matrix
@torch.no_grad()
def test_one_token_in_each_pass_samples_the_mixture_over_orders_and_one_pass_does_not():
    model = language_model(Diffusion)
    model.module.backbone.embedding.weight *= 0.5  # so that every text turns up
    start, texts = model.score("a")[0].ids, list(map("".join, itertools.product("abc", repeat=2)))
    rows = [start + model.tokenizer.encode([text])[0] for text in texts]
    exact = np.array(
        [np.exp([chain_rule(model, ids, order) for order in ([2, 3], [3, 2])]).mean() for ids in rows]
    )

    def fit(steps):
        counts = Counter(one.text for one in model.generate("a", 2, samples=1500, seed=0, steps=steps))
        return chisquare([counts[text] for text in texts], exact / exact.sum() * 1500).pvalue

    assert fit(None) > 0.001 > fit(1)


@pytest.mark.parametrize(("seq_len", "steps", "passes"), [(64, 3, 3), (64, 99, 20), (8, 10, 10), (8, 1, 5)])
def test_steps_are_the_passes_that_it_takes(seq_len, steps, passes):
    model, calls = language_model(Diffusion, seq_len=seq_len), []
    model.score("a")  # its first use checks the cache
    model.module.backbone.register_forward_hook(lambda *_: calls.append(1))
    (new,) = model.generate("abc", 20, steps=steps, seed=0)
    assert (len(new.text), len(calls)) == (20, passes)
    assert "".join(model.stream("abc", 20, steps=steps, seed=0)) == new.text


def test_commands_take_steps_only_for_a_diffusion_model(xlnet_run):
    firth.save(language_model(Diffusion).module, "model")
    fillings = firth_command(
        "fill", "model", "a[BLANK:3]b[BLANK]c", "--steps", 2, "--seed", 0, "--json"
    ).json()
    assert [[len(fill) for fill in one["fills"]] for one in fillings] == [[3, 1]] * 5
    greedy = [
        firth_command("fill", "model", "a[BLANK:3]", "--steps", 3, "--method", "greedy").ok().out
        for _ in range(2)
    ]
    assert greedy[0] == greedy[1]
    assert len(firth_command("generate", "model", "ab", "--steps", 2, "--max-tokens", 9).ok().out) == 12
    assert (
        firth_command("score", "model", "--order", "random", "--json", stdin="abc").json()["pseudo"] is False
    )
    assert "Only a diffusion" in firth_command("generate", xlnet_run, "tool1", "--steps", 2).refusal()
    assert "at least 1" in firth_command("generate", "model", "a", "--steps", 0).refusal()


def test_pretrained_bert_continues_as_a_diffusion_model(clusters):
    model = firth.train(
        clusters, "trainer.max_steps=2", "loader.val_tokens=128", model="diffusion", init_from=saved("bert")
    )
    (new,) = model.generate("the river", 40, steps=8, seed=0, past_end=True)  # beyond its 32 positions
    assert len(new.ids) == 40
    model.export("out")
    assert firth.load("out").score("the river")[0].log_prob == pytest.approx(
        model.score("the river")[0].log_prob, abs=1e-4
    )


def test_beam_search_in_steps_is_refused():
    with pytest.raises(FirthError, match="leave steps out"):
        language_model(Diffusion).fill("a[BLANK:2]c", method="beam", steps=2)
