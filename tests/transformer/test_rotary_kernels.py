"""The kernels of the rotary backbone equal its definitions."""

import numpy as np
import pytest
import torch

from firth.fast import linear
from firth.fast.swapping import accelerate
from firth.fast.transformer import dispatch
from firth.inference.language_model import LanguageModel
from firth.transformer import Causal, Rotary, Shape, XLNet
from firth.transformer.backbones.cache import DERIVED
from tests.transformer.models import language_model
from tests.transformer.test_backbone import SIZE, loss_and_gradients


@pytest.mark.parametrize(("dim", "heads", "length"), [(12, 2, 3), (140, 2, 500)])
def test_training_kernels_equal_the_definitions(monkeypatch, dim, heads, length):
    torch.set_num_threads(2)
    (backbone := Rotary(kv_heads=1, qk_norm=True)).build(Shape(SIZE, dim, 2, heads, 2 * dim + 1))
    for name, parameter in backbone.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(parameter, 0.5, 1.5)
    plain = loss_and_gradients(backbone, length)
    accelerate(backbone)
    monkeypatch.setattr(dispatch, "_MANY", 1)
    for name in ("rms_norm", "silu"):  # only the definitions call these
        monkeypatch.delattr(torch.nn.functional, name)
    monkeypatch.delattr(torch, "addcmul")
    found = loss_and_gradients(backbone, length)
    torch.testing.assert_close(found, plain)
    torch.testing.assert_close(loss_and_gradients(backbone, length), found, rtol=0, atol=0)


@pytest.mark.parametrize("exact", [True, False])
@torch.inference_mode()
def test_weights_are_packed_only_if_that_loses_nothing(exact):
    torch.set_num_threads(2)
    layer, x = torch.nn.Linear(128, 4099).bfloat16().float(), torch.randn(3, 128)
    layer.weight[-1, -1] *= 1 if exact else 1.001
    earlier = DERIVED.set({})
    try:
        results = [linear.products(x.numpy(), layer)[0] for _ in range(6)]
        assert DERIVED.get()[layer.weight][1].nbytes == layer.weight.nbytes // (2 if exact else 1)
    finally:
        DERIVED.reset(earlier)
    np.testing.assert_allclose(results, [layer(x).numpy()] * 6, atol=1e-5)


def twins(kind, **backbone):
    """Return the same model with kernels and without, in weights that bfloat16 holds."""
    models = [
        language_model(kind, backbone=Rotary(head_dim=16, **backbone), inner_dim=64, fast=fast)
        for fast in (True, False)
    ]
    return [LanguageModel(model.module.bfloat16().float(), warns=False) for model in models]


def assert_same_text(fast, plain, prompts=("abc",)):
    for ours, theirs in zip(*(model.generate(prompts, 12, seed=0) for model in (fast, plain)), strict=True):
        assert ours.ids == theirs.ids
        assert ours.log_prob == pytest.approx(theirs.log_prob, abs=1e-4)


@pytest.mark.parametrize("backbone", [{"kv_heads": 1, "qk_norm": True}, {"qkv_bias": False}])
@pytest.mark.parametrize("kind", [Causal, XLNet])
def test_decoding_kernels_equal_the_definitions(monkeypatch, kind, backbone):
    calls, attention = [], dispatch.rotary_decoding.attention
    monkeypatch.setattr(
        dispatch.rotary_decoding, "attention", lambda *given: calls.append(1) or attention(*given)
    )
    assert_same_text(*twins(kind, **backbone), ["abcab", "c"])
    assert len(calls) >= 3 * 11


def test_decoding_follows_edited_weights_and_hooks():
    models = twins(Causal)
    assert_same_text(*models)
    for model in models:
        layers = model.module.backbone.layers
        layers[0].contract.weight.data[3] *= 4
        layers[1].attention.value.register_forward_hook(lambda layer, inputs, output: -output)
    assert_same_text(*models)
