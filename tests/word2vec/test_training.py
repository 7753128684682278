"""With a plain Trainer, and no Hydra."""

import math

import pytest
import torch

import firth
from firth.approximation import HierarchicalSoftmax, NegativeSampling, Softmax
from firth.word2vec import CBOW, SkipGram, Word2VecData, pilot_vectors
from tests.support import corpus_of, plain_trainer

PAIRS = [
    (Softmax, "autograd"),
    *(
        (layer, engine)
        for layer in (NegativeSampling, HierarchicalSoftmax)
        for engine in ("autograd", "fused")
    ),
]


def fitted(path, kind=SkipGram, approximation=None, epochs=3, seed=0, **settings):
    settings = {"dim": 16, "subsample": 0, "similarity": [], "analogies": []} | settings
    model = kind(approximation, seed=seed, **settings)
    plain_trainer(max_epochs=epochs, log_every_n_steps=1).fit(model, Word2VecData(corpus_of(path), seed=seed))
    return model


def assert_clusters_recovered(model):
    vectors = firth.WordVectors(model.tokenizer.words, model.embedding.weight.detach().numpy())
    for word in vectors:
        assert {near.word[:-1] for near in vectors.similar(word, 9)} == {word[:-1]}
    assert model.scores["val/unigram_nll"] == pytest.approx(math.log(50), abs=0.05)
    assert math.log(10) - 0.05 < model.scores["val/nll"] < math.log(50) - 0.8  # a topic has 10 words


@pytest.mark.parametrize(("approximation", "engine"), PAIRS)
@pytest.mark.parametrize("kind", [SkipGram, CBOW])
def test_planted_clusters_are_recovered(clusters, kind, approximation, engine):
    assert_clusters_recovered(fitted(clusters, kind, approximation(), engine=engine))


@pytest.mark.parametrize("tree", ["balanced", "learned"])
def test_planted_clusters_are_recovered_under_any_tree(clusters, tree):
    vectors = pilot_vectors(corpus_of(clusters)) if tree == "learned" else None
    assert_clusters_recovered(fitted(clusters, approximation=HierarchicalSoftmax(tree, vectors)))


@pytest.mark.parametrize("approximation", [NegativeSampling, HierarchicalSoftmax])
def test_many_threads_recover_the_clusters_too(clusters, approximation):
    torch.set_num_threads(6)
    model = SkipGram(approximation(), dim=16, subsample=0)
    plain_trainer(max_epochs=5).fit(model, Word2VecData(corpus_of(clusters), batch_size=30_000))
    assert_clusters_recovered(model)


@pytest.mark.parametrize("engine", ["fused", "autograd"])
def test_one_thread_and_one_seed_give_identical_bytes(clusters, tmp_path, engine):
    weights = []
    for index, seed in enumerate([1, 1, 2]):
        firth.save(fitted(clusters, epochs=1, seed=seed, engine=engine), tmp_path / str(index))
        weights.append((tmp_path / str(index) / "model.safetensors").read_bytes())
    assert weights[0] == weights[1] != weights[2]


@pytest.mark.parametrize("engine", ["fused", "autograd"])
@pytest.mark.parametrize("kind", [SkipGram, CBOW])
def test_training_loss_is_a_mean_per_prediction(clusters, kind, engine):
    model = fitted(clusters, kind, epochs=1, engine=engine, lr=1e-9)
    assert model.scores["train/loss"] == pytest.approx(6 * math.log(2), 1e-4)  # six decisions at chance


def test_validation_is_the_same_for_any_seed_and_engine(clusters):
    models = [
        fitted(clusters, epochs=1, seed=s, engine=e, subsample=1e-3)
        for s, e in enumerate(["fused", "autograd"])
    ]
    assert models[0].scores["val/unigram_nll"] == models[1].scores["val/unigram_nll"]


def test_checkpoint_gives_the_model_back(clusters, tmp_path):
    model = fitted(clusters, CBOW, HierarchicalSoftmax("balanced"), epochs=1)
    model.trainer.save_checkpoint(tmp_path / "model.ckpt")
    torch.testing.assert_close(
        CBOW.load_from_checkpoint(tmp_path / "model.ckpt").state_dict(), model.state_dict()
    )


def test_changed_loss_is_never_trained_by_the_fused_kernel(clusters):
    class Mine(SkipGram):
        def loss(self, windows):
            return super().loss(windows) + self.embedding.weight.square().mean()

    assert fitted(clusters, Mine, epochs=1).engine == "autograd"
