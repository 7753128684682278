"""The losses against the formulas in loops, and the fused kernel against the losses."""

import copy
import os

import numpy as np
import pytest
import torch
from numba.core.codegen import get_host_cpu_features

from firth.approximation import HierarchicalSoftmax, NegativeSampling, Softmax
from firth.fast.word2vec.hogwild import Hogwild
from firth.fast.word2vec.support import kernel_inputs
from firth.word2vec import CBOW, SkipGram, Word2VecData, autograd
from firth.word2vec.windows import PaddedWindows, Windows
from tests.support import corpus_of, plain_trainer, python_process

COUNTS = np.array(
    [2**n for n in range(12, 0, -1)] + [0]
)  # a window and a deep path have more pairs than a register holds
WORDS = np.array([3, 1, 3, 11, 0, 5, 2], np.int32)  # a word occurs twice in a window
BOUNDS = np.array([[0, 0, 2], [0, 3, 7], [1, 2, 4], [5, 6, 7]], np.int32)


def built(kind, approximation, dim=6, scale=1.0, **settings):
    model = kind(approximation(), dim=dim, window=3, **settings)
    model.build(COUNTS, empty=False)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=scale)
    return model


def padded(bounds):
    return PaddedWindows.on(torch.device("cpu"), Windows(WORDS, bounds), 3, key=1)


def noise_of(model, windows):
    return model.approximation.draw(windows.centre_B[:, None], windows.context_BW, windows.key_B)[:, 0]


def reach_probability(layer, hidden, word, node=0):
    left = torch.sigmoid(layer.weight[node] @ hidden)
    total = 0
    for child, turn in zip(layer.tree_children[node].tolist(), (left, 1 - left), strict=True):
        total = total + turn * (
            reach_probability(layer, hidden, word, child) if child >= 0 else ~child == word
        )
    return total


def prediction_loss(layer, hidden, word, noise):
    if isinstance(layer, Softmax):
        return -torch.log(
            torch.exp(layer.weight[word] @ hidden) / sum(torch.exp(u @ hidden) for u in layer.weight)
        )
    if isinstance(layer, HierarchicalSoftmax):
        return -torch.log(reach_probability(layer, hidden, word))
    wrong = sum(torch.log(torch.sigmoid(-layer.weight[k] @ hidden)) for k in noise)
    return -torch.log(torch.sigmoid(layer.weight[word] @ hidden)) - wrong


def loss_in_loops(model, windows):
    layer, v, total = model.approximation, model.embedding.weight, 0
    for p, (start, centre, stop) in enumerate(BOUNDS):
        noise = noise_of(model, windows)[p] if isinstance(layer, NegativeSampling) else None
        word, around = WORDS[centre], [WORDS[i] for i in range(start, stop) if i != centre]
        if isinstance(model, CBOW):
            total += prediction_loss(layer, sum(v[o] for o in around) / len(around), word, noise)
        elif isinstance(layer, Softmax):
            total += sum(prediction_loss(layer, v[word], o, noise) for o in around)
        else:  # the same kind of pair, seen from its other end
            total += sum(prediction_loss(layer, v[o], word, noise) for o in around)
    return total


@pytest.mark.parametrize("approximation", [Softmax, NegativeSampling, HierarchicalSoftmax])
@pytest.mark.parametrize("kind", [SkipGram, CBOW])
def test_loss_and_gradient_equal_the_formula(kind, approximation):
    model, windows = built(kind, approximation).double(), padded(BOUNDS)
    loss, expected = model.loss(windows), loss_in_loops(model, windows)
    torch.testing.assert_close(loss, expected)
    tables = list(model.parameters())
    torch.testing.assert_close(torch.autograd.grad(loss, tables), torch.autograd.grad(expected, tables))


def test_undivided_gradient_is_the_true_one_times_the_size_of_the_window():
    model, gradients = built(CBOW, Softmax), []
    for model.input_gradient in ("divided", "undivided"):
        gradients += torch.autograd.grad(model.loss(padded(BOUNDS[1:2])), model.embedding.weight)
    torch.testing.assert_close(6 * gradients[0], gradients[1])


@pytest.mark.parametrize(
    ("dim", "scale", "threads"),
    [
        (100, 0.4, 1),
        (100, 2.0, 2),  # saturated sigmoids, and private copies of the tree's top
        (421, 0.2, 2),  # several tiles
        *(pytest.param(dim, 0.5, 1, marks=pytest.mark.matrix) for dim in (1, 8, 13, 300)),
    ],
)
@pytest.mark.parametrize("approximation", [NegativeSampling, HierarchicalSoftmax])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [(SkipGram, {}), (CBOW, {"input_gradient": "undivided"}), (CBOW, {"input_gradient": "divided"})],
)
def test_fused_update_equals_autograd_sgd(kind, settings, approximation, dim, scale, threads):
    for bounds in BOUNDS[:, None]:
        model = built(kind, approximation, dim, scale, **settings)
        reference, windows = copy.deepcopy(model).double(), padded(bounds)
        expected = reference.loss(windows)
        expected.backward()
        torch.optim.SGD(reference.parameters(), lr=0.1).step()

        layer = model.approximation
        engine = Hogwild(model.embedding.weight, layer, model.sampler, kernel_inputs(model), threads)
        decisions = engine.plan(Windows(WORDS, bounds), 0)
        if approximation is NegativeSampling:
            decisions[:, 1:] = 2 * noise_of(model, windows).numpy() + 1
        assert engine.descend(Windows(WORDS, bounds), decisions, 0.1) == pytest.approx(
            expected.item(), 1e-4, 1e-4
        )
        for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
            torch.testing.assert_close(ours, theirs.float(), atol=2e-5 * scale, rtol=0)


@pytest.mark.matrix
@pytest.mark.parametrize("cpu", ["generic", "x86-64-v3"])
def test_kernel_is_right_on_cpus_with_narrower_registers(cpu):
    if cpu != "generic" and "+avx2" not in get_host_cpu_features():
        pytest.skip("This CPU cannot run AVX2.")
    settings = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": "numba"}
    chosen = "fused_update and (100-2.0 or 421)"
    done = python_process("-m", "pytest", "-q", __file__, "-k", chosen, env=os.environ | settings).ok()
    assert "12 passed" in done.out


@pytest.mark.parametrize("approximation", [NegativeSampling, HierarchicalSoftmax])
@pytest.mark.parametrize("kind", [SkipGram, CBOW])
def test_grouping_windows_by_reach_changes_no_step(monkeypatch, clusters, kind, approximation):
    states = []
    for fewest in (1, 10**9):
        monkeypatch.setattr(autograd, "_FEWEST_TO_GROUP", fewest)
        model = kind(
            approximation(), dim=8, window=7, engine="autograd", optimizer="sgd", similarity=[], analogies=[]
        )
        plain_trainer(max_steps=20, limit_val_batches=0).fit(model, Word2VecData(corpus_of(clusters), 500))
        states.append(model.state_dict())
    assert states[0]["approximation.weight"].std() > 0.01
    torch.testing.assert_close(*states)
