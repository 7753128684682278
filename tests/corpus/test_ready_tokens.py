"""A list of tokens is not cut again."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firth import FirthError
from firth.corpus import (
    CharTokenizer,
    Corpus,
    HuggingFaceDataset,
    TextFiles,
    WhitespaceTokenizer,
    WordTokenizer,
)
from firth.corpus.ready import printed_list

DOCUMENTS = [["we", "flew", "to", "New York"], ["New York", "was", "co-ld"], ["we", "isn't", "a\tb\n"]]


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def tokens_of(source, tokenizer=None):
    corpus = Corpus(source, tokenizer or WordTokenizer(min_count=1), val_fraction=0)
    stream = corpus.store.train
    words = [corpus.tokenizer.words[token] for token in stream.ids]
    return [words[start:stop] for start, stop in zip(stream.offsets, stream.offsets[1:], strict=False)]


def printed(separator):
    cells = ("[" + separator.join(map(repr, tokens)).replace('"', '""') + "]" for tokens in DOCUMENTS)
    return ",tokens\n" + "".join(f'{number},"{cell}"\n' for number, cell in enumerate(cells))


FILES = {
    "objects.jsonl": jsonl({"id": f"doc{n}", "tokens": tokens} for n, tokens in enumerate(DOCUMENTS)),
    "bare.jsonl": jsonl(DOCUMENTS),
    "unnamed": jsonl(DOCUMENTS),
    "nested.json": json.dumps(DOCUMENTS, indent=1),
    "lists.csv": printed(", "),
    "arrays.csv": printed(" "),
}


@pytest.mark.parametrize("name", FILES)
def test_file_of_lists(name):
    Path(name).write_text(FILES[name])
    assert tokens_of(TextFiles(name, column="tokens" if name.endswith("csv") else None)) == DOCUMENTS


def test_list_column_of_parquet_and_of_a_data_set():
    import datasets

    pq.write_table(pa.table({"n": [1, 2, 3], "words": DOCUMENTS}), "a.parquet")
    datasets.Dataset.from_dict({"tokens": DOCUMENTS, "tags": DOCUMENTS[::-1]}).save_to_disk("set")
    assert tokens_of(TextFiles("a.parquet")) == tokens_of(HuggingFaceDataset("set")) == DOCUMENTS


def test_numbers_texts_and_lists_may_share_a_corpus():
    Path("a.jsonl").write_text(jsonl([[7, 80], {"text": "New York"}, ["New York", None, ""], []]))
    assert tokens_of(TextFiles("a.jsonl")) == [["7", "80"], ["new", "york"], ["New York"]]
    assert tokens_of(TextFiles("a.jsonl"), WhitespaceTokenizer(1, lowercase=True))[2] == ["new york"]


def test_trained_tokenizer_keeps_the_tokens_too():
    Path("a.jsonl").write_text(FILES["bare.jsonl"])
    tokenizer = WordTokenizer(min_count=1)
    tokens_of(TextFiles("a.jsonl"), tokenizer)
    tokenizer.frozen = True
    assert tokens_of(TextFiles("a.jsonl"), tokenizer) == DOCUMENTS


def test_lists_give_the_splits_of_the_same_lines():
    documents = [[f"w{n * n % 89}" for n in range(length)] for length in (5, 3000, 40, 900) * 3]
    Path("a.jsonl").write_text(jsonl(documents))
    Path("a.txt").write_text("\n".join(map(" ".join, documents)))
    lists, lines = (Corpus(TextFiles(name), WordTokenizer(), 0.2).store for name in ("a.jsonl", "a.txt"))
    assert len(lists.val) > 1000
    for ours, theirs in ((lists.train, lines.train), (lists.val, lines.val)):
        assert (ours.ids.tolist(), ours.offsets.tolist()) == (theirs.ids.tolist(), theirs.offsets.tolist())


def test_tokenizer_of_pieces_says_that_it_cuts_again(caplog):
    Path("a.jsonl").write_text(jsonl(DOCUMENTS[:2]))
    corpus = Corpus(TextFiles("a.jsonl"), CharTokenizer(), 0)
    ids = corpus.store.train.ids.tolist()
    assert corpus.tokenizer.decode(ids) == "we flew to New YorkNew York was co-ld"
    assert "tokenizer=whitespace" in caplog.text


@given(st.lists(st.text()))
def test_printed_list_comes_back(tokens):
    assert printed_list(repr(tokens), "here") == tokens


@pytest.mark.parametrize("cell", ["[sic] he said", "['a'] and ['b']", "[a, b]", "['\\x']"])
def test_other_brackets_are_text(cell):
    assert printed_list(cell, "here") is None


@pytest.mark.parametrize("cell", ["[np.int64(7), np.str_('a b')]", "(7, 'a b')", "[7.0, nan, None, 'a b']"])
def test_other_printed_forms_of_a_list(cell):
    assert printed_list(cell, "here") == ["7", "a b"]


def test_array_that_numpy_cut_short_is_refused():
    Path("a.csv").write_text(f'text\n"{np.arange(2000)}"\n')
    with pytest.raises(FirthError, match="line 2, has an array that NumPy cut short"):
        tokens_of(TextFiles("a.csv"))
