import io
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firth import FirthError
from firth.corpus import Corpus, TextFiles, WhitespaceTokenizer, WordTokenizer
from firth.corpus.passages import read_passages
from firth.io.cache import cache_folder
from tests.support import corpus_of

TEXT = "The café isn't open.\n\nThe naïve cat, the dog!\n"
DOCUMENTS = [["the", "café", "isn't", "open"], ["the", "naïve", "cat", "the", "dog"]]


def documents(corpus, split="train"):
    stream = getattr(corpus.store, split)
    words = [*corpus.tokenizer.words, None]
    return [[words[i] for i in stream.ids[start:stop]] for start, stop in pairwise(stream.offsets)]


@pytest.mark.parametrize("text", [TEXT, TEXT.replace("'", "’").rstrip()])
def test_lines_become_documents_of_words(tmp_path, text):
    (tmp_path / "text").write_text(text)
    assert documents(corpus_of(tmp_path / "text", 0, min_count=1)) == DOCUMENTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n\n", "empty"),
        (b"one two three", r"min_count=5.*min_count=1"),
    ],
)
def test_bad_corpus_is_refused_by_its_cause(tmp_path, content, message):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(FirthError, match=message):
        _ = corpus_of(tmp_path / "text").store


@given(st.text("ab \t\n", max_size=80), st.integers(1, 12))
def test_passages_join_up_to_their_lines_at_any_size(text, size):
    lines = []
    for passage in read_passages(io.StringIO(text), size):
        lines += [[]] * passage.starts_document
        lines[-1] = lines[-1] + passage.text.split()
    assert lines == [line.split() for line in text.split("\n") if line.strip()]


def test_one_long_line_is_kept_whole_and_still_splits(tmp_path):
    words = [f"w{n}" for n in np.random.default_rng(0).integers(50, size=200_000)]
    (tmp_path / "text").write_text(" ".join(words))
    assert documents(corpus_of(tmp_path / "text", 0)) == [words]
    store = Corpus(TextFiles(tmp_path / "text"), WordTokenizer(), 0.1, 0.05).store
    assert len(store.train) + len(store.val) + len(store.test) == len(words)
    assert len(store.val) / len(words) == pytest.approx(0.1, abs=0.015)
    assert len(store.test) / len(words) == pytest.approx(0.05, abs=0.015)


def test_one_long_line_of_chinese_splits_too(tmp_path):
    (tmp_path / "text").write_text("自然语言，处理。" * 5000)
    store = corpus_of(tmp_path / "text", 0.1).store
    assert len(store.train) + len(store.val) == 10_000
    assert len(store.val) == pytest.approx(1000, abs=300)


def test_held_out_text_is_neither_trained_on_nor_counted(tmp_path):
    (tmp_path / "text").write_text("".join(f"the line{n}\n" for n in range(500)))
    corpus = Corpus(TextFiles(tmp_path / "text"), WordTokenizer(min_count=1), 0.2, train_all_words=False)
    assert {tuple(document) for document in documents(corpus, "val")} == {("the", None)}
    assert corpus.store.counts[0] == len(documents(corpus)) == 500 - len(documents(corpus, "val"))


def test_vocabulary_is_ordered_by_count_and_then_by_string():
    tokenizer = WhitespaceTokenizer(min_count=2)
    tokenizer.fit(["b c a B", "c a b c rare"])
    assert tokenizer.words == ["c", "a", "b"]
    assert tokenizer.encode(["b rare c"]) == [[2, 3, 0]]


def test_word_tokenizer_keeps_combining_marks():
    assert WordTokenizer().split("हिन्दी भाषा, 'quoted' x_y 3.5") == [
        "हिन्दी",
        "भाषा",
        "quoted",
        "x",
        "y",
        "3",
        "5",
    ]


def test_cache_is_reused_until_the_content_changes(tmp_path, monkeypatch):
    (tmp_path / "text").write_text("aa bb")
    assert documents(corpus_of(tmp_path / "text", 0, min_count=1)) == [["aa", "bb"]]
    with monkeypatch.context() as patch:
        patch.delattr("firth.corpus.preparation.write_shard")
        assert documents(corpus_of(tmp_path / "text", 0, min_count=1)) == [["aa", "bb"]]
    (tmp_path / "text").write_text("aa cc")
    assert documents(corpus_of(tmp_path / "text", 0, min_count=1)) == [["aa", "cc"]]


def test_damaged_cache_is_made_again(tmp_path):
    (tmp_path / "text").write_text("x y z x")
    fingerprint = corpus_of(tmp_path / "text", 0, min_count=1).store.fingerprint
    next(cache_folder().glob(f"corpora/{fingerprint}*/train.ids")).write_bytes(b"")
    assert documents(corpus_of(tmp_path / "text", 0, min_count=1)) == [["x", "y", "z", "x"]]


def test_folder_is_read_in_order_without_hidden_files(tmp_path):
    for name in ("b.txt", "a/c.txt", ".hidden"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert documents(corpus_of(tmp_path, 0, min_count=1)) == [["a", "c", "txt"], ["b", "txt"]]
