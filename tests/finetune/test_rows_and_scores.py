"""A trained model gives one result for each row, and scores what it is asked to."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import firth
from firth import FirthError
from tests.published.tiny import saved
from tests.support import firth_command, result_of, write_labelled

QUICK = ["trainer.max_steps=20", "hardware.threads=1"]
TEXTS = st.lists(st.sampled_from(["", " ", "fruit1", 'tool2 "x', "river3,\nmetal4", "text", "?"]), max_size=8)
QUICKLY = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture(scope="module")
def classifier(vectors_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    firth.train(
        write_labelled(folder / "a.csv"),
        *QUICK,
        model="classifier",
        init_from=vectors_run,
        run_dir=folder / "run",
    )
    return folder / "run"


@pytest.fixture(scope="module")
def tagger():
    rows = [(list(f"{n}1中 文"), ["B-N", "I-N", "I-N", "O", "O"]) for n in range(10)] * 3
    return firth.train(
        rows, "trainer.max_steps=60", model="tagger", init_from=saved("bert", std=0.02), lr=0.01
    )


@QUICKLY
@given(TEXTS, st.sampled_from(["one column", "two columns", "jsonl", "parquet"]))
def test_predictions_match_the_rows_of_a_file_one_for_one(classifier, texts, form):
    frame = pd.DataFrame({"text": texts} | ({} if form == "one column" else {"label": ""}), dtype=str)
    if form == "jsonl":
        frame.to_json(name := "a.jsonl", orient="records", lines=True)
    elif form == "parquet":
        frame.to_parquet(name := "a.parquet")
    else:
        frame.to_csv(name := "a.csv", index=False)
    model = firth.load(classifier)
    expected = [model.predict([text])[0].probability for text in texts]
    printed = firth_command("predict", classifier, name, "--json").ok().out.splitlines()
    assert [json.loads(line)["probability"] for line in printed] == pytest.approx(expected, abs=1e-5)
    with_gaps = frame.replace("", np.nan)  # as pandas reads empty cells
    for table in (with_gaps, with_gaps["text"]):
        assert [one.probability for one in model.predict(table)] == pytest.approx(expected, abs=1e-5)


@QUICKLY
@given(TEXTS)
def test_scores_and_vectors_match_the_lines_one_for_one(vectors_run, xlnet_run, texts):
    lines = [text.replace("\n", " ").strip() for text in texts]
    stdin, series = "".join(f"{line}\n" for line in lines), pd.Series([line or None for line in lines])
    model = firth.load(xlnet_run)
    expected = [model.score(line)[0].log_prob for line in lines]
    printed = firth_command("score", xlnet_run, "--json", stdin=stdin).ok().out.splitlines()
    assert [json.loads(line)["log_prob"] for line in printed] == pytest.approx(expected, abs=1e-3)
    assert [score.log_prob for score in model.score(series)] == pytest.approx(expected, abs=1e-3)
    for run in (vectors_run, xlnet_run):
        printed = firth_command("embed", run, stdin=stdin).ok().out.splitlines()
        assert [json.loads(line)["text"] for line in printed] == lines
        assert len(firth.load(run).embed(series)) == len(lines)


def test_blank_line_of_a_single_column_is_a_row(classifier):
    Path("a.csv").write_text("text\nfruit1\n\ntool1\n\n\n")
    assert firth.load(classifier).read("a.csv") == [("fruit1",), ("",), ("tool1",)]


def test_quotes_that_may_join_the_lines_of_a_tsv_are_not_guessed_at(classifier):
    Path("a.tsv").write_text('text\n"so he said\nfruit1\nsize 9"\ntool1\n')
    assert "line 2, opens a quote" in (message := firth_command("predict", classifier, "a.tsv").refusal())
    assert "--quoting false" in message
    for quoting, rows in (("false", 4), ("true", 2)):
        assert (
            len(firth_command("predict", classifier, "a.tsv", "--quoting", quoting).ok().out.splitlines())
            == rows
        )


@pytest.mark.parametrize("task", ["classifier", "qa"])
def test_empty_row_of_a_pair_gets_a_result(task):
    rows = [("what", "the river", "river"), ("what", "the tool", "tool")] * 4
    firth.train(rows, "trainer.max_steps=2", model=task, init_from=saved("bert"), run_dir="run")
    with Path("a.csv").open("w") as file:
        csv.writer(file).writerows([("text", "text_pair"), ("what", "the tool"), ("", ""), ("what", "")])
    assert firth_command("predict", "run", "a.csv").ok().out.count("\n") == 3
    assert firth_command("predict", "run", stdin="what\tthe tool\n\nwhat\t\n").ok().out.count("\n") == 3


@pytest.mark.parametrize(
    "texts", [pd.DataFrame({"fruit1": ["tool1"]}), {"fruit1": "tool1"}, [{"fruit1": "tool1"}]]
)
def test_word_vectors_do_not_embed_the_names_of_columns(vectors_run, texts):
    with pytest.raises(FirthError, match="one of its columns"):
        firth.load(vectors_run).embed(texts)


def test_eval_of_a_folder_scores_its_held_out_file(classifier):
    def examples():
        return firth_command("eval", classifier, ".", "--json").json()["text"]["examples"]

    write_labelled(Path("train.csv"), 30)
    assert "no file for testing" in firth_command("eval", classifier, ".").refusal()
    write_labelled(Path("dev.csv"), 20)
    Path("test.csv").write_text("text,label\nfruit1,-1\n")
    assert examples() == 20
    assert firth.load(classifier).read(".") == [("fruit1",)]
    write_labelled(Path("test.csv"), 10)
    assert examples() == 10


def test_eval_can_leave_out_unlabelled_rows(classifier):
    Path("a.csv").write_text("text,label\nfruit1,fruit\ntool1,NA\n")
    assert "--unlabelled=NA" in firth_command("eval", classifier, "a.csv").refusal()
    assert (
        firth_command("eval", classifier, "a.csv", "--unlabelled=NA", "--json").json()["text"]["examples"]
        == 1
    )


def test_tagger_of_characters_cuts_a_string_into_characters(tagger):
    for text in ("71中 文", list("71中 文")):
        (found,) = tagger.predict([text])
        assert found.tokens == list("71中 文")
        assert found.entities == [{"type": "N", "text": "71中", "start": 0, "end": 3}]


def test_file_with_tags_that_the_model_lacks_has_no_nll(tagger, caplog):
    Path("a.conll").write_text("1 B-X\n1 I-X\n中 I-X\n文 O\n")
    scores = tagger.evaluate_text("a.conll")
    assert "nll" not in scores
    assert (scores["unknown_tags"], scores["recall"]) == (0.75, 0)
    assert "lacks the tag(s) 'B-X', 'I-X'" in caplog.text


def test_question_is_scored_against_references_outside_its_context():
    rows = [("what", "the river of fruit", "river")] * 8
    model = firth.train(rows, "trainer.max_steps=30", model="qa", init_from=saved("bert", std=0.02), lr=0.01)
    answers = (["fruit", "River!"], ["RIVER"])
    lines = [
        json.dumps({"question": "what", "context": "the river of fruit", "answers": own}) for own in answers
    ]
    Path("a.jsonl").write_text("\n".join(lines))
    assert model.evaluate_text("a.jsonl")["exact_match"] == 1
    Path("a.jsonl").write_text(lines[1])
    assert "nll" not in model.evaluate_text("a.jsonl")


def test_held_out_rows_that_occur_in_training_are_counted(vectors_run):
    Path("train.csv").write_text("text,label\nfruit1,a\ntool1,b\n")
    Path("test.csv").write_text("text,label\nfruit1,a\ntool2,b\nfruit3,a\ntool3,b\n")
    outcome = firth_command(
        "train", "model=classifier", "data.path=.", f"init_from={vectors_run}", *QUICK, "run_dir=.run"
    )
    assert "repeats 1 of the 4 test rows (25.0%)" in outcome.ok().err
    assert result_of(Path(".run"))["test/seen_in_training"] == 0.25


@pytest.mark.parametrize(
    ("model", "source"), [("classifier", "bert"), ("classifier", "words"), ("masked", "bert")]
)
def test_text_that_the_model_mostly_cannot_read_is_refused(vectors_run, model, source):
    Path("a.csv").write_text(
        "text,label\n" + "river1 это очень плохая книга,a\ntool1 это очень хороший фильм,b\n" * 40
    )
    data = ["data=text", "loader.seq_len=16"] if model == "masked" else []
    init_from = f"init_from={saved('bert') if source == 'bert' else vectors_run}"
    message = firth_command(
        "train", f"model={model}", *data, "data.path=a.csv", init_from, "run_dir=run"
    ).refusal()
    assert "of the tokens of the training data are unknown" in message
    assert not Path("run").exists()


def test_max_len_beyond_the_models_limit_is_lowered_with_a_notice():
    write_labelled(Path("a.csv"))
    settings = ["model=classifier", "data.path=a.csv", "model.max_len=100", "debug=fast", "run_dir=run"]
    assert (
        "model.max_len from 100 to 32"
        in firth_command("train", *settings, f"init_from={saved('bert')}").ok().err
    )
    assert "max_len: 32" in Path("run/config.yaml").read_text()


@pytest.mark.parametrize("pairs", [False, True])
def test_a_classifier_learns_from_the_end_of_a_text_that_exceeds_max_len(xlnet_run, pairs):
    filler = " ".join(f"river{n % 5}" for n in range(30))
    rows = [(f"{filler} {kind}{n} {kind}{n}", kind) for kind in ("fruit", "tool") for n in range(5)]
    texts = [(filler, text) if pairs else text for text, _ in rows]
    table = pd.DataFrame(rows, columns=["text2" if pairs else "text", "label"]).assign(
        **({"text": filler} if pairs else {})
    )
    settings = ["model.max_len=24", "trainer.max_steps=60", "data.val_fraction=0", "hardware.threads=1"]
    model = firth.train(table, *settings, model="classifier", init_from=xlnet_run)
    assert [one.label for one in model.predict(texts)] == [label for _, label in rows]


def test_every_token_of_a_long_question_is_in_a_window():
    question, context = " ".join(f"fruit{n}" for n in range(9)), "tool1 tool2 tool3 tool4 tool5 tool6"
    rows = [{"question": question, "context": context, "answer": "tool2"}] * 4
    settings = ["model.max_len=16", "trainer.max_steps=1", "data.val_fraction=0"]
    module = firth.train(pd.DataFrame(rows), *settings, model="qa", init_from=saved("bert")).module
    windows = module.windows([(question, context)])[0]
    parts = dict.fromkeys(tuple(own.row.ids[own.row.starts[0] : own.row.starts[1] - 1]) for own in windows)
    assert len(parts) > 1
    assert [token for part in parts for token in part] == module.tokenizer.encode([question])[0]
