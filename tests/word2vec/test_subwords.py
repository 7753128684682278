"""Subwords: the formula, the kernel against it, and words that training never saw."""

import copy

import numpy as np
import pytest
import torch
from gensim.models.fasttext import ft_ngram_hashes

import firth
from firth.approximation import HierarchicalSoftmax, NegativeSampling
from firth.corpus import WhitespaceTokenizer
from firth.fast.word2vec.hogwild import Hogwild
from firth.fast.word2vec.support import kernel_inputs
from firth.training.records import Setup
from firth.word2vec import CBOW, SkipGram, Word2VecData
from firth.word2vec.windows import PaddedWindows, Windows
from tests.support import TOPICS, corpus_of, firth_command, write_labelled

VOCABULARY = ["banana", "bandana", "a", "größe", "nanana", "band"]
SMALL = {"subwords": True, "dim": 16, "subsample": 0, "epochs": 3, "similarity": [], "analogies": []}


def built(kind=SkipGram, approximation=NegativeSampling, **settings):
    model = kind(approximation(), dim=100, window=3, subwords=True, **settings)
    model.tokenizer = WhitespaceTokenizer()
    model.tokenizer.set_words(VOCABULARY)
    model.build(np.array([60, 50, 40, 30, 20, 10, 0]), empty=False)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return model


@pytest.fixture(scope="module")
def trained(clusters):
    return firth.train(clusters, **SMALL)


@pytest.mark.parametrize("buckets", [7, 2_000_000])
def test_vector_is_the_mean_of_its_rows_and_each_gets_the_whole_gradient(buckets):
    embedding = built(buckets=buckets).embedding
    each = [ft_ngram_hashes(word, 3, 6, buckets) for word in VOCABULARY]
    assert len(embedding.weight) == len(VOCABULARY) + len({bucket for own in each for bucket in own})
    for word, own in enumerate(each):
        rows = [int(embedding.row_N[embedding.start_V[word]]), *map(embedding.bucket_R.tolist().index, own)]
        vector = embedding(torch.tensor([word]))[0]
        torch.testing.assert_close(vector, embedding.weight[rows].mean(0))
        (gradient,) = torch.autograd.grad(vector.sum(), embedding.weight)
        assert gradient[:, 0].tolist() == np.bincount(rows, minlength=len(gradient)).tolist()


@pytest.mark.parametrize("approximation", [NegativeSampling, HierarchicalSoftmax])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [(SkipGram, {}), (CBOW, {"input_gradient": "undivided"}), (CBOW, {"input_gradient": "divided"})],
)
def test_fused_update_equals_autograd_sgd(kind, settings, approximation):
    windows = Windows(np.array([0, 1, 0, 5, 4, 2], np.int32), np.array([[0, 3, 6]], np.int32))
    model, padded = (
        built(kind, approximation, **settings),
        PaddedWindows.on(torch.device("cpu"), windows, 3, key=1),
    )
    reference = copy.deepcopy(model).double()
    reference.loss(padded).backward()
    torch.optim.SGD(reference.parameters(), lr=0.1).step()

    layer, rows = model.approximation, model.embedding.word_rows()
    engine = Hogwild(model.embedding.weight, layer, model.sampler, kernel_inputs(model), word_rows=rows)
    decisions = engine.plan(windows, 0)
    if approximation is NegativeSampling:
        decisions[:, 1:] = 2 * layer.draw(padded.centre_B[:, None], padded.context_BW, padded.key_B)[:, 0] + 1
    engine.descend(windows, decisions, 0.1)
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(ours, theirs.float(), atol=2e-5, rtol=0)


@pytest.mark.parametrize("model", ["skipgram", pytest.param("cbow", marks=pytest.mark.matrix)])
@pytest.mark.parametrize(
    "settings",
    [
        "model.engine=fused deterministic=true hardware.threads=3 model.merge_every=500",
        "model.engine=fused approximation=hierarchical_softmax",
        "model.engine=autograd",
        "approximation=softmax",
        *(
            pytest.param(more, marks=pytest.mark.matrix)
            for more in (
                "model.engine=autograd approximation=hierarchical_softmax",
                "model.engine=fused hardware=ddp_cpu",
                "model.engine=autograd hardware=ddp_cpu",
            )
        ),
    ],
)
def test_unseen_words_find_their_topic(clusters, model, settings):
    vectors = firth.train(clusters, *settings.split(), model=model, **SMALL)
    for topic in TOPICS:
        assert {near.word[:-1] for near in vectors.similar(f"{topic}s", 10)} == {topic}


@pytest.mark.parametrize(
    ("settings", "gradient", "lr"),
    [
        ({}, "divided", 0.2),
        ({"lr": 0.1}, "divided", 0.1),
        ({"input_gradient": "undivided"}, "undivided", 0.075),
        ({"engine": "autograd"}, "undivided", 0.6),
    ],
)
def test_cbow_with_subwords_takes_the_true_gradient_in_the_kernel(clusters, settings, gradient, lr):
    model = CBOW(subwords=True, similarity=[], analogies=[], **settings)
    for _ in range(2):
        model.prepare(Word2VecData(corpus_of(clusters)), Setup())
        assert (model.input_gradient, model.lr) == (gradient, lr)


def test_misspelt_word_has_a_vector_in_every_query(trained):
    assert "plannet" not in trained.key_to_index
    assert trained.most_similar("plannet")[0].word.startswith("planet")
    assert trained.similarity("plannet", "planet1") > trained.similarity("plannet", "tool1") + 0.3
    assert trained.doesnt_match(["plannet", "planet2", "metall", "planet3"]) == "metall"
    assert trained.analogy("tool1", "tool2", "plannet")[0].word.startswith("planet")
    np.testing.assert_allclose(
        trained.embed("Plannet, metall!")[0], trained[["plannet", "metall"]].mean(0), 1e-5
    )
    with pytest.raises(KeyError):
        trained["ζζζ"]  # none of its n-grams was trained


@pytest.mark.parametrize("frozen", [True, False])
def test_classifier_reads_unseen_words(trained, tmp_path, frozen):
    labelled = write_labelled(tmp_path / "labelled.csv")
    firth.train(labelled, model="classifier", init_from=trained, frozen=frozen, run_dir="run")
    assert [p.label for p in firth.load("run").predict([f"{topic}s" for topic in TOPICS])] == list(TOPICS)


def test_init_from_keeps_the_words_and_the_ngrams(trained):
    later = firth.train([["rivers", "novel", "tool1"]] * 20, init_from=trained, lr=1e-9, epochs=1)
    assert set(later) == {*trained, "rivers", "novel"}
    words = [*trained, "plannet"]
    np.testing.assert_allclose(later[words], trained[words], atol=1e-5)


def test_checkpoint_and_aligned_copy_keep_the_subwords(clusters, trained):
    other = firth.train(clusters, seed=1, run_dir="run", **SMALL)
    words = ["fruit1", "plannet"]
    np.testing.assert_allclose(firth.load("run/checkpoints/last.ckpt")[words], other[words], atol=1e-6)
    assert other.align(trained).similarity(*words) == pytest.approx(other.similarity(*words), abs=1e-5)
    assert trained.most_similar(other.align(trained)["plannet"])[0].word.startswith("planet")
    assert "planet" in firth_command("similar", "run", "plannet").ok().out
