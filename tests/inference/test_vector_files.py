import gzip
import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
from backports import zstd
from gensim.models import KeyedVectors
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import firth
from firth import FirthError, WordVectors
from tests.support import zipped

VECTORS = WordVectors(
    ["the", "café", "中文", "no\xa0break", "12"], np.random.default_rng(0).normal(size=(5, 7))
)


@pytest.mark.parametrize("name", ["vectors", "vectors.gz"])
@pytest.mark.parametrize("binary", [False, True])
def test_gensim_and_firth_read_each_other(tmp_path, binary, name):
    VECTORS.export(tmp_path / name, "word2vec-binary" if binary else "word2vec-text")
    theirs = KeyedVectors.load_word2vec_format(str(tmp_path / name), binary=binary)
    assert theirs.index_to_key == VECTORS.words
    assert np.array_equal(theirs.vectors, VECTORS.vectors)
    theirs.save_word2vec_format(str(tmp_path / "theirs"), binary=binary)
    ours = firth.load(tmp_path / "theirs")
    assert ours.words == VECTORS.words
    assert np.array_equal(ours.vectors, VECTORS.vectors)


@given(
    arrays(np.float32, st.tuples(st.integers(1, 4), st.integers(2, 4)), elements=st.floats(-8, 8, width=32)),
    st.sampled_from(["word2vec-text", "word2vec-binary"]),
)
def test_write_then_read_is_the_identity(tmp_path_factory, vectors, format):
    path = tmp_path_factory.mktemp("files") / "vectors"
    WordVectors(VECTORS.words[: len(vectors)], vectors).export(path, format)
    assert firth.load(path).vectors.tobytes() == vectors.tobytes()


@given(st.sampled_from([b"", b"2 2\n", b"1 1\na "]), st.binary(max_size=30))
def test_any_bytes_give_vectors_or_our_own_error(tmp_path_factory, start, rest):
    path = tmp_path_factory.mktemp("files") / "vectors"
    path.write_bytes(start + rest)
    with suppress(FirthError):
        assert np.isfinite(firth.load(path).vectors).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"999999999999 2\na 1 2\n", "promises 999,999,999,999"),
        (b"2 2\na 1 2\nb 1\n", "line 3"),
        (b"1 2\na 1 2 3 4\n", "line 2"),
        (b"1 2\na 1 nan\n", "not finite"),
        (b"2 1\na \0\0\0\0b \0", "row 2"),
        (b"", "no vectors"),
        (gzip.compress(b"999999999999 300\na \0\0\0\0", mtime=0), "row 1"),
    ],
)
def test_damaged_vector_file_is_refused(tmp_path, content, message):
    (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(FirthError, match=message):
        firth.load(tmp_path / "vectors")


ROW = np.array([1.5, -2], "<f4").tobytes()


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd.compress, lambda data: zipped({"v.vec": data})])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"2 2\na " + ROW + b"b " + ROW, ["a", "b"]),
        (b"2 2\na\xe4\xb8 " + ROW + b"\nb " + ROW + b"\n", ["a\ufffd", "b"]),
        (b"2 2\r\na\xe4\xb8 1.5 -2 \r\nb 1.5 -2e0 \r\n", ["a\ufffd", "b"]),
        ("\ufeffa\t1.5\t-2\n\xa0 1.5 -2\n. . . 1.5  -2".encode(), ["a", "\xa0", ". . ."]),
        (b"3 2\na 1.5 -2\n# 1.5 -2\na 7 7\n", ["a", "#"]),
    ],
    ids=["no newlines", "cut binary word", "cut word and trailing spaces", "glove", "duplicate"],
)
def test_vector_file_as_other_tools_write_it(tmp_path, content, words, pack):
    (tmp_path / "vectors").write_bytes(pack(content))
    model = firth.load(tmp_path / "vectors")
    assert (model.words, model.vectors.tolist()) == (words, [[1.5, -2]] * len(words))


@pytest.mark.parametrize(("words", "value"), [(["a", "a"], 1), (["a"], np.nan), ([], 1), (["\0"], 1)])
def test_file_that_could_not_be_read_back_is_not_written(tmp_path, words, value):
    with pytest.raises(FirthError):
        WordVectors(words, np.full((len(words), 2), value)).export(tmp_path / "vectors")
    assert not list(tmp_path.iterdir())


def test_word_that_the_format_cannot_hold_is_refused(tmp_path):
    with pytest.raises(FirthError, match="new york"):
        WordVectors(["new york"], np.ones((1, 2))).export(tmp_path / "vectors")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["model.json", "model.safetensors", "vocabulary.json"])
@pytest.mark.parametrize("content", [b"", b"{}", b"[1]", None])
def test_damaged_model_folder_is_refused(vectors_run, tmp_path, name, content):
    folder = shutil.copytree(vectors_run / "model", tmp_path / "model")
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_bytes(content)
    with pytest.raises(FirthError, match="model"):
        firth.load(folder)


def test_model_folder_runs_foreign_code_only_when_trusted(vectors_run, tmp_path, monkeypatch):
    folder = shutil.copytree(vectors_run / "model", tmp_path / "model")
    code = "open('ran', 'w').close()\nfrom firth.corpus import WordTokenizer as Mine\n"
    (tmp_path / "foreign_tokenizer.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    description = json.loads((folder / "model.json").read_text())
    description["tokenizer"]["_target_"] = "foreign_tokenizer.Mine"
    (folder / "model.json").write_text(json.dumps(description))
    with pytest.raises(FirthError, match="--trust-code"):
        firth.load(folder)
    assert not (tmp_path / "ran").exists()
    assert len(firth.load(folder, trust_code=True)) == 50


def test_vector_file_whose_words_would_be_lost_is_refused(tmp_path):
    (tmp_path / "vectors").write_bytes("中文 1 2\n".encode("gbk"))
    with pytest.raises(firth.FirthError, match="not UTF-8"):
        firth.load(tmp_path / "vectors")


@pytest.mark.parametrize(("content", "warning"), [(b"a 1 -1.5", "cut short")])
def test_doubtful_vector_file_gets_a_warning(tmp_path, caplog, content, warning):
    (tmp_path / "vectors").write_bytes(content)
    assert len(firth.load(tmp_path / "vectors")) == 1
    assert warning in caplog.text


def test_row_for_the_space_is_a_word(tmp_path):
    (tmp_path / "vectors").write_text("3 3\nthe 0.5 2 3\n  3 1 2\nof 1 2 3\n")
    vectors = firth.load(tmp_path / "vectors")
    assert (vectors.words, vectors.vectors[:, 0].tolist()) == (["the", " ", "of"], [0.5, 3, 1])


@pytest.mark.parametrize("end", [b"\n", b""])
@pytest.mark.parametrize("row", [b"\n \n?\n  ?", b"abc?xyz>"])
def test_binary_rows_that_are_printable_by_chance(tmp_path, row, end):
    (tmp_path / "vectors").write_bytes(b"2 2\na " + row + end + b"b " + row + end)
    vectors = firth.load(tmp_path / "vectors")
    assert (vectors.words, vectors.vectors.tobytes()) == (["a", "b"], 2 * row)


def test_model_in_the_format_of_gensim_is_named_with_its_conversion(tmp_path):
    theirs = KeyedVectors(2)
    theirs.add_vectors(["a", "b"], np.eye(2))
    theirs.save(str(tmp_path / "a.kv"))
    with pytest.raises(FirthError, match=r"gensim's own format.*save_word2vec_format"):
        firth.load(tmp_path / "a.kv")


def test_model_folder_with_changed_numbers_is_refused(vectors_run, tmp_path):
    folder = shutil.copytree(vectors_run / "model", tmp_path / "model")
    words = folder / "vocabulary.json"
    words.write_bytes(words.read_bytes().replace(b"\n", b"\r\n"))
    assert len(firth.load(folder)) == 50
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(FirthError, match=r"model\.safetensors does not have the checksum"):
        firth.load(folder)
