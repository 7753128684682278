import json
import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModel, AutoTokenizer, XLNetConfig, XLNetLMHeadModel, XLNetTokenizer

import firth
from firth.approximation import HierarchicalSoftmax, NegativeSampling
from firth.transformer import Causal, TransformerXL
from tests.support import firth_command, result_of
from tests.transformer.models import language_model

AWKWARD = ["Naïve café,  cab", "中文 \U0001f9ed", " ab "]
SPECIALS = "<unk> <s> </s> <cls> <sep> <pad> <mask> <eod> <eop>"


def their_log_probs(model, ids):
    """From left to right, as Hugging Face's two streams give them."""
    ids, size = torch.tensor([ids]), len(ids)
    hidden = torch.ones(size, size).triu()[None]
    logits = model.eval()(ids, perm_mask=hidden, target_mapping=torch.eye(size)[None, 1:]).logits
    return logits.log_softmax(2)[0, range(size - 1), ids[0, 1:]].tolist()


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A folder as `transformers` saves one, with XLNet's own tokenizer."""
    folder = tmp_path_factory.mktemp("xlnet")
    pieces = [*SPECIALS.split(), "▁", "▁a", "▁cab", "▁fruit", "▁metal", *"abcefilmnoprtuv0123456789,."]
    XLNetTokenizer(vocab=[(piece, -1.0) for piece in pieces]).save_pretrained(folder)
    shape = {"d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 24, "mem_len": 7, "initializer_range": 0.4}
    torch.manual_seed(0)
    model = XLNetLMHeadModel(XLNetConfig(vocab_size=len(pieces), **shape))
    torch.nn.init.normal_(model.lm_loss.bias)
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("approximation", [None, NegativeSampling])
def test_export_keeps_the_logits_the_tokens_and_the_memory(approximation):
    model = language_model(mem_len=5, seq_len=40, approximation=approximation and approximation())
    firth.save(model.module, "model")
    firth_command("export", "model", "out", "--format", "huggingface").ok()
    tokenizer, theirs, back = (
        AutoTokenizer.from_pretrained("out"),
        XLNetLMHeadModel.from_pretrained("out"),
        firth.load("out"),
    )
    assert AutoModel.from_pretrained("out").config.mem_len == back.module.mem_len == 5
    assert (back.module.seq_len, tokenizer.pad_token_id) == (40, model.vocabulary.pad)
    for text, score, again in zip(AWKWARD, model.score(AWKWARD), back.score(AWKWARD), strict=True):
        assert tokenizer(text).input_ids == score.ids[1:] == again.ids[1:]
        assert tokenizer.decode(score.ids[1:]) == text
        assert their_log_probs(theirs, score.ids) == pytest.approx(score.token_log_probs[1:], abs=2e-4)
        assert again.log_prob == pytest.approx(score.log_prob, abs=1e-3)
    assert "never overwrites" in firth_command("export", "model", "out").refusal()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"kind": Causal}, "both directions"),
        ({"approximation": HierarchicalSoftmax()}, "HierarchicalSoftmax"),
    ],
)
def test_model_with_no_such_form_says_why(settings, reason):
    firth.save(language_model(**settings).module, "model")
    assert reason in firth_command("export", "model", "out").refusal()
    assert not Path("out").exists()


def test_import_keeps_the_logits_the_tokens_and_the_memory(published):
    model, tokenizer = firth.load(published), AutoTokenizer.from_pretrained(published)
    (score,) = model.score("a café cab, a.")
    assert score.ids == tokenizer("<eod>a café cab, a.", add_special_tokens=False).input_ids
    theirs = XLNetLMHeadModel.from_pretrained(published)
    assert score.token_log_probs[1:] == pytest.approx(their_log_probs(theirs, score.ids), abs=2e-4)
    assert model.module.mem_len == 7
    assert not {model.vocabulary.mask, model.vocabulary.eod} & set(
        model.tokenizer.encode(["a <mask> <eod>"])[0]
    )
    (filling,) = model.fill("a [BLANK], a", candidates=["cab"])  # no space creeps in before the comma
    assert model.vocabulary.encode_after(", a") == tokenizer.convert_tokens_to_ids([",", "▁a"])
    assert (filling.text, filling.ids) == ("a cab, a", [tokenizer.convert_tokens_to_ids(["▁cab"])])
    assert all(f.fills[0] in ("", "a", "cab", "fruit", "metal") for f in model.fill("a [BLANK], a"))


def test_hub_name_with_weights_in_the_older_format(published, monkeypatch):
    shutil.copytree(published, "hub", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(XLNetLMHeadModel.from_pretrained(published).state_dict(), "hub/pytorch_model.bin")
    asked = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: asked.append(name) or "hub")
    assert firth.load("xlnet-base-cased").score("a cab") == firth.load(published).score("a cab")
    for typo in ("runs/xlnet", "my_xlnet"):
        assert "does not exist" in firth_command("score", typo).refusal()
    assert set(asked) == {"xlnet-base-cased"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "t5"}, "of the type t5"),
        ({"ff_activation": "silu"}, "ff_activation"),
        ({"n_layer": 3}, "do not match"),
    ],
)
def test_another_architecture_is_refused(published, change, cause):
    config = Path(shutil.copytree(published, "model"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert cause in firth_command("score", "model").refusal()


def test_tokenizer_of_another_model_is_refused(published):
    model = language_model()
    model.tokenizer.save(Path(shutil.copytree(published, "theirs")))
    firth.save(model.module, "ours")
    shutil.copy(published / "tokenizer.json", "ours")
    for folder, cause in (
        ("theirs", "does not match"),
        ("ours", "tokenizer.json does not have the checksum"),
    ):
        assert cause in firth_command("score", folder).refusal()


def test_pretraining_goes_on_from_a_published_model(published, clusters):
    common = [
        "train",
        "model=xlnet",
        f"init_from={published}",
        "data=text",
        f"data.path={clusters}",
        "debug=fast",
    ]
    common += ["loader.seq_len=32", "loader.batch_size=2"]
    firth_command(*common, "model.lr=1e-9", "run_dir=run").ok()
    before, after = firth.load(published), firth.load("run")
    assert after.score("a cab")[0].token_log_probs == pytest.approx(
        before.score("a cab")[0].token_log_probs, abs=1e-4
    )
    assert (after.module.mem_len, result_of(Path("run"))["steps"]) == (7, 4)
    assert "model.dim=16" in firth_command(*common, "model.dim=32").refusal()
    assert "own tokenizer" in firth_command(*common, "tokenizer=char").refusal()


def test_published_model_counts_as_started_from_the_values_of_the_paper(published):
    """A classifier with `pretrained=false` starts from the same kind."""
    assert firth.load(published).module.init == "paper"


@pytest.mark.parametrize("activation", ["relu", "relu2"])
def test_other_activation_goes_both_ways(activation):
    model = language_model(backbone=TransformerXL(activation))
    model.export("out")
    (score,) = model.score("abcab")
    theirs = their_log_probs(XLNetLMHeadModel.from_pretrained("out"), score.ids)
    assert theirs == pytest.approx(score.token_log_probs[1:], abs=2e-4)
    assert firth.load("out").score("abcab")[0].log_prob == pytest.approx(score.log_prob, abs=1e-4)
