"""The rotary backbone under every objective. tests/published/test_llama.py compares it with Hugging Face's."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import firth
from firth.inference.decoding.predictors import Question
from firth.inference.decoding.windows import predictor_for
from firth.transformer import (
    Causal,
    Diffusion,
    Layer,
    Masked,
    MPNet,
    Queries,
    Rotary,
    Shape,
    Tokens,
    TransformerXL,
    XLNet,
)
from firth.transformer.backbones import rotary
from firth.transformer.backbones.base import remember
from tests.edited import assert_uses_agree_with, trained_xlnet
from tests.support import firth_command, result_of, write_labelled
from tests.transformer.models import language_model, random_model, text_of
from tests.transformer.test_backbone import loss_and_gradients
from tests.transformer.test_decoding import one_pass, step_by_step
from tests.transformer.test_masks import SIZE, influence

KINDS = [Causal, XLNet, MPNet, Masked, Diffusion]
SMALL = (
    "backbone=rotary backbone.kv_heads=2 tokenizer=word model.dim=32 loader.seq_len=16 loader.val_tokens=256"
)


def on_rotary(kind, **settings):
    return language_model(kind, backbone=Rotary(kv_heads=1, qk_norm=True), **settings)


def test_causal_target_sees_exactly_the_tokens_before_it():
    model, text = random_model(SIZE, Causal, backbone=Rotary(kv_heads=1)).double(), text_of(np.arange(6))
    task = model.make_task(text, None)
    # Input t is the token before target t.
    assert influence(text, task.order_BT, task.target_BT, model=model) == {
        t: set(range(t + 1)) for t in range(6)
    }
    assert task.input_BT[0, 1:].tolist() == text.ids_BT[0, :-1].tolist()


@pytest.mark.parametrize("kind", [Masked, Diffusion])
def test_masked_targets_see_no_target_and_all_the_rest(kind):
    model, gap = on_rotary(kind).module, np.array([[0, 1, 0, 1, 1, 0]], bool)

    def predict(ids):
        return model.encode(text := text_of(ids), model.make_gap_task(text, gap, None))[0]

    ids = np.full(6, 257)
    changes = [(predict(ids + (np.arange(6) == at)) != predict(ids)).any(1).tolist() for at in range(6)]
    assert changes == [[not hidden] * 3 for hidden in gap[0]]


@pytest.mark.parametrize("missing", [1, 5, 12])
@pytest.mark.parametrize("kind", [XLNet, MPNet])
@torch.no_grad()
def test_decoding_equals_one_pass_in_any_order(caplog, kind, missing):
    module, random = on_rotary(kind).module, np.random.default_rng(missing)
    question, predictor = (
        Question(random.integers(257, 260, 12), random.permutation(12)[:missing]),
        predictor_for(module),
    )
    expected = one_pass(module, *question)
    np.testing.assert_allclose(predictor.score([question])[0], expected, atol=2e-4)
    np.testing.assert_allclose(step_by_step(predictor, question), expected, atol=2e-4)
    assert "goes without" not in caplog.text


@pytest.mark.parametrize("kind", [Causal, XLNet])
def test_generating_with_the_cache_equals_a_whole_pass(caplog, kind):
    model = on_rotary(kind, **{"context": "ordered"} if kind is XLNet else {})
    (new,) = model.generate("abc", 30, seed=0)
    ids = [*model.score("abc")[0].ids, *new.ids]
    expected = model.module(torch.tensor([ids]))[0, range(3, 33), new.ids].sum()
    assert new.log_prob == pytest.approx(expected.item(), abs=1e-3)
    assert "goes without" not in caplog.text


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_decoding_equals_scoring_far_beyond_the_memory(kind):
    predictor = predictor_for(on_rotary(kind, seq_len=8, mem_len=4).module)
    question = Question(np.random.default_rng(0).integers(257, 260, 90), np.arange(19, 90))
    np.testing.assert_allclose(step_by_step(predictor, question), predictor.score([question])[0], atol=2e-4)


@pytest.mark.parametrize(
    ("kind", "order"),
    [
        (Causal, "left_to_right"),
        *itertools.product([XLNet, MPNet, Diffusion], ["left_to_right", "right_to_left"]),
    ],
)
@pytest.mark.parametrize("seq_len", [64, 2])
def test_probabilities_of_all_texts_sum_to_one(kind, order, seq_len):
    scores = on_rotary(kind, seq_len=seq_len, mem_len=1).score(
        map("".join, itertools.product("abc", repeat=4)), order
    )
    assert np.exp([score.log_prob for score in scores]).sum() == pytest.approx(1, abs=1e-4)


def test_causal_pass_in_segments_equals_one_long_pass():
    backbone, ids = random_model(SIZE, backbone=Rotary(kv_heads=1)).backbone, torch.randint(SIZE, (2, 14))
    memory, parts = None, []
    for part in ids.split([4, 1, 6, 3], 1):
        tokens = Tokens(part, torch.arange(part.shape[1]).expand(2, -1))
        hidden, inputs = backbone(tokens, memory=memory)
        memory = remember(memory, inputs, tokens, mem_len=11)
        parts.append(hidden)
    torch.testing.assert_close(
        torch.cat(parts, 1), backbone(Tokens(ids, torch.arange(14).expand(2, -1)))[0], atol=1e-4, rtol=0
    )


def test_backwards_row_has_the_distances_of_the_text_as_it_was_written():
    backbone, ids = random_model(SIZE, backbone=Rotary()).backbone, torch.randint(SIZE, (1, 9))
    forwards, _ = backbone(Tokens(ids, 0 * ids))
    backwards, _ = backbone(Tokens(ids.flip(1), 0 * ids, backwards_B=torch.tensor([1])))
    torch.testing.assert_close(backwards.flip(1), forwards, atol=1e-4, rtol=0)


def test_long_rows_in_parts_give_the_same_loss_and_gradients(monkeypatch):
    backbone = random_model(13, backbone=Rotary(kv_heads=1)).backbone.train()
    expected = loss_and_gradients(backbone)
    monkeypatch.setattr(rotary, "_PAIRS_AT_ONCE", 20)
    torch.testing.assert_close(loss_and_gradients(backbone), expected)


class Largest(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        self.size = max([self.size, *(x.numel() for x in tree_leaves(result) if isinstance(x, torch.Tensor))])
        return result


@pytest.mark.parametrize(("length", "most"), [(256, 2 * 256 * 256), (2048, 1 << 20)])
def test_no_tensor_has_a_score_for_each_head_and_a_long_row_has_no_whole_mask(length, most):
    model = XLNet(dim=16, heads=4, dropout=0.1, backbone=Rotary(kv_heads=2))
    model.build(np.ones(SIZE, int), empty=False)
    ids, order = torch.zeros(1, length, dtype=torch.long), torch.randperm(length)[None]

    def largest():
        with Largest() as mode:
            model.backbone(tokens := Tokens(ids, order), queries=Queries.at(tokens, order))[
                0
            ].sum().backward()
        return mode.size

    assert largest() <= most
    with sdpa_kernel(SDPBackend.MATH):  # which does build the scores
        assert largest() > most


def test_local_start_puts_each_head_on_its_own_neighbour():
    (backbone := Rotary()).build(Shape(SIZE, 128, 1, 4, 32))
    attention, turn = (
        backbone.layers[0].attention,
        rotary.turns(torch.arange(21)[None], 32, backbone.rope_base),
    )
    q, k = (
        attention.rotate(part.bias.view(4, 32).expand(1, 21, -1, -1), turn)[0]
        for part in (attention.query, attention.key)
    )
    assert (10 - torch.einsum("he,khe->hk", q[10], k).argmax(1)).tolist() == [1, -1, 2, -2]


def test_own_layer_gets_the_positions_of_its_vectors_and_keys():
    seen = []

    class Watching(Layer):
        def forward(self, x, content, inputs, dropout_p):
            seen.append((inputs.places.position_BQ[0].tolist(), inputs.places.position_BK[0].tolist()))
            return super().forward(x, content, inputs, dropout_p)

    class Watched(TransformerXL):
        layer_class = Watching

    tokens = Tokens(*[torch.arange(4)[None]] * 2)
    random_model(SIZE, backbone=Watched()).backbone(
        tokens, queries=Queries.at(tokens, torch.tensor([[3, 1]]))
    )
    assert seen == [([0, 1, 2, 3, 3, 1], [0, 1, 2, 3])] * 2 + [([3, 1], [0, 1, 2, 3])]


@pytest.mark.parametrize("settings", [{"kv_heads": 1}, {"tie_embeddings": False, "head_dim": 6}])
def test_every_use_of_a_stored_model_agrees_with_training(clusters, settings):
    model = assert_uses_agree_with(trained_xlnet(clusters, backbone=Rotary(**settings)))
    with pytest.raises(firth.FirthError, match="from left to right"):
        model.export("out")


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param(
            "model=xlnet approximation=negative_sampling model.mem_len=8 loader.bidirectional=true",
            marks=pytest.mark.matrix,
        ),
        "model=diffusion approximation=hierarchical_softmax approximation.tree=huffman",
        pytest.param(
            "model=causal model.activation_checkpointing=true model.dropout=0.1", marks=pytest.mark.matrix
        ),
        pytest.param("model=mpnet loader.pairs=true loader.seq_len=24", marks=pytest.mark.matrix),
        pytest.param("model=masked trainer.precision=bf16-mixed", marks=pytest.mark.matrix),
    ],
)
def test_model_learns_and_is_fine_tuned(clusters, settings):
    common = f"data=text data.path={clusters} trainer.max_steps=80 trainer.val_check_interval=80 run_dir=run"
    firth_command("train", *f"{SMALL} {common} {settings}".split()).ok()
    assert result_of(Path("run"))["val/nll"] < result_of(Path("run"))["val/unigram_nll"] - 0.3
    table = write_labelled(Path("a.csv"))
    classifier = firth.train(table, "trainer.max_steps=30", model="classifier", init_from="run")
    assert [one.label for one in classifier.predict(["tool1 tool2 tool3", "river4 river1 river2"])] == [
        "tool",
        "river",
    ]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("backbone.kv_heads=3", "must divide model.heads=4"),
        ("model.dim=12", "even width"),
        ("backbone.rope_base=0", "rope_base"),
    ],
)
def test_impossible_shape_is_refused(clusters, settings, cause):
    command = f"train model=xlnet {SMALL} data=text data.path={clusters} {settings}"
    assert cause in firth_command(*command.split()).refusal()
