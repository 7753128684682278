"""The autograd engine's step with row-wise Adagrad."""

import json

import pytest
import torch
from lightning import Callback

from firth import FirthError
from firth.approximation import HierarchicalSoftmax, NegativeSampling, Softmax
from firth.training import RowAdagrad
from firth.training.records import Setup
from firth.word2vec import CBOW, SkipGram, Word2VecData
from tests.runs import on_ranks
from tests.support import Freeze, corpus_of, plain_trainer, python_process


@pytest.mark.parametrize("sparse", [False, True])
def test_optimiser_is_its_formula(sparse):
    table = torch.nn.Parameter(torch.ones(3, 2))
    optimizer = RowAdagrad([table], lr=0.5, initial_accumulator_value=3.5)
    for _ in range(2):  # row 2 is looked up twice, and its gradient is (3, 4)
        rows = torch.nn.functional.embedding(torch.tensor([2, 2]), table, sparse=sparse)
        (rows * torch.tensor([[1.0, 5.0], [2.0, -1.0]])).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert optimizer.state[table]["sum"].tolist() == [3.5, 3.5, 28.5]
    moved = 0.5 * torch.tensor([3.0, 4.0]) * (16**-0.5 + 28.5**-0.5)
    torch.testing.assert_close(table.data, 1 - torch.stack([0 * moved, 0 * moved, moved]))


def test_weight_decay_is_refused_and_not_ignored():
    with pytest.raises(FirthError, match="no weight decay"):
        RowAdagrad([{"params": [torch.ones(1, requires_grad=True)], "weight_decay": 0.1}])


class Reader(Callback):
    def on_before_optimizer_step(self, trainer, model, optimizer):
        assert not any(table.grad.is_sparse for table in model.tables)


@pytest.mark.parametrize(
    ("kind", "approximation", "settings", "tokens"),
    [
        (SkipGram, NegativeSampling, {}, 5000),  # in groups
        (SkipGram, Softmax, {}, 500),
        (CBOW, HierarchicalSoftmax, {}, 500),
        (CBOW, NegativeSampling, {"subwords": True}, 5000),
        (SkipGram, NegativeSampling, {}, 1),  # some steps have no window
    ],
)
def test_touched_rows_give_the_step_of_whole_gradients(clusters, kind, approximation, settings, tokens):
    models = []
    for callbacks in ([], [Reader()]):
        models.append(
            kind(approximation(), dim=8, engine="autograd", similarity=[], analogies=[], **settings)
        )
        trainer = plain_trainer(max_steps=12, limit_val_batches=0, callbacks=callbacks)
        trainer.fit(models[-1], Word2VecData(corpus_of(clusters), tokens))
        assert type(trainer.optimizers[0]) is RowAdagrad
        assert trainer.optimizers[0].state[models[-1].tables[1]]["sum"].max() > 10
    torch.testing.assert_close(*(model.tables for model in models), rtol=1e-4, atol=1e-5)


def test_gradient_holds_only_the_touched_rows(clusters, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "firth.training.RowAdagrad.update", lambda _, table, gradient, *__: seen.append(gradient)
    )
    model = SkipGram(dim=8, window=1, subsample=0, engine="autograd", similarity=[], analogies=[])
    plain_trainer(max_steps=1, limit_val_batches=0).fit(model, Word2VecData(corpus_of(clusters), 3))
    assert [gradient.is_sparse and 0 < len(gradient.values()) <= 24 for gradient in seen] == [True, True]


def test_fused_cpu_kernel_does_not_train_a_frozen_table(clusters):
    with pytest.raises(FirthError, match="was frozen"):
        plain_trainer(max_steps=3, callbacks=[Freeze()]).fit(
            SkipGram(dim=16), Word2VecData(corpus_of(clusters))
        )


class WithALayer(SkipGram):
    def build(self, counts_V, empty):
        super().build(counts_V, empty)
        self.layer = torch.nn.Linear(2, 2)


@pytest.mark.parametrize(
    ("kind", "settings", "setup", "expected"),
    [
        (SkipGram, {}, Setup(), ("adagrad", 0.6)),
        (SkipGram, {"lr": 0.3}, Setup(), ("adagrad", 0.3)),
        (SkipGram, {"lr": 0.02}, Setup(), ("adagrad", 0.02)),
        (SkipGram, {}, Setup(gradient_user="trainer.gradient_clip_val"), ("adam", 0.01)),
        (WithALayer, {}, Setup(), ("adam", 0.01)),
    ],
)
def test_default_optimiser(clusters, kind, settings, setup, expected):
    model = kind(engine="autograd", similarity=[], analogies=[], **settings)
    model.prepare(Word2VecData(corpus_of(clusters)), setup)
    assert (model.optimizer, model.lr) == expected


COMMON = "model.dim=13 model.engine=autograd hardware=cpu trainer.max_steps=6 loader.val_tokens=99"
ON_RANKS = {
    "skipgram": "loader.batch_size=17001",
    "few windows": "loader.batch_size=5 model.subsample=0 model.window=1",
    "cbow": "model=cbow model.subwords=true approximation=hierarchical_softmax approximation.tree=huffman",
    "softmax": "approximation=softmax",
}


@pytest.mark.matrix
@pytest.mark.parametrize("ranks", [2, pytest.param(4, marks=pytest.mark.matrix)])
def test_ranks_give_the_weights_of_one_process(clusters, tmp_path, ranks):
    cases = {
        name: ["data=text", f"data.path={clusters}", *f"{COMMON} {settings}".split()]
        for name, settings in ON_RANKS.items()
    }
    python_process(*on_ranks.torchrun(ranks), tmp_path, json.dumps(cases), "--no-gradient").ok()
    first, *others = (torch.load(tmp_path / f"{rank}.pt", weights_only=True) for rank in range(ranks))
    for name, arguments in cases.items():
        alone = on_ranks.observe(arguments, gradient=False)
        torch.testing.assert_close(first[name]["weights"], alone["weights"], rtol=1e-4, atol=1e-5)
        assert first[name]["after"]["train/loss"] == pytest.approx(alone["after"]["train/loss"], 1e-5)
        for other in others:
            torch.testing.assert_close(other[name]["weights"], first[name]["weights"], rtol=0, atol=0)
    whole_tables = 2 * 50 * (1 + 4 * 13)
    assert first["skipgram"]["after"]["train/bytes_per_step"] == whole_tables
    assert first["few windows"]["after"]["train/bytes_per_step"] < 0.5 * whole_tables
