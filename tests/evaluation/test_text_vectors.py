"""The pooling of word vectors, and the scores of text vectors."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cosine
from scipy.stats import spearmanr
from sklearn.neighbors import NearestNeighbors

import firth
from firth.evaluation import neighbour_accuracy
from firth.inference.word_pooling import SIF_A
from tests.support import TOPICS, firth_command, write_labelled


def pairs():
    random = np.random.default_rng(0)
    words = [f"{topic}{n}" for topic in TOPICS for n in range(10)]
    texts = [", ".join(own) for own in random.choice(words, (80, 5))]
    return list(zip(texts[:40], texts[40:], (random.integers(10, size=40) / 2).tolist(), strict=True))


def write(name, rows, **options):
    with Path(name).open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **options).writerows(rows)
    return name


def score(model, name, *options):
    (found,) = (
        firth_command("eval", model, "--similarity", name, "--json", *options).json()["similarity"].values()
    )
    return found


def test_sif_weights_each_word_by_its_frequency():
    vectors = firth.WordVectors(["the", "cat"], np.eye(2))
    with pytest.raises(firth.FirthError, match="counts"):
        vectors.embed("the", "sif")
    vectors.counts = np.array([99, 1])
    expected = [2 / 3 * SIF_A / (SIF_A + 0.99), 1 / 3 * SIF_A / (SIF_A + 0.01)]
    np.testing.assert_allclose(vectors.embed(["The cat, the dog", ""], "sif"), [expected, [0, 0]], rtol=1e-6)


@pytest.mark.parametrize(("run", "pooling"), [("vectors", "mean"), ("vectors", "sif"), ("xlnet", "mean")])
def test_similarity_is_scipys(request, run, pooling):
    run, (first, second, ratings) = request.getfixturevalue(f"{run}_run"), zip(*pairs(), strict=True)
    cosines = 1 - np.array([*map(cosine, *(firth.load(run).embed(own, pooling) for own in (first, second)))])
    found = score(run, write("pairs.csv", pairs()), "--pooling", pooling)
    assert found["spearman"] == pytest.approx(spearmanr(cosines, ratings).statistic)
    assert (found["covered"], found["total"]) == (40, 40)


def test_each_layout_of_pairs_gives_the_same_score(vectors_run):
    named = [{"score": c, "id": 7, "sentence1": a, "sentence2": b} for a, b, c in pairs()]
    Path("p.jsonl").write_text("".join(json.dumps(row) + "\n" for row in named))
    names = [
        "p.jsonl",
        write("named.csv", [named[0], *(row.values() for row in named)]),
        write("other.tsv", [("left", "right", "gold"), *pairs()], delimiter="\t"),
    ]
    assert [score(vectors_run, name) for name in names] == [score(vectors_run, write("p.csv", pairs()))] * 3
    write("bad.csv", [*pairs(), ("a b c d", "e f g h", "")])
    assert "line 41" in firth_command("eval", vectors_run, "--similarity", "bad.csv").refusal()


def test_neighbours_are_scikit_learns(monkeypatch):
    monkeypatch.setattr("firth.evaluation.texts._COSINES_AT_ONCE", 700)
    random = np.random.default_rng(0)
    vectors, labels = random.normal(size=(100, 4)), random.integers(3, size=100)
    nearest = NearestNeighbors(n_neighbors=1, metric="cosine").fit(vectors).kneighbors()[1][:, 0]
    right = (labels[nearest] == labels).sum()
    assert neighbour_accuracy(vectors, labels)["accuracy"] == right / 100
    assert neighbour_accuracy(np.vstack([vectors, [0] * 4]), [*labels, 0])["accuracy"] == right / 101


@pytest.mark.parametrize("run", ["vectors_run", "xlnet_run"])
def test_neighbours_share_their_topic(request, run):
    command = "eval", request.getfixturevalue(run), "--neighbours", write_labelled(Path("t.csv"))
    assert firth_command(*command, "--json").json()["neighbours"]["accuracy"] > 0.95
    assert "200 of 200" in firth_command(*command).ok().out
