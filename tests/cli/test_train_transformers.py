import json
import shlex
from pathlib import Path

import pytest
import yaml

import firth
from tests.support import firth_command, history_of, result_of

RUN = Path("run")


@pytest.fixture
def train(clusters):
    common = [
        "data=text",
        f"data.path={clusters}",
        "run_dir=run",
        "trainer.max_steps=2",
        "loader.val_tokens=200",
    ]
    return lambda overrides: firth_command("train", *common, *overrides.split())


@pytest.mark.parametrize(
    "overrides",
    [
        "model=xlnet",
        "model=causal tokenizer=char",
        "model=masked model.spans=true tokenizer=whitespace data.test_fraction=0.1",
        "model=xlnet approximation=hierarchical_softmax",
        "model=xlnet approximation=negative_sampling model.context=ordered model.activation_checkpointing=true",
        "model=xlnet size=small loader.batch_size=2 loader.pairs=true loader.bidirectional=true",
        *(
            f"model=xlnet permutation={name}"
            for name in ["uniform", "full", "blockwise", "left_to_right", "right_to_left"]
        ),
    ],
)
def test_option_gives_a_run_that_works(train, overrides):
    assert "val/gap_nll" in train(overrides).ok().out
    assert {
        "val/nll",
        "val/unigram_nll",
        "val/accuracy",
        "train/grad_norm",
        "train/tokens_per_second",
    } <= set(history_of(RUN)[-1])
    assert (
        firth.load(RUN).module.layers == yaml.safe_load((RUN / "config.yaml").read_text())["model"]["layers"]
    )


@pytest.mark.parametrize("tokenizer", ["word", "unigram"])
def test_example_of_a_gap_keeps_its_spaces(train, clusters, tokenizer):
    train(f"model=causal tokenizer={tokenizer}").ok()
    shown = [row["held-out text"] for row in json.loads((RUN / "examples.json").read_text())]
    within_lines = [text.replace("[", "").replace("]", "") for text in shown if "\n" not in text]
    assert within_lines
    assert all(text in clusters.read_text() for text in within_lines)


@pytest.mark.parametrize(
    ("overrides", "command"),
    [
        ("model=xlnet", "fill"),
        ("model=masked tokenizer=word", "fill"),
        ("model=xlnet permutation=left_to_right", "score"),
        ("model=causal", "score"),
    ],
)
def test_next_step_suits_the_model(train, overrides, command):
    _, *step = shlex.split(train(overrides).ok().out.split("Next, try: ")[1])
    assert step[0] == command
    if command == "fill":
        assert "trained to predict" not in firth_command(*step).ok().err


@pytest.mark.matrix
def test_base_takes_a_step_at_length_512(train):
    train("model=xlnet size=base loader.batch_size=1").ok()
    assert result_of(RUN)["tokens"] == 2 * 512
    assert result_of(RUN)["train/grad_norm"] > 0


@pytest.mark.matrix
def test_large_has_the_shape_of_the_paper():
    config = yaml.safe_load(
        firth_command("train", "model=xlnet", "size=large", "--cfg", "job", "--resolve").ok().out
    )
    assert [config["model"][key] for key in ("layers", "dim", "heads")] == [24, 1024, 16]
    assert (config["tokenizer"]["vocab_size"], config["loader"]["seq_len"]) == (32_000, 512)


def test_going_on_from_a_model_keeps_its_tree(train):
    common = "model=causal approximation=hierarchical_softmax"
    train(f"{common} approximation.tree=balanced").ok()
    train(f"{common} init_from=run run_dir=next seed=1").ok()
    first, second = (firth.load(run).module.approximation.tree_children for run in ("run", "next"))
    assert first.equal(second)


def test_run_without_held_out_text_finishes(train):
    assert "no val/nll" in train("model=xlnet data.val_fraction=0").ok().err


def test_transformer_is_refused_where_word_vectors_are_needed(train):
    train("model=causal").ok()
    assert "needs word vectors" in firth_command("similar", RUN, "fruit1").refusal()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=cbow permutation=full", "permutation"),
        ("model=cbow +permutation=full", "permutation does not apply"),
        ("model=causal permutation=full", "permutation"),
        ("model=cbow size=small", "size"),
        ("model=cbow tokenizer=unigram", "whole words"),
        ("model=xlnet model.engine=fused", "model.engine"),
        ("model=xlnet permutation=full permutation.k=3", "permutation.k"),
        ("model=xlnet permutation=full model.context=bidirectional", "no context"),
        ("model=xlnet permutation.k=0.5", "permutation.k"),
        ("model=xlnet model.dim=130", "model.heads"),
        ("model=xlnet loader.reuse_len=65", "loader.reuse_len"),
        ("model=xlnet loader.seq_len=1000000", "Use more text"),
        ("model=xlnet tokenizer=pretrained", "tokenizer.name"),
        ("model=xlnet approximation=negative_sampling approximation.exclude=window", "no window"),
    ],
)
def test_setting_that_cannot_apply_is_refused(train, overrides, message):
    assert message in train(overrides).refusal()
    assert not RUN.exists()


@pytest.mark.parametrize("layer", ["hierarchical_softmax", "negative_sampling approximation.noise_words=7"])
def test_init_from_keeps_the_output_layer_or_says_that_it_does_not(clusters, layer):
    common = (
        f"train model=causal data=text data.path={clusters} loader.seq_len=16 loader.batch_size=8".split()
    )
    first = (
        f"tokenizer=word model.dim=16 model.lr=0.02 trainer.max_steps=60 approximation={layer} run_dir=first"
    )
    firth_command(*common, *first.split()).ok()
    again = [*common, "init_from=first", "trainer.max_steps=1", "model.lr=1e-9"]
    assert "left behind" not in firth_command(*again, "run_dir=same").ok().err
    assert result_of(Path("same"))["val/nll"] == pytest.approx(result_of(Path("first"))["val/nll"], abs=1e-4)
    assert "left behind" in firth_command(*again, "approximation=softmax", "run_dir=other").ok().err
