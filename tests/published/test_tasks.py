"""Each task learns, on each kind of backbone, and predicts the same in `transformers`."""

import json
import signal
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from scipy import stats

import firth
from firth.finetune.layout import Row
from firth.training.module import BaseModule
from tests.published.tasks import MODELS, TASKS, arguments_for, example
from tests.published.tiny import ALL, saved, theirs
from tests.support import TOPICS, assert_same_run, firth_command, result_of
from tests.transformer.models import language_model

HEADS = {
    "classifier": "ForSequenceClassification",
    "tagger": "ForTokenClassification",
    "qa": "ForQuestionAnswering",
}
GOALS = {"regression": "val/pearson", "classes": "val/accuracy", "pairs": "val/accuracy"}


def train(task, source, *settings, run="run", rows=300):
    return firth_command("train", *arguments_for(task, source, rows), f"run_dir={run}", *settings)


def own_xlnet():
    firth.save(language_model(letters="".join(TOPICS) + " 1whatof").module, "xlnet")
    return "xlnet"


def assert_same_in_the_library(ours, folder, kind):
    """Alone, and in a padded batch."""
    task, random = ours.module.task, np.random.default_rng(1)
    model, tokenizer = theirs(folder, kind, HEADS[ours.module.kind])
    texts = ["river of tool", "metal", "the planet1 is"]
    if task == "tags":
        rows, options = [text.split() for text in texts], {"is_split_into_words": True}
    else:
        rows, options = [("what", text) if ours.pairs else text for text in texts], {}
    assert [model.config.id2label[n] for n in range(len(ours.labels))] == ours.labels
    expected = ours.predict(rows)
    for numbers in ([0, 1, 2], [random.integers(3)]):
        batch = tokenizer([rows[n] for n in numbers], padding=True, return_tensors="pt", **options)
        output = model(**batch)
        for at, own in enumerate(expected[n] for n in numbers):
            if task == "answers":
                present = batch.attention_mask[at] > 0
                logits = torch.stack([output.start_logits[at, present], output.end_logits[at, present]], 1)
                (windows,) = ours.module.windows([rows[numbers[at]]])
                assert windows[0].row.ids == batch.input_ids[at, present].tolist()
                torch.testing.assert_close(ours.module(windows)[0], logits, atol=1e-4, rtol=1e-4)
            elif task == "tags":
                firsts = [batch.word_ids(at).index(word) for word in range(len(own.tokens))]
                chances, tags = output.logits[at, firsts].softmax(1).max(1)
                assert own.tags == [model.config.id2label[tag] for tag in tags.tolist()]
                assert own.probabilities == pytest.approx(chances.tolist(), abs=1e-4)
            elif task == "regression":
                assert own.value == pytest.approx(float(output.logits[at]), rel=1e-5, abs=1e-4)
            else:
                chances = output.logits[at].softmax(0) if task == "classes" else output.logits[at].sigmoid()
                assert list(own.probabilities.values()) == pytest.approx(chances.tolist(), abs=1e-4)
    return rows, expected


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        pytest.param(task, kind, marks=[] if row == column else [pytest.mark.matrix])
        for row, task in enumerate(TASKS)
        for column, kind in enumerate([*ALL, "xlnet"])
    ],
)
def test_export_predicts_the_same_and_comes_back(task, kind):
    source = own_xlnet() if kind == "xlnet" else saved(kind)
    pooling = ["model.pooling=cls"] * (kind == "xlnet" and task not in MODELS)
    train(task, source, "trainer.max_steps=4", "model.lr=0.01", *pooling, rows=40).ok()
    firth_command("export", "run", "out").ok()
    rows, expected = assert_same_in_the_library(firth.load("run"), "out", kind)
    for own, again in zip(expected, firth.load("out").predict(rows), strict=True):
        assert own.cells() == again.cells() or own[0] == pytest.approx(again[0], rel=1e-5)


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("name", HEADS)
def test_published_fine_tuned_model_predicts_as_the_library_does(kind, name):
    folder = saved(kind, HEADS[name], **{"pad_token_id": 0} if kind == "gpt2" else {})
    firth.save(firth.load(folder), "model")
    firth.load("model").export("out")  # whose tokenizer can pad
    assert_same_in_the_library(firth.load("model"), "out", kind)
    for (key, weight), again in zip(
        *(theirs(own, kind, HEADS[name])[0].state_dict().items() for own in (folder, "out")), strict=True
    ):
        assert torch.equal(weight, again[1]), key
    assert len(firth_command("embed", folder, stdin="the river").json()["vector"]) == 32


@pytest.mark.parametrize("task", TASKS)
def test_task_is_learned_and_eval_agrees_with_validation(task):
    settings = [
        "trainer.max_steps=120",
        "model.lr=0.005",
        "model.dropout=0",
        "model.max_len=16",
        "data.val_path=v.jsonl",
    ]
    random = np.random.default_rng(2)
    Path("v.jsonl").write_text("\n".join(json.dumps(example(task, random)) for _ in range(40)))
    outcome = train(task, saved("bert", std=0.05), *settings).ok()
    if task not in MODELS:
        assert f"model.task={task.replace('pairs', 'classes')}" in outcome.err
    result = result_of(Path("run"))
    assert result[GOALS.get(task, "val/f1")] > 0.8
    scores = firth_command("eval", "run", "--text", "v.jsonl", "--json").json()["text"]
    assert (
        scores.pop("examples") == len(firth_command("predict", "run", "v.jsonl").ok().out.splitlines()) == 40
    )
    assert scores == pytest.approx({name: result[f"val/{name}"] for name in scores}, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("task", ["multilabel", "regression", "tags"])
def test_word_vectors_serve_where_they_can(task):
    firth.save(
        firth.WordVectors([*TOPICS, *(f"{t}1" for t in TOPICS)], 3 * np.eye(10, dtype=np.float32)), "vectors"
    )
    train(task, "vectors", "model.lr=0.1").ok()
    assert result_of(Path("run"))[GOALS.get(task, "val/f1")] > 0.8
    assert "fine-tune a Transformer" in firth_command("export", "run", "out").refusal()
    assert "Start from a Transformer" in train("answers", "vectors", run="other").refusal()


def test_regression_scores_are_scipys():
    source = firth.train([" ".join(TOPICS)] * 20, "debug=fast", model="xlnet", tokenizer="char", dim=8)
    firth.save(source, "source")
    train("regression", "source", "trainer.max_steps=5").ok()
    model, rows = firth.load("run"), [json.loads(line) for line in Path("t.jsonl").read_text().splitlines()]
    texts = [f"{row['text'].replace(' ', '1 ')}{n % 9}" for n, row in enumerate(rows)]
    Path("v.csv").write_text(
        "".join(f"{text},{row['label']}\n" for text, row in zip(texts, rows, strict=True))
    )
    ours = np.array([own.value for own in model.predict(texts)])
    truth = np.array([row["label"] for row in rows])
    scores = firth_command(
        *["eval", "run", "--text", "v.csv", "--column", "1", "--label-column", "2", "--json"]
    ).json()["text"]
    assert scores["pearson"] == pytest.approx(stats.pearsonr(ours, truth)[0], abs=1e-4)
    assert scores["spearman"] == pytest.approx(
        stats.spearmanr(ours, truth)[0], abs=5e-3
    )  # rounding breaks ties
    assert scores["mse"] == pytest.approx(((ours - truth) ** 2).mean(), rel=1e-4)
    assert "model.pooling=cls" in firth_command("export", "run", "out").refusal()


@pytest.mark.parametrize("kind", ["roberta", "gpt2"])
def test_packed_rows_do_not_see_each_other(kind):
    encoder = firth.load(saved(kind, HEADS["tagger"])).module.encoder
    rows = [Row(list(range(7 + n, 7 + 2 * n)), [0] * n, [0]) for n in (3, 12, 1, 5, 4, 7)]
    assert len(encoder._batch(rows)[0].ids_BT) == 3
    for row, hidden, present in zip(rows, *encoder.states(rows), strict=True):
        torch.testing.assert_close(hidden[present], encoder.states([row])[0][0], atol=1e-4, rtol=1e-4)


def test_long_sentence_gets_a_tag_for_every_word():
    tagger = firth.load(saved("bert", HEADS["tagger"]))
    words = ["river", "\u200b", "x" * 60, *TOPICS * 20]
    assert [len(own.tags) for own in tagger.predict([words, [], ""])] == [len(words), 0, 0]
    (tagged,) = tagger.predict("(Mary's dog, in the U.S. - it 's $3.50) 中文。")
    assert " ".join(tagged.tokens) == "( Mary 's dog , in the U.S. - it 's $3.50 ) 中 文 。"


@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta"])
@pytest.mark.parametrize("answer", ["水果", "planet of", "tool"])
def test_some_window_holds_each_answer_and_gives_it_back(kind, answer):
    module = firth.load(saved(kind, HEADS["qa"])).module
    context = "the river is metal " * 9 + "河在水果里. planet of  " + "the fruit " * 20 + "tool"
    (windows,) = module.windows(rows := [("where", context)])
    targets = [window.target([(context.index(answer), answer)]) for window in windows]
    assert len(windows) > 3
    assert 1 <= sum(target != (0, 0) for target in targets) <= 3
    scores = torch.zeros(len(windows), 32, 2)
    for own, (start, end) in zip(scores, targets, strict=True):
        own[start, 0] = own[end, 1] = 9
    (span,) = module.best_spans(rows, [windows], scores, may_abstain=True)
    assert span.answer == answer == context[span.start : span.end]
    scores[:, 0] = 10
    assert [next(module.best_spans(rows, [windows], scores, may)).answer for may in (True, False)] == [
        "",
        answer,
    ]


@pytest.mark.parametrize("task", ["answers", pytest.param("regression", marks=pytest.mark.matrix)])
def test_stopped_fine_tuning_resumes_exactly(task, monkeypatch):
    settings = [task, saved("distilbert"), "trainer.max_steps=8", "hardware.threads=1"]
    with monkeypatch.context() as patch:
        patch.setattr(
            BaseModule, "on_train_batch_end", lambda s, *_: s.global_step == 3 and signal.raise_signal(15)
        )
        assert train(*settings).status == 143
    firth_command("resume", "run").ok()
    train(*settings, run="whole").ok()
    assert_same_run("run", "whole")


@pytest.mark.matrix
@pytest.mark.parametrize("task", ["multilabel", "regression", "tags", "answers"])
def test_two_ranks_give_the_scores_of_one(task):
    for run, own in {"one": [], "two": ["hardware=ddp_cpu", "model.micro_batch_size=5"]}.items():
        train(task, saved("bert"), "trainer.max_steps=4", "model.dropout=0", *own, run=run).ok()
    one, two = (
        {k: v for k, v in result_of(Path(run)).items() if k.startswith("val/")} for run in ("one", "two")
    )
    if task == "regression":  # rounding decides the ranks of equal texts. Pearson's is of the same pairs
        del one["val/spearman"], two["val/spearman"]
    assert two == pytest.approx(one, rel=1e-2, abs=1e-3)


@pytest.mark.parametrize(
    ("task", "row", "plain"),
    [
        ("classes", {"id": 7, "text": "tool river"}, "tool river"),
        ("pairs", {"text_pair": "river", "text": "tool"}, ("tool", "river")),
        ("tags", {"tokens": ["tool", "'s", "river"]}, "tool's river"),
        ("answers", {"context": "of river tool", "question": "what"}, ("what", "of river tool")),
    ],
)
def test_dictionaries_and_frames_are_read_by_their_keys(task, row, plain):
    model = firth.train(None, *arguments_for(task, saved("bert"), 30), "trainer.max_steps=1")
    for given in (row, [row], pandas.DataFrame([row])):
        assert model.predict(given) == model.predict([plain])
    with pytest.raises(firth.FirthError, match="one of its columns"):
        firth.load(saved("bert")).embed(pandas.DataFrame([row]))
