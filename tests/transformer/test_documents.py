"""The order of the documents, and document masks."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from firth.corpus import Corpus, TextFiles, WordTokenizer
from firth.transformer import Causal, Diffusion, Masked, MPNet, Rotary, TransformerData, TransformerXL, XLNet
from firth.transformer.stream import CircularStream
from tests.support import plain_trainer
from tests.transformer.models import language_model, text_of


@pytest.fixture
def corpus():
    """256 documents with 2,048 tokens in all, counting their ends. Every word occurs once."""
    Path("a.txt").write_text(
        "".join(" ".join(f"d{n}x{k}" for k in range(4 + n % 2 * 6)) + "\n" for n in range(256))
    )
    return Corpus(TextFiles("a.txt"), WordTokenizer(1), 0)


def documents_in(data, epoch):
    steps = range(epoch * data.steps_per_epoch, (epoch + 1) * data.steps_per_epoch)
    ids = np.concatenate([data.train_batch(step).ids_BT for step in steps], 1).ravel()
    ids = np.roll(ids, -1 - np.flatnonzero(ids == data.vocabulary.eod)[0])
    return data.vocabulary.decode(ids.tolist()).splitlines()


def neighbours(documents):
    return set(zip(documents, documents[1:] + documents[:1], strict=True))


@pytest.mark.parametrize("block", [None, 50])
def test_each_epoch_has_every_document_whole_in_a_new_order(corpus, monkeypatch, block):
    if block:
        monkeypatch.setattr("firth.transformer.stream._MOST_AT_ONCE", 100)
        monkeypatch.setattr("firth.transformer.stream._BLOCK", block)
    written = Path("a.txt").read_text().splitlines()
    first, second = (documents_in(TransformerData(corpus, 4, 16), epoch) for epoch in range(2))
    assert sorted(first) == sorted(second) == sorted(written)
    assert len(neighbours(first) & (neighbours(second) | neighbours(written))) < 25
    assert neighbours(documents_in(TransformerData(corpus, 4, 16, shuffle=False), 1)) == neighbours(written)


def test_memory_carries_over_until_the_rows_move(corpus):
    had_memory = []

    class Watching(Causal):
        def encode(self, text, task, memory=None, reuse_len=None):
            had_memory.append(memory is not None)
            return super().encode(text, task, memory, reuse_len)

    plain_trainer(max_steps=6, limit_val_batches=0).fit(
        Watching(dim=16, mem_len=8), TransformerData(corpus, 32, 16)
    )
    assert had_memory == [False, True, True, True, False, True]


@pytest.mark.parametrize("backbone", [TransformerXL, Rotary])
@pytest.mark.parametrize("kind", [Causal, XLNet, MPNet, Masked, Diffusion])
@pytest.mark.parametrize("reuse_len", [8, 5])
@torch.no_grad()
def test_changing_one_document_changes_no_loss_in_another(kind, backbone, reuse_len):
    model = language_model(kind, backbone=backbone(), mem_len=12).module
    random, eod = np.random.default_rng(0), model.vocabulary.eod
    ids = random.integers(257, 260, 32)
    ids[[2, 7, 21, 25]] = eod
    document = np.append(0, (ids == eod).cumsum()[:-1])

    def losses(ids, masked=True):
        whole, memory, found = text_of(ids), None, []
        whole = replace(whole, starts_document_BT=whole.previous_BT == eod if masked else None)
        for start in range(0, 25, reuse_len):
            text = whole[:, start : start + 8]
            task = model.make_gap_task(text, (np.arange(8) % 3 != 1)[None], np.random.default_rng(start))
            hidden, memory = model.encode(text, task, memory, reuse_len)
            found += zip(start + np.flatnonzero(task.target_BT[0]), hidden, strict=True)
        return found

    def affected(places, masked=True):
        changed = np.where(np.isin(np.arange(32), places) & (ids != eod), 257 + (ids - 256) % 3, ids)
        pairs = zip(losses(ids, masked), losses(changed, masked), strict=True)
        return {at for (at, before), (_, after) in pairs if not torch.equal(before, after)}

    for number in range(4):
        assert set(document[list(affected(np.flatnonzero(document == number)))]) == {number}
    assert len(set(document[list(affected(np.flatnonzero(document == 1), masked=False))])) > 1
    assert max(affected([9])) >= 18  # through the memory


def test_likelihood_in_any_order_is_not_told_where_documents_end(corpus):
    model = XLNet(dim=16)
    plain_trainer(max_steps=3, limit_val_batches=0).fit(
        model, TransformerData(corpus, 4, 16, document_mask=True)
    )
    with torch.no_grad():
        masked, plain = (
            model.eval().evaluate(
                TransformerData(corpus, 4, 16, document_mask=mask).held_out_batches(corpus.store.train)[0]
            )
            for mask in (True, False)
        )
    assert {name for name in masked if masked[name] != plain[name]} == {"text_nll"}


def test_circle_of_no_documents_is_empty(corpus):
    assert len(CircularStream(corpus.store.val, TransformerData(corpus).vocabulary)) == 0
