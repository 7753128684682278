"""Llama, Qwen2 and Qwen3 on the rotary backbone, against `transformers`."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from tokenizers import Tokenizer, processors

import firth
from firth.transformer import Rotary
from tests.published.tiny import LLAMAS, saved, theirs
from tests.support import firth_command, result_of, write_labelled

TEXT = "the river is where the tool of 中文"


def assert_same_scores(model, folder, text=TEXT):
    (score,), network = (
        model.score(text),
        transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32),
    )
    log_probs = network(torch.tensor([score.ids])).logits[0].log_softmax(1)
    expected = log_probs[range(len(score.ids) - 1), score.ids[1:]]
    assert score.token_log_probs[1:] == pytest.approx(expected.tolist(), abs=1e-3)
    return score, network


def edited(kind, **changes):
    folder = Path(shutil.copytree(saved(kind), "edited"))
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not None}))
    return folder


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("kind", LLAMAS)
def test_scores_and_greedy_text_are_the_librarys_and_it_exports_again(kind, tied):
    folder = saved(
        kind, tie_word_embeddings=tied, rope_theta=500.0, **{"head_dim": 12} if kind == "qwen3" else {}
    )
    model = firth.load(folder)
    assert isinstance(model.module.backbone, Rotary)
    score, network = assert_same_scores(model, folder)
    assert score.ids[1:] == theirs(folder, kind)[1].encode(TEXT)
    (new,) = model.generate("the", 8, temperature=0, past_end=True)
    ids = [*model.score("the")[0].ids, *new.ids]
    log_probs = network(torch.tensor([ids])).logits[0, -9:-1].log_softmax(1)
    assert new.log_prob == pytest.approx(log_probs[range(8), new.ids].sum().item(), abs=1e-3)
    firth.save(model, "model")
    firth.load("model").export("out")
    assert json.loads(Path("out/config.json").read_text())["model_type"] == kind
    assert assert_same_scores(model, "out")[0] == score


def test_config_in_the_earlier_layout_of_transformers_is_read():
    folder = edited("llama", rope_parameters=None, rope_theta=77.0)
    assert firth.load(folder).module.backbone.rope_base == 77
    assert_same_scores(firth.load(folder), folder)


def test_text_begins_with_the_token_that_the_tokenizer_puts_there():
    file = str(edited("llama") / "tokenizer.json")
    start = (backend := Tokenizer.from_file(file)).token_to_id("<|spare|>")
    backend.post_processor = processors.TemplateProcessing(
        "<|spare|> $A", special_tokens=[("<|spare|>", start)]
    )
    backend.save(file)
    Path("edited/tokenizer_config.json").write_text(
        json.dumps(
            {
                "tokenizer_class": "PreTrainedTokenizerFast",
                "bos_token": "<|spare|>",
                "eos_token": "<|endoftext|>",
            }
        )
    )
    assert firth.load("edited").score(TEXT)[0].ids == transformers.AutoTokenizer.from_pretrained(
        "edited"
    ).encode(TEXT)
    command = "train model=diffusion init_from=edited data=text data.path=a.txt"
    Path("a.txt").write_text("the river is the tool\n" * 99)
    assert "no token that can serve as a mask" in firth_command(*command.split()).refusal()


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("qwen2", {"use_sliding_window": True}),
        ("qwen3", {"layer_types": ["full_attention", "sliding_attention"]}),
        ("llama", {"rope_scaling": {"rope_type": "llama3", "factor": 8.0}}),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2.0}}),
        ("qwen2", {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4}}),
        ("llama", {"mlp_bias": True}),
        ("llama", {"hidden_act": "gelu"}),
        ("llama", {"quantization_config": {"bits": 4}}),
    ],
)
def test_setting_that_is_not_implemented_is_refused_by_name(kind, changes):
    with pytest.raises(firth.FirthError, match=f"has {next(iter(changes))}="):
        firth.load(edited(kind, **changes))


def test_bias_on_the_output_of_attention_and_missing_weights_are_refused():
    with pytest.raises(firth.FirthError, match="attention_bias"):
        firth.load(saved("llama", attention_bias=True))
    with pytest.raises(firth.FirthError, match="do not match"):
        firth.load(edited("llama", num_hidden_layers=3))


def test_folder_with_fewer_layers_in_its_config_than_in_its_weights_is_refused():
    with pytest.raises(firth.FirthError, match="do not match"):
        firth.load(edited("llama", num_hidden_layers=1))


@pytest.mark.parametrize(
    "objective", ["xlnet", "diffusion", pytest.param("causal", marks=pytest.mark.matrix)]
)
def test_pretrained_model_continues_under_another_objective(clusters, objective):
    folder = saved("qwen2", std=0.05, rope_theta=500.0)
    settings = (
        f"model={objective} backbone=rotary data=text data.path={clusters} trainer.max_steps=2 model.lr=1e-9"
    )
    firth_command(
        "train", *settings.split(), f"init_from={folder}", "loader.val_tokens=128", "run_dir=run"
    ).ok()
    model, source = firth.load("run"), firth.load(folder)
    assert model.module.backbone.describe() == source.module.backbone.describe()
    torch.testing.assert_close(model.module.backbone.state_dict(), source.module.backbone.state_dict())
    assert model.vocabulary.mask != model.vocabulary.eod
    assert "val/text_nll" in result_of(Path("run"))
    assert len(model.generate("the", 4, seed=0, past_end=True)[0].ids) == 4


def test_pretrained_model_is_fine_tuned():
    table = write_labelled(Path("a.csv"))
    model = firth.train(
        table, "trainer.max_steps=40", model="classifier", init_from=saved("llama", std=0.05), run_dir="run"
    )
    assert result_of(Path("run"))["val/accuracy"] > 0.9
    with pytest.raises(firth.FirthError, match="no form"):
        model.export("out")


@pytest.mark.parametrize("settings", ["", "backbone.qk_norm=true backbone.tie_embeddings=false"])
def test_own_causal_model_with_grouped_heads_gives_the_same_scores_in_the_library(clusters, settings):
    common = "backbone=rotary backbone.kv_heads=2 model.dim=32 trainer.max_steps=10 tokenizer=char"
    model = firth.train(clusters, *f"{common} {settings}".split(), model="causal")
    model.export("out")
    score, network = assert_same_scores(model, "out", "tool1 river2 é")
    assert (network.config.num_key_value_heads, network.config.num_attention_heads) == (2, 4)
    assert transformers.AutoTokenizer.from_pretrained("out").encode("tool1 river2 é") == score.ids
    assert firth.load("out").score("tool1 river2 é")[0].log_prob == pytest.approx(score.log_prob, abs=1e-4)


@pytest.mark.network
def test_smollm2_gives_the_librarys_scores():
    name = "HuggingFaceTB/SmolLM2-135M"
    model = firth.load(f"hf://{name}")
    assert_same_scores(
        model, name, "The capital of France is Paris.\n\n  def f(x): return x  # 中文, naïve. " * 12
    )
    assert model.generate("The President of the United", 1, temperature=0)[0].text == " States"
