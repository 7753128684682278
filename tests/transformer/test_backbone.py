"""The backbone against Hugging Face's XLNet, and against itself."""

import pytest
import torch
from transformers import XLNetConfig, XLNetLMHeadModel

from firth.transformer import attention
from firth.transformer.backbone import PADDING, Tokens, remember
from firth.transformer.dropout import dropout
from firth.transformer.huggingface import to_huggingface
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
def test_logits_and_gradients_match_hugging_face(features, query):
    model = random_model(SIZE)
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
    hidden, _ = model.backbone(tokens, read, query, memory)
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


def loss_and_gradients(backbone):
    torch.manual_seed(1)
    ids, read = torch.randint(SIZE, (3, 7)), torch.arange(7).expand(3, -1)
    tokens = Tokens(ids, torch.rand(3, 7).argsort(), torch.randint(2, (3, 7)), torch.tensor([0, 1, 0]))
    loss = backbone(tokens, read, query=True)[0].sin().mean()
    return loss, [gradient.to_dense() for gradient in torch.autograd.grad(loss, list(backbone.parameters()))]


def test_attention_for_gpus_equals_attention_for_cpus(monkeypatch):
    backbone = random_model(SIZE).backbone
    expected = loss_and_gradients(backbone)
    monkeypatch.setattr(attention, "attend_by_head", attention.attend_with_sdpa)
    torch.testing.assert_close(loss_and_gradients(backbone), expected)


def test_activation_checkpointing_changes_nothing_even_with_dropout():
    backbone = random_model(SIZE, dropout=0.3).backbone.train()
    expected = loss_and_gradients(backbone)
    backbone.recompute = True
    torch.testing.assert_close(loss_and_gradients(backbone), expected)


def test_dropout_drops_at_its_rate_and_keeps_the_mean():
    x = torch.ones(1001, 201, requires_grad=True)
    y = dropout(x, 0.1)
    assert (y == 0).float().mean().item() == pytest.approx(0.1, abs=0.002)
    assert y.mean().item() == pytest.approx(1, abs=0.003)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    assert not torch.equal(dropout(x, 0.1), y)
