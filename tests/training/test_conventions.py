"""The classes behave as Lightning's users expect."""

import pytest
import torch

import firth
from firth.transformer import Causal, Masked, MPNet, TransformerData, XLNet
from firth.word2vec import CBOW, SkipGram, Word2VecData
from tests.support import corpus_of, plain_trainer

KINDS = [SkipGram, CBOW, XLNet, Causal, Masked, MPNet]


def model_and_data(kind, path):
    if kind in (SkipGram, CBOW):
        return kind(dim=16, similarity=[], analogies=[]), Word2VecData(corpus_of(path))
    return kind(dim=16), TransformerData(corpus_of(path), 4, 16, val_tokens=256)


@pytest.mark.parametrize("kind", [SkipGram, XLNet])
def test_loaders_work_without_a_trainer(clusters, kind):
    _, data = model_and_data(kind, clusters)
    data.prepare_data()
    data.setup("fit")
    for loader in (data.train_dataloader(), data.val_dataloader()):
        assert len(list(loader)) == len(loader) > 0


@pytest.mark.parametrize("kind", KINDS)
def test_plain_trainer_returns_the_scores_and_the_model_gives_logits(clusters, kind):
    model, data = model_and_data(kind, clusters)
    (scores,) = plain_trainer().validate(model, data, verbose=False)
    assert scores["val/nll"] == pytest.approx(model.scores["val/nll"])
    logits = model(torch.randint(50, (2, 5)))
    assert logits.shape[:-1] == ((2,) if kind is CBOW else (2, 5))  # CBOW takes each row as a context
    assert logits.shape[-1] >= 50
    assert logits.logsumexp(-1).abs().max() < 1e-5


@pytest.mark.parametrize("kind", [XLNet, Causal])
def test_logits_predict_the_next_token_as_scoring_does(clusters, kind):
    model, data = model_and_data(kind, clusters)
    plain_trainer(max_steps=10, limit_val_batches=0).fit(model, data)
    (score,) = firth.LanguageModel(model.eval()).score("tool1 tool2 metal3")
    log_probs = model(torch.tensor([score.ids]))[0, range(3), score.ids[1:]]
    assert log_probs.tolist() == pytest.approx(score.token_log_probs[1:], abs=1e-4)


@pytest.mark.parametrize("kind", [SkipGram, XLNet])
def test_model_that_has_no_vocabulary_yet_says_so(kind):
    with pytest.raises(firth.FirthError, match="no parameters yet"):
        kind()(torch.zeros(1, 2, dtype=torch.long))
