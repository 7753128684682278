"""Trains a small model, and checks that every use of the stored model agrees with the trained module.

As a program, it does so with whichever Firth is on the path, and prints what it measures as JSON.
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch

import firth
from firth.corpus import Corpus, PretrainedTokenizer, TextFiles
from firth.transformer import Tokens, TransformerData, XLNet
from firth.transformer.objectives.permutations import factorisation_order
from firth.transformer.text import Task
from firth.word2vec import SkipGram, Word2VecData
from tests.support import corpus_of, plain_trainer
from tests.transformer.models import text_of


def digest(model):
    return hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in model.parameters())).hexdigest()


def trained_xlnet(corpus, kind=XLNet, **settings):
    model = kind(dim=16, heads=2, lr=0.02, **settings)
    words = {word: number for number, word in enumerate(sorted(set(Path(corpus).read_text().split())))}
    backend = tokenizers.Tokenizer(
        tokenizers.models.WordLevel(words | {"<unk>": 50}, "<unk>")
    )  # one that exports
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    backend.save("words.json")
    data = TransformerData(Corpus(TextFiles(corpus), PretrainedTokenizer("words.json")), 8, 24)
    plain_trainer(max_steps=15, limit_val_batches=0).fit(model, data)
    return model


def trained_skipgram(corpus, kind=SkipGram, **settings):
    model = kind(dim=16, subsample=0, optimizer="sgd", similarity=[], analogies=[], **settings)
    plain_trainer(max_steps=10, limit_val_batches=0).fit(model, Word2VecData(corpus_of(corpus), 128))
    return model


def validated(model):
    return plain_trainer().validate(model, model.trainer.datamodule, verbose=False)[0]["val/nll"]


def measured(train, *arguments, **settings):
    return (model := train(*arguments, **settings)), validated(model)


@torch.no_grad()
def log_prob(module, ids, places):
    """Of the tokens at these places, from left to right, by the pass that training makes."""
    ids, target = np.array([ids]), np.isin(np.arange(len(ids)), places)[None]
    task = Task(ids, factorisation_order(np.arange(ids.size)[None], target, module.ordered_context), target)
    log_probs = module.approximation.log_probs(module.encode(text_of(ids), task)[0])
    return float(log_probs[range(len(places)), ids[target]].sum())


def assert_uses_agree_with(module, folder="model"):
    """The module stays in training mode, and so takes any kernels that it trained with."""
    firth.save(module.train(), folder)
    model, text = firth.load(folder, trust_code=True), "fruit1 fruit2 metal3 tool4 tool5 river6 fruit7"
    (score,) = model.score(text)
    ids = score.ids
    assert score.log_prob == pytest.approx(log_prob(module, ids, range(1, 8)), abs=1e-3)

    best = model.fill(text.replace("metal3 tool4", "[BLANK:2]"))[0]
    assert best.log_prob == pytest.approx(
        log_prob(module, [*ids[:3], *best.ids[0], *ids[5:]], [3, 4]), abs=1e-3
    )

    (new,) = model.generate(text, 6, seed=0, past_end=True)
    assert new.log_prob == pytest.approx(log_prob(module, ids + new.ids, range(8, 14)), abs=1e-3)

    hidden, _ = module.backbone(Tokens(torch.tensor([ids]), torch.zeros(1, 8, dtype=torch.long)))
    np.testing.assert_allclose(model.embed(text)[0], hidden[0, 1:].mean(0).detach(), atol=1e-4)
    return model


if __name__ == "__main__":
    torch.set_num_threads(1)
    family, corpus = sys.argv[1:]
    added = __import__("firth.transformer.added", fromlist=["Added"]).Added
    train, kind = (trained_skipgram, SkipGram) if family == "skipgram" else (trained_xlnet, added)
    trained, nll = measured(train, corpus, kind)
    found = {"weights": digest(trained), "val/nll": nll}
    found["val/nll with fast=false"] = measured(train, corpus, kind, fast=False)[1]
    found["parameters"] = torch.nn.utils.parameters_to_vector(trained.parameters()).tolist()
    if family == "skipgram":
        firth.save(trained, "model")
        np.testing.assert_array_equal(firth.load("model").vectors, trained.embedding.weight.detach())
        found["engine"] = trained.engine
    else:
        loaded = assert_uses_agree_with(trained)
        assert type(firth.load("model").module) is added  # it needs no trust_code
        try:
            loaded.export("exported")
            found["export"] = "exported"
        except firth.FirthError as error:
            found["export"] = str(error)
    print(json.dumps(found))
