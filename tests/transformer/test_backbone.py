"""The backbone against Hugging Face's XLNet, and against itself."""

import copy

import numpy as np
import pytest
import torch
from transformers import XLNetConfig, XLNetLMHeadModel

from firth.fast import native
from firth.fast.linear import linear
from firth.fast.swapping import accelerate
from firth.fast.transformer.attention import Attend
from firth.fast.transformer.feed_forward import FeedForward
from firth.interop.huggingface.xlnet_weights import to_huggingface
from firth.transformer.backbones.attention import AttentionInputs
from firth.transformer.backbones.base import PADDING, Queries, Shape, Tokens, remember
from firth.transformer.backbones.initialisation import initialise
from firth.transformer.backbones.streams import WithDropout
from firth.transformer.backbones.transformer_xl import TransformerXL
from tests.transformer.models import random_model

ROWS, LENGTH, SIZE = 4, 9, 13


def twin(model, **settings):
    config = XLNetConfig(vocab_size=SIZE, d_model=16, n_layer=3, n_head=2, d_inner=64, dropout=0, **settings)
    theirs = XLNetLMHeadModel(config).eval()
    theirs.load_state_dict(to_huggingface(dict(model.named_parameters(remove_duplicate=False)), heads=2))
    return theirs


def gradients_of(model):
    return {name: p.grad for name, p in model.named_parameters(remove_duplicate=False) if p.grad is not None}


@pytest.mark.parametrize("query", [False, True], ids=["content", "query"])
@pytest.mark.parametrize(
    "features", ["", "memory", "segments", "padding", "backwards", "memory segments padding backwards"]
)
@pytest.mark.parametrize("kernel", [False, True], ids=["formula", "kernel"])
def test_logits_and_gradients_match_hugging_face(features, query, kernel):
    model = random_model(SIZE, fast=kernel).train()
    theirs = twin(model, mem_len=7, reuse_len=5, bi_data="backwards" in features)
    backwards = torch.tensor([0, 0, 1, 1]) if "backwards" in features else None
    memory = mems = None
    for _ in range(2 if "memory" in features else 0):
        earlier = Tokens(
            torch.randint(SIZE, (ROWS, LENGTH)), torch.zeros(ROWS, LENGTH).long(), None, backwards
        )
        memory = remember(memory, model.backbone(earlier, memory=memory)[1], earlier, 7, 5)
        mems = theirs(earlier.ids_BT, mems=mems, use_mems=True).mems

    ids = torch.randint(SIZE, (ROWS, LENGTH))
    present = torch.arange(LENGTH) < torch.tensor([9, 6, 7, 8] if "padding" in features else [9] * 4)[:, None]
    read = torch.rand(ROWS, 6).argsort()[:, :3]
    rank = torch.zeros_like(ids).scatter(1, read, torch.arange(1, 4).expand(ROWS, -1))
    segments = torch.randint(3, ids.shape) if "segments" in features else None
    tokens = Tokens(ids, rank.where(present, PADDING), segments, backwards)
    hidden, _ = model.backbone(tokens, *((None, Queries.at(tokens, read)) if query else (read, None)), memory)
    logits = hidden @ model.approximation.weight.T + model.approximation.bias

    expected = theirs(
        ids,
        attention_mask=present.float(),
        mems=mems,
        perm_mask=((rank[:, None] >= rank[:, :, None]) & (rank[:, None] > 0)).float(),
        target_mapping=torch.eye(LENGTH)[read] if query else None,
        token_type_ids=segments,
    ).logits
    expected = expected if query else expected.take_along_dim(read[:, :, None], 1)
    assert expected.std() > 1
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)

    labels = ids.gather(1, read)
    model.approximation.loss(hidden.reshape(-1, 1, 16), labels.view(-1, 1)).mean().backward()
    torch.nn.functional.cross_entropy(expected.mT, labels).backward()
    torch.testing.assert_close(
        to_huggingface(gradients_of(model), 2), gradients_of(theirs), atol=1e-4, rtol=0
    )


def test_causal_pass_in_segments_equals_one_long_pass():
    backbone, ids = random_model(SIZE).backbone, torch.randint(SIZE, (2, 14))
    whole, _ = backbone(Tokens(ids, torch.arange(14).expand(2, -1)))
    memory, parts = None, []
    for part in ids.split([4, 1, 6, 3], 1):
        tokens = Tokens(part, torch.arange(part.shape[1]).expand(2, -1))
        hidden, inputs = backbone(tokens, memory=memory)
        memory = remember(memory, inputs, tokens, mem_len=11)
        parts.append(hidden)
    torch.testing.assert_close(torch.cat(parts, 1), whole)


def loss_and_gradients(backbone, length=7):
    torch.manual_seed(1)
    ids, read = torch.randint(SIZE, (3, length)), torch.rand(3, length).argsort()
    tokens = Tokens(
        ids, torch.rand(ids.shape).argsort(), torch.randint(2, ids.shape), torch.tensor([0, 1, 0])
    )
    loss = backbone(tokens, queries=Queries.at(tokens, read))[0].sin().mean()
    return loss, [gradient.to_dense() for gradient in torch.autograd.grad(loss, list(backbone.parameters()))]


@pytest.mark.parametrize(("dim", "heads", "length"), [(16, 2, 7), (140, 2, 83), (6, 3, 1)])
def test_kernels_equal_the_formulas(monkeypatch, dim, heads, length):
    (backbone := TransformerXL()).build(Shape(SIZE, dim, 2, heads, 3 * dim + 1))
    initialise(backbone, 0, std=dim**-0.5)
    plain = loss_and_gradients(backbone, length)
    accelerate(backbone)
    monkeypatch.delattr(
        torch.nn.functional, "scaled_dot_product_attention"
    )  # only the definitions call these
    for layer in backbone.layers:
        layer.expand.forward = None
    torch.testing.assert_close(loss_and_gradients(backbone, length), plain)


def test_gradient_under_dropout_is_the_slope_of_the_loss():
    backbone = random_model(SIZE, dropout=0.3).backbone.train()
    gradients, start = loss_and_gradients(backbone)[1], copy.deepcopy(backbone.state_dict())
    for (name, _), gradient in zip(backbone.named_parameters(), gradients, strict=True):
        losses = []
        for step in (2e-3, -2e-3):
            backbone.load_state_dict(start | {name: start[name] + step * gradient / gradient.norm()})
            losses.append(loss_and_gradients(backbone)[0].item())
        assert (losses[0] - losses[1]) / 4e-3 == pytest.approx(gradient.norm().item(), rel=0.02, abs=5e-5)


def test_kernels_drop_at_their_rate_and_keep_the_mean():
    # Equal scores over the rows of an identity matrix show each weight.
    zeros, eye = torch.zeros(40, 64, 1, 64), torch.eye(64)
    sight = AttentionInputs(None, torch.arange(64).expand(40, 64, -1), torch.zeros(40, 64, 64).bool(), None)
    values, biases = eye[:, None].expand_as(zeros), zeros[0, :2]
    weights = 64 * Attend.apply(sight, 0.2, zeros, zeros, values, zeros[0], biases, torch.empty(0, 0, 0))
    units = (
        FeedForward.apply(torch.zeros(2560, 64), eye, torch.full((64,), 8.0), eye, torch.zeros(64), 0.2) / 8
    )
    for result in (weights.view(-1, 64), units):
        assert result.unique().tolist() == pytest.approx([0, 1.25])
        assert result.mean().item() == pytest.approx(1, abs=0.005)
        assert len(result.unique(dim=0)) == len(result)


def test_compiled_gelu_and_its_slope_are_exact_to_float32():
    x, one, zero = torch.linspace(-20, 20, 40_001)[:, None].requires_grad_(), torch.ones(1, 1), torch.zeros(1)
    ours, exact = (
        FeedForward.apply(x, one, zero, one, zero, 0.0),
        torch.nn.functional.gelu(x.double()).float(),
    )
    torch.testing.assert_close(
        *([y, *torch.autograd.grad(y.sum(), x)] for y in (ours, exact)), atol=1e-6, rtol=2e-7
    )


def test_activation_checkpointing_changes_nothing_even_with_dropout():
    backbone = random_model(SIZE, dropout=0.3).backbone.train()
    expected = loss_and_gradients(backbone)
    backbone.activation_checkpointing = True
    torch.testing.assert_close(loss_and_gradients(backbone), expected)


def dropout(x, p):
    accelerate(module := WithDropout())
    return module.dropout(x, p)


def test_dropout_drops_at_its_rate_and_keeps_the_mean():
    x = torch.ones(1001, 201, requires_grad=True)
    y = dropout(x, 0.1)
    assert (y == 0).float().mean().item() == pytest.approx(0.1, abs=0.002)
    assert y.mean().item() == pytest.approx(1, abs=0.003)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    assert not torch.equal(dropout(x, 0.1), y)


def test_dropout_decides_independently_across_places_and_calls():
    masks = np.stack([dropout(torch.ones(1 << 18), 0.5).numpy() - 1 for _ in range(8)])
    lags = [*range(1, 9), 64, 255, 256, 1024, 1 << 16]
    correlations = [
        *np.corrcoef(masks)[np.triu_indices(8, 1)],
        *(np.mean(masks[0] * np.roll(masks[0], n)) for n in lags),
    ]
    assert np.abs(correlations).max() < 4 / 2**9  # standard deviations


@pytest.mark.parametrize("openmp", [True, False])
def test_number_of_threads_changes_no_mask_and_no_gradient(monkeypatch, openmp):
    backbone = random_model(SIZE, dropout=0.3).backbone.train()
    expected = loss_and_gradients(backbone)
    monkeypatch.setattr(native, "_FEWEST_TO_SHARE", 1)
    if not openmp:
        monkeypatch.setattr(native, "_function", lambda name: None)
    torch.set_num_threads(3)
    torch.testing.assert_close(loss_and_gradients(backbone), expected)


def test_error_on_another_thread_reaches_the_caller():
    torch.set_num_threads(2)
    with pytest.raises(ZeroDivisionError):
        native.across_threads(lambda part: 1 / part.start, 2, 1 << 20)


def test_hook_on_a_feed_forward_layer_is_not_passed_over():
    backbone, seen = random_model(SIZE).backbone.train(), []
    backbone.layers[0].expand.register_forward_hook(lambda layer, inputs, output: seen.append(output.shape))
    loss_and_gradients(backbone)
    assert seen == [(3, 14, 64)]


@pytest.mark.parametrize(("shape", "outputs"), [((1, 1, 200), 333), ((2, 2, 129), 9001), ((3, 256), 130)])
@pytest.mark.parametrize("bias", [True, False])
def test_linear_kernel_of_decoding_equals_torchs(monkeypatch, shape, outputs, bias):
    torch.set_num_threads(2)
    layer, x = torch.nn.Linear(shape[-1], outputs, bias), torch.randn(*shape, 2)[..., 0]
    expected = layer(x)
    monkeypatch.delattr(torch.nn.functional, "linear")
    monkeypatch.setattr("firth.fast.linear.BLAS_IS_SLOW", True)
    with torch.inference_mode():
        torch.testing.assert_close(linear(x, layer.weight, layer.bias), expected)
