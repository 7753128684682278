"""The queries against gensim's on the same vectors."""

from pathlib import Path

import numpy as np
import pytest
from gensim.models import FastText, KeyedVectors, Word2Vec
from gensim.test.utils import common_texts
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group

import firth
from tests.support import python_process

WORDS = [f"w{n}" for n in range(300)]
VECTORS = (np.random.default_rng(0).normal(size=(300, 12)) * np.geomspace(0.1, 9, 300)[:, None]).astype("f4")


@pytest.fixture
def both():
    theirs = KeyedVectors(12)
    theirs.add_vectors(WORDS, VECTORS)
    return firth.WordVectors(WORDS, VECTORS), theirs


def assert_same_neighbours(ours, theirs):
    assert [word for word, _ in ours] == [word for word, _ in theirs]
    np.testing.assert_allclose([cosine for _, cosine in ours], [cosine for _, cosine in theirs], atol=1e-5)


@pytest.mark.parametrize(
    "query",
    [
        {"positive": "w3"},
        {"positive": ["w3", "w200"], "negative": ["w7"], "topn": 25},
        {"negative": "w3"},
        {"positive": VECTORS[250]},
        {"positive": [VECTORS[250], "w1"], "negative": [VECTORS[100]]},
        {"positive": [("w3", 2.5), "w4"], "negative": [("w5", -0.5)]},
        {"positive": "w3", "restrict_vocab": 20},
        {"positive": "w299", "restrict_vocab": 4},
        {"positive": ["w3", "w3"], "topn": 1000},
        {"positive": 17},
        {"positive": "w3", "topn": 0},
    ],
)
def test_most_similar(both, query):
    assert_same_neighbours(*(vectors.most_similar(**query) for vectors in both))


def test_other_queries(both):
    ours, theirs = both
    np.testing.assert_allclose(*(vectors.most_similar("w9", topn=None) for vectors in both), atol=1e-6)
    for first in range(0, 290, 29):
        words = WORDS[first : first + 5]
        assert ours.similarity(*words[:2]) == pytest.approx(theirs.similarity(*words[:2]), abs=1e-6)
        assert ours.doesnt_match([*words, "absent"]) == theirs.doesnt_match([*words, "absent"])
        np.testing.assert_array_equal(ours[words], theirs[words])
    assert (ours.key_to_index, ours.index_to_key) == (theirs.key_to_index, theirs.index_to_key)
    assert (len(ours), ours.vector_size) == (len(theirs), theirs.vector_size)
    for vectors in both:
        with pytest.raises(KeyError):
            vectors.most_similar("absent")


def test_neighbours_of_many_words_at_once(both):
    ours, theirs = both
    for word, near in zip(WORDS, ours.similar(WORDS, 5), strict=True):
        assert_same_neighbours(near, theirs.most_similar(word, topn=5))


@pytest.mark.parametrize("kind", [Word2Vec, FastText])
def test_gensims_objects_go_both_ways_and_into_a_folder(kind):
    settings = {"bucket": 500} if kind is FastText else {}
    model = kind(common_texts, vector_size=8, min_count=1, workers=1, **settings)
    firth.save(firth.load(model), "saved")
    words = [*model.wv.index_to_key, *["computation", "naïve"] * bool(settings)]
    for ours in (firth.load(model), firth.load(model.wv), firth.load("saved")):
        back = ours.to_gensim()
        assert type(back) is type(model.wv)
        assert ours.counts.tolist() == [model.wv.get_vecattr(word, "count") for word in ours]
        assert back.get_vecattr("system", "count") == 4
        for vectors in (ours, back):
            np.testing.assert_allclose(vectors[words], model.wv[words], atol=1e-7)
            assert_same_neighbours(vectors.most_similar(words[-1]), model.wv.most_similar(words[-1]))


def test_counts_are_those_of_the_text():
    vectors = firth.train([["a", "b", "a"]] * 7, val_fraction=0, epochs=1)
    assert dict(zip(vectors, vectors.counts, strict=True)) == {"a": 14, "b": 7}


def test_align_undoes_a_rotation_and_is_scipys_procrustes(both):
    ours, turn = both[0], ortho_group.rvs(12, random_state=0)
    turned = firth.WordVectors([*WORDS[:50:-1], "new"], np.vstack([VECTORS[:50:-1] @ turn, np.ones(12)]))
    np.testing.assert_allclose(turned.align(ours)[WORDS[51:]], VECTORS[51:], atol=1e-4)
    np.testing.assert_allclose(turned["w299"], VECTORS[299] @ turn, atol=1e-4)  # it is a copy

    other = firth.WordVectors(WORDS, VECTORS @ turn + np.random.default_rng(1).normal(size=VECTORS.shape))
    unit = [x / np.linalg.norm(x, axis=1, keepdims=True) for x in (other.vectors, VECTORS)]
    expected = other.vectors @ orthogonal_procrustes(*unit)[0]
    np.testing.assert_allclose(other.align(ours).vectors, expected, atol=1e-4)


def test_model_opens_without_reading_its_vectors_into_memory():
    firth.save(firth.WordVectors([f"w{n}" for n in range(2000)], np.ones((2000, 10_000))), "large")
    program = (
        "import firth, tracemalloc; tracemalloc.start(); v = firth.load('large'); v['w7']; "
        "print(tracemalloc.get_traced_memory()[1])"
    )
    assert int(python_process("-c", program).ok().out) < 8e6  # of 80 MB
    before = Path("large/model.safetensors").read_bytes()
    (vectors := firth.load("large")).vectors[0] = 5
    assert (vectors["w0"][0], Path("large/model.safetensors").read_bytes()) == (5, before)


def test_whatever_load_returns_can_be_saved(vectors_run, xlnet_run, clusters):
    for name, run in (("vectors", vectors_run), ("lm", xlnet_run)):
        firth.save(model := firth.load(run), name)
        assert firth.load(name).evaluate_text(clusters, 300) == model.evaluate_text(clusters, 300)


def test_queries_follow_an_edit_to_the_vectors():
    vectors = firth.WordVectors(["a", "b", "c"], np.array([[1.0, 0], [1, 1], [0, 1]]))
    assert vectors.similar("a")[0].similarity == pytest.approx(0.5**0.5)
    vectors.vectors[1] = 3, 4
    assert vectors.similar("a")[0].similarity == pytest.approx(0.6)
