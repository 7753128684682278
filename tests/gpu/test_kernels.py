"""Each Triton kernel against its definition, and the engine that runs them."""

import copy

import numpy as np
import pytest
import torch

from firth.approximation import HierarchicalSoftmax, NegativeSampling
from firth.corpus import WordTokenizer
from firth.corpus.streams import Stream
from firth.fast.word2vec.cuda import tokens
from firth.fast.word2vec.cuda.engine import defined_step
from firth.training import RowAdagrad
from firth.word2vec import CBOW, PaddedWindows, SkipGram, Word2VecData
from firth.word2vec.data import SpanBatch
from tests.support import Freeze, corpus_of, plain_trainer

pytestmark = pytest.mark.cuda
pytest.importorskip("triton")
from firth.fast.word2vec.cuda import step, windows  # noqa: E402

# A dozen words, so that they repeat within a window, in a tree deeper than a block of outputs. Id 12 is dropped.
WORDS = ["a", "aaaaaa", "naïve", "banana", "ban", "band", "中文", "x1", "x2", "x3", "x4", "x5"]
COUNTS = np.array([2**n for n in range(12, 0, -1)] + [0])
STREAM = Stream(
    np.random.default_rng(0).integers(13, size=300, dtype=np.int32),
    np.array([0, 1, 3, 40, 41, 42, 150, 299, 300]),
)
SPANS = np.array([[280, 300], [0, 45], [100, 100], [149, 151], [60, 131], [40, 42]])
KEY = 2**63 - 12345
MODELS = {
    "skipgram": (SkipGram, {}),
    "cbow": (CBOW, {"input_gradient": "undivided"}),
    "cbow, divided": (CBOW, {"input_gradient": "divided"}),
}


def built(device, name="skipgram", approximation=NegativeSampling, dim=13, scale=1.0, **settings):
    kind, own = MODELS[name]
    model = kind(approximation(), dim=dim, **{"window": 3, "subsample": 0.02} | own | settings)
    model.tokenizer = WordTokenizer(min_count=1)
    model.tokenizer.fit([" ".join(word for n, word in enumerate(WORDS) for _ in range(20 - n))])
    model.build(COUNTS[-model.tokenizer.size :], empty=False)
    for table in model.tables:
        torch.nn.init.normal_(table, std=scale / dim**0.25)
    return model.to(device)


def assert_steps_agree(model):
    reference, kernels = copy.deepcopy(model).double(), step.KernelStep(model, resident=STREAM)
    ours, theirs = (RowAdagrad(each.tables, 0.5, 2.0) for each in (model, reference))
    for key in (KEY, 7):  # the second step would show what the first left behind
        batch = SpanBatch(STREAM, SPANS, key)
        outcome, (loss, predictions) = kernels(batch, key, ours), defined_step(reference, batch, key, theirs)
        assert outcome.predictions == predictions > 50
        assert outcome.loss_sum.item() == pytest.approx(loss.item(), 1e-4)
        for table, expected in zip(model.tables, reference.tables, strict=True):
            torch.testing.assert_close(table, expected.float(), atol=1e-4, rtol=1e-4)
            torch.testing.assert_close(
                ours.state[table]["sum"], theirs.state[expected]["sum"].float(), atol=0, rtol=1e-3
            )


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize(("window", "subsample"), [(1, 0), (3, 0.02), (9, 1e-4)])
def test_windows_and_their_keys_are_those_of_the_host(device, monkeypatch, fits, window, subsample):
    monkeypatch.setattr(tokens, "_fits", lambda *_: fits)
    monkeypatch.setattr(tokens, "_TOKENS_AT_ONCE", 75)
    kernels = step.KernelStep(model := built(device, window=window, subsample=subsample), resident=STREAM)
    assert (kernels.tokens.resident is STREAM) == fits
    for key in (KEY, 0, 1):
        placed = kernels.tokens.place(SpanBatch(STREAM, SPANS, key))
        cut = windows.cut(placed, kernels.thresholds, window, key, KEY)
        expected = PaddedWindows.on(device, model.sampler.cut(STREAM, SPANS, key), window, KEY)
        assert len(expected.centre_B) > 10
        torch.testing.assert_close(
            [part[cut.present_BW.any(1)] for part in cut], list(expected), rtol=0, atol=0
        )


@pytest.mark.parametrize("settings", [{"dim": 13}, {"dim": 100, "subwords": True, "scale": 3.0}])
@pytest.mark.parametrize("approximation", [NegativeSampling, HierarchicalSoftmax])
@pytest.mark.parametrize("name", MODELS)
def test_step_is_that_of_autograd(device, name, approximation, settings):
    assert_steps_agree(built(device, name, approximation, **settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"dim": 1},
        {"dim": 1029, "window": 1},
        {"deterministic": True, "subwords": True},
        {"deterministic": True, "name": "cbow", "approximation": HierarchicalSoftmax},
        {"approximation": lambda: NegativeSampling(19, exclude="none")},
        {"window": 30, "subsample": 0},  # some windows leave no word for the noise
    ],
)
def test_step_is_that_of_autograd_at_the_extremes(device, settings):
    assert_steps_agree(built(device, **settings))


def test_step_in_the_small_blocks_of_a_gpu(device, monkeypatch):
    monkeypatch.setattr(step, "INTERPRETED_BLOCKS", 1)
    assert_steps_agree(built(device, "cbow", dim=33, window=1, subwords=True))


def test_deterministic_sums_do_not_depend_on_their_order(device):
    results = []
    for order in (
        slice(None),
        slice(None, None, -1),
    ):  # a tree has no noise, whose keys would follow the order
        torch.manual_seed(0)
        model = built(device, approximation=HierarchicalSoftmax, deterministic=True, subwords=True)
        step.KernelStep(model)(SpanBatch(STREAM, SPANS[order].copy(), KEY), 0, RowAdagrad(model.tables))
        results.append(model.tables)
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("resident", [STREAM, None], ids=["resident", "streamed"])
def test_step_never_waits_for_the_device(device, resident):
    if device.type != "cuda":
        pytest.skip("Only CUDA reports this.")
    kernels = step.KernelStep(model := built(device, subwords=True), resident=resident)
    arguments = SpanBatch(STREAM, SPANS, KEY), 0, RowAdagrad(model.tables)
    first = kernels(*arguments)
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = kernels(*arguments)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert second.loss_sum < first.loss_sum


def fitted(clusters, device, engine, *callbacks):
    model = CBOW(dim=13, engine=engine, optimizer="adagrad", similarity=[], analogies=[])
    trainer = plain_trainer(
        accelerator=device.type, max_steps=3, log_every_n_steps=2, callbacks=[*callbacks], limit_val_batches=0
    )
    trainer.fit(model, Word2VecData(corpus_of(clusters), 300))
    return model


def test_engine_trains_as_autograd_does(clusters, device, monkeypatch, caplog):
    expected = fitted(clusters, device, "autograd")
    monkeypatch.setattr(
        "firth.word2vec.autograd.AutogradEngine._by_rows", None
    )  # only autograd's step calls it
    model = fitted(clusters, device, "fused")
    assert "autograd" not in caplog.text
    torch.testing.assert_close(model.tables, expected.tables, atol=1e-5, rtol=1e-4)
    assert model.scores["train/loss"] == pytest.approx(expected.scores["train/loss"], 1e-5)


@pytest.mark.parametrize("engine", ["fused", "autograd"])
def test_table_that_a_callback_freezes_stays_as_it_is(clusters, device, engine):
    model = fitted(clusters, device, engine, freeze := Freeze())
    assert freeze.frozen.any()
    assert torch.equal(model.approximation.weight.cpu(), freeze.frozen.cpu())


def test_edit_to_the_optimiser_brings_autograd(clusters, device, monkeypatch, caplog):
    before = fitted(clusters, device, "autograd")
    monkeypatch.setattr(
        "firth.training.RowAdagrad.update", lambda self, table, g, _, lr: table.sub_(g, alpha=lr / 99)
    )
    model = fitted(clusters, device, "fused")
    assert "the kernels do not give its result" in caplog.text
    torch.testing.assert_close(model.tables, fitted(clusters, device, "autograd").tables)
    assert not torch.allclose(model.tables[1], before.tables[1])
