"""`predict`, `embed` and `score` write their input's columns beside their results."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import firth
from tests.support import firth_command, write_labelled

ROWS = [
    {"id": "007", "text": "tool1 tool2", "note": 'a, "b"\nc', "amount": "-1.50"},
    {"id": "1e5", "text": "", "note": "NA", "amount": ""},
    {"id": "", "text": " river3 ", "note": " é ", "amount": "+2"},
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    firth.train(write_labelled(folder / "t.csv"), model="classifier", max_steps=30, run_dir=folder / "run")
    return folder / "run"


def write(name, rows):
    if name.endswith("parquet"):
        pq.write_table(pa.Table.from_pylist(rows), name)
    elif name.endswith("jsonl"):
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        pd.DataFrame(rows).to_csv(name, index=False, sep="\t" if name.endswith("tsv") else ",")
    return name


def read(name):
    if name.endswith("parquet"):
        return pq.read_table(name).to_pylist()
    with Path(name).open(encoding="utf-8", newline="") as file:
        if name.endswith("jsonl"):
            return list(map(json.loads, file))
        return list(csv.DictReader(file, dialect="excel-tab" if name.endswith("tsv") else "excel"))


@pytest.mark.parametrize("given", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("wanted", ["csv", "tsv", "jsonl", "parquet"])
def test_columns_are_unchanged_beside_the_predictions(run, given, wanted, monkeypatch):
    monkeypatch.setattr("firth.cli.rows.ROWS_AT_ONCE", 2)
    firth_command("predict", run, write(f"in.{given}", ROWS), "--out", f"out.{wanted}").ok()
    predictions = firth.load(run).predict([row["text"] for row in ROWS])
    for row, written, own in zip(ROWS, read(f"out.{wanted}"), predictions, strict=True):
        assert float(written.pop("probability")) == pytest.approx(own.probability, rel=1e-5)
        assert list(written.items()) == [*row.items(), ("predicted_label", own.label)]


def test_text_stays_text_in_a_spreadsheet(run):
    cells = ["=1+1", "@SUM(A1)", "+cmd|x", "-a", " =1"]
    write("in.jsonl", [{"text": cell, "=name": -3} for cell in cells])
    for out in ("out.csv", "out.jsonl"):
        firth_command("predict", run, "in.jsonl", "--out", out).ok()
    assert [(row["text"], row["'=name"]) for row in read("out.csv")] == [(f"'{cell}", "-3") for cell in cells]
    assert [row["text"] for row in read("out.jsonl")] == cells


def test_types_and_late_keys_are_kept(run):
    table = pa.table({"n": pa.array([1, None], pa.int8()), "at": pa.array([1, 2], pa.timestamp("ns"))})
    pq.write_table(table := table.append_column("text", pa.array(["tool1", None])), "in.parquet")
    firth_command("predict", run, "in.parquet", "--out", "out.parquet").ok()
    assert pq.read_table("out.parquet").select(range(3)).equals(table)
    write("in.jsonl", [{"text": "tool1"}] * 1500 + [{"text": "tool1", "probability": [1]}])
    firth_command("predict", run, "in.jsonl", "--out", "out.csv", "--probabilities").ok()
    last = read("out.csv")[-1]
    assert (last["probability"], last["probability_2"]) == ("[1]", last["probability_tool"])


def test_embed_and_score_write_tables(vectors_run, xlnet_run):
    texts = [row["text"].strip() for row in ROWS]
    expected = firth.load(vectors_run).embed(texts, "sif")
    for out in ("out.csv", "out.parquet", "out.npy"):
        firth_command("embed", vectors_run, write("in.csv", ROWS), "--pooling", "sif", "--out", out).ok()
    assert np.array_equal(np.float32([[*row.values()][4:] for row in read("out.csv")]), expected)
    assert np.array_equal([row["vector"] for row in read("out.parquet")], expected)
    assert np.array_equal(np.load("out.npy"), expected)
    firth_command("score", xlnet_run, "in.csv", "--out", "out.jsonl").ok()
    scores = [(row["id"], row["log_prob"], row["token_count"]) for row in read("out.jsonl")]
    assert [(key, count) for key, _, count in scores] == [("007", 2), ("1e5", 0), ("", 1)]
    assert scores[0][1] == pytest.approx(firth.load(xlnet_run).score(texts[0])[0].log_prob, abs=1e-4)


def test_lines_and_standard_input_give_a_text_column(run):
    Path("in.txt").write_text("tool1\n\nriver2\n")
    firth_command("predict", run, "--out", "a.csv", stdin="tool1\n\nriver2\n").ok()
    firth_command("predict", run, "in.txt", "--out", "b.csv").ok()
    assert read("a.csv") == read("b.csv")
    assert [row["text"] for row in read("a.csv")] == ["tool1", "", "river2"]


def test_tags_and_answers_are_written_beside_their_rows(xlnet_run):
    words = [{"sentence_id": n // 2, "word": f"tool{n % 9}", "tag": "AB"[n % 2]} for n in range(40)]
    questions = [
        {"id": f"0{n}", "question": "tool1", "context": "river1 tool2", "answer": "tool2"} for n in range(9)
    ]
    for model, rows, column in (("tagger", words, "predicted_tag"), ("qa", questions, "predicted_answer")):
        table = write(f"{model}.csv", rows)
        firth.train(table, model=model, init_from=xlnet_run, max_steps=2, val_fraction=0, run_dir=model)
        firth_command("predict", model, table, "--out", f"{model}.jsonl").ok()
        written = read(f"{model}.jsonl")
        assert [{name: row[name] for name in rows[0]} for row in written] == read(table)
        assert all(row[column] in ("A", "B", "river1", "tool2", "river1 tool2") for row in written)


def test_mistake_leaves_every_file_as_it_was(run):
    write("in.csv", ROWS)
    Path("bad.jsonl").write_text('{"text": "tool1"}\n{"text": \n')
    write("mixed.jsonl", [{"text": "a", "id": 1}, {"text": "a", "id": "x"}])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for arguments, cause in {
        "in.csv --out in.csv": "--overwrite",
        "in.csv --out out.xlsx": ".parquet",
        "bad.jsonl --out in.csv --overwrite": "line 2",
        "mixed.jsonl --out out.parquet": "one type",
        "in.csv --out out.csv --column body": "body",
    }.items():
        assert cause in firth_command("predict", run, *arguments.split()).refusal()
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    firth_command("predict", run, "in.csv", "--out", "in.csv", "--overwrite").ok()
    assert [row["id"] for row in read("in.csv")] == [row["id"] for row in ROWS]


def test_cells_of_awkward_tables_are_kept(run):
    Path("quote.csv").write_text('id,text,n\n1,"a\nb, ""q""",a\n012,  pad, x\n')
    Path("lines.txt").write_text("__label__a tool1\n")
    pq.write_table(
        pa.table({"text": ["a"], "x": [[float("inf"), float("nan")]], "raw": [b"\xff"]}), "in.parquet"
    )
    expected = {
        "quote.csv": {"id": "012", "text": "  pad", "n": " x"},
        "lines.txt": {"text": "tool1", "label": "a"},
        "in.parquet": {"text": "a", "x": ["inf", None], "raw": "/w=="},
    }
    for name, row in expected.items():
        firth_command("predict", run, name, "--out", "out.jsonl", "--overwrite").ok()
        assert dict([*read("out.jsonl")[-1].items()][:-2]) == row


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_table_with_no_rows_keeps_its_columns(run, out):
    Path("in.csv").write_text("id,text\n")
    firth_command("predict", run, "in.csv", "--out", out).ok()
    table = pd.read_csv(out) if out.endswith("csv") else pd.read_parquet(out)
    assert (len(table), list(table)) == (0, ["id", "text", "predicted_label", "probability"])


def test_tagger_splits_running_text_and_reads_a_long_one_in_parts(vectors_run, monkeypatch):
    rows = [(["tool1", "river2", "tool3"], ["A", "B", "B"])] * 9
    model = firth.train(rows, model="tagger", init_from=vectors_run, max_steps=9, run_dir="run")
    for row, words in [
        ({"text": "tool1, river2."}, ["tool1", ",", "river2", "."]),
        ({"text": "tool1, river2.", "tags": "A B"}, ["tool1,", "river2."]),
        ({"tokens": "tool1, river2."}, ["tool1,", "river2."]),
    ]:
        for name in (write("in.csv", [row]), write("in.jsonl", [row])):
            assert firth_command("predict", "run", name, "--json").json()["tokens"] == words
            assert model.predict(model.read(name))[0].tokens == words
    texts = ["tool1 river2 tool3 " * 5, "", "river1"]
    whole = [own.probabilities for text in texts for own in model.predict(text)]
    monkeypatch.setattr("firth.finetune.encoders._WORDS_AT_ONCE", 4)
    assert [own.probabilities for own in model.predict(texts)] == list(map(pytest.approx, whole))
