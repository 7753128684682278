"""Nothing of a corpus is dropped on the way to its tokens."""

import csv
import json
import tempfile
from itertools import pairwise
from pathlib import Path

import datasets
import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import firth
from firth import FirthError
from firth.corpus import (
    BPETokenizer,
    CharTokenizer,
    Corpus,
    HuggingFaceDataset,
    TextFiles,
    UnigramTokenizer,
    WhitespaceTokenizer,
    WordTokenizer,
)
from firth.corpus.passages import mark_ends, verbatim_passages
from tests.support import firth_command, result_of

LOSSLESS = [UnigramTokenizer, BPETokenizer, CharTokenizer]
ROWS = [
    "Notes\n\n- one\n- two\n\ndef half(n):\n\tif n:\n        return n / 2\n",
    "    indented,  with two spaces ",
    "[1, 2]",
    "\u3000\u3000第一段\n第二段\xa0cafe\u0301",
    "word  \n\n   " * 400,
]
TINY = ["model.dim=8", "model.heads=2", "model.layers=1", "loader.batch_size=2", "trainer.max_steps=2"]


def documents(corpus, split="train"):
    stream = getattr(corpus.store, split)
    return [corpus.tokenizer.decode(stream.ids[a:b].tolist()) for a, b in pairwise(stream.offsets)]


def write_rows(path, rows):
    Path(path).write_text("".join(json.dumps({"text": row}) + "\n" for row in rows))
    return path


_PIECES = st.sampled_from(
    ["\n", "\r\n", "\t", "    ", " ", "\xa0", "\ufeff", "<0x41>", "<unk>", "word " * 250]
)
_CHARACTERS = st.characters(exclude_categories=["Cs"], exclude_characters="\0")


@pytest.mark.parametrize("kind", LOSSLESS)
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(_PIECES | _CHARACTERS, min_size=1).map("".join), min_size=1, max_size=5))
def test_lossless_tokenizer_returns_any_rows_text(kind, rows):
    with tempfile.TemporaryDirectory() as folder:
        source = TextFiles(write_rows(Path(folder, "rows.jsonl"), rows))
        assert documents(Corpus(source, kind(), val_fraction=0)) == rows


@pytest.mark.parametrize("form", ["csv", "tsv", "parquet", "saved", "huggingface"])
def test_each_kind_of_table_keeps_its_white_space(form):
    table = pd.DataFrame({"id": range(len(ROWS)), "text": ROWS})
    if form in ("csv", "tsv"):
        table.to_csv(f"a.{form}", sep=",\t"[form == "tsv"], index=False)
    elif form == "parquet":
        table.to_parquet("a.parquet")
    else:
        datasets.Dataset.from_pandas(table).save_to_disk(f"a.{form}")
    source = (HuggingFaceDataset if form == "huggingface" else TextFiles)(f"a.{form}")
    assert documents(Corpus(source, CharTokenizer(), val_fraction=0)) == ROWS


def test_data_set_that_differs_only_in_white_space_is_tokenised_again():
    for name, text in (("a", "one two"), ("b", "one\ntwo")):
        datasets.Dataset.from_dict({"text": [text]}).save_to_disk(name)
        assert documents(Corpus(HuggingFaceDataset(name), CharTokenizer(), 0)) == [text]


def test_spaces_that_pad_the_cells_of_a_csv_are_no_part_of_them():
    Path("a.csv").write_text('id, text\n1, plain\n2, "with, comma"\n')
    assert documents(Corpus(TextFiles("a.csv"), CharTokenizer(), 0)) == ["plain", "with, comma"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["if a:", "\tb", "  c"]),
        ({"document": "file"}, ["\nif a:  \n\tb\n\n  c\n"]),
        ({"document": "paragraph"}, ["if a: b", "c"]),
        ({"document": "paragraph", "keep_whitespace": True}, ["if a:  \n\tb", "  c"]),
        ({"keep_whitespace": False}, ["if a:", "b", "c"]),
    ],
)
def test_plain_text_keeps_its_indentation(options, expected):
    Path("a.txt").write_bytes(b"\r\nif a:  \r\n\tb\r\n\r\n  c\r\n")
    assert documents(Corpus(TextFiles("a.txt", **options), CharTokenizer(), 0)) == expected


@given(st.text("ab \t\n", max_size=40), st.integers(1, 9), st.sampled_from(["line", "paragraph", "file"]))
def test_documents_do_not_depend_on_where_the_blocks_were_cut(text, size, document):
    blocks = [text[start : start + size] for start in range(0, len(text), size)]
    whole, cut = (list(verbatim_passages(mark_ends(own, document), 5)) for own in ([text], blocks))
    assert whole == cut


def test_model_reads_a_query_as_its_training_text_was_read():
    flat, paged = (
        firth.train([text] * 40, *TINY, model="causal", tokenizer="char") for text in ("ab cd", " ab\n\xa0cd")
    )
    assert flat.score("b\n\xa0c")[0].ids[2:4] == [flat.vocabulary.eod, *flat.tokenizer.encode([" "])[0]]
    firth.save(paged, "paged")
    assert firth.load("paged").score("b\n\xa0c")[0].ids[1:] == paged.tokenizer.encode(["b\n\xa0c"])[0]
    assert firth_command("score", "paged", "--json", stdin=" ab\n").json()["tokens"][1:] == [" ", "a", "b"]


@pytest.mark.parametrize("name", ["poem.txt", "poem"])
def test_prose_with_separators_is_not_taken_for_a_table(name):
    lines = ["Content;alone", "quiet;the harbour", "grey;the morning"]
    Path(name).write_text("\n".join(lines))
    with pytest.raises(FirthError, match=r"could be plain text, or a table.*data\.format=text"):
        list(TextFiles(name).passages())
    assert [passage.text for passage in TextFiles(name, format="text").passages()] == lines
    assert [passage.text for passage in TextFiles(name, format="csv").passages()] == ["quiet", "grey"]


def test_hidden_remote_file_is_named(caplog):
    remote = fsspec.filesystem("memory")
    remote.pipe({"/books/a.txt": b"one two", "/books/.draft.txt": b"three"})
    assert [passage.text for passage in TextFiles("memory://books").passages()] == ["one two"]
    assert "Skipped hidden files and links: '/books/.draft.txt'" in caplog.text


def sessions(count=600):
    random = np.random.default_rng(0)
    return [[f"item{n}" for n in random.zipf(1.3, 20) % 5000] for _ in range(count)]


@pytest.mark.parametrize("min_count", [1, 3])
def test_every_word_that_meets_min_count_is_in_the_training_split(min_count):
    Path("a.txt").write_text("\n".join(map(" ".join, sessions())))
    words, counts = np.unique(sessions(), return_counts=True)
    corpus = Corpus(TextFiles("a.txt"), WhitespaceTokenizer(min_count), 0.1, 0.05)
    store = corpus.store
    assert set(corpus.tokenizer.words) == set(words[counts >= min_count])
    assert store.counts[:-1].min() >= min_count
    assert len(store.train) + len(store.val) + len(store.test) == counts.sum()  # no token is in two splits
    assert len(store.val) > 100
    if min_count == 1:  # the moved words keep their own neighbours
        lines = [f" {' '.join(session)} " for session in sessions()]
        pieces = [piece for split in ("train", "val", "test") for piece in documents(corpus, split)]
        assert all(any(f" {piece} " in line for line in lines) for piece in pieces)

    without = Corpus(TextFiles("a.txt"), WhitespaceTokenizer(min_count), 0.1, 0.05, train_all_words=False)
    assert len(without.store.counts) < len(store.counts)


def test_item_that_occurs_once_gets_a_trained_vector():
    short, longer = (
        firth.train(sessions(), min_count=1, dim=8, sample=0, epochs=n, workers=1) for n in (1, 2)
    )
    assert len(short) == len(np.unique(sessions()))
    assert (short.vectors != longer.vectors).any(1).all()  # an untrained one would keep its initial value


def test_held_out_rows_that_occur_in_training_are_counted():
    Path("train.txt").write_text("".join(f"one two {n} three four five six seven\n" for n in range(40)))
    with Path("val.csv").open("w") as file:
        rows = [
            "one two 3 three four five six seven",
            "one two 3 three five four six seven",
            "one two",
            "six",
        ]
        csv.writer(file).writerows([["text"], *([row] for row in rows)])
    settings = (
        "data=text data.path=train.txt data.val_path=val.csv tokenizer.min_count=1 debug=fast run_dir=run"
    )
    assert "repeats 1 of the 4 validation rows (25.0%)" in firth_command("train", *settings.split()).ok().err
    assert result_of(Path("run"))["val/seen_in_training"] == 0.25


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("北京是中国的首都, GPT-2", ["北京", "是", "中国", "的", "首都", "gpt", "2"]),
        ("図書館でコーヒーを飲む。", ["図書館", "で", "コーヒー", "を", "飲む"]),
        ("เด็กชอบกินข้าว", ["เด็ก", "ชอบ", "กิน", "ข้าว"]),
    ],
)
def test_script_without_spaces_is_cut_into_words_by_default(text, words):
    english = ["a corpus that starts in another language"] * 150
    for corpus in ([text] * 20, english + [text] * 20):
        vectors = firth.train(corpus, dim=8, epochs=1)
        assert set(words) <= set(vectors.words)
        assert vectors.tokens(text) == words


def test_text_that_is_segmented_already_keeps_its_words():
    Path("a.txt").write_text("我 去 北京 大 学 看 上海站前 了\n" * 20)
    corpus = Corpus(TextFiles("a.txt"), WordTokenizer(), 0)
    assert documents(corpus)[0] == "我 去 北京 大 学 看 上海站前 了"
    assert WordTokenizer(segment=True).split("上海站前") != ["上海站前"]


def test_corpus_that_is_segmented_only_at_its_start_is_refused():
    with pytest.raises(FirthError, match=r"starts with segmented text.*tokenizer\.segment=true"):
        firth.train(["我 去 北京 看 朋友"] * 120 + ["火车明天早上从上海出发，大家都很高兴。"] * 900)


def test_eval_of_a_folder_scores_its_test_file(vectors_run, clusters):
    Path("splits").mkdir()
    lines = clusters.read_text().splitlines(keepends=True)
    Path("splits/train.txt").write_text("".join(lines[:100]))
    assert "no file for testing" in firth_command("eval", vectors_run, "splits").refusal()
    Path("splits/test.txt").write_text("".join(lines[100:130]))
    folder, file = (
        firth_command("eval", vectors_run, own, "--json").json() for own in ("splits", "splits/test.txt")
    )
    assert folder == file
