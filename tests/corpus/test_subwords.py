from functools import cache
from itertools import islice

import pytest
import tokenizers
from hypothesis import example, given
from hypothesis import strategies as st

from firth import FirthError
from firth.corpus import (
    BPETokenizer,
    CharTokenizer,
    Corpus,
    PretrainedTokenizer,
    StateOfTheUnion,
    TextFiles,
    UnigramTokenizer,
)
from firth.transformer.vocabulary import Vocabulary

ENGLISH = [passage.text for passage in islice(StateOfTheUnion().passages(), 150)]


@cache
def fitted(kind):
    tokenizer = {"unigram": UnigramTokenizer(600), "bpe": BPETokenizer(600), "char": CharTokenizer()}[kind]
    tokenizer.fit([*ENGLISH, "café 自然语言"])
    return tokenizer


@pytest.mark.parametrize("kind", ["unigram", "bpe", "char"])
@given(st.text())
@example("Café, cafe\u0301 and naïve: 自然语言处理。")
@example("  ▁two  spaces\t<mask> <unk> <0x41> ")
def test_any_text_comes_back_unchanged(kind, text):
    tokenizer = fitted(kind)
    assert tokenizer.decode(tokenizer.encode([text])[0]) == text


@pytest.mark.parametrize("size", [300, 450, 600, 1000])
@pytest.mark.parametrize("kind", [UnigramTokenizer, BPETokenizer])
def test_training_is_reproducible(kind, size):
    tokenizers = [kind(size) for _ in range(3)]
    for tokenizer in tokenizers:
        tokenizer.fit(ENGLISH)
    assert len({tokenizer.backend.to_str() for tokenizer in tokenizers}) == 1
    assert tokenizers[0].size == size


def test_bpe_merges_the_most_frequent_pairs_and_loads_as_it_was(tmp_path):
    tokenizer, loaded = BPETokenizer(300), BPETokenizer(300)
    tokenizer.fit(["low low low lower <0x41> <0x41> <unk> <unk>"])
    tokenizer.save(tmp_path)
    loaded.load(tmp_path)
    (ids,) = loaded.encode(["low lower <0x41>"])
    assert [loaded.decode([token]) for token in ids] == ["low", " low", "e", "r", " <", "0", "x", "41", ">"]


@pytest.mark.parametrize("kind", [UnigramTokenizer, BPETokenizer])
def test_text_with_more_characters_than_the_vocabulary_still_trains(kind):
    text, tokenizer = "".join(map(chr, range(0x4E00, 0x5200))), kind(400)
    tokenizer.fit([text[i : i + 20] for i in range(0, len(text), 10)])
    assert tokenizer.size <= 400
    assert tokenizer.decode(tokenizer.encode([text])[0]) == text


def test_long_line_comes_back_from_the_store(tmp_path):
    line = " ".join(ENGLISH[:30])
    (tmp_path / "text").write_text(line)
    corpus = Corpus(TextFiles(tmp_path / "text"), UnigramTokenizer(400), 0)
    ids = corpus.store.train.ids.tolist()
    assert corpus.tokenizer.decode(ids) == line


def save_wordpiece(path, words):
    backend = tokenizers.Tokenizer(
        tokenizers.models.WordPiece({w: i for i, w in enumerate(words)}, unk_token="?")
    )
    backend.pre_tokenizer, backend.decoder = (
        tokenizers.pre_tokenizers.Whitespace(),
        tokenizers.decoders.WordPiece(),
    )
    backend.add_special_tokens(["<mask>"])
    backend.enable_truncation(2)
    backend.save(str(path))


def test_pretrained_tokenizer_keeps_its_ids_and_cuts_nothing(tmp_path):
    (tmp_path / "text").write_text("a cats <mask>")
    for words, expected in [
        (["?", "a", "cat", "##s"], [1, 2, 3, 0, 0, 0]),
        (["a", "?", "cats", "x"], [0, 2, 1, 1, 1]),
    ]:
        save_wordpiece(tmp_path / "tokenizer.json", words)  # the second time, the cache must not answer
        corpus = Corpus(TextFiles(tmp_path / "text"), PretrainedTokenizer(tmp_path), 0)
        assert corpus.store.train.ids.tolist() == expected
    vocabulary = Vocabulary(corpus.tokenizer)
    assert (vocabulary.mask, vocabulary.eod, vocabulary.size) == (4, 5, 9)


def test_file_that_is_no_tokenizer_is_refused(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(FirthError, match="not a tokenizer"):
        PretrainedTokenizer(tmp_path).fit([])
