"""The held-out scores, and the advice and the rankings that rest on them."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

from firth.approximation import HierarchicalSoftmax, NegativeSampling, Softmax
from firth.runs.sweep.folder import Sweep
from firth.word2vec import CBOW, SkipGram
from firth.word2vec.likelihood import likelihoods
from tests.support import firth_command, result_of
from tests.word2vec.test_formulas import BOUNDS, WORDS, built, padded


@pytest.mark.parametrize("approximation", [Softmax, NegativeSampling, HierarchicalSoftmax])
@pytest.mark.parametrize("kind", [SkipGram, CBOW])
@torch.no_grad()
def test_novel_nll_is_that_of_the_distribution_without_the_input_words(kind, approximation):
    model, expected = built(kind, approximation).double(), []
    bounds = np.array([*BOUNDS, [0, 2, 4]], np.int32)  # the last centre is in its own window
    questions = model.questions(windows := padded(bounds))
    for (start, centre, stop), p in zip(
        bounds, model.approximation.log_probs(questions[0]).exp(), strict=True
    ):
        around = [WORDS[i] for i in range(start, stop) if i != centre]
        inputs, targets = (around, [WORDS[centre]]) if kind is CBOW else ([WORDS[centre]], around)
        p[inputs] = 0
        expected += [-math.log(p[word] / p.sum()) for word in targets if word not in inputs]
    sums = likelihoods(model.approximation, model.unigram_nll_V, *questions, model.input_words(windows))
    assert list(map(float, sums["novel_nll"])) == pytest.approx([sum(expected), len(expected)])
    assert sums["novel_nll"][1] < sums["nll"][1]


def test_healthy_cbow_is_not_told_that_it_is_no_better_than_counts():
    settings = "model=cbow model.window=15 model.analogies=[] trainer.max_epochs=2 run_dir=run"
    outcome = firth_command("train", *settings.split()).ok()
    result = result_of(Path("run"))
    assert result["val/wordsim353/spearman"] > 0.3  # about 0.39, with a deviation of 0.02 between runs
    assert result["val/nll"] > result["val/unigram_nll"] > result["val/novel_nll"]
    assert "no better than counts" not in outcome.out


def test_useless_run_is_told_so():
    lines = np.random.default_rng(0).integers(300, size=(400, 20))
    np.savetxt("noise.txt", lines, "%d")
    settings = "data=text data.path=noise.txt data.val_fraction=0.2 trainer.max_epochs=50 model.subsample=0"
    assert "no better than counts" in firth_command("train", *settings.split()).ok().out


@pytest.mark.matrix
def test_sweep_goes_by_the_novel_score_where_the_two_disagree(clusters):
    settings = f"-m seed=0,1 data=text data.path={clusters} debug=fast run_dir=sweep"
    firth_command("train", *settings.split()).ok()

    def ranked(*scores):
        for job, (nll, novel) in zip(Path("sweep").glob("[01]"), scores, strict=True):
            result = result_of(job) | {"val/nll": nll, "val/novel_nll": novel}
            (job / "result.json").write_text(json.dumps(result))
        return [score for _, score in Sweep(Path("sweep")).ranking()], Sweep(Path("sweep")).caveat()

    assert ranked((8, 7.5), (7, 6.5)) == ([7, 8], None)
    scores, caveat = ranked((8, 6), (7, 6.5))
    assert scores == [6, 6.5]
    assert "different orders" in caveat
