"""Published models as they stand, and trained on."""

import itertools
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import firth
from firth.cli.train import plan
from firth.inference.decoding.predictors import Question
from firth.training.module import BaseModule
from firth.transformer import Full, MPNet, XLNet
from tests.published.tiny import ALL, BERTS, LIMIT, converted, saved, theirs
from tests.support import assert_same_run, firth_command, history_of, result_of
from tests.transformer.models import language_model

TEXTS = ["the fruit of the river", "tool, metal7", ""]
LONG = " ".join(["the fruit of the river is metal"] * 14)


def train(source, clusters, *settings, run="run"):
    common = ["loader.seq_len=16", "loader.val_tokens=512", "trainer.max_steps=8", "hardware.threads=1"]
    text = "data=text", f"data.path={clusters}"
    return firth_command("train", f"init_from={source}", *text, *common, *settings, f"run_dir={run}")


@pytest.mark.parametrize("kind", BERTS)
def test_bert_scores_fills_and_embeds_as_the_library_does(kind):
    ours, (model, tokenizer) = firth.load(saved(kind)), theirs(saved(kind), kind)
    for text, score, vector in zip(TEXTS, ours.score(TEXTS), ours.embed(TEXTS), strict=True):
        ids = torch.tensor(tokenizer(text).input_ids)
        assert (score.ids, score.pseudo) == (ids.tolist(), True)
        masked = ids.masked_fill(torch.eye(len(ids), dtype=torch.bool), tokenizer.mask_token_id)
        expected = model(masked).logits.log_softmax(2)[range(len(ids)), range(len(ids)), ids]
        assert score.token_log_probs[1:-1] == pytest.approx(expected[1:-1].tolist(), abs=1e-4)
        mean = model.base_model(ids[None]).last_hidden_state[0].mean(0) * bool(text)
        np.testing.assert_allclose(vector, mean, atol=1e-4)
    ids = tokenizer("of the river is").input_ids
    place = ids.index(tokenizer(" river", add_special_tokens=False).input_ids[0])
    log_probs = model(torch.tensor([[*ids[:place], tokenizer.mask_token_id, *ids[place + 1 :]]])).logits
    for gap in ("[BLANK]", tokenizer.mask_token):
        for filling in ours.fill(f"of the {gap} is"):
            assert filling.log_prob == pytest.approx(
                float(log_probs[0, place].log_softmax(0)[filling.ids[0][0]]), abs=1e-4
            )
            assert filling.ids[0][0] not in tokenizer.all_special_ids


def test_gpt2_scores_and_generates_as_the_library_does():
    ours, (model, tokenizer) = firth.load(saved("gpt2")), theirs(saved("gpt2"), "gpt2")
    texts, halves = [*TEXTS, "the\nriver"], list(ours.vocabulary.fragments)
    ours.vocabulary.writable_V[halves] = False  # the library would write half a character
    for text, score, written in zip(
        texts, ours.score(texts), ours.generate(texts, 8, temperature=0), strict=True
    ):
        ids = torch.tensor([[tokenizer.eos_token_id, *tokenizer(text).input_ids]])
        assert score.ids == ids[0].tolist()
        expected = model(ids).logits[0, :-1].log_softmax(1).gather(1, ids[0, 1:, None])[:, 0]
        assert score.token_log_probs[1:] == pytest.approx(expected.tolist(), abs=1e-4)
        greedy = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=8,
            do_sample=False,
            suppress_tokens=halves,
        )
        assert written.ids == [token for token in greedy[0, ids.shape[1] :].tolist() if token]


def test_gpt2_writes_whole_characters():
    model, text = firth.load(saved("gpt2")), "".join(map(chr, range(0x80, 0x800))) + "自然🧭"
    assert model.vocabulary.legible(model.vocabulary.encode([text])[0]) == text
    written = "".join(one.text for one in model.generate("the", 5, samples=20, seed=0))
    assert "\ufffd" not in written
    assert not written.isascii()


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_long_text_is_read_whole(kind):
    model = firth.load(saved(kind))
    (score,), tokens = model.score(LONG), model.tokens(LONG)
    assert len(tokens) > 2 * LIMIT
    assert sum(value is not None and value < 0 for value in score.token_log_probs) == len(tokens)
    assert len(model.embed(LONG, "none")[0]) == len(tokens)
    assert not np.allclose(*model.embed([LONG + " tool", LONG + " planet"]))


@pytest.mark.parametrize(
    "make", [lambda: firth.load(saved("gpt2")), lambda: converted(XLNet), lambda: converted(MPNet)]
)
def test_drafting_agrees_with_scoring_across_windows(make):
    predictor, random = make()._predictor, np.random.default_rng(0)
    questions = [Question(random.integers(5, 50, n + 45), n + np.arange(45)) for n in (3, 20)]
    with torch.inference_mode():
        draft, steps = predictor.draft(questions), []
        for step in range(45):
            ids = torch.tensor([own.ids[own.order[step]] for own in questions])
            steps.append(draft.log_probs()[[0, 1], ids])
            draft.choose(ids)
        np.testing.assert_allclose(torch.stack(steps, 1), predictor.score(questions), atol=1e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: converted(XLNet),
        lambda: converted(XLNet, permutation=Full()),
        lambda: converted(MPNet),
        lambda: language_model(MPNet),
    ],
)
def test_joint_probabilities_of_two_gaps_sum_to_one(make):
    model = make()
    size = model.vocabulary.size
    tokens = range(size) if size < 200 else model.vocabulary.encode(["abc"])[0]  # the others have no chance
    questions = [
        Question(np.array([7, a, 9, b]), np.array([3, 1])) for a, b in itertools.product(tokens, repeat=2)
    ]
    with torch.inference_mode():
        assert np.exp(np.sum(model._predictor.score(questions), 1)).sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("objective", [XLNet, MPNet])
def test_two_streams_are_the_layout_of_the_method(objective):
    """Written out with T + 2P tokens, and run by the library alone."""
    ours, (model, tokenizer) = converted(objective), theirs(saved("bert"), "bert")
    ids, targets, mask = (
        tokenizer("the fruit of the river is metal").input_ids,
        [5, 2, 3],
        tokenizer.mask_token_id,
    )
    length, context = len(ids), [at for at in range(len(ids)) if at not in targets]
    seen = torch.zeros(length + 6, length + 6, dtype=torch.bool)
    seen[:, context] = True
    seen[:length, targets] = objective is MPNet
    for turn in range(3):
        content, query = length + turn, length + 3 + turn
        seen[content, length : content + 1] = seen[query, length:content] = seen[query, query] = True
        seen[content, targets[turn + 1 :]] = seen[query, targets[turn + 1 :]] = objective is MPNet
    fed = (
        [mask if at in targets else token for at, token in enumerate(ids)]
        + [ids[at] for at in targets]
        + [mask] * 3
    )
    positions = torch.tensor([[*range(length), *targets, *targets]])
    logits = model(torch.tensor([fed]), attention_mask=seen[None, None], position_ids=positions).logits
    expected = logits[0, -3:].log_softmax(1)[range(3), [ids[at] for at in targets]]
    with torch.inference_mode():
        (found,) = ours._predictor.score([Question(np.array(ids[1:-1]), np.array(targets) - 1)])
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "objective"),
    [("distilbert", "mpnet"), ("gpt2", "causal"), ("roberta", "masked")]
    + [pytest.param(kind, "xlnet", marks=pytest.mark.matrix) for kind in BERTS],
)
def test_pretraining_goes_on_and_the_result_exports(kind, objective, clusters):
    source = Path(shutil.copytree(saved(kind, std=0.05), "source"))
    train(source, clusters, f"model={objective}", "trainer.max_steps=40", "model.lr=0.01").ok()
    losses = [row["val/gap_nll"] for row in history_of(Path("run")) if "val/gap_nll" in row]
    assert losses[-1] < min(losses[0], 3.5)
    shutil.rmtree(source)
    firth_command("export", "run", "out").ok()
    ours, back, checkpoint = map(firth.load, ("run", "out", "run/checkpoints/last.ckpt"))
    assert type(back.module) is type(ours.module)
    assert ours.score(TEXTS) == back.score(TEXTS) == checkpoint.score(TEXTS)
    model, tokenizer = theirs("out", kind)
    ids = torch.tensor([ours.score(TEXTS[0])[0].ids])
    assert ids[0, kind == "gpt2" :].tolist() == tokenizer(TEXTS[0]).input_ids
    hidden = model.base_model(ids).last_hidden_state[0, 1 : 1 + len(ours.tokens(TEXTS[0]))]
    np.testing.assert_allclose(ours.embed(TEXTS[0], "none")[0], hidden, atol=1e-4)


def test_first_step_starts_from_the_published_weights(clusters):
    train(saved("bert"), clusters, "model=masked", "backbone=huggingface", "model.lr=1e-10").ok()
    before, after = (firth.load(model).score(TEXTS[0])[0].token_log_probs for model in (saved("bert"), "run"))
    assert after == pytest.approx(before, abs=1e-4)


def test_stopped_run_resumes_exactly(clusters, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            BaseModule, "on_train_batch_end", lambda s, *_: s.global_step == 3 and signal.raise_signal(15)
        )
        assert train(saved("bert"), clusters, "model=mpnet").status == 143
    firth_command("resume", "run").ok()
    train(saved("bert"), clusters, "model=mpnet", run="whole").ok()
    assert_same_run("run", "whole")


@pytest.mark.matrix
@pytest.mark.parametrize(
    "settings",
    ["hardware=ddp_cpu", "model.micro_batch_size=3 model.activation_checkpointing=true"],
)
@pytest.mark.parametrize(("kind", "objective"), [("bert", "mpnet"), ("gpt2", "causal")])
def test_dividing_a_batch_changes_nothing(clusters, kind, objective, settings):
    for run, own in {"whole": [], "divided": settings.split()}.items():
        train(saved(kind), clusters, f"model={objective}", "model.dropout=0", *own, run=run).ok()
    assert result_of(Path("divided"))["val/nll"] == pytest.approx(
        result_of(Path("whole"))["val/nll"], abs=1e-3
    )


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("gpt2", "model=xlnet", "Use model=causal"),
        ("bert", "model=causal", "permutation=left_to_right"),
        ("bert", "model=xlnet model.mem_len=8", "model.mem_len=0"),
        ("bert", "model=masked loader.seq_len=31", "at most 30"),
        ("bert", "model=masked loader.pairs=true", "loader.pairs"),
        ("bert", "model=masked backbone=transformer_xl", "own backbone"),
        ("bert", "model=masked backbone=huggingface init_from=null", "init_from=hf://NAME"),
    ],
)
def test_what_a_published_model_cannot_do_is_refused(clusters, kind, settings, cause):
    assert cause in train(saved(kind), clusters, *settings.split()).refusal()
    assert not Path("run").exists()


def test_model_without_an_output_layer_embeds_but_does_not_score():
    firth.save(firth.load(saved("bert", "")), "model")
    assert firth.load("model").embed("the river").any()
    assert "without an output layer" in firth_command("fill", "model", "the [BLANK]").refusal()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "t5"}, "of the type t5"),
        ({"is_decoder": True}, "is_decoder"),
        ({"tie_word_embeddings": False}, "tie_word_embeddings"),
    ],
)
def test_another_architecture_is_refused_before_its_weights_are_fetched(monkeypatch, change, cause):
    config, asked = Path(shutil.copytree(saved("bert"), "hub"), "config.json"), []
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download",
        lambda _, revision, allow_patterns: asked.extend(allow_patterns) or "hub",
    )
    assert cause in firth_command("embed", "hf://owner/model").refusal()
    assert asked == ["config.json"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: Path("model/model.safetensors").write_bytes(b"cut short"), "damaged"),
        (lambda: Path("model/model.safetensors").unlink(), "has no model.safetensors"),
        (lambda: [path.unlink() for path in Path("model").glob("tokenizer*")], "has no tokenizer"),
        (lambda: shutil.copy(saved("bert", num_hidden_layers=3) / "config.json", "model"), "do not match"),
    ],
)
def test_damaged_folder_is_refused(damage, cause):
    shutil.copytree(saved("bert"), "model")
    damage()
    assert cause in firth_command("embed", "model").refusal()


@pytest.mark.parametrize("kind", ALL)
def test_every_parameter_is_in_one_stage(kind):
    backbone = firth.load(saved(kind)).module.backbone
    stages = backbone.stages()
    assert len(stages) == 3
    assert [id(own) for stage in stages for own in stage] == list(map(id, backbone.network.parameters()))


def test_xlnet_export_suits_classifiers_pairs_and_the_mask_pipeline():
    ours = language_model(letters="abc ")
    ours.export("out")
    tokenizer = transformers.AutoTokenizer.from_pretrained("out")
    pair = tokenizer("ab", "c")
    assert (pair.input_ids[2], pair.token_type_ids) == (ours.vocabulary.sep, [0, 0, 0, 1])
    model = transformers.AutoModelForSequenceClassification.from_pretrained("out").eval()
    alone, padded = (
        model(**tokenizer(texts, padding=True, return_tensors="pt")).logits
        for texts in (["ab"], ["ab", "cabcab"])
    )
    torch.testing.assert_close(alone[0], padded[0], atol=1e-5, rtol=1e-4)
    fill = transformers.pipeline(
        "fill-mask", transformers.XLNetLMHeadModel.from_pretrained("out"), tokenizer=tokenizer
    )
    assert fill("ab<mask>c")[0]["token_str"] in "abc "


def test_settings_of_an_experiment_count_as_chosen():
    Path("mine/experiment").mkdir(parents=True)
    header = "# @package _global_\n"
    Path("mine/experiment/base.yaml").write_text(f"{header}model: {{dropout: 0.3}}")
    Path("mine/experiment/own.yaml").write_text(
        f"{header}defaults: [base, {{override /model: masked}}, _self_]\nloader: {{seq_len: 16}}"
    )
    (job,), *_ = plan(["experiment=own", f"init_from={saved('bert')}", "--config-dir=mine"])
    assert (job.config["model"]["dropout"], job.config["loader"]["seq_len"]) == (0.3, 16)
    assert (job.config["model"]["dim"], job.config["loader"]["batch_size"]) == (
        firth.load(saved("bert")).module.dim,
        8,
    )
