from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import firth
from tests.support import firth_command, python_process


def test_similar_prints_words_and_similarities(vectors_run):
    neighbours = firth_command("similar", vectors_run, "Fruit1", "--json", "--top", 3).json()
    assert neighbours == [
        {"word": w, "similarity": s} for w, s in firth.load(vectors_run).similar("fruit1", 3)
    ]
    assert (
        firth_command("similar", vectors_run / "model", "fruit1").ok().out.split()[0] == neighbours[0]["word"]
    )


def test_analogy_is_b_minus_a_plus_c():
    Path("v").write_text("man 1 0 0\nking 1 1 0\nwoman 0 0 1\nqueen 0 1 1\nother 1 -1 1\n")
    assert firth_command("analogy", "v", "man", "king", "woman", "--json").json()[0]["word"] == "queen"


def test_words_print_in_any_locale(monkeypatch):
    Path("v").write_text("a 1 0\n中文 1 1\n")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert python_process("-m", "firth", "similar", "v", "a", "--json").json()[0]["word"] == "中文"


def test_unknown_word_gets_close_spellings(vectors_run):
    assert "'planet1'" in firth_command("similar", vectors_run, "plannet1").refusal()


def test_eval_gives_scores_with_their_coverage(vectors_run):
    Path("mine.txt").write_text("fruit1 fruit2 9\nfruit1 tool2 1\nfruit1 absent 5\n")
    scores = firth_command("eval", vectors_run, "--similarity", "mine.txt", "--json").json()
    assert (scores["similarity"]["mine"]["covered"], scores["analogies"]) == (2, {})
    assert "0 of 19,544" in firth_command("eval", vectors_run).ok().out


@pytest.mark.parametrize(
    ("table", "name"), [("input", "embedding.weight"), ("output", "approximation.weight")]
)
def test_export_writes_either_table_and_keeps_an_existing_file(vectors_run, table, name):
    command = ["export", vectors_run, "out", "--format", "word2vec-binary", "--table", table]
    firth_command(*command).ok()
    assert np.array_equal(
        firth.load("out").vectors, load_file(vectors_run / "model" / "model.safetensors")[name]
    )
    assert "--overwrite" in firth_command(*command).refusal()
    firth_command(*command, "--overwrite").ok()


@pytest.mark.parametrize("model", ["absent", "."])
def test_what_is_no_model_is_refused(model):
    assert "Give a run or model folder" in firth_command("similar", model, "word").refusal()


@pytest.mark.parametrize(
    "command", ["similar {} fruit1", "eval {}", "export {} out", "--help", "train --help"]
)
def test_quick_commands_import_nothing_slow(vectors_run, command):
    report = python_process("-X", "importtime", "-m", "firth", *command.format(vectors_run).split()).ok().err
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "firth.cli.main" in imported
    for_analogies = {"numba", "scipy"} if command.startswith("eval") else set()  # Numba imports SciPy
    assert not imported & {"torch", "lightning", "numba", "scipy", "gensim"} - for_analogies
