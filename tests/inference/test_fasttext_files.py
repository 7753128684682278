"""fastText's `.bin`, against gensim's reader and, where it is installed, the program itself."""

import gzip
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gensim.models.fasttext import ft_ngram_hashes, load_facebook_model, load_facebook_vectors
from gensim.test.utils import datapath
from hypothesis import given
from hypothesis import strategies as st

import firth
from firth.corpus.tokenizers.ngrams import NGrams
from tests.support import firth_command

UNSEEN = ["landlady", "Unheardofword", "naïveté", "хозяйками", "který", "日本語", "a🙂b"]
SENTENCES = [["größer", "größte", "хозяйка", "日本", "walking", "walked"], ["walks", "日本", "größer"]] * 40


@pytest.fixture(scope="module")
def trained():
    return firth.train(SENTENCES, subwords=True, buckets=3000, min_n=2, dim=8, subsample=0, val_fraction=0)


@given(
    st.lists(st.text(st.characters(codec="utf-8"), min_size=1), max_size=4),
    st.integers(1, 4),
    st.integers(0, 4),
)
def test_buckets_are_gensims(words, min_n, more):
    buckets, counts = NGrams(min_n, min_n + more, 2_000_000).of(words)
    expected = [ft_ngram_hashes(word, min_n, min_n + more, 2_000_000) for word in words]
    assert (buckets.tolist(), counts.tolist()) == (
        [b for own in expected for b in own],
        list(map(len, expected)),
    )


@pytest.mark.parametrize(
    "name",
    [
        "lee_fasttext",
        "lee_fasttext_new",
        "crime-and-punishment",
        "non_ascii_fasttext",
        "cp852_fasttext",
        "toy-model",
        "toy-model-pretrained",
    ],
)
def test_packaged_files_give_gensims_vectors(name):
    ours, theirs = firth.load(path := datapath(f"{name}.bin")), load_facebook_vectors(path)
    assert ours.words == theirs.index_to_key
    assert ours.counts.tolist() == [theirs.get_vecattr(word, "count") for word in ours]
    np.testing.assert_allclose(ours[ours.words + UNSEEN], theirs[ours.words + UNSEEN], atol=1e-5)


def test_supervised_file_is_read_for_its_vectors():
    ours, text = (firth.load(datapath(f"pang_lee_polarity_fasttext.{kind}")) for kind in ("bin", "vec"))
    assert not any(word.startswith("__label__") for word in ours)
    words = [word for word in text if word.isascii()]  # the others are not UTF-8
    np.testing.assert_allclose(ours[words], text[words], atol=1e-4)


def test_our_file_gives_the_same_vectors_in_gensim_and_back(trained):
    firth.save(trained, "model")
    firth_command("export", "model", "a.bin", "--format", "fasttext").ok()
    Path("a.bin.gz").write_bytes(gzip.compress(Path("a.bin").read_bytes()))
    words = [*trained.words, "walker", "größeren", "хозяин", "日本語"]
    for other in (load_facebook_model("a.bin").wv, firth.load("a.bin"), firth.load("a.bin.gz")):
        np.testing.assert_allclose(other[words], trained[words], atol=1e-6)


@pytest.mark.skipif(not shutil.which("fasttext"), reason="fastText is not installed")
def test_our_file_gives_the_same_vectors_in_fasttext(trained):
    trained.export("a.bin", "fasttext")
    words = [*trained.words, "walker", "größeren", "日本語"]
    command = ["fasttext", "print-word-vectors", "a.bin"]
    lines = subprocess.check_output(command, input=" ".join(words), encoding="utf-8").splitlines()
    np.testing.assert_allclose(
        np.array([line.split()[1:] for line in lines], float), trained[words], 1e-3, 1e-6
    )


def test_quantised_or_damaged_file_is_refused_by_name(trained):
    trained.export("a.bin", "fasttext")
    whole = Path("a.bin").read_bytes()
    flag = whole.index(struct.pack("<?2q", False, len(trained) + 3000, 8))
    Path("a.ftz").write_bytes(whole[:flag] + b"\1" + whole[flag + 1 :])
    assert "quantised" in firth_command("similar", "a.ftz", "walks").refusal()
    for length in (6, 70, 100, flag + 40, len(whole) - 4):
        Path("cut.bin").write_bytes(whole[:length])
        assert "cut short" in firth_command("similar", "cut.bin", "walks").refusal()
