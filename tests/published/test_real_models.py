"""Models from the hub, by name."""

import pytest
import transformers

import firth
from tests.support import firth_command

pytestmark = pytest.mark.network


def test_distilbert_fills_as_the_pipeline_does():
    name, text = "distilbert/distilbert-base-uncased", "Paris is the [MASK] of France."
    expected = transformers.pipeline("fill-mask", name)(text)[0]
    best = firth_command("fill", f"hf://{name}", text, "--json").json()[0]
    assert best["fills"] == [expected["token_str"]] == ["capital"]
    assert best["probability"] == pytest.approx(expected["score"], abs=1e-4)


def test_distilgpt2_prefers_english_and_writes_it():
    model = firth.load("distilbert/distilgpt2")
    good, bad = model.score(["The cat sat on the mat.", "Mat the on sat cat the."])
    assert good.log_prob > bad.log_prob + 10
    assert model.generate("The President of the United", 1, temperature=0)[0].text == " States"


def test_entity_tagger_finds_names():
    (tagged,) = firth.load("hf://dslim/bert-base-NER").predict("Ada Lovelace was born in London.")
    assert [(own["type"], own["text"]) for own in tagged.entities] == [
        ("PER", "Ada Lovelace"),
        ("LOC", "London"),
    ]


def test_question_is_answered_from_the_end_of_a_long_context():
    context = "The tide comes in and goes out again. " * 150 + "The bridge was opened in 1890."
    name = "hf://distilbert/distilbert-base-cased-distilled-squad"
    out = firth_command("predict", name, stdin=f"When was the bridge opened?\t{context}").ok().out
    assert out.split("\t")[0] == "1890"
