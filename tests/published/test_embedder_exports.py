"""An export gives Firth's vectors in sentence-transformers and, for word vectors, in model2vec."""

import numpy as np
import pytest
from model2vec import StaticModel
from sentence_transformers import SentenceTransformer

import firth
from tests.published.tiny import saved
from tests.support import firth_command

TEXTS = ["the River is", "what is the tool of the metal planet?", "fruit 1", "a"]
SPECIAL_SPELLINGS = ["a <mask> is <pad>", "a [MASK] is [SEP]", "a </s>", "a <|endoftext|>"]
WORDS = ["Don't", "stop", "ΟΔΟΣ", "café", "the", "the", "a", "co-op", "x_1", "$3.5", "ok?!", "😀👍", "हिन्दी"]
ON_WORDS = [
    " ".join(WORDS),
    "DON’T, st\u00adop: cafe\u0301 unknown thee\tx",
    "unknown",
    "",
    "a the stop " * 400,
]


def export(model, *options):
    return firth_command("export", model, "out", "--format", "sentence-transformers", *options)


@pytest.mark.parametrize(
    ("tokenizer", "pooling"), [("word", "mean"), ("word", "sif"), ("whitespace", "mean"), ("symbols", "mean")]
)
def test_both_libraries_give_the_same_means_of_word_vectors(tokenizer, pooling):
    settings = {"dim": 8, "epochs": 1, "subsample": 0, "tokenizer": tokenizer, "run_dir": "run"}
    expected = firth.train([" ".join(WORDS)] * 50, **settings).embed(ON_WORDS, pooling)
    assert "Warning" not in export("run", "--pooling", pooling).ok().err
    assert expected.any(1).tolist() == [True, True, False, False, True]
    for model in (SentenceTransformer("out", device="cpu"), StaticModel.from_pretrained("out")):
        np.testing.assert_allclose(model.encode(ON_WORDS), expected, rtol=1e-3, atol=1e-7)
    assert "never replaces" in export("run").refusal()


def test_export_says_that_subwords_do_not_carry_over(clusters):
    vectors = firth.train(clusters, "data=text", dim=8, epochs=1, subwords=True, run_dir="run")
    assert "subwords do not carry over" in export("run").ok().err
    found = StaticModel.from_pretrained("out").encode(["tool1 river2 tooool"])
    np.testing.assert_allclose(found, vectors.embed("tool1 river2"), atol=1e-6)


def assert_same(model):
    export(model).ok()
    texts = TEXTS + SPECIAL_SPELLINGS
    expected = firth.load(model).embed(texts)
    np.testing.assert_allclose(SentenceTransformer("out", device="cpu").encode(texts), expected, atol=1e-4)
    np.testing.assert_allclose(firth.load("out").embed(texts), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["bert", "roberta", "gpt2", "llama"])
def test_pretrained_transformer_gives_the_same_vectors(kind):
    assert_same(saved(kind))


@pytest.mark.parametrize("settings", ["model=xlnet", "model=masked", "model=causal backbone=rotary"])
def test_own_transformer_gives_the_same_vectors(settings):
    settings += " model.dim=32 loader.seq_len=64 trainer.max_steps=2 tokenizer.vocab_size=300"
    firth.train(TEXTS * 200, *settings.split(), run_dir="run")
    assert_same("run")
