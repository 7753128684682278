import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from benchmarks.softmax import peak_mb
from firth.approximation import HierarchicalSoftmax, NegativeSampling, Softmax, trees
from firth.fast import softmax
from firth.fast.guard import Swapped
from firth.fast.swapping import accelerate

KINDS = {
    "softmax": lambda size: Softmax(),
    "negative_sampling": lambda size: NegativeSampling(),
    "huffman": lambda size: HierarchicalSoftmax("huffman"),
    "balanced": lambda size: HierarchicalSoftmax("balanced"),
    "learned": lambda size: HierarchicalSoftmax("learned", np.random.default_rng(0).normal(size=(size, 3))),
}


def built(layer, counts):
    layer.build(np.array(counts), 4)
    torch.nn.init.normal_(layer.double().weight)
    accelerate(layer)
    return layer


@pytest.mark.parametrize("kind", KINDS)
@given(counts=st.lists(st.integers(0, 10**9), min_size=2, max_size=40))
def test_probabilities_sum_to_one(kind, counts):
    layer = built(KINDS[kind](len(counts)), counts)
    hidden = torch.randn(3, 4).double()
    log_probs = layer.log_probs(hidden)
    torch.testing.assert_close(log_probs.exp().sum(1), torch.ones(3).double())
    torch.testing.assert_close(layer.log_prob(hidden, torch.arange(len(counts)).expand(3, -1)), log_probs)


@pytest.mark.parametrize("kind", KINDS)
def test_batch_with_no_targets_is_fine(kind):
    layer, hidden, target = (
        built(KINDS[kind](3), [3, 2, 1]),
        torch.zeros(0, 4).double(),
        torch.zeros(0).long(),
    )
    assert layer.loss(hidden[:, None], target[:, None]).shape == (0, 1, 1)
    assert [part.shape for part in layer.log_prob_and_correct(hidden, target)] == [(0,), (0,)]


def test_negative_sampling_probabilities_are_weighted_by_the_noise():
    layer, hidden = built(NegativeSampling(), [16, 81, 1]), torch.randn(1, 4).double()
    weights = torch.tensor([8, 27, 1]) * (layer.weight @ hidden[0]).exp()
    torch.testing.assert_close(layer.log_probs(hidden)[0].exp(), weights / weights.sum())


@pytest.mark.parametrize(("exclude", "absent"), [("window", [1, 3, 4]), ("target", [1]), ("none", [])])
def test_noise_follows_its_distribution(exclude, absent):
    counts = np.array([500, 300, 100, 50, 20, 10, 5])
    layer = built(NegativeSampling(exclude=exclude), counts)
    noise = layer.draw(torch.full((20_000, 1), 1), torch.tensor([[4, 3, 4, 1]]).expand(20_000, -1))
    seen = np.bincount(noise.flatten(), minlength=7)
    expected = np.delete(counts**0.75, absent)
    assert not seen[absent].any()
    assert chisquare(np.delete(seen, absent), expected / expected.sum() * seen.sum()).pvalue > 0.001


def test_window_that_holds_the_whole_vocabulary_gets_no_noise():
    layer, hidden = built(NegativeSampling(exclude="window"), [5, 5, 5]), torch.randn(1, 1, 4).double()
    loss = layer.loss(hidden, torch.tensor([[0]]), torch.tensor([[1, 2]]))
    assert loss.item() == pytest.approx(math.log1p(math.exp(-(layer.weight[0] @ hidden[0, 0]).item())))


def depths(children):
    return (trees.paths(children) >= 0).sum(1)


def test_huffman_tree_has_the_shortest_paths():
    assert depths(trees.huffman(np.array([45, 13, 12, 16, 9, 5]))).tolist() == [1, 3, 3, 3, 4, 4]


def test_path_length_is_the_mean_over_the_tokens():
    (layer := HierarchicalSoftmax()).build(np.array([4, 2, 1, 1]), 2)
    assert layer.metrics() == {"path_length": (4 * 1 + 2 * 2 + 3 + 3) / 8}


def test_balanced_tree_is_complete():
    assert sorted(depths(trees.balanced(11, np.random.default_rng(0)))) == [3] * 5 + [4] * 6


def test_learned_tree_keeps_similar_tokens_together():
    random = np.random.default_rng(0)
    side = random.permutation(32) % 2
    vectors = np.eye(2)[side] + random.normal(0, 0.05, (32, 2))
    paths = trees.paths(trees.learned(np.ones(32, int), vectors, random))
    first_turn = np.array([path[path >= 0][-1] for path in paths])
    assert (first_turn == side).all() or (first_turn != side).all()


def test_loading_weights_brings_their_tree():
    trained, empty = built(KINDS["learned"](9), range(1, 10)), HierarchicalSoftmax("learned")
    empty.inherited = True
    empty.build(np.arange(1, 10), 4)
    empty.double().load_state_dict(trained.state_dict())
    hidden = torch.randn(2, 4).double()
    assert torch.equal(empty.log_probs(hidden), trained.log_probs(hidden))


def total_and_gradients(layer, total, hidden):
    return total, torch.autograd.grad(total * 0.3, [hidden, *layer.parameters()])


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 11])
def test_softmax_in_chunks_equals_the_plain_formula(monkeypatch, rows, autocast):
    monkeypatch.setattr(softmax, "_FEWEST_VECTORS", 4)
    monkeypatch.setattr(softmax, "_SCORES_ON_A_CPU", 1)
    layer = built(Softmax(), range(7)).float()
    layer.tie(layer.weight, torch.randn(7))
    hidden, target = torch.randn(rows, 2, 4, requires_grad=True), torch.randint(7, (rows, 3))
    counted = torch.rand(rows, 2, 3) < 0.4  # some vectors predict nothing
    with torch.autocast("cpu", enabled=autocast):
        totals = (
            layer.total_loss(hidden, target, counted_BNT=counted),
            (layer.loss(hidden, target) * counted).sum(),
        )
    torch.testing.assert_close(
        *(total_and_gradients(layer, total, hidden) for total in totals),
        atol=0.1 if autocast else 1e-5,
        rtol=0,
    )


def test_memory_of_the_softmax_does_not_grow_as_batch_times_vocabulary(monkeypatch):
    monkeypatch.setattr(softmax, "_SCORES_ON_A_CPU", 1)
    layer = built(Softmax(), range(3000))
    small, large = (peak_mb(layer, torch.randn(rows, 1, 4).double()) for rows in (256, 4096))
    assert 256 * 3000 * 8 / 1e6 < small < large < 1.1 * small


def test_subclass_of_softmax_trains_on_its_own_loss():
    class Doubled(Softmax):
        def loss(self, *arguments):
            return 2 * super().loss(*arguments)

    layer, hidden, target = (
        built(Doubled(), range(5)),
        torch.randn(3, 1, 4).double(),
        torch.tensor([[0], [4], [2]]),
    )
    torch.testing.assert_close(
        layer.total_loss(hidden, target), -2 * layer.log_prob(hidden[:, 0], target).sum()
    )


@pytest.mark.parametrize("kind", [Softmax, NegativeSampling])
@torch.no_grad()
def test_likelihood_in_blocks_equals_the_definition_even_after_an_edit(kind):
    class Cooler(kind):
        def log_probs(self, hidden):
            return super().log_probs(hidden / 2)

    hidden, targets = torch.randn(700, 8), torch.randint(30_000, (700, 3))
    for layer in (kind(), Cooler()):
        layer.build(np.arange(30_000, 0, -1), 8)
        layer.weight.normal_()
        accelerate(layer)
        assert isinstance(layer.log_prob, Swapped) != isinstance(layer, Cooler)
        torch.testing.assert_close(
            layer.log_prob(hidden, targets), layer.log_probs(hidden).gather(1, targets)
        )
