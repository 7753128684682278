"""Gaps that depend on the text alone."""

import math
from functools import cache
from itertools import groupby, islice

import numpy as np
import pytest
import torch

from firth.corpus import BPETokenizer, CharTokenizer, Passage, StateOfTheUnion, UnigramTokenizer
from firth.corpus.store import stream_of
from firth.transformer import Causal, Masked, XLNet
from firth.transformer.data import held_out_text
from firth.transformer.vocabulary import Vocabulary
from tests.transformer.models import language_model

LINES = [passage.text + " 自然" for passage in islice(StateOfTheUnion().passages(), 60)]


@cache
def vocabularies():
    tokenizers = [UnigramTokenizer(600), BPETokenizer(900), CharTokenizer(100)]
    for tokenizer in tokenizers:
        tokenizer.fit(LINES[:30])
    return list(map(Vocabulary, tokenizers))


def common(vocabulary, lines, tokens):
    stream = stream_of([Passage(line, True) for line in lines], vocabulary.tokenizer)
    return [batch.common for batch in held_out_text(stream, vocabulary, tokens) if batch.common]


def pieces(vocabulary, batches):
    """Each row as pieces of text, with whether each is a gap."""
    return sorted(
        [
            (bool(gap), vocabulary.decode([token for token, _ in run]))
            for gap, run in groupby(
                zip(ids[present].tolist(), gaps[present], strict=True), lambda own: own[1]
            )
        ]
        for batch in batches
        for ids, gaps, present in zip(batch.text.ids_BT, batch.gap_BT, batch.text.present_BT, strict=True)
    )


@pytest.mark.parametrize("lines", [LINES, [" ".join(LINES)]], ids=["many lines", "one line"])
@pytest.mark.parametrize("tokens", [3000, 1 << 62])
def test_every_tokenizer_gets_the_same_text_and_gaps(lines, tokens):
    batches = [common(vocabulary, lines, tokens) for vocabulary in vocabularies()]
    first, *others = map(pieces, vocabularies(), batches)
    assert others == [first, first]
    read = sum(len(text) for row in first for _, text in row)
    hidden = sum(len(text) for row in first for gap, text in row if gap)
    assert read == min(2 * tokens, sum(map(len, lines)) + len(lines))
    assert hidden / read == pytest.approx(1 / 6, abs=0.03)
    assert {sum(batch.gap_characters for batch in own) for own in batches} == {hidden}


@pytest.mark.parametrize("kind", [XLNet, Masked, Causal])
def test_model_that_guesses_among_four_letters_takes_two_bits(kind, tmp_path):
    model = language_model(kind, letters="ab. ")
    with torch.no_grad():
        model.module.backbone.embedding.weight.zero_()
        model.module.approximation.bias[model.tokenizer.encode(["ab. "])[0]] = 0
        model.module.approximation.bias[model.vocabulary.eod] = math.log(1e-3)
    (tmp_path / "text").write_text("a" + "".join(np.random.default_rng(0).choice(list("ab. "), 6000)) + "a")
    assert model.evaluate_text(tmp_path / "text")["gap_bits_per_character"] == pytest.approx(2, abs=0.02)
