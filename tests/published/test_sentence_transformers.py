"""A sentence-transformers folder gives that library's vectors, and a classifier starts from BERT's pooler."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import firth
from firth import FirthError
from firth.interop.huggingface.sentence_pooling import MODES
from tests.published.tiny import saved
from tests.support import firth_command, write_labelled

TEXTS = ["the River", "", "what is the tool of the metal [SEP] planet?", "fruit 1 " * 40]
PROMPTS = {"prompts": {"query": "where is ", "document": "the "}, "default_prompt_name": "document"}


def write(mode="mean", *layers, kind="bert", include_prompt=True, **options):
    network = modules.Transformer(str(saved(kind, "")), max_seq_length=20)
    network.tokenizer.pad_token = network.tokenizer.pad_token or network.tokenizer.eos_token
    steps = [network, modules.Pooling(32, mode, include_prompt), *layers]
    SentenceTransformer(modules=steps, device="cpu", **options).save("model", create_model_card=False)
    return "model"


def with_layers(**options):
    dense = modules.Dense(64, 8), modules.Dense(8, 6, False, torch.nn.GELU(), use_residual=True)
    return write(("mean", "cls"), *dense, modules.LayerNorm(6), modules.Normalize(), **PROMPTS | options)


def assert_same(ours, folder, texts=TEXTS, **options):
    theirs = SentenceTransformer(str(folder), device="cpu").encode(texts, **options)
    np.testing.assert_allclose(firth.load(ours).embed(texts, **options), theirs, atol=1e-4)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ["bert", "roberta", "gpt2"])
def test_each_pooling_gives_the_librarys_vectors(kind, mode):
    assert_same(write(mode, kind=kind), "model", list(filter(None, TEXTS)) if kind == "gpt2" else TEXTS)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_layers_and_prompts_give_the_librarys_vectors(include_prompt):
    folder = with_layers(include_prompt=include_prompt)
    for options in ({}, {"prompt_name": "query"}, {"prompt": "of "}):
        assert_same(folder, folder, **options)
    printed = firth_command("embed", folder, "--prompt-name", "query", stdin="the river\n").json()["vector"]
    np.testing.assert_allclose(
        printed, firth.load(folder).embed("the river", prompt="where is ")[0], atol=1e-6
    )
    assert "no prompt called 'querry'" in firth_command("embed", folder, "--prompt-name", "querry").refusal()


def test_vectors_are_truncated_as_the_folder_says():
    assert_same(write("mean", modules.Normalize(), truncate_dim=5), "model")
    firth.load("model").export("exported")
    assert_same("exported", "exported")
    assert firth.load("exported").embed("the").shape == (1, 5)


def test_files_of_earlier_versions_of_the_library(caplog):
    write(kind="roberta")
    flags = {
        "word_embedding_dimension": 32,
        "pooling_mode_cls_token": True,
        "pooling_mode_mean_tokens": False,
    }
    Path("model/1_Pooling/config.json").write_text(json.dumps(flags))
    Path("model/sentence_bert_config.json").write_text('{"max_seq_length": 9, "do_lower_case": true}')
    assert_same("model", "model")
    assert "cut to the model's max_seq_length of 9" in caplog.text


def test_steps_are_kept_through_continued_training_and_export(clusters):
    folder = with_layers()
    before = firth.load(folder).embed(TEXTS)
    settings = ["loader.seq_len=16", "loader.val_tokens=64", "trainer.max_steps=4", "model.lr=0.01"]
    firth.train(clusters, *settings, model="masked", init_from=folder, run_dir="run")
    shutil.rmtree(folder)
    firth_command("export", "run", "exported").ok()
    for ours in ("run", "exported"):
        assert_same(ours, "exported")
        assert_same(ours, "exported", prompt_name="query")
    after = firth.load("run").embed(TEXTS)
    assert after.shape == before.shape == (4, 6)
    assert not np.allclose(after, before, atol=1e-3)


def test_frozen_classifier_reads_the_librarys_vectors():
    folder = with_layers(include_prompt=False)
    data = write_labelled(Path("a.csv"))
    firth.train(data, "trainer.max_steps=2", model="classifier", init_from=folder, frozen=True, run_dir="run")
    module = firth.load("run").module
    module.encoder.truncate = True  # as the library does
    ours = module.encoder([[text] for text in TEXTS], module.tokenizer)[[0, 1, 3]]
    theirs = SentenceTransformer(folder, device="cpu").encode(TEXTS)[[0, 1, 3]]
    np.testing.assert_allclose(ours.detach() / 6**0.5, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("modules.json", ".Normalize", ".WordWeights"),
        ("2_Dense/config.json", "torch.nn.modules.activation", "os"),
    ],
)
def test_step_that_firth_lacks_is_refused_by_name(file, old, new):
    path = Path(with_layers(), file)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(FirthError, match=new.lstrip(".")):
        firth.load("model")


@pytest.mark.parametrize("head", ["", "ForPreTraining", "ForSequenceClassification"])
def test_classifier_starts_from_the_pretrained_pooler(clusters, head):
    source = saved("bert", head)
    expected = transformers.AutoModelForSequenceClassification.from_pretrained(source).bert.pooler.dense
    firth.train(clusters, "loader.seq_len=16", "debug=fast", model="masked", init_from=source).export(
        "continued"
    )
    for start in (source, "continued"):
        data = write_labelled(Path("a.csv"))
        model = firth.train(data, "trainer.max_steps=1", model="classifier", init_from=start, lr=1e-9)
        torch.testing.assert_close(model.module.encoder.pooler[0].state_dict(), expected.state_dict())
