"""Faults that only a GPU or several ranks would make costly, as far as a CPU can show them."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torchmetrics.functional.classification import multiclass_accuracy, multiclass_f1_score

from firth.core.devices import avoid_cudnn_attention
from firth.evaluation.metrics import LabelCounts
from firth.finetune.heads.spans import SpansHead
from firth.transformer import Rotary, Tokens, TransformerXL
from tests.published.tiny import saved
from tests.support import firth_command, history_of, python_process
from tests.transformer.models import random_model
from tests.transformer.test_rotary import Largest


def test_cudnn_attention_is_turned_off_on_cuda_alone():
    try:
        avoid_cudnn_attention(torch.device("cpu"))
        assert torch.backends.cuda.cudnn_sdp_enabled()
        avoid_cudnn_attention(torch.device("cuda"))
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    finally:
        torch.backends.cuda.enable_cudnn_sdp(True)


def test_span_loss_is_that_of_three_dimensions_from_two(monkeypatch):
    logits, places, cross_entropy = (
        torch.randn(3, 7, 2),
        [(0, 2), (6, 6), (1, 5)],
        torch.nn.functional.cross_entropy,
    )
    expected, dimensions = cross_entropy(logits, torch.tensor(places), reduction="sum") / 2, []
    monkeypatch.setattr(
        "torch.nn.functional.cross_entropy",
        lambda x, *a, **k: dimensions.append(x.ndim) or cross_entropy(x, *a, **k),
    )
    torch.testing.assert_close(SpansHead(4, 7).loss(logits, places), expected)
    assert dimensions == [2]


def test_f1_equals_that_of_torchmetrics_in_little_memory():
    guess, truth = torch.randint(40, (2, 300))
    guess[::3] = truth[::3]
    expected = {
        "accuracy": multiclass_accuracy(guess, truth, 1500, "micro"),
        "f1": multiclass_f1_score(guess, truth, 1500),
    }
    torch.use_deterministic_algorithms(True)
    with Largest() as largest:
        (metric := LabelCounts(1500)).update(guess[:100], truth[:100])
        metric.update(guess[100:], truth[100:])
        torch.testing.assert_close(metric.compute(), expected, check_dtype=False)
    assert largest.size < 100 * 1500  # the tensors of a batch x labels would be larger


@pytest.mark.parametrize("backbone", [pytest.param(TransformerXL, marks=pytest.mark.matrix), Rotary])
def test_layer_with_kernels_compiles_as_one_graph(backbone):
    network, ids = random_model(9, backbone=backbone()).backbone.train(), torch.arange(6)[None]
    expected, _ = network(Tokens(ids, ids))
    torch.compiler.reset()
    for layer in network.layers:
        layer.compile(fullgraph=True, backend="eager")
    torch.testing.assert_close(network(Tokens(ids, ids))[0], expected, atol=1e-4, rtol=0)
    torch.compiler.reset()


BROADCASTS = """
import sys
from torch.nn.parallel import DistributedDataParallel
from firth.cli.main import main
DistributedDataParallel._sync_buffers = None
main(sys.argv[1:])
"""


@pytest.mark.matrix
def test_ranks_send_no_buffers_in_a_step(clusters):
    Path("watch.py").write_text(BROADCASTS)
    settings = f"data=text data.path={clusters} hardware=ddp_cpu model.engine=autograd"
    settings += " trainer.max_steps=3 run_dir=run"
    python_process(
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node=2",
        "watch.py",
        "train",
        *settings.split(),
    ).ok()
    assert Path("run/result.json").exists()


def test_run_logs_its_share_of_the_peak_operations(clusters, monkeypatch):
    monkeypatch.setattr("firth.training.callbacks.metrics._peak_flops", lambda *_: 1e12)
    settings = f"model=causal data=text data.path={clusters} tokenizer=word model.dim=16 trainer.max_steps=40"
    firth_command("train", *settings.split(), "run_dir=run").ok()
    row = [row for row in history_of(Path("run")) if "train/mfu" in row][-1]
    assert row["train/mfu"] == pytest.approx(row["flops"] / row["train_seconds"] / 1e12, rel=0.05)


@pytest.mark.parametrize(("precision", "peak"), [("bf16-mixed", 312e12), ("32-true", 19.5e12)])
def test_peak_is_that_of_the_card_and_the_precision(monkeypatch, precision, peak):
    from firth.training.callbacks.metrics import _peak_flops

    monkeypatch.setattr("torch.cuda.get_device_name", lambda device: "NVIDIA A100-SXM4-80GB")
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda device: (8, 0))
    assert _peak_flops.__wrapped__(SimpleNamespace(type="cuda"), precision) == peak


def test_revision_of_a_pretrained_model_is_used_and_recorded(clusters, monkeypatch):
    asked, folder = set(), Path(saved("bert")).absolute()
    Path("0123abcd").symlink_to(folder)
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download",
        lambda name, revision, **_: asked.add((name, revision)) or "0123abcd",
    )
    settings = f"model=masked data=text data.path={clusters} trainer.max_steps=1"
    settings += " loader.seq_len=16 loader.val_tokens=64"
    firth_command("train", "init_from=hf://some/bert@v1.0", *settings.split(), "run_dir=run").ok()
    assert asked == {("some/bert", "v1.0")}
    assert json.loads(Path("run/run.json").read_text())["init_from_revision"] == "0123abcd"
