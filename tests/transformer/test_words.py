"""Fillings that read well: whole words, whole characters, and nothing blank."""

import itertools
import math
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import firth
from firth.cli.main import main
from firth.core.errors import FirthError
from firth.corpus import BPETokenizer
from firth.inference.decoding.rules import DEAD, WHOLE, Rules
from firth.transformer import Causal, Masked, MPNet, XLNet
from tests.transformer.models import language_model

BYTES = language_model()
RULES = Rules(BYTES.vocabulary, torch.device("cpu"))


def with_pieces(kind=XLNet):
    tokenizer = BPETokenizer(300)
    tokenizer.fit(["ab ab ab, b b a ab"])
    model = language_model(kind, tokenizer=tokenizer)
    model.module.approximation.bias.data[:] = -30
    model.module.approximation.bias.data[257 : tokenizer.size] = 0
    return model


def fond_of_bytes(kind):
    model = language_model(kind)
    model.module.approximation.bias.data[1 + 0x80 : 1 + 0x100] = 2
    return model


def accepts(rules, ids):
    state = torch.tensor([WHOLE])
    for rule, token in zip(rules, ids, strict=True):
        if (state := rule.after(state, torch.tensor([token]))) == DEAD:
            return False
    return True


EDGES = [0x20, 0x61, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC1, 0xC2, 0xE0, 0xE1, 0xED, 0xF0, 0xF3, 0xF4, 0xF5]


@given(
    st.lists(st.sampled_from(EDGES), min_size=1, max_size=4).map(bytes) | st.text(min_size=1).map(str.encode)
)
def test_rules_accept_exactly_what_is_utf8(data):
    whole = data.decode(errors="ignore").encode() == data
    assert accepts(RULES.continuation(len(data)), [1 + byte for byte in data]) == whole


@pytest.mark.parametrize("kind", [XLNet, Causal])
@pytest.mark.parametrize("settings", [{}, {"top_k": 2}, {"temperature": 0}])
def test_generation_has_whole_characters_even_at_its_limit(kind, settings):
    model = fond_of_bytes(kind)
    for length in (1, 2, 3, 7):
        found = model.generate("ab", length, samples=8, seed=0, past_end=True, **settings)
        assert all(len(one.ids) == length == len(one.text.encode()) for one in found)
        assert all("\ufffd" not in one.text for one in found)
    assert not all(one.text.isascii() for one in found)


@pytest.mark.parametrize("kind", [XLNet, Masked])
@pytest.mark.parametrize("settings", [{}, {"method": "greedy"}, {"method": "sample", "seed": 0}])
def test_each_gap_has_whole_characters(kind, settings):
    found = fond_of_bytes(kind).fill("a[BLANK:3][BLANK:2]b[BLANK]", 12, **settings)
    assert {tuple(len(fill.encode()) for fill in one.fills) for one in found} == {(3, 2, 1)}
    assert not all(one.text.isascii() for one in found)


@pytest.mark.parametrize("settings", [{}, {"method": "greedy"}, {"method": "sample", "seed": 0}])
def test_no_filling_is_blank(settings):
    model = with_pieces()
    model.module.approximation.bias.data[model.tokenizer.encode([" "])[0]] = 8
    for gap in ("[BLANK]", "[BLANK:2]"):
        assert all(one.fills[0].strip() for one in model.fill(f"ab {gap} b", 4, **settings))


def words_by_brute_force(model, text, longest):
    words = ["".join(own) for n in range(1, 2 * longest + 1) for own in itertools.product("ab", repeat=n)]
    return [one for one in model.fill(text, candidates=words) if len(one.ids[0]) <= longest]


@pytest.mark.parametrize("kind", [XLNet, MPNet, Masked])
@pytest.mark.parametrize("text", ["ab [WORD:1-3] b", "[WORD:1-3], a"])
def test_words_are_the_likeliest_with_the_probabilities_that_they_have_as_candidates(kind, text):
    model = with_pieces(kind)
    found, expected = model.fill(text, 10, beam=64), words_by_brute_force(model, text, 3)[:10]
    assert [one.fills for one in found] == [one.fills for one in expected]
    np.testing.assert_allclose([one.log_prob for one in found], [one.log_prob for one in expected], atol=1e-3)
    assert {len(one.ids[0]) for one in found} > {1}


def test_words_of_one_length_are_drawn_in_proportion_to_their_probabilities():
    model, text = with_pieces(), "ab [WORD:1-2] b"
    chances = {one.fills[0]: math.exp(one.log_prob) for one in words_by_brute_force(model, text, 2)}
    drawn = Counter(one.fills[0] for one in model.fill(text, 1500, method="sample", seed=0))
    assert set(drawn) <= set(chances)
    single = [word for word in chances if len(model.tokenizer.encode([" " + word])[0]) == 1]
    expected = np.array([chances[word] for word in single])
    counts = np.array([drawn[word] for word in single])
    assert chisquare(counts, expected / expected.sum() * counts.sum()).pvalue > 1e-3
    assert 0 < counts.sum() < 1500


def test_word_takes_as_many_tokens_as_a_long_word_needs():
    found = language_model(letters="a").fill("[WORD]", 20, beam=1)
    assert sorted(one.text for one in found) == ["a" * n for n in range(1, 21)]


def test_word_of_a_word_tokenizer_is_one_token(xlnet_run):
    model = firth.load(xlnet_run)
    assert model.fill("metal1 [WORD] metal2") == model.fill("metal1 [BLANK] metal2")


def test_gap_that_nothing_fits_is_an_error(xlnet_run):
    with pytest.raises(FirthError, match="nothing that fits"):
        firth.load(xlnet_run).fill("metal1 [WORD:2] metal2")


@pytest.mark.parametrize("terminal", [True, False])
def test_terminal_marks_the_filled_parts(terminal, capsys, monkeypatch):
    firth.save(language_model().module, "model")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    main(["fill", "model", "a[WORD]c[BLANK]", "--candidates", "bb", "--candidates", "a"])
    assert capsys.readouterr().out.split()[1] == (
        "a\x1b[1;4mbb\x1b[0mc\x1b[1;4ma\x1b[0m" if terminal else "abbca"
    )


def test_bytes_and_spaces_are_legible():
    vocabulary = with_pieces().vocabulary
    (ids,) = vocabulary.encode(["a ab 中\n"])
    assert list(map(vocabulary.label, ids)) == ["a", " ab", "␣", r"\xe4", r"\xb8", r"\xad", r"\n"]
    assert (vocabulary.legible(ids), vocabulary.legible(ids[:4])) == ("a ab 中\n", r"a ab \xe4")
