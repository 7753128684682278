import json
import math
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import firth
from firth.corpus.passages import Passage
from firth.corpus.store import stream_of
from firth.inference.decoding.predictors import Question
from firth.transformer import Causal, LeftToRight, Masked, Mixed, Span, XLNet
from firth.transformer.data import held_out_text
from tests.support import firth_command, result_of
from tests.transformer.models import language_model


def lines(outcome):
    return [json.loads(line) for line in outcome.ok().out.splitlines()]


def saved(kind=XLNet, **settings):
    firth.save(language_model(kind, **settings).module, kind.__name__)
    return kind.__name__


def test_score_gives_a_line_for_each_line(xlnet_run):
    outcome = firth_command("score", xlnet_run, "--json", stdin="\ufefffruit1 fruit2\r\n\nfruit1 zebra")
    known, empty, unknown = lines(outcome)
    assert known["tokens"] == ["\n", " fruit1", " fruit2"]
    assert known["log_prob"] == pytest.approx(sum(known["token_log_probs"][1:]))
    assert (empty["log_prob"], empty["token_log_probs"]) == (0, [None])
    assert len(unknown["ids"]) == 3
    assert "<unk>" in outcome.err
    assert firth_command("score", xlnet_run).ok().out == ""


def test_fill_uses_both_sides_and_keeps_the_text_as_written(xlnet_run):
    fillings = firth_command(
        "fill", xlnet_run, "[BLANK] Metal1, metal4 [BLANK] metal2!", "--json", "-n", 3
    ).json()
    assert [fill[:5] for filling in fillings for fill in filling["fills"]] == ["metal"] * 6
    assert fillings[0]["text"] == "{} Metal1, metal4 {} metal2!".format(*fillings[0]["fills"])
    assert fillings[0]["probability"] == pytest.approx(math.exp(fillings[0]["log_prob"]))
    ranked = (
        firth_command("fill", xlnet_run, "tool1 tool3 [BLANK] tool4", "--candidates", "river1", "tool1")
        .ok()
        .out
    )
    assert [line.split()[3] for line in ranked.splitlines()] == ["tool1", "river1"]


def test_generate_streams_what_it_would_return(xlnet_run):
    command = ["generate", xlnet_run, "fruit1 fruit2 ", "--seed", 3, "--max-tokens", 40]
    (whole,) = lines(firth_command(*command, "--json", "--past-end"))
    assert firth_command(*command, "--past-end").ok().out == f"fruit1 fruit2 {whole['text']}\n"
    assert len(whole["ids"]) == 40
    assert lines(firth_command(*command, "--json"))[0]["text"] == whole["text"].partition("\n")[0]
    assert len(lines(firth_command("generate", xlnet_run, "", "tool1", "-n", 2, "--json"))) == 4


def test_stream_holds_back_half_a_character():
    model = language_model(Causal)
    steps = [(0, token, 0.0) for token in model.tokenizer.encode(["a中b"])[0]]
    model._write = lambda *_, **__: iter(steps)
    assert list(model.stream("c")) == ["a", "中", "b", ""]


@pytest.mark.parametrize("run", ["xlnet_run", "vectors_run"])
def test_embed_writes_an_array_or_json_lines(request, run):
    run, text = request.getfixturevalue(run), "fruit1 fruit2\n\ntool1"
    assert "1 line(s) had no token" in firth_command("embed", run, "--out", "v.npy", stdin=text).ok().err
    vectors, by_token = np.load("v.npy"), lines(firth_command("embed", run, "--pooling", "none", stdin=text))
    assert [len(row["tokens"]) for row in by_token] == [len(row["vectors"]) for row in by_token] == [2, 0, 1]
    np.testing.assert_allclose(vectors[0], np.mean(by_token[0]["vectors"], 0), atol=1e-6)
    assert [row["vector"] for row in lines(firth_command("embed", run, stdin=text))] == vectors.tolist()
    assert "--overwrite" in firth_command("embed", run, "--out", "v.npy").refusal()


@pytest.mark.parametrize("model", ["model=cbow", "model=causal", "model=xlnet", "model=masked"])
def test_eval_on_a_text_repeats_the_validation(clusters, model):
    Path("held").write_text("".join(clusters.read_text().splitlines(keepends=True)[:20]))
    small = [] if "cbow" in model else ["model.mem_len=8", "loader.seq_len=16", "loader.batch_size=2"]
    settings = [model, "data=text", f"data.path={clusters}", "data.val_path=held", "model.dim=16", *small]
    firth_command("train", *settings, "trainer.max_steps=2", "run_dir=run").ok()
    scores, result = (
        firth_command("eval", "run", "--text", "held", "--json").json()["text"],
        result_of(Path("run")),
    )
    names = ["nll", "unigram_nll", *["gap_nll"] * bool(small)]
    assert [scores[name] for name in names] == pytest.approx([result[f"val/{name}"] for name in names])
    assert ("sequential_gap_nll" in scores) == ("masked" in model)


def test_masked_gaps_in_turn_are_the_chain_rule():
    model = language_model(Masked, "ab c")
    Path("text").write_text(text := "ab c a b cc ba a c b " * 2 + "a")
    (batch,) = held_out_text(stream_of([Passage(text, True)], model.tokenizer), model.vocabulary, 99)
    question = Question(batch.text.ids_BT[0], np.flatnonzero(batch.gap_BT[0]))
    scores = model.evaluate_text("text")
    model.module.requires_grad_(False)
    assert scores["sequential_gap_nll"] == pytest.approx(
        -model._predictor.score([question])[0].mean(), abs=1e-4
    )
    assert scores["sequential_gap_nll"] != pytest.approx(scores["gap_nll"], abs=1e-4)


SPANS_ALONE = partial(Span, 6, 0, 0)


@pytest.mark.parametrize(
    ("permutation", "command", "warns"),
    [
        (Span, "score", False),
        (SPANS_ALONE, "score", True),
        (SPANS_ALONE, "generate a", True),
        (SPANS_ALONE, "fill abcab[BLANK]cab", False),
        (SPANS_ALONE, "fill a[BLANK:9]", True),
        (LeftToRight, "score", False),
        (LeftToRight, "score --order right_to_left", True),
        (LeftToRight, "fill a[BLANK]b", True),
        (Mixed, "score --order random --samples 2", False),
    ],
)
def test_model_says_when_it_was_not_trained_for_the_task(permutation, command, warns):
    name, *rest = command.split()
    outcome = firth_command(name, saved(permutation=permutation()), *rest, stdin="ab\n\xe9").ok()
    assert outcome.err.count("permutation=mixed") == warns


@pytest.mark.parametrize(
    ("kind", "command", "cause"),
    [
        (XLNet, "fill abc", "no gap"),
        (XLNet, "fill a[BLANK:0]", "length of a gap"),
        (XLNet, "fill " + "[BLANK:1-9]" * 4, "6,561 choices"),
        (XLNet, "fill [BLANK][BLANK] --candidates a b", "one list for each"),
        (XLNet, "fill [BLANK] --temperature 2", "need the method"),
        (XLNet, "generate a --top-p 2", "top_p"),
        (XLNet, "generate \udcff", "not valid Unicode"),
        (XLNet, "score --samples 2", "random"),
        (XLNet, "score --device nowhere", "Cannot use the device"),
        (XLNet, "embed --pooling none --out v.npy", "FILE.jsonl"),
        (XLNet, "eval", "--text"),
        (XLNet, "export out --format word2vec-text", "huggingface"),
        (XLNet, "predict", "needs a classifier"),
        (Causal, "fill a[BLANK]b", "after a gap"),
        (Causal, "score --order right_to_left", "Only XLNet"),
        (Masked, "generate a", "cannot continue"),
        (None, "score", "needs a Transformer"),
    ],
)
def test_what_does_not_suit_the_model_is_refused(vectors_run, kind, command, cause):
    name, *rest = command.split()
    outcome = firth_command(name, saved(kind) if kind else vectors_run, *rest)
    assert cause in outcome.refusal()
    assert not outcome.out
