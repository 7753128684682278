from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, chisquare

from firth.approximation import NegativeSampling
from firth.corpus.streams import Stream
from firth.fast.word2vec.decisions import planner
from firth.word2vec.data import epoch_batch
from firth.word2vec.windows import Windows, WindowSampler


def stream_of(ids, offsets=None):
    ids, offsets = np.array(ids, np.int32), np.array(offsets or [0, len(ids)], np.int64)
    ids.flags.writeable = offsets.flags.writeable = False  # as in the store
    return Stream(ids, offsets)


def windows_of(stream, spans=None, window=5, subsample=0.0, key=0):
    counts = np.bincount(stream.ids)
    return WindowSampler(counts, len(counts), window, subsample).cut(
        stream, np.array(spans or [[0, len(stream)]]), key
    )


def listed(windows):
    return [(windows.words[a:c].tolist(), windows.words[c:b].tolist()) for a, c, b in windows.bounds]


def test_subsampling_keeps_each_word_at_the_rate_of_the_formula():
    ids = np.random.default_rng(0).choice(4, 200_000, p=[0.7, 0.2, 0.09, 0.01])
    kept = np.bincount(windows_of(stream_of(ids), subsample=0.01).centres)
    for count, seen in zip(np.bincount(ids), kept, strict=True):
        ratio = 0.01 / (count / len(ids))
        assert binomtest(seen, count, min(1, ratio**0.5 + ratio)).pvalue > 0.001


def test_reach_of_a_window_is_uniform():
    bounds = windows_of(stream_of(np.arange(50_000) % 9)).bounds[5:-5]
    left, right = bounds[:, 1] - bounds[:, 0], bounds[:, 2] - 1 - bounds[:, 1]
    assert (left == right).all()
    assert set(left) == {1, 2, 3, 4, 5}
    assert chisquare(np.bincount(left)[1:]).pvalue > 0.001


def test_window_never_leaves_its_document():
    stream = stream_of([0, 0, 0, 1, 2, 2, 3, 3, 3, 3], [0, 3, 4, 6, 10])
    windows = listed(windows_of(stream))
    assert len(windows) == 9  # a word alone has no window
    assert all(len(set(left + right)) == 1 for left, right in windows)


@given(st.lists(st.integers(0, 300), max_size=6), st.sets(st.integers(1, 299), max_size=20))
def test_dividing_the_store_changes_no_window(cuts, documents):
    stream = stream_of(np.random.default_rng(0).zipf(1.5, 300) % 20, [0, *sorted(documents), 300])
    edges = [0, *sorted(cuts), 300]
    spans = [edges[i : i + 2] for i in range(len(edges) - 1)]
    assert listed(windows_of(stream, spans, subsample=0.01)) == listed(windows_of(stream, subsample=0.01))


@given(st.integers(1, 3000), st.integers(1, 9), st.integers(0, 3))
def test_epoch_reads_each_token_once(tokens, steps, epoch):
    batches = [epoch_batch(stream_of([0] * tokens), steps, epoch * steps + step, 0) for step in range(steps)]
    read = Counter(i for batch in batches for start, stop in batch.spans for i in range(start, stop))
    assert read == Counter(range(tokens))


def test_each_epoch_draws_its_windows_anew():
    stream = stream_of(np.arange(100) % 7)
    first, second = (windows_of(stream, key=epoch_batch(stream, 1, step, 0).key) for step in (0, 1))
    assert listed(first) != listed(second)


def fused_decisions(counts, exclude, words, positions, shared=True):
    layer = NegativeSampling(exclude=exclude)
    layer.build(counts, 1)
    bounds = np.tile(np.int32([0, 1, len(words)]), (positions, 1))
    return planner(layer, shared)(Windows(np.int32(words), bounds), 0)


@pytest.mark.parametrize(("exclude", "absent"), [("window", [1, 3, 4]), ("target", [1]), ("none", [])])
@pytest.mark.parametrize("shared", [True, False])
def test_fused_noise_follows_its_distribution(exclude, absent, shared):
    counts = np.array([500, 300, 100, 50, 20, 10, 5])
    noise = fused_decisions(counts, exclude, [4, 1, 3, 4], 100_000, shared)[:, 1:] // 2
    assert not np.isin(noise, absent).any()
    share = np.delete(counts**0.75, absent) / np.delete(counts**0.75, absent).sum()
    for place in noise.T:  # positions share draws only between different places
        assert chisquare(np.delete(np.bincount(place), absent), share * len(place)).pvalue > 0.001


def test_fused_noise_words_of_one_position_are_independent():
    layer = NegativeSampling(12, exclude="none")
    layer.build(np.array([5, 5]), 1)
    windows = Windows(np.int32([0, 1]), np.tile(np.int32([0, 0, 2]), (50_000, 1)))
    correlations = np.corrcoef(planner(layer)(windows, 0)[:, 1:].T)
    np.testing.assert_allclose(correlations, np.eye(12), atol=0.02)


def test_fused_noise_is_exact_when_the_window_holds_nearly_all_the_probability():
    decisions = fused_decisions(np.array([16, 10**17, 81, 10**17, 256]), "window", [3, 1, 3], 5000)
    seen = np.bincount(decisions[:, 1:].ravel() // 2)
    assert seen[1] == seen[3] == 0
    assert chisquare(seen[::2], np.array([8, 27, 64]) / 99 * seen.sum()).pvalue > 0.001


def test_fused_exclusion_ends_when_the_window_holds_the_whole_vocabulary():
    assert fused_decisions(np.array([5, 5, 5]), "window", [0, 1, 2], 1).tolist() == [[2, -1, -1, -1, -1, -1]]
