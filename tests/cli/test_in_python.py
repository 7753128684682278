"""`firth.train`."""

import logging
import os
import signal
import sys
import tracemalloc
import warnings
from pathlib import Path
from types import ModuleType

import hydra
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from gensim.models import Word2Vec

import firth
from firth.runs.spooling import Texts
from firth.training.module import BaseModule
from tests.support import TOPICS, assert_same_run, firth_command, write_labelled

QUICK = {"dim": 16, "epochs": 1, "analogies": []}
FORMS = {
    "strings": lambda lines: lines,
    "lists": lambda lines: [line.split() for line in lines],
    "generator": lambda lines: (tuple(line.split()) for line in lines),
    "series": lambda lines: pd.Series([*lines, None], dtype="string"),
    "series of arrays": lambda lines: pd.Series([np.array(line.split()) for line in lines]),
    "frame": lambda lines: pd.DataFrame({"day": pd.Timestamp(0), "text": lines}),
    "broken lines": lambda lines: [line.replace(" ", "\n", 1) for line in lines],
}


@pytest.fixture
def lines(clusters):
    return clusters.read_text().splitlines()


@pytest.fixture(scope="module")
def from_a_file(clusters, tmp_path_factory):
    settings = "data=text model.dim=16 trainer.max_epochs=1 model.analogies=[]"
    run = tmp_path_factory.mktemp("runs") / "run"
    firth_command("train", *settings.split(), f"data.path={clusters}", f"run_dir={run}").ok()
    return run


@pytest.mark.parametrize("form", FORMS)
def test_memory_gives_the_bytes_of_a_file(lines, from_a_file, form):
    firth.train(FORMS[form](lines), run_dir="run", **QUICK)
    assert_same_run("run", from_a_file)


def test_transformer_gives_the_bytes_of_a_file(lines, clusters):
    settings = [
        "model=xlnet",
        "trainer.max_steps=3",
        "model.dim=16",
        "loader.seq_len=16",
        "loader.val_tokens=64",
    ]
    firth_command("train", *settings, "data=text", f"data.path={clusters}", "run_dir=file").ok()
    assert isinstance(firth.train(iter(lines), *settings, run_dir="memory"), firth.LanguageModel)
    assert_same_run("file", "memory")


def test_paths_and_classifiers(clusters, from_a_file, vectors_run):
    for path in (clusters, str(clusters), [clusters]):
        np.testing.assert_array_equal(firth.train(path, **QUICK).vectors, firth.load(from_a_file).vectors)
    table = pd.read_csv(write_labelled(Path("a.csv")))
    for rows in (table, zip(table.text, table.label, strict=True)):
        classifier = firth.train(rows, model="classifier", init_from=firth.load(vectors_run))
        assert [p.label for p in classifier.predict([f"{topic}1" for topic in TOPICS])] == list(TOPICS)


def test_ready_tokens_stay_as_they_are():
    vectors = firth.train([["New York", "new", "C++", 1007, np.int64(3)]] * 9, **QUICK)
    assert set(vectors) == {"New York", "new", "C++", "1007", "3"}


def test_generator_is_never_held_whole():
    tracemalloc.start()
    Texts(f"{n} {'word ' * 200}" for n in range(30_000)).write(Path("spool"), {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("spool").stat().st_size / 10


def test_keywords_reach_their_keys(lines):
    gensims = {"sg": 0, "hs": 1, "negative": 0, "vector_size": 8, "alpha": 0.01, "sample": 0, "workers": 1}
    ours = {"min_count": 2, "seed": 3, "epochs": 2, "max_time": 1000, "scheduler": "cosine"}
    firth.train(lines, "model.window=2", run_dir=(name := "a run, ${named} 'oddly'"), **gensims | ours)
    config = yaml.safe_load(Path(name, "config.yaml").read_text())
    assert [config["model"][key] for key in ("_target_", "dim", "lr", "subsample", "window")] == [
        *("firth.word2vec.CBOW", 8, 0.01, 0, 2)
    ]
    assert (config["approximation"]["tree"], config["tokenizer"]["min_count"], config["seed"]) == (
        "huffman",
        2,
        3,
    )
    assert (config["trainer"]["max_epochs"], config["trainer"]["max_time"]) == (2, 1000)
    assert "Cosine" in config["scheduler"]["_target_"]


@pytest.mark.parametrize("source", ["firth", "gensim"])
def test_init_from_takes_a_loaded_model(lines, vectors_run, source):
    old = firth.load(vectors_run) if source == "firth" else Word2Vec([line.split() for line in lines])
    new = firth.train([["fruit1", "novel"]] * 9, init_from=old, lr=1e-9, epochs=1)
    assert set(new) == {*old.wv.index_to_key, "novel"}
    np.testing.assert_allclose(new[old.wv.index_to_key], old.wv.vectors, atol=1e-6)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("the cat sat", "is one string"),
        (["the", "cat", "sat"] * 9, "single word"),
        ([["the cat sat"], ["on the mat"]] * 9, "single word"),
        ([["the", "cat"], "sat down"], r"texts\[1\] is a string"),
        (["['the', 'cat']"], "spells a list"),
        ([[["the", "cat"]]], "a token must be"),
        ([1, 2, 3], r"texts\[0\] is 1"),
        (iter([]), "no texts"),
        ({"text": ["a b"]}, "dictionary"),
    ],
)
def test_wrong_shape_of_texts_is_caught(texts, message):
    with pytest.raises(firth.FirthError, match=message):
        firth.train(texts)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dimm": 3}, "Did you mean model.dim"),
        ({"layers": 2}, "comes with model=causal"),
        ({"dim": 0}, "model.dim"),
        ({"dim": 8, "vector_size": 8}, "set twice"),
        ({"model": "glove"}, "Choose from"),
        ({"sweep": "seeds"}, "one model"),
        ({"run_dir": "/"}, "in use"),
    ],
)
def test_wrong_setting_is_refused_before_a_generator_is_used_up(settings, message):
    texts = (["a", "b"] for _ in range(5000))
    with pytest.raises(firth.FirthError, match=message):
        firth.train(texts, **settings)
    assert next(texts)


def test_it_leaves_no_file_and_no_changed_state(lines):
    def state():
        torchs = (
            torch.get_num_threads(),
            torch.are_deterministic_algorithms_enabled(),
            torch.get_rng_state().tolist(),
        )
        others = list(warnings.filters), logging.getLogger("lightning.pytorch").level, signal.getsignal(2)
        return list(sys.argv), os.environ.get("HYDRA_FULL_ERROR"), list(Path().iterdir()), torchs, others

    with hydra.initialize(version_base=None):  # the caller's own
        before = state()
        firth.train(lines, threads=2, deterministic=True, **QUICK)
        assert state() == before
        assert hydra.compose(overrides=["+mine=1"]) == {"mine": 1}


def test_interrupted_run_resumes_without_its_generator(lines, from_a_file, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(BaseModule, "on_train_batch_end", lambda self, *_: os.kill(os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt, match="firth resume run"):
            firth.train(iter(lines), run_dir="run", **QUICK)
    firth_command("resume", "run").ok()
    assert_same_run("run", from_a_file)


def test_notebook_gets_a_bar_on_one_line(lines, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", ModuleType("ipykernel"))
    firth.train(lines, **QUICK)
    bar = capsys.readouterr().err.partition("\r")[2]
    assert bar.rpartition("\r")[2].startswith("━" * 20 + " 100%")
    assert bar.count("\n") == 1
