"""Scoring and decoding through the cache, against the forward pass of training and against brute force."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from firth.approximation import HierarchicalSoftmax
from firth.inference.decoding.predictors import Question
from firth.inference.decoding.search import Sampler
from firth.inference.decoding.windows import predictor_for
from firth.transformer import Causal, Masked, XLNet
from firth.transformer.objectives.permutations import factorisation_order
from firth.transformer.text import Task
from tests.transformer.models import language_model, text_of

TEXTS = ["abcabbc", "", "c", "bbacabcaabcbcaabbacbaccabcabac", "cabcabaabbcc"]
pytestmark = pytest.mark.usefixtures("_without_gradients")


@pytest.fixture
def _without_gradients():
    with torch.no_grad():
        yield


def one_pass(module, ids, order):
    """The log-probabilities of the tokens at `order`, as training computes them."""
    turn, target = np.zeros((1, len(ids))), np.zeros((1, len(ids)), bool)
    turn[0], turn[0, order], target[0, order] = np.arange(len(ids)), np.arange(len(order)), True
    task = Task(ids[None], factorisation_order(turn, target, module.ordered_context), target)
    log_probs = module.approximation.log_probs(module.encode(text_of(ids), task)[0])
    return log_probs[np.argsort(np.argsort(order)), ids[order]].numpy()


def step_by_step(predictor, question):
    draft, found = predictor.draft([question]), []
    for token in question.ids[question.order]:
        found.append(float(draft.log_probs()[0, token]))
        draft.choose(torch.tensor([token]))
    return found


@pytest.mark.parametrize("missing", [1, 5, 11, 12])
@pytest.mark.parametrize("settings", [{}, {"context": "ordered"}, {"approximation": HierarchicalSoftmax}])
def test_cached_decoding_equals_one_pass_in_any_order(missing, settings):
    module = language_model(**{k: v() if callable(v) else v for k, v in settings.items()}).module
    random, predictor = np.random.default_rng(missing), predictor_for(module)
    question = Question(random.integers(257, 260, 12), random.permutation(12)[:missing])
    expected = one_pass(module, *question)
    np.testing.assert_allclose(predictor.score([question])[0], expected, atol=2e-4)
    np.testing.assert_allclose(step_by_step(predictor, question), expected, atol=2e-4)


@pytest.mark.parametrize(("kind", "order"), [(XLNet, 1), (XLNet, -1), (Causal, 1), (Masked, 1)])
def test_decoding_equals_scoring_far_beyond_the_memory(kind, order):
    predictor = predictor_for(language_model(kind, seq_len=8, mem_len=4).module)
    question = Question(np.random.default_rng(0).integers(257, 260, 150), np.arange(19, 150)[::order].copy())
    np.testing.assert_allclose(step_by_step(predictor, question), predictor.score([question])[0], atol=2e-4)


def test_causal_score_is_the_training_loss():
    model = language_model(Causal)
    (score,) = model.score("abcabbc", end=True)
    text = text_of(score.ids)[:, 1:]
    log_probs = model.module.approximation.log_probs(
        model.module.encode(text, model.module.make_task(text, None))[0]
    )
    assert score.ids[0] == score.ids[-1] == model.vocabulary.eod
    assert score.token_log_probs[0] is None
    assert score.token_log_probs[1:] == pytest.approx(log_probs[range(8), score.ids[1:]].tolist(), abs=2e-4)


def test_masked_score_hides_one_token_at_a_time(caplog):
    model = language_model(Masked)
    (score,) = model.score("abca")
    text, expected = text_of(score.ids), []
    for place in range(1, 5):
        hidden, _ = model.module.encode(
            text, model.module.make_gap_task(text, np.eye(5, dtype=bool)[[place]], None)
        )
        expected.append(float(model.module.approximation.log_probs(hidden)[0, score.ids[place]]))
    assert score.token_log_probs[1:] == pytest.approx(expected, abs=2e-4)
    assert score.pseudo
    assert "pseudo-likelihood" in caplog.text


@pytest.mark.parametrize(
    ("kind", "order"), [(XLNet, "left_to_right"), (XLNet, "right_to_left"), (Causal, "left_to_right")]
)
@pytest.mark.parametrize("seq_len", [64, 2])
def test_probabilities_of_all_texts_sum_to_one(kind, order, seq_len):
    texts = map("".join, itertools.product("abc", repeat=5))
    scores = language_model(kind, seq_len=seq_len, mem_len=1).score(texts, order)
    assert np.exp([score.log_prob for score in scores]).sum() == pytest.approx(1, abs=1e-4)


def test_memory_carries_text_beyond_a_window():
    last = [
        [
            score.token_log_probs[-1]
            for score in language_model(seq_len=4, mem_len=m).score(["a" + "c" * 12, "b" + "c" * 12])
        ]
        for m in (0, 12)
    ]
    assert last[0][0] == pytest.approx(last[0][1], abs=1e-6)  # three layers reach nine tokens
    assert last[1][0] != pytest.approx(last[1][1], abs=1e-3)


@pytest.mark.parametrize("kind", [XLNet, Causal, Masked])
@pytest.mark.parametrize("seq_len", [64, 5])
def test_batching_and_padding_change_no_result(kind, seq_len):
    model = language_model(kind, seq_len=seq_len, mem_len=3)
    for order in ("left_to_right", "right_to_left", "random") if kind is XLNet else ["left_to_right"]:
        for text, together in zip(TEXTS, model.score(TEXTS, order), strict=True):
            assert len(together.ids) == len(text) + 1
            assert together.token_log_probs == pytest.approx(
                model.score(text, order)[0].token_log_probs, abs=2e-4
            )
    np.testing.assert_allclose(model.embed(TEXTS), np.concatenate(list(map(model.embed, TEXTS))), atol=1e-4)
    if kind is not Masked:
        settings = {"max_tokens": 70, "seed": 1, "temperature": 2}
        alone = ["".join(model.stream(text, **settings)) for text in TEXTS]
        assert [one.text for one in model.generate(TEXTS, **settings)] == alone
        assert {len(text) for text in alone} == {70}


def test_generated_text_has_the_log_probability_that_scoring_gives():
    model = language_model(Causal)
    first, second = model.generate("ab", 20, samples=2, seed=0, temperature=3)
    assert first.text != second.text
    assert second.log_prob == pytest.approx(
        sum(model.score("ab" + second.text)[0].token_log_probs[3:]), abs=1e-3
    )


def joint(model, lengths):
    """Every filling of a[]b[]c, with its probability."""
    found = {}
    for letters in itertools.product("abc", repeat=sum(lengths)):
        first, second = "".join(letters[: lengths[0]]), "".join(letters[lengths[0] :])
        ids = np.array([model.vocabulary.eod, *model.tokenizer.encode([f"a{first}b{second}c"])[0]])
        order = np.r_[2 : 2 + lengths[0], 3 + lengths[0] : 3 + sum(lengths)]
        found[first, second] = float(np.exp(one_pass(model.module, ids, order).sum()))
    return found


def test_sampled_fillings_follow_the_joint_distribution():
    model = language_model()
    model.module.backbone.embedding.weight *= 0.5  # so that every filling turns up
    exact, draws = joint(model, (2, 1)), 6000
    counts = Counter(
        tuple(f.fills) for f in model.fill("a[BLANK:2]b[BLANK]c", draws, method="sample", seed=0)
    )
    observed, expected = np.array([counts[key] for key in exact]), np.array(list(exact.values()))
    assert chisquare(observed, expected / expected.sum() * draws).pvalue > 0.001
    cube = expected.reshape(3, 3, 3)  # the test could tell them from independent draws
    apart = np.einsum("i,j,k->ijk", cube.sum((1, 2)), cube.sum((0, 2)), cube.sum((0, 1))).ravel()
    assert chisquare(observed, apart / apart.sum() * draws).pvalue < 0.001


def test_wide_beam_finds_the_best_fillings_of_any_length():
    model = language_model()
    exact = joint(model, (1, 2)) | joint(model, (2, 2))
    best = sorted(exact, key=exact.get, reverse=True)
    found = model.fill("a[BLANK:1-2]b[BLANK:2]c", 10, beam=81)
    assert [tuple(filling.fills) for filling in found] == best[:10]
    assert np.exp([filling.log_prob for filling in found]) == pytest.approx(
        [exact[key] for key in best[:10]], rel=1e-3
    )
    assert found[0].text == "a{}b{}c".format(*best[0])

    ranked = model.fill("a[BLANK]b[BLANK]c", candidates=[["c", "ab"], ["aa", "bc"]])
    assert {tuple(f.fills): np.exp(f.log_prob) for f in ranked} == pytest.approx(
        {key: exact[key] for key in itertools.product(["c", "ab"], ["aa", "bc"])}, rel=1e-3
    )
    by_mean = max(exact, key=lambda key: np.log(exact[key]) / len("".join(key)))
    assert tuple(model.fill("a[BLANK:1-2]b[BLANK:2]c", beam=81, length_penalty=1)[0].fills) == by_mean


def test_masked_fillings_are_a_distribution_too():
    fillings = language_model(Masked).fill("a[BLANK:2]b[BLANK]c", 27)
    assert np.exp([filling.log_prob for filling in fillings]).sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (Sampler(), [0.1, 0.5, 0.3, 0.1]),
        (Sampler(temperature=0), [0, 1, 0, 0]),
        (Sampler(temperature=0.5), [1 / 36, 25 / 36, 9 / 36, 1 / 36]),
        (Sampler(top_k=2), [0, 5 / 8, 3 / 8, 0]),
        (Sampler(top_p=0.6), [0, 5 / 8, 3 / 8, 0]),
        (Sampler(top_p=0.4), [0, 1, 0, 0]),
    ],
)
def test_sampler_reshapes_the_distribution(sampler, expected):
    scores = torch.tensor([0.1, 0.5, 0.3, 0.1]).log().expand(1000, -1)
    ids = sampler.draw(scores, (np.arange(1000) + 0.5) / 1000)
    assert (ids.bincount(minlength=4) / 1000).tolist() == pytest.approx(expected, abs=2e-3)
