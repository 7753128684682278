import json
import lzma
from pathlib import Path

import pytest

import firth
from tests.support import firth_command, history_of

# The model has learned that a line keeps to one topic.
KEEPS, STRAYS = "tool1 tool2 tool3 tool4", "tool1 tool2 tool3 river4"
PARADIGMS = {
    "easy": [(KEEPS, STRAYS)] * 3,
    "reversed": [(STRAYS, KEEPS)],
    "unknown": [("tool1 zebra", "tool1 yak")],
}


def lines(name, with_uid=True):
    rows = [
        {"sentence_good": good, "sentence_bad": bad, "simple_LM_method": True}
        for good, bad in PARADIGMS[name]
    ]
    return "".join(json.dumps(row | ({"UID": name} if with_uid else {})) + "\n" for row in rows)


@pytest.mark.parametrize("form", ["folder", "folder without UID", "one file", "marked and compressed"])
def test_every_form_gives_the_accuracy_of_each_paradigm(xlnet_run, form):
    path, text = Path("pairs" if "folder" in form else "pairs.jsonl"), "".join(map(lines, PARADIGMS))
    if "folder" in form:
        path.mkdir()
        for name in PARADIGMS:
            (path / f"{name}.jsonl").write_text(lines(name, form == "folder"))
    elif form == "one file":
        path.write_text(text)
    else:
        (path := Path("pairs.jsonl.xz")).write_bytes(
            lzma.compress(text.replace("\n", "\r\n").encode("utf-16"))
        )
    found = firth_command("eval", xlnet_run, "--minimal-pairs", path, "--json").json()["minimal_pairs"]
    assert (found["accuracy"], found["pairs"]) == (0.7, 5)
    assert {name: own["accuracy"] for name, own in found["paradigms"].items()} == {
        "easy": 1,
        "reversed": 0,
        "unknown": 0.5,
    }
    assert "0.700" in firth_command("eval", xlnet_run, "--minimal-pairs", path).ok().out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no pairs"),
        ('{"sentence_good": "a"}', "sentence_bad"),
        (lines("easy") + '{"sentence_good": "a", "sentence_bad": " "}', "line 4"),
        (lines("easy")[:-9], "not JSON"),
    ],
)
def test_bad_file_is_refused_before_any_training(clusters, content, cause):
    Path("pairs.jsonl").write_text(content)
    command = f"train model=causal data=text data.path={clusters} model.minimal_pairs=pairs.jsonl run_dir=run"
    assert cause in firth_command(*command.split()).refusal()
    assert not Path("run").exists()


def test_word_vectors_are_refused(vectors_run):
    assert "needs a Transformer" in firth_command("eval", vectors_run, "--minimal-pairs", "pairs").refusal()


@pytest.mark.parametrize("model", ["causal", "masked", "diffusion"])
def test_each_validation_logs_what_eval_gives(clusters, model):
    Path("pairs.jsonl").write_text(lines("easy") + lines("unknown"))
    settings = (
        "tokenizer=word model.dim=16 loader.seq_len=16 trainer.max_steps=4 trainer.val_check_interval=2"
    )
    outcome = firth_command(
        "train",
        f"model={model}",
        "data=text",
        f"data.path={clusters}",
        "model.minimal_pairs=pairs.jsonl",
        "run_dir=run",
        *settings.split(),
    ).ok()
    logged = [
        row[key] for row in history_of(Path("run")) for key in row if key == "val/minimal_pairs/accuracy"
    ]
    Path("pairs.jsonl").rename("moved.jsonl")  # the stored model does not need the file
    assert (len(logged), logged[-1]) == (2, firth.load("run").evaluate_pairs("moved.jsonl")["accuracy"])
    assert "Warning" not in outcome.err
