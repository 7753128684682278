"""Small vocabularies with wide windows, where one position meets the same rows many times."""

import numpy as np
import pytest
import torch

import firth
from firth.approximation import NegativeSampling
from firth.fast.word2vec import kernel
from firth.fast.word2vec.hogwild import Hogwild
from firth.word2vec import SkipGram
from firth.word2vec.windows import Windows

CASES = {
    "ids": (50, {"window": 30, "noise_words": 10, "lr": 0.05}),
    "dna": (4, {"window": 15, "noise_words": 20}),
}


@pytest.mark.parametrize(
    "more",
    [
        {},
        *(pytest.param(own, marks=pytest.mark.matrix) for own in ({"exclude": "target"}, {"subwords": True})),
    ],
)
@pytest.mark.parametrize("name", CASES)
def test_training_stays_bounded(name, more):
    symbols, settings = CASES[name]
    lines = np.random.default_rng(0).integers(symbols, size=(10_000, 30))
    vectors = firth.train(lines, subsample=0, epochs=2, **settings | more)
    assert np.linalg.norm(vectors.vectors, axis=1).max() < 20


@pytest.mark.parametrize("steps", [6, pytest.param(200, marks=pytest.mark.matrix)])
@pytest.mark.parametrize("name", CASES)
def test_adagrad_does_not_overshoot_at_its_start(name, steps):
    symbols, settings = CASES[name]
    lines = np.random.default_rng(0).integers(symbols, size=(10_000, 30))
    settings = settings | {"lr": None, "engine": "autograd", "max_steps": steps, "analogies": []}
    assert np.linalg.norm(firth.train(lines, subsample=0, **settings).vectors, axis=1).max() < 20


def test_wide_position_is_one_exact_step_after_another():
    model = SkipGram(NegativeSampling(7, exclude="target"), window=12)
    model.build(np.array([9, 8, 7, 6, 5, 0]), empty=False)
    torch.nn.init.normal_(model.approximation.weight, std=0.3)
    x, u = (part.weight.detach().double().numpy() for part in (model.embedding, model.approximation))
    windows = Windows(
        np.random.default_rng(0).integers(5, size=25, dtype=np.int32), np.array([[0, 12, 25]], "i4")
    )
    engine = Hogwild(model.embedding.weight, model.approximation, model.sampler, kernel.EACH_WORD)
    decisions, inputs = engine.plan(windows, 0), np.delete(windows.words, 12)
    engine.descend(windows, decisions, 0.05)

    for outputs in np.split(decisions[0], [6]):
        for words in np.split(inputs, [10, 20]):
            rows, sign = outputs // 2, 1 - 2 * (outputs % 2)
            g = 0.05 * sign / (1 + np.exp(sign * (x[words] @ u[rows].T)))
            changes = g @ u[rows], g.T @ x[words]
            np.add.at(x, words, changes[0])
            np.add.at(u, rows, changes[1])
    np.testing.assert_allclose(model.embedding.weight.detach(), x, atol=1e-5)
    np.testing.assert_allclose(model.approximation.weight.detach(), u, atol=1e-5)
