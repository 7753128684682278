"""Whole runs on the GPU, against the same on the CPU."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import firth
from tests.published.tiny import saved
from tests.runs import on_ranks
from tests.runs.test_resume import stopped_at
from tests.support import (
    assert_same_run,
    firth_command,
    history_of,
    python_process,
    result_of,
    write_labelled,
)

pytestmark = pytest.mark.cuda

WORD2VEC = (
    "model.dim=13 model.optimizer=adagrad scheduler.warmup_steps=0 model.subsample=0 loader.batch_size=500"
)
TRANSFORMER = (
    "tokenizer=word model.dim=32 model.lr=0.01 model.mem_len=8 "
    "loader.seq_len=16 loader.batch_size=8 loader.val_tokens=256"
)
TREE = "approximation=hierarchical_softmax approximation.tree=huffman"
MODELS = {
    "fused skipgram": f"model=skipgram {WORD2VEC} model.subwords=true",
    "fused cbow": f"model=cbow {WORD2VEC} {TREE}",
    "skipgram": f"model=skipgram {WORD2VEC} model.subwords=true",
    "cbow": f"model=cbow {WORD2VEC} approximation=softmax",
    "xlnet": f"model=xlnet {TRANSFORMER} model.micro_batch_size=3",
    "causal": f"model=causal {TRANSFORMER} approximation=negative_sampling",
    "masked": f"model=masked {TRANSFORMER} {TREE} model.activation_checkpointing=true",
    "mpnet": f"model=mpnet permutation.every_token=0 loader.shuffle=false {TRANSFORMER}",
    "rotary": f"model=xlnet {TRANSFORMER} backbone=rotary backbone.kv_heads=2 loader.document_mask=true",
    "diffusion": f"model=diffusion {TRANSFORMER} backbone=rotary",
    "published": "model=mpnet model.dropout=0 model.lr=0.01 loader.seq_len=16 loader.val_tokens=256",
    "classifier": "model=classifier data=labelled model.dropout=0 model.lr=0.01 "
    "loader.batch_size=8 model.micro_batch_size=3",
}


@pytest.fixture
def arguments(request, clusters):
    def of(name, settings="", as_defined=False):
        if name == "classifier":
            source = request.getfixturevalue("xlnet_run")
            files = [f"init_from={source}", f"data.path={write_labelled(Path('t.csv').absolute())}"]
        else:
            files = ["data=text", f"data.path={clusters}"]
            files += [f"init_from={saved('bert', std=0.05)}"] if name == "published" else []
        engine = f"model.engine={'fused' if 'fused' in name and not as_defined else 'autograd'}"
        common = "trainer.max_steps=10 trainer.precision=32-true trainer.log_every_n_steps=1"
        return [*f"{MODELS[name]} {engine * (WORD2VEC in MODELS[name])} {common} {settings}".split(), *files]

    return of


def trained(arguments, run):
    log = firth_command("train", *arguments, f"run_dir={run}").ok().err
    assert "autograd takes the fused engine's steps" not in log
    return [row["train/loss"] for row in history_of(Path(run)) if "train/loss" in row] + [
        result_of(Path(run))["val/nll"]
    ]


@pytest.mark.parametrize("name", MODELS)
def test_model_learns_as_on_the_cpu(arguments, hardware, name):
    expected = trained(arguments(name, "hardware=cpu", as_defined=True), "cpu")
    assert trained(arguments(name, hardware), "gpu") == pytest.approx(expected, rel=2e-3)
    assert expected[-2] < 0.99 * expected[0]  # so a model that learned nothing would differ


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("name", ["skipgram", "xlnet", "rotary", "diffusion", "classifier"])
def test_mixed_precision_is_close_to_float32(arguments, device, hardware, name, precision):
    if device.type == "cuda" and precision == "bf16-mixed" and not torch.cuda.is_bf16_supported():
        pytest.skip("This GPU has no bfloat16.")
    whole = trained(arguments(name, hardware), "whole")
    mixed = trained(arguments(name, f"{hardware} trainer.precision={precision}"), "mixed")
    assert mixed != whole
    assert mixed[0] == pytest.approx(whole[0], rel=0.02)
    assert mixed[0] - mixed[-2] > 0.3 * (whole[0] - whole[-2]) > 0  # float16 skips steps to find its scale


def test_compiled_layers_give_the_same_losses(arguments, device, hardware):
    if device.type != "cuda":
        pytest.skip("Another test compiles for the CPU.")
    expected = trained(arguments("xlnet", hardware), "plain")
    assert trained(arguments("xlnet", f"{hardware} model.compile=true"), "compiled") == pytest.approx(
        expected, 2e-3
    )


@pytest.mark.parametrize("name", ["fused skipgram", "skipgram", "xlnet", "rotary", "diffusion"])
def test_deterministic_run_resumes_to_the_same_bytes(arguments, hardware, monkeypatch, name):
    settings = arguments(name, f"{hardware} deterministic=true" + " model.dropout=0.1" * (name == "xlnet"))
    stopped_at(3, monkeypatch, ["train", *settings, "run_dir=run"])
    firth_command("resume", "run").ok()
    trained(settings, "whole")
    assert_same_run("run", "whole")


def test_fused_run_resumes_on_the_cpu(arguments, hardware, monkeypatch):
    stopped_at(3, monkeypatch, ["train", *arguments("fused cbow", hardware), "run_dir=run"])
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    assert "need CUDA" in firth_command("resume", "run", "hardware.accelerator=cpu").ok().err
    trained(arguments("fused cbow", "hardware=cpu", as_defined=True), "whole")
    np.testing.assert_allclose(firth.load("run").vectors, firth.load("whole").vectors, atol=1e-4)


def test_decoding_gives_the_answers_of_the_cpu(xlnet_run, device):
    def answers(model):
        text = "fruit1 fruit2 fruit3"
        return model.score(text), model.fill(f"{text} [BLANK] fruit4"), model.generate(text, 8, temperature=0)

    on_cpu, on_gpu = firth.load(xlnet_run), firth.load(xlnet_run).to(str(device))
    ours, theirs = (json.loads(json.dumps(answers(m)), parse_float=float) for m in (on_gpu, on_cpu))
    for a, b in zip(*map(torch.utils._pytree.tree_leaves, (ours, theirs)), strict=True):
        assert math.isclose(a, b, abs_tol=1e-3) if isinstance(a, float) else a == b
    np.testing.assert_allclose(on_gpu.embed(["tool1 tool2"]), on_cpu.embed(["tool1 tool2"]), atol=1e-3)


def test_ranks_on_every_gpu_give_the_weights_of_one_process(arguments, device, hardware, tmp_path):
    """With one GPU, there is a group and DDP all-reduces over NCCL, but word2vec has no rows to exchange."""
    ranks = min(torch.cuda.device_count(), 8) if device.type == "cuda" else 2
    together = "hardware=ddp" if device.type == "cuda" else "hardware=ddp_cpu"
    cases = {
        name: arguments(name, f"{together} trainer.strategy=ddp_find_unused_parameters_true")
        for name in MODELS
    }
    done = python_process(*on_ranks.torchrun(ranks), tmp_path, json.dumps(cases), "--no-gradient").ok()
    assert "autograd takes the fused engine's steps" not in done.err
    first, *others = (torch.load(tmp_path / f"{rank}.pt", "cpu", weights_only=True) for rank in range(ranks))
    for name in MODELS:
        assert first[name]["backend"] == ("nccl" if device.type == "cuda" else "gloo")
        alone = on_ranks.observe(arguments(name, hardware), gradient=False)
        assert first[name]["after"]["val/nll"] == pytest.approx(alone["after"]["val/nll"], rel=2e-3)
        if WORD2VEC in MODELS[name]:  # Adam would turn the rounding of a tiny gradient into a whole step
            torch.testing.assert_close(first[name]["weights"], alone["weights"], rtol=1e-3, atol=1e-5)
        for other in others:
            torch.testing.assert_close(other[name]["weights"], first[name]["weights"], rtol=0, atol=0)
