"""The classifier on word vectors: training with no pretrained model, and predicting without PyTorch."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
import torch

import firth
from firth.corpus import WordTokenizer
from firth.finetune import Classifier, Labelled, LabelledData
from firth.finetune.bags import Bagger, choose_rows
from firth.finetune.encoders import BagOfWords
from firth.training.module import BaseModule
from tests.support import (
    TOPICS,
    assert_same_run,
    firth_command,
    plain_trainer,
    python_process,
    result_of,
    write_labelled,
)

TEXTS = ["tool1 tool2 tool1", "Rivers, river3!", "", "zzz", "metal1 metal2 " * 9000, "水果 fruit1"]
PAIRS = list(zip(TEXTS, TEXTS[::-1], strict=True))


def train(path, *settings, run="run"):
    return firth_command("train", "model=classifier", f"data.path={path}", f"run_dir={run}", *settings)


def rows_for(task):
    random = np.random.default_rng(0)
    for _ in range(200):
        a, b = random.choice(TOPICS, 2).tolist()
        first, second = f"{a}{random.integers(10)} {a}1", f"{b}{random.integers(10)}"
        yield {
            "classes": {"text": first, "label": a},
            "multilabel": {"text": f"{first} {second}", "labels": sorted({a, b})},
            "regression": {"text": first, "score": 100 + TOPICS.index(a) + random.random() / 10},
            "pairs": {"sentence1": first, "sentence2": second, "label": b},
        }[task]


def write_task(task):
    Path("t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows_for(task)))
    return "t.jsonl"


def numbers_of(predictions):
    return np.array([[*own.probabilities.values()] if len(own) > 1 else own for own in predictions])


def assert_light_equals_torch(run, texts):
    model = firth.load(run)
    light = model.predict(texts)
    assert model._module is None
    assert isinstance(model.module, Classifier)  # from here on, the module predicts
    np.testing.assert_allclose(numbers_of(light), numbers_of(model.predict(texts)), rtol=1e-3, atol=1e-5)


@pytest.fixture(scope="module")
def classifier_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    train(write_labelled(folder / "t.csv"), "trainer.max_steps=40", run=folder / "run").ok()
    return folder / "run"


@pytest.mark.parametrize(
    ("task", "metric"),
    [("classes", "accuracy"), ("multilabel", "f1"), ("regression", "pearson"), ("pairs", "accuracy")],
)
def test_one_command_learns_each_task_and_numpy_equals_torch(task, metric):
    train(write_task(task), "trainer.max_steps=60").ok()
    assert result_of(Path("run"))[f"val/{metric}"] > 0.9
    assert_light_equals_torch("run", PAIRS if task == "pairs" else TEXTS)


@pytest.mark.parametrize("subwords", [False, True])
def test_pretrained_vectors_are_trained_and_numpy_equals_torch(clusters, subwords):
    source = firth.train(clusters, "data=text", dim=16, epochs=2, subwords=subwords, run_dir="vectors")
    train(write_task("classes"), "init_from=vectors", "trainer.max_steps=30").ok()
    assert_light_equals_torch("run", TEXTS)
    assert not np.allclose(firth.load("run").module.encoder.embedding.weight.detach()[:50], source.vectors)
    train("t.jsonl", "init_from=vectors", "model.frozen=true", "trainer.max_steps=2", run="frozen").ok()
    module = firth.load("frozen").module
    ours = module.encoder.vectors(TEXTS, module.tokenizer)
    np.testing.assert_allclose(ours, source.embed(TEXTS), atol=1e-4)


def test_bag_is_its_definition():
    tokenizer = WordTokenizer(min_count=1)
    shape, keys = choose_rows(tokenizer, ["ab cd", "ab cd ab"], True, 2)
    assert (shape["words"], shape["rows"], shape["phrases"]) == (2, 6, 1)  # `cd ab` occurs only once
    row_N, weight_N, size_B = Bagger(tokenizer, shape, **keys)(["ab cd ab q", ""])
    weights = np.bincount(row_N, weight_N) * 2  # the root of four words
    assert (size_B[1], [*weights[:2], weights[-1]]) == (0, [2, 1, 1])
    assert sorted(weights[2:-1] * 3**0.5) == pytest.approx([1, 1, 1, 2, 2, 2])  # each word has three n-grams


def test_word_order_counts_and_a_misspelt_word_is_understood(classifier_run):
    model = firth.train([("dog bites man", "usual"), ("man bites dog", "news")] * 20, model="classifier")
    assert [own.label for own in model.predict(["man bites dog", "dog bites man"])] == ["news", "usual"]
    assert firth.load(classifier_run).predict("plannet planetts")[0].label == "planet"


def test_emoji_count_and_an_empty_text_gets_a_warning(caplog):
    model = firth.train([("so 😀", "glad"), ("so 😢", "sad")] * 20, model="classifier", max_steps=30)
    assert [own.label for own in model.predict(["😢😢", "so😀"])] == ["sad", "glad"]
    assert "no text" not in caplog.text
    model.predict([""])
    assert "no text" in caplog.text


def test_loaded_classifier_can_go_to_another_process(classifier_run):
    model = firth.load(classifier_run)
    assert ForkingPickler.loads(ForkingPickler.dumps(model.predict))(TEXTS) == model.predict(TEXTS)


def test_edited_encoder_is_not_replaced_by_numpy(monkeypatch):
    forward = BagOfWords.forward
    monkeypatch.setattr(BagOfWords, "forward", lambda *given: forward(*given).tanh())
    train(write_labelled(Path("t.csv")), "trainer.max_steps=20").ok()
    model = firth.load("run")
    found = numbers_of(model.predict(TEXTS[:1]))
    np.testing.assert_allclose(found, model.module([TEXTS[:1]]).exp().detach(), atol=1e-6)


def test_no_query_imports_torch(classifier_run, vectors_run):
    Path("in.csv").write_text("id,text,label\n1,tool1,a\n2,tool2,a\n")
    program = """
import sys, firth
from firth.cli.main import main
classifier, vectors = sys.argv[1:]
assert firth.load(classifier).predict(["tool1", {"text": "tool2"}][1:])[0].label == "tool"
assert firth.load(vectors).most_similar("tool1") and firth.load(vectors).embed("tool1", "sif").any()
main(["predict", classifier, "in.csv", "--out", "a.csv"])
main(["predict", classifier, "in.csv"])
main(["embed", vectors, "in.csv", "--out", "b.jsonl"])
main(["similar", vectors, "tool1"])
main(["eval", vectors, "--neighbours", "in.csv"])
main(["export", vectors, "static", "--format", "sentence-transformers"])
assert not (heavy := {"torch", "lightning", "numba", "hydra"} & set(sys.modules)), heavy
"""
    python_process("-c", program, classifier_run, vectors_run).ok()


def test_threads_share_a_model(classifier_run, vectors_run, xlnet_run, monkeypatch):
    monkeypatch.setattr("firth.finetune.bags._CACHED_WORDS", 3)
    texts = [f"{topic}{n} {topic}s{n} tool{n % 7}" for n in range(30) for topic in TOPICS]
    uses = [
        (classifier_run, lambda model, text: numbers_of(model.predict(text))),
        (vectors_run, lambda model, text: model.embed(text, "sif")),
        (vectors_run, lambda model, text: model.most_similar(text.split()[-1], topn=None)),
        (xlnet_run, lambda model, text: [*model.embed(text)[0], model.score(text)[0].log_prob]),
    ]
    for run, use in uses:
        alone, shared = firth.load(run), firth.load(run)
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(use, [shared] * len(texts), texts))
        np.testing.assert_allclose(found, [use(alone, text) for text in texts], atol=1e-5)
    assert torch.backends.mkldnn.enabled  # threads that each saved and restored a switch would leave it off


def test_loaded_classifier_outlives_its_folder_and_saves_again(classifier_run):
    model = firth.load(shutil.copytree(classifier_run / "model", "copy"))
    shutil.rmtree("copy")
    firth.save(model, "again")
    np.testing.assert_allclose(
        *(numbers_of(own.predict(TEXTS)) for own in (model, firth.load("again"))), atol=1e-4
    )
    assert_light_equals_torch("again", TEXTS)


def test_stopped_run_resumes_exactly(monkeypatch):
    settings = [write_labelled(Path("t.csv")), "trainer.max_steps=20", "hardware.threads=1"]
    with monkeypatch.context() as patch:
        patch.setattr(
            BaseModule, "on_train_batch_end", lambda s, *_: s.global_step == 9 and signal.raise_signal(15)
        )
        assert train(*settings).status == 143
    firth_command("resume", "run").ok()
    train(*settings, run="whole").ok()
    assert_same_run("run", "whole")


def test_sparse_and_dense_gradients_take_the_same_steps():
    tables = []
    for micro_batch_size in (None, 1000):
        model = Classifier(micro_batch_size=micro_batch_size)
        plain_trainer(max_steps=6).fit(model, LabelledData(Labelled(write_labelled(Path("t.csv")))))
        assert model.encoder.embedding.sparse == (micro_batch_size is None)
        tables.append(model.encoder.embedding.weight)
    torch.testing.assert_close(*tables)


@pytest.mark.matrix
def test_two_ranks_train_it():
    settings = "model=classifier hardware=ddp_cpu trainer.max_steps=30 run_dir=run"
    python_process(
        "-m", "firth", "train", f"data.path={write_labelled(Path('t.csv'))}", *settings.split()
    ).ok()
    assert result_of(Path("run"))["val/accuracy"] > 0.9


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("model.frozen=true", "nothing trained to freeze"),
        ("tokenizer=bpe", "needs whole words"),
        ("model.dim=8 init_from=vectors", "no init_from"),
        ("model=tagger", "init_from=MODEL"),
    ],
)
def test_mistake_is_refused(settings, cause):
    assert cause in train(write_labelled(Path("t.csv")), *settings.split()).refusal()
    assert not Path("run").exists()
