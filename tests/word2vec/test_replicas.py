import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from firth.fast.word2vec.replicas import OVERSHOOT, Replicas
from firth.training.ranks import Ranks
from firth.training.records import Setup
from firth.word2vec import SkipGram, Word2VecData
from firth.word2vec.data import SpanBatch
from tests.support import corpus_of, plain_trainer

NO_DECISIONS = np.full((1, 1), -1, np.int32)


def replicas_of(copies, rows):
    return Replicas(np.zeros((copies, 2 * rows, 8), np.float32), rows, 8, Ranks(), map, first_rows=4)


def change(replicas, copy, word, vector):
    replicas.copies_CRW[copy, word] += vector
    replicas.touch(copy, np.array([word], np.int32), NO_DECISIONS)


def test_unrelated_changes_add_up_and_equal_ones_do_not():
    replicas = replicas_of(8, 3)
    for copy in range(8):
        change(replicas, copy, 0, np.eye(8)[copy])
        change(replicas, copy, 1, 1)
    change(replicas, 5, 2, 3)
    replicas.merge()
    expected = np.array([1, OVERSHOOT, 3, 0, 0, 0])[:, None]
    np.testing.assert_allclose(replicas.copies_CRW, np.broadcast_to(expected, (8, 6, 8)), rtol=1e-6)


def test_equal_changes_to_a_rare_row_count_for_more():
    replicas = replicas_of(8, 20)
    for copy in range(8):
        change(replicas, copy, 16, 1)
    replicas.merge()
    np.testing.assert_allclose(replicas.copies_CRW[:, 16], 2 * OVERSHOOT, rtol=1e-6)


def test_merge_exchanges_the_touched_rows_that_are_due():
    replicas, merged, exchanged = replicas_of(2, 100), [], 0
    for word in (1, 5, 12, 99):
        change(replicas, 0, word, 1)
    for turn in (1, 2, 3, 4, 16):
        exchanged += replicas.merge(turn)
        merged.append(np.flatnonzero(replicas.copies_CRW[1].any(1)).tolist())
    assert merged == [[1], [1, 5], [1, 5], [1, 5, 12], [1, 5, 12, 99]]
    flags = 2 * (4 + 8 + 4 + 16 + 100)
    assert exchanged == flags + 4 * (8 + 2) * 4


@given(st.lists(st.integers(0, 9), min_size=1, max_size=9), st.integers(1, 5), st.integers(1, 6))
def test_parts_cover_each_token_once_and_evenly(lengths, size, each):
    spans = np.array([(100 * row, 100 * row + length) for row, length in enumerate(lengths)])
    parts = [p for rank in range(size) for p in SpanBatch(None, spans, 0).cut(size * each, Ranks(rank, size))]
    tokens = [[token for span in part for token in range(*span)] for part in parts]
    assert [token for part in tokens for token in part] == [token for span in spans for token in range(*span)]
    assert np.ptp([len(part) for part in tokens]) <= 1


def test_deterministic_threads_give_the_same_bytes(clusters):
    def train():
        torch.set_num_threads(4)
        model = SkipGram(dim=64, subsample=0, deterministic=True, merge_every=1000)
        plain_trainer(max_epochs=4).fit(model, Word2VecData(corpus_of(clusters), batch_size=1 << 15))
        assert model.scores["val/nll"] < model.scores["val/unigram_nll"] - 1
        return model.embedding.weight.detach().numpy().tobytes()

    assert len({train() for _ in range(3)}) == 1


def test_agreement_along_the_other_tables_mean_does_not_scale_down_the_rest():
    copies = np.zeros((7, 6, 8), np.float32)
    copies[:, 3:, 7] = 1  # the output table's mean
    replicas = Replicas(copies, 3, 8, Ranks(), map, first_rows=4)
    for copy in range(7):
        change(replicas, copy, 0, np.eye(8)[copy] + 5 * np.eye(8)[7])
    replicas.merge()
    np.testing.assert_allclose(copies[:, 0], [[1] * 7 + [5 * OVERSHOOT]] * 7, rtol=1e-6)


@pytest.mark.parametrize(("ranks", "lr", "expected"), [(8, None, 0.05), (64, None, 0.075), (64, 0.03, 0.03)])
def test_default_rate_rises_with_many_replicas(clusters, ranks, lr, expected):
    (model := SkipGram(dim=8, lr=lr)).prepare(Word2VecData(corpus_of(clusters)), Setup(ranks=ranks))
    assert model.lr == expected
