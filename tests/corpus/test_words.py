"""Counting, phrases, Chinese, and a vocabulary that grows."""

import os
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import firth
from firth.corpus import ChineseTokenizer, Corpus, TextFiles, WhitespaceTokenizer, WordTokenizer
from firth.corpus.store import stream_of
from firth.io.cache import cache_folder
from tests.support import corpus_of, firth_command, python_process, result_of

CHINESE = "我们喜欢自然语言处理，北京是中国的首都。\n他在北京大学研究GPT模型。\n" * 20


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text("abΣÉ'-中 \t\u2003", max_size=30), min_size=3, max_size=12),
    st.sampled_from([partial(WordTokenizer, segment=True), WhitespaceTokenizer]),
    st.sampled_from([None, 0.5]),
    st.integers(1, 99),
)
def test_compiled_counting_equals_plain_python(monkeypatch, lines, kind, phrases, batch):
    monkeypatch.setattr("firth.corpus.passages._CHARACTERS_AT_ONCE", batch)
    monkeypatch.setattr("firth.corpus.passages._PASSAGES_AT_ONCE", 1)
    monkeypatch.setattr("firth.fast.counting._FEW_SLOTS", 8)
    monkeypatch.setattr("firth.fast.counting._REMEMBERED_CHUNKS", 5)
    monkeypatch.setattr("firth.corpus.phrases._PAIRS_AT_ONCE", 4)
    Path("text").write_text("\n".join(lines * 2))
    tokenizer = kind(min_count=1, phrases=phrases)
    words = [tokenizer.split(line) for line in lines * 2]
    single, pairs = (
        Counter(w for own in words for w in own),
        Counter(p for own in words for p in pairwise(own)),
    )
    assume(len(single) > 2 + 2 * bool(phrases))  # joining pairs must leave two words
    store = Corpus(TextFiles("text"), tokenizer, 0).store

    scores = {(a, b): (n - 1) * single.total() / single[a] / single[b] for (a, b), n in pairs.items()}
    assert tokenizer.pairs == {pair for pair, score in scores.items() if phrases and score > phrases}
    counts = Counter(token for line in lines * 2 for token in tokenizer.tokens(line))
    assert dict(zip(tokenizer.words, store.counts, strict=False)) == counts
    expected = stream_of(TextFiles("text").passages(), tokenizer)
    assert (store.train.ids.tolist(), store.train.offsets.tolist()) == (
        expected.ids.tolist(),
        expected.offsets.tolist(),
    )


def test_phrase_becomes_a_word_of_the_model(clusters):
    Path("text").write_text(clusters.read_text() + "fruit1 New York fruit2\n" * 30)
    firth_command(
        "train", "data=text", "data.path=text", "tokenizer.phrases=100", "debug=fast", "run_dir=run"
    ).ok()
    vectors = firth.load("run")
    assert [word for word in vectors if "_" in word] == ["new_york"]
    assert np.array_equal(vectors.embed("in New York")[0], vectors["New York"])
    vectors.export("v.txt")
    assert firth.load("v.txt").tokens("fruit1 New York") == ["fruit1", "new_york"]


def test_users_own_split_may_cross_spaces():
    class Clauses(WhitespaceTokenizer):
        def split(self, text):
            return text.split(", ")

    (tokenizer := Clauses(min_count=1)).fit(["a b, c", "a b"])
    assert tokenizer.words == ["a b", "c"]


@pytest.mark.parametrize("tokenizer", ["word", "chinese"])
def test_chinese_is_cut_into_words(tokenizer):
    Path("text").write_text(CHINESE)
    command = ["train", "data=text", "data.path=text", "debug=fast"]
    for _ in range(2):  # from the cache too
        assert (
            "tokenizer.segment=true"
            in firth_command(*command, "tokenizer=whitespace", "tokenizer.min_count=1").err
        )
    assert "Warning" not in firth_command(*command, f"tokenizer={tokenizer}", "run_dir=run").ok().err
    assert firth.load("run").tokens("北京是中国的首都, GPT") == ["北京", "是", "中国", "的", "首都", "gpt"]
    assert ChineseTokenizer().split("isn't 中国") == ["isn't", "中国"]


def test_too_many_distinct_words_are_refused(monkeypatch):
    monkeypatch.setattr("firth.corpus.counting.MOST_WORDS", 3)
    with pytest.raises(firth.FirthError, match="more than 3 distinct"):
        WordTokenizer().fit(["a b c d"])


def test_separate_files_are_the_held_out_splits(clusters):
    Path("dev").write_text("fruit1 unseen")
    corpus = Corpus(TextFiles(clusters, val_path="dev"), WordTokenizer(), 0.5, 0.1)
    assert corpus.tokenizer.decode(corpus.store.val.ids) == "fruit1 <unk>"
    assert len(corpus.store.train) + len(corpus.store.test) == 24_000
    with pytest.raises(firth.FirthError, match="must be apart"):
        _ = Corpus(TextFiles([clusters, "dev"], val_path="dev"), WordTokenizer()).store


def test_edit_that_keeps_the_size_and_the_time_is_noticed(monkeypatch):
    monkeypatch.setattr("firth.io.cache._WORTH_REMEMBERING", 0)
    monkeypatch.setattr("firth.io.cache._SETTLED", 0.05)
    digests = []
    for text in ("aa bb", "aa cc"):
        Path("text").write_text(text)
        os.utime("text", (1, 1))
        time.sleep(0.1)
        digests.append(TextFiles("text").fingerprint())
    monkeypatch.delattr("hashlib.file_digest")  # now it is remembered
    assert digests[0] != digests[1] == TextFiles("text").fingerprint()


PREPARE = """
import logging, os, sys
from firth.corpus import ChineseTokenizer, WhitespaceTokenizer, Corpus, TextFiles, WordTokenizer, preparation
logging.basicConfig(level=logging.INFO)
if sys.argv[2] == "die":
    preparation.complete_store = lambda *_: os.kill(os.getpid(), 9)
print(len(Corpus(TextFiles(sys.argv[1]), WordTokenizer(min_count=3), 0).store.train))
"""


def test_killed_or_concurrent_preparation_leaves_a_good_cache(clusters, monkeypatch):
    monkeypatch.setenv("FIRTH_CACHE", "cache")
    assert python_process("-c", PREPARE, clusters, "die").status == -9
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    both = [subprocess.Popen([sys.executable, "-c", PREPARE, clusters, "live"], **options) for _ in range(2)]
    output = "".join(process.communicate()[0] for process in both)
    assert (output.count("Continuing with"), output.count("24000\n")) == (1, 2)
    assert not list(cache_folder().rglob("*.partial"))
    assert corpus_of(clusters, 0, min_count=3).store.counts.sum() == 24_000


@pytest.mark.parametrize("source", ["run", "file"])
def test_training_goes_on_with_a_growing_vocabulary(vectors_run, clusters, source):
    old = firth.load(vectors_run)
    old.export("old.txt")
    lines = clusters.read_text().replace("fruit3", "mango").splitlines()
    Path("new").write_text("\n".join(line for line in lines if "tool" not in line))
    start = f"init_from={vectors_run if source == 'run' else 'old.txt'}"
    firth_command("train", start, "data=text", "data.path=new", "run_dir=run").ok()
    new = firth.load("run")
    assert set(new) == {*old, "mango"}
    assert np.array_equal(new["tool1"], old["tool1"])
    assert not np.array_equal(new["fruit1"], old["fruit1"])
    assert new.similar("mango", 1)[0].word.startswith("fruit")
    assert result_of(Path("run"))["val/nll"] < result_of(Path("run"))["val/unigram_nll"]
    assert "needs a Transformer" in firth_command("train", start, "model=xlnet").refusal()


@pytest.mark.parametrize("invisible", "\xad\u200b\u200e\u200f\u202a\u2060\u2066\u180e")
@pytest.mark.parametrize("kind", [WordTokenizer, ChineseTokenizer])
def test_invisible_character_never_splits_a_word(kind, invisible):
    assert kind().split(f"the co{invisible}operation of {invisible}both") == [
        "the",
        "cooperation",
        "of",
        "both",
    ]


def test_zero_width_space_still_divides_the_words_of_thai():
    assert WordTokenizer().split("แมว\u200bนอน") == ["แมว", "นอน"]


JAPANESE, THAI = "わたしは毎朝コーヒーを飲みます。", "เด็กชอบกินข้าวผัดที่ร้านใกล้บ้าน และดื่มน้ำเย็นทุกวัน"


@pytest.mark.parametrize(
    ("tokenizer", "text", "advice"),
    [
        (WordTokenizer(), JAPANESE, None),
        (ChineseTokenizer(), JAPANESE, None),
        (WordTokenizer(), "ຂ້ອຍມັກກິນເຂົ້າໜຽວທຸກມື້", None),
        (WordTokenizer(), "ខ្ញុំចូលចិត្តអានសៀវភៅរាល់ថ្ងៃ", None),
        (WordTokenizer(), "ကျွန်တော်စာအုပ်ဖတ်ရတာကြိုက်တယ်", None),
        (WordTokenizer(), "わたし は 毎朝 コーヒー を 飲み ます 。", None),
        (WordTokenizer(), "เด็ก ชอบ กิน ข้าวผัด ที่ ร้าน", None),
        (WordTokenizer(), "A well-known and long-lived tree stands in the U.S. capital.", None),
        (WhitespaceTokenizer(), "SKU-100 SKU-101 SKU-102", None),
        (WhitespaceTokenizer(), THAI, "tokenizer.segment=true"),
        (WordTokenizer(segment=False), JAPANESE, "tokenizer.segment=true"),
        (WordTokenizer(segment=True), "SKU-100 SKU-101 SKU-102", "tokenizer=whitespace"),
    ],
)
def test_chosen_tokenizer_that_cannot_find_the_words_gets_the_remedy(caplog, tokenizer, text, advice):
    tokenizer.check_suits([text] * 5)
    assert advice in caplog.text if advice else "Warning" not in caplog.text


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("SKU-100 SKU-101 SKU-102", "whitespace"),
        ("user_17 item_4 user_2", "whitespace"),
        ("ꀀꀁꀂꀃꀄꀅꀆꀇꀈꀉ", "unigram"),
    ],
)
def test_default_tokenizer_refuses_a_text_whose_words_it_cannot_find(text, remedy):
    with pytest.raises(firth.FirthError, match=f"tokenizer={remedy}"):
        WordTokenizer().check_suits([text] * 5)
