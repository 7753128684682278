import json
import signal
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import firth
from firth.corpus import StateOfTheUnion
from firth.finetune import Classifier, Eras, Labelled, LabelledData
from firth.training.module import BaseModule
from firth.training.records import Setup
from tests.support import (
    TOPICS,
    assert_same_run,
    firth_command,
    history_of,
    plain_trainer,
    result_of,
    write_labelled,
)


def train(source, path, *settings, run="run"):
    common = ["train", "model=classifier", "data=labelled", f"init_from={source}", f"data.path={path}"]
    return firth_command(*common, f"run_dir={run}", *settings)


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("vectors_run", "model.frozen=true"),
        ("xlnet_run", "model.frozen=true"),
        ("xlnet_run", "model.pooling=cls"),
    ],
)
def test_classifier_learns_and_labels_new_text(request, source, settings):
    source = request.getfixturevalue(source)
    train(source, write_labelled(Path("t.csv")), "trainer.max_steps=60", *settings.split()).ok()
    assert result_of(Path("run"))["val/accuracy"] > 0.9
    labels = (
        firth_command("predict", "run", stdin="tool1 tool2 tool7\n\nriver3 river1 river0")
        .ok()
        .out.splitlines()
    )
    assert [label.split()[0] for label in labels[::2]] == ["tool", "river"]
    before, after = firth.load(source), firth.load("run").module.encoder
    if source.name == "xlnet":
        unchanged = torch.equal(before.module.backbone.embedding.weight, after.backbone.embedding.weight)
        assert unchanged == ("frozen" in settings)
    else:
        assert np.array_equal(before.vectors, after.embedding.weight)


@pytest.mark.parametrize("source", ["vectors_run", "xlnet_run"])
def test_pairs_are_compared(request, source):
    random = np.random.default_rng(0)
    topics = [random.choice(TOPICS[:2], 2) for _ in range(300)]
    rows = [
        {"Premise": f"{a}1 {a}{n % 9}", "Hypothesis": f"{b}2", "label": a == b}
        for n, (a, b) in enumerate(topics)
    ]
    Path("t.jsonl").write_text("\n".join(json.dumps(row, default=bool) for row in rows))
    train(request.getfixturevalue(source), "t.jsonl", "trainer.max_steps=100").ok()
    out = firth_command("predict", "run", stdin="fruit1 fruit3\tfruit2\nfruit1 fruit3\tmetal2").ok().out
    assert out.split()[::2] == ["true", "false"]
    assert "pairs of texts" in firth_command("predict", "run", stdin="fruit1").refusal()


def test_scores_are_those_of_the_predictions(vectors_run):
    Path("set").mkdir()
    write_labelled(Path("set/train.csv"))
    truth = ["tool", "tool", "tool", "river", "river"]
    texts = ["tool1", "tool2", "river1", "river2", "river3"]
    Path("set/dev.tsv").write_text("label\tsentence\n" + "".join(map("{}\t{}\n".format, truth, texts)))
    train(vectors_run, "set").ok()
    lines = firth_command("predict", "run", "set/dev.tsv", "--json").ok().out.splitlines()
    assert [json.loads(line)["label"] for line in lines] == [text[:-1] for text in texts]
    scores, result = (
        firth_command("eval", "run", "--text", "set/dev.tsv", "--json").json()["text"],
        result_of(Path("run")),
    )
    for name, value in {"accuracy": 4 / 5, "f1": 4 / 5, "nll": result["val/nll"]}.items():
        assert scores[name] == pytest.approx(value) == result[f"val/{name}"]


def test_each_layer_moves_at_its_own_rate(xlnet_run):
    data = LabelledData(Labelled(write_labelled(Path("t.csv"))))
    model = Classifier(xlnet_run, lr=1e-4, layer_decay=0.5, warmup=0, weight_decay=0, dropout=0, clip=0)
    model.prepare(data, Setup())
    torch.nn.init.normal_(model.head.weight, std=0.1)
    backbone = model.encoder.backbone
    weights = [
        model.head.weight,
        *(layer.expand.weight for layer in backbone.layers[::-1]),
        backbone.embedding.weight,
    ]
    before = [weight.detach().clone() for weight in weights]
    plain_trainer(max_steps=1).fit(model, data)
    moves = [float((weight.detach() - old).abs().max()) for weight, old in zip(weights, before, strict=True)]
    assert moves == pytest.approx([1e-4, 5e-5, 2.5e-5, 1.25e-5], rel=0.02)  # Adam's first step is the rate


def test_batching_changes_no_prediction_and_a_cut_is_reported(xlnet_run):
    train(
        xlnet_run,
        write_labelled(Path("t.csv")),
        "trainer.max_steps=5",
        "model.max_len=8",
        "model.truncate=true",
    ).ok()
    model, texts = firth.load("run"), ["tool1", "river1 " * 5, "", "metal1 " * 30]
    for text, together in zip(texts, model.predict(texts), strict=True):
        assert together.probabilities == pytest.approx(model.predict(text)[0].probabilities, abs=1e-5)
    assert "max_len=8" in firth_command("predict", "run", stdin=texts[-1]).ok().err


def test_stopped_fine_tuning_resumes_exactly(xlnet_run, monkeypatch):
    settings = [xlnet_run, write_labelled(Path("t.csv")), "trainer.max_steps=20", "hardware.threads=1"]
    with monkeypatch.context() as patch:
        patch.setattr(
            BaseModule, "on_train_batch_end", lambda s, *_: s.global_step == 9 and signal.raise_signal(15)
        )
        assert train(*settings).status == 143
    firth_command("resume", "run").ok()
    train(*settings, run="whole").ok()
    assert_same_run("run", "whole")


@pytest.mark.parametrize(
    ("table", "settings", "cause"),
    [
        (
            "text,label\na,tool\nb,tools\n",
            "data.path=t.csv data.val_path=bad.csv",
            "line 3, has the label 'tools'",
        ),
        ("text,label\na,x\nb,\n", "", "line 3, has no label"),
        ("text,label\na,x\nb,x\n", "", "1 label"),
        ("text,grade\na,x\n", "", "data.label_column"),
        ("", "data=text", "go together"),
        ("", "tokenizer=char", "Leave tokenizer out"),
        ("", "data.path=t.csv model.pooling=cls", "averaged"),
    ],
)
def test_mistake_is_refused_before_the_run(vectors_run, table, settings, cause):
    write_labelled(Path("t.csv"))
    Path("bad.csv").write_text(table)
    assert cause in train(vectors_run, "bad.csv", *settings.split()).refusal()
    assert not Path("run").exists()


def test_held_out_share_leaves_each_label_an_example():
    Path("t.csv").write_text(
        "text,label\n" + "".join(f"t{n},{'ab'[n % 2]}\n" for n in range(40)) + "t,rare\n"
    )
    store = Labelled("t.csv", val_fraction=0.6).store
    assert sorted(example.label for example in store.val) == ["a"] * 12 + ["b"] * 12
    assert len({*store.train, *store.val}) == len(store.train) + len(store.val) == 41


def test_kept_model_is_the_one_that_was_scored(vectors_run):
    Path("set").mkdir()
    write_labelled(Path("set/my_train.csv"))
    for name in ("dev", "test"):  # training only makes these worse
        Path(f"set/my_{name}.csv").write_text("text,label\ntool1,river\n")
    train(vectors_run, "set").ok()
    nll, result = firth.load("run").evaluate_text("set/my_test.csv")["nll"], result_of(Path("run"))
    assert result["val/nll"] == result["test/nll"] == pytest.approx(nll)
    assert nll < history_of(Path("run"))[-1]["val/nll"]


def test_question_with_its_sentence_is_a_pair_and_a_test_file_may_lack_labels():
    Path("train.csv").write_text("sentence,question,label\ns,q,a\nt,r,b\n")
    Path("test.csv").write_text("sentence,question\ns,q\n")
    store = Labelled(".").store
    assert (store.train[0].texts, store.test) == (("q", "s"), [])


def test_eras_are_balanced_and_true_and_no_address_is_in_two_splits():
    store, addresses = Eras(sentences=12).store, {f: f.read_text("utf-8") for f in StateOfTheUnion().files}
    used = []
    for examples, each in zip(store[:3], (12, 2, 6), strict=True):
        assert list(Counter(example.label for example in examples).values()) == [each] * 5
        sources = [next(f for f, text in addresses.items() if own.texts[0] in text) for own in examples]
        for source, example in zip(sources, examples, strict=True):
            first, last = example.label.split("-")
            assert int(first) <= int(source.name[:4]) <= int(last or 3000)
        used.append(set(sources))
    assert sum(map(len, used)) == len(set.union(*used))


def test_every_era_has_enough_sentences_for_the_largest_size():
    for split, each in {"train": 1500, "val": 250, "test": 750}.items():
        assert list(Counter(own.label for own in Eras(sentences=1500).read(split)).values()) == [each] * 5
