"""The batches, and the targets and orders that are drawn on them."""

from functools import partial
from itertools import groupby

import numpy as np
import pytest
from scipy.stats import chisquare

from firth.corpus import Corpus, TextFiles, UnigramTokenizer
from firth.training.records import Setup
from firth.transformer import (
    Blockwise,
    Full,
    LeftToRight,
    Masked,
    RightToLeft,
    Span,
    TransformerData,
    Uniform,
    XLNet,
)
from tests.support import corpus_of
from tests.transformer.models import text_of

BLANK = text_of(np.zeros((4000, 64), int))


def task_of(permutation, text=BLANK, **settings):
    return XLNet(permutation=permutation, **settings).make_task(text, np.random.default_rng(0))


@pytest.mark.parametrize("k", [1, 2.5, 6])
@pytest.mark.parametrize("kind", [partial(Span, every_token=0), Uniform, Blockwise])
def test_one_token_in_k_is_a_target_at_every_position(kind, k):
    target = task_of(kind(k)).target_BT
    assert target.mean() == pytest.approx(1 / k, abs=0.004)
    assert target.mean(0) == pytest.approx(1 / k, abs=0.035)


def test_spans_are_whole_words_with_a_chance_of_one_over_their_length():
    starts = np.random.default_rng(1).random((20, 20_000)) < 0.6
    target = task_of(Span(6, every_token=0), text_of(np.zeros(starts.shape, int), starts)).target_BT
    assert (target[:, 1:] == target[:, :-1])[~starts[:, 1:]].all()
    lengths = [
        len(list(run))
        for row, start in zip(target, starts, strict=True)
        for inside, run in groupby(row[start])
        if inside
    ]
    seen, expected = np.bincount(lengths)[1:], 1 / np.arange(1, 6)
    assert chisquare(seen, expected / expected.sum() * seen.sum()).pvalue > 0.001


def test_context_comes_first_and_is_ordered_only_on_request():
    together, ordered = task_of(Span()), task_of(Span(), context="ordered")
    target, count = together.target_BT, together.target_BT.sum(1)
    assert ((together.order_BT > 0) == target).all()
    assert (together.order_BT.sum(1) == count * (count + 1) // 2).all()
    assert (np.sort(ordered.order_BT) == np.arange(64)).all()
    assert ((ordered.order_BT >= 64 - count[:, None]) == target).all()


def test_each_permutation_has_its_order():
    assert (task_of(LeftToRight()).order_BT == np.arange(64)).all()
    assert (task_of(RightToLeft()).order_BT == np.arange(64)[::-1]).all()
    _, counts = np.unique(task_of(Full(), BLANK[:, :3]).order_BT, axis=0, return_counts=True)
    assert len(counts) == 6
    assert chisquare(counts).pvalue > 0.001
    rank = task_of(Blockwise(k=1, block_size=4)).order_BT - 1
    assert (rank // 4 == np.arange(64) // 4).all()
    assert chisquare(np.bincount(rank[:, 0])).pvalue > 0.001


@pytest.mark.parametrize("spans", [False, True])
def test_corruption_is_80_10_10_and_validation_masks_all(clusters, spans):
    model, data, random = (
        Masked(spans=spans),
        TransformerData(corpus_of(clusters), 2000),
        np.random.default_rng(0),
    )
    model.prepare(data, Setup())
    text = data.train_batch(0)
    task = model.make_task(text, random)
    changed, masked = task.input_BT != text.ids_BT, task.input_BT == data.vocabulary.mask
    assert not changed[~task.target_BT].any()
    assert [part[task.target_BT].mean() for part in (masked, ~changed)] == pytest.approx([0.8, 0.1], abs=0.01)
    assert task.input_BT[changed & ~masked].max() < data.corpus.tokenizer.size
    held_out = model.make_held_out_task(text, random)
    assert ((held_out.input_BT == data.vocabulary.mask) == held_out.target_BT).all()


@pytest.fixture
def numbered(tmp_path):
    """Ids that count up, in documents of 9 words."""
    (tmp_path / "text").write_text("".join(f"{n:03}" + " \n"[n % 9 == 8] for n in range(216)))
    return corpus_of(tmp_path / "text", 0, min_count=1)


def circle_of(data):
    return np.insert(np.arange(216), np.arange(9, 217, 9), data.vocabulary.eod)


def occurs(row, circle):
    return (np.lib.stride_tricks.sliding_window_view(np.tile(circle, 3), len(row)) == row).all(1).any()


@pytest.mark.parametrize("reuse_len", [None, 5])
def test_rows_continue_their_text_and_an_epoch_reads_it_once(numbered, reuse_len):
    data = TransformerData(numbered, batch_size=4, seq_len=12, reuse_len=reuse_len, shuffle=False)
    batches = [data.train_batch(step).ids_BT[:, :reuse_len] for step in range(data.steps_per_epoch + 2)]
    assert all(occurs(row, circle_of(data)) for row in np.hstack(batches))
    assert sorted(np.ravel(batches[:-2])) == sorted(circle_of(data))


def test_every_other_row_reads_backwards(numbered):
    data = TransformerData(numbered, batch_size=2, seq_len=12, bidirectional=True, shuffle=False)
    forwards, backwards = np.hstack([data.train_batch(step).ids_BT for step in range(3)])
    assert occurs(forwards, circle_of(data))
    assert occurs(backwards[::-1], circle_of(data))
    assert data.train_batch(0).backwards_BT[:, 0].tolist() == [False, True]


def test_pairs_are_a_sep_b_sep_cls_and_b_follows_half_of_the_time(numbered):
    data = TransformerData(numbered, batch_size=400, seq_len=16, pairs=True, shuffle=False)
    text, special, follows = data.train_batch(3), data.vocabulary, []
    for ids, segments, eligible in zip(text.ids_BT, text.segment_BT, text.eligible_BT, strict=True):
        sep = ids.tolist().index(special.sep)
        assert data.reuse_len < sep < 13
        assert ids[~eligible].tolist() == [special.sep, special.sep, special.cls]
        assert segments.tolist() == [0] * (sep + 1) + [1] * (14 - sep) + [2]
        assert occurs(ids[:sep], circle_of(data))
        assert occurs(ids[sep + 1 : -2], circle_of(data))
        follows.append(occurs(ids[eligible], circle_of(data)))
    assert np.mean(follows) == pytest.approx(0.5, abs=0.08)


def test_held_out_text_and_gaps_depend_on_no_setting_and_hold_each_token_once(clusters):
    corpus = corpus_of(clusters)
    loaders = [
        TransformerData(corpus),
        TransformerData(corpus, 6, 33, bidirectional=True, pairs=True, seed=5),
    ]
    (first,), (second,) = (data.held_out_batches(corpus.store.val) for data in loaders)
    assert np.array_equal(first.gap_BT, second.gap_BT)
    assert np.array_equal(first.text.ids_BT, second.text.ids_BT)
    ids = first.text.ids_BT[first.text.present_BT]
    assert ids[ids != loaders[0].vocabulary.eod].tolist() == corpus.store.val.ids.tolist()


def test_words_are_found_among_pieces(tmp_path):
    (tmp_path / "text").write_text("the cat sat on the mat, 中文\n" * 20)
    vocabulary = TransformerData(Corpus(TextFiles(tmp_path / "text"), UnigramTokenizer(300), 0)).vocabulary
    ids = np.array([*vocabulary.tokenizer.encode(["the mast, théâtre 中中"])[0], vocabulary.eod])
    words = np.split(ids, 1 + np.flatnonzero(vocabulary.starts_word(ids[:-1], ids[1:])))
    assert len(ids) > len(words) + 5
    texts = [vocabulary.decode(word.tolist()).strip(" ") for word in words]
    assert list(filter(None, texts)) == ["the", "mast", ",", "théâtre", "中", "中", "\n"]
