"""What each prediction may depend on."""

import functools
import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from firth.approximation import HierarchicalSoftmax, NegativeSampling, Softmax
from firth.transformer import Causal, Full, MPNet, Rotary, Span, Uniform, XLNet
from firth.transformer.objectives.permutations import factorisation_order
from firth.transformer.text import Task
from tests.published.tiny import converted
from tests.transformer.models import random_model, text_of

SIZE = 7
MODEL = random_model(SIZE, mem_len=4).double()


@torch.no_grad()
def influence(text, rank, target, memory=None, reuse_len=None, model=MODEL):
    """For each target's position, the positions whose token changes its prediction."""

    def predict(ids):
        return model.encode(text, Task(ids, rank, target), memory, reuse_len)[0]

    positions, unchanged = np.flatnonzero(target), predict(text.ids_BT)
    found = {position: set() for position in positions}
    for changed in range(text.ids_BT.shape[1]):
        ids = text.ids_BT.copy()
        ids[0, changed] = (ids[0, changed] + 1) % SIZE
        for position in positions[(predict(ids) != unchanged).any(1).numpy()]:
            found[position].add(changed)
    return found


def memory_of(ids, present=None):
    text = text_of(ids)
    text = text if present is None else replace(text, present_BT=np.array([present]))
    with torch.no_grad():
        return MODEL.encode(text, Task(text.ids_BT, 0 * text.ids_BT, text.eligible_BT))[1]


@functools.cache
def model_called(name):
    if name.endswith("bert"):
        return converted({"xlnet on bert": XLNet, "mpnet on bert": MPNet}[name]).module.double()
    backbone = Rotary(kv_heads=1) if name.endswith("rotary") else None
    model = random_model(SIZE, MPNet if "mpnet" in name else XLNet, mem_len=4, backbone=backbone).double()
    model.vocabulary = SimpleNamespace(mask=0)
    return model


@pytest.mark.parametrize(
    "name", ["xlnet", "mpnet", "xlnet on bert", "mpnet on bert", "xlnet on rotary", "mpnet on rotary"]
)
@given(
    kinds=st.lists(st.sampled_from(["text", "text", "text", "special", "padding"]), min_size=1, max_size=9),
    permutation=st.sampled_from([Full(), Uniform(2), Span(1.5, every_token=0)]),
    ordered=st.booleans(),
    remembers=st.booleans(),
    backwards=st.booleans(),
    reuse_len=st.none() | st.integers(1, 8),
    seed=st.integers(0, 99),
)
def test_target_depends_on_exactly_what_comes_before_it(
    name, kinds, permutation, ordered, remembers, backwards, reuse_len, seed
):
    if name.endswith("bert"):  # which has no memory
        remembers, reuse_len = False, None
    random, kinds = np.random.default_rng(seed), np.array([kinds])
    text = replace(
        text_of(random.integers(SIZE, size=kinds.shape)),
        eligible_BT=kinds == "text",
        present_BT=kinds != "padding",
        segment_BT=random.integers(2, size=kinds.shape),
        backwards_BT=np.full(kinds.shape, backwards),
    )
    target, order = permutation.targets(text, random), permutation.order(kinds.shape, random)
    memory = memory_of([1, 2, 3]) if remembers else None  # any layers' inputs will do
    found = influence(
        text, factorisation_order(order, target, ordered), target, memory, reuse_len, model_called(name)
    )

    def time(i):
        return i >= (reuse_len or 0), target[0, i], order[0, i]

    present = np.flatnonzero(text.present_BT)
    assert found == {
        i: {j for j in present if time(j) < time(i)} for i in np.flatnonzero(target & (kinds == "text"))
    }


@pytest.mark.parametrize("length", [1, 2, 5])
def test_first_target_with_no_context_leaks_nothing(length):
    rank = np.roll(np.arange(length), 1)[None]
    assert influence(text_of(np.arange(length)), rank, rank == 0) == {1 % length: set()}


@pytest.mark.parametrize(("order", "seen"), [((3, 2, 4, 1), set()), ((2, 4, 3, 1), {2, 4})])
def test_worked_examples_of_orders(order, seen):
    text, rank = text_of([1, 2, 3, 4]), np.argsort(order)[None]
    assert {j + 1 for j in influence(text, rank, text.eligible_BT, memory_of([5, 6]))[2]} == seen
    x3 = [
        MODEL.encode(text, Task(text.ids_BT, rank, text.eligible_BT), memory_of(ids))[0][2]
        for ids in ([5, 6], [0, 6])
    ]
    assert not torch.allclose(*x3)


def test_padding_in_the_memory_is_unseen():
    text = text_of([1, 2])
    task = Task(text.ids_BT, np.array([[0, 1]]), text.eligible_BT)
    assert torch.equal(*(MODEL.encode(text, task, memory_of([3, pad], [True, False]))[0] for pad in (4, 5)))


def test_targets_with_the_same_context_differ_by_their_position():
    text, rank = text_of([1, 0, 2, 3, 0, 4]), np.array([[0, 1, 0, 0, 1, 0]])
    assert influence(text, rank, rank == 1) == {1: {0, 2, 3, 5}, 4: {0, 2, 3, 5}}
    first, second = MODEL.approximation.log_probs(MODEL.encode(text, Task(text.ids_BT, rank, rank == 1))[0])
    assert (first - second).abs().max() > 0.01


def total_probability(model, text, task):
    hidden, _ = model.encode(text, task)
    log_probs, _ = model.approximation.log_prob_and_correct(hidden, torch.tensor(text.ids_BT).flatten())
    return log_probs.view(text.ids_BT.shape).sum(1).exp().sum().item()


@pytest.mark.parametrize("approximation", [Softmax, NegativeSampling, HierarchicalSoftmax])
def test_probabilities_of_all_sequences_sum_to_one_in_any_order(approximation):
    text = text_of(list(itertools.product(range(3), repeat=4)))
    model = random_model(3, approximation=approximation())
    for order in itertools.permutations(range(4)):
        task = Task(text.ids_BT, np.tile(order, (81, 1)), text.eligible_BT)
        assert total_probability(model, text, task) == pytest.approx(1, abs=1e-5)
    causal = random_model(3, Causal, approximation=approximation())
    assert total_probability(causal, text, causal.make_task(text, None)) == pytest.approx(1, abs=1e-5)
