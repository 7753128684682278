import numpy as np
import torch

from firth.corpus import CharTokenizer
from firth.fast.swapping import accelerate
from firth.inference.language_model import LanguageModel
from firth.transformer import XLNet
from firth.transformer.text import Text
from firth.transformer.vocabulary import Vocabulary


def random_model(size, kind=XLNet, **settings):
    """Three layers of large weights, so that a wrong term or a leak shows."""
    model = kind(layers=3, dim=16, heads=2, **settings)
    model.build(np.arange(1, size + 1), empty=False)
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, float("norm.weight" in name), 0.4, generator)
    if model.fast:
        accelerate(model)
    return model.eval()


def text_of(ids, starts_word=None):
    ids = np.atleast_2d(ids)
    everywhere = np.ones(ids.shape, bool)
    previous = np.pad(ids[:, :-1], [(0, 0), (1, 0)])
    return Text(ids, previous, everywhere if starts_word is None else starts_word, everywhere, everywhere)


def language_model(kind=XLNet, letters="abc", seq_len=64, tokenizer=None, **settings):
    """Random weights over a few letters. Like a trained model, it gives the bytes and special tokens no chance."""
    if tokenizer is None:
        (tokenizer := CharTokenizer()).fit([letters])
    vocabulary = Vocabulary(tokenizer)
    model = random_model(vocabulary.size, kind, **settings)
    model.register_buffer("counts_V", torch.arange(1, vocabulary.size + 1))
    model.tokenizer, model.vocabulary, model.seq_len = tokenizer, vocabulary, seq_len
    if model.approximation.weight is model.backbone.embedding.weight:
        model.approximation.bias.data[
            np.setdiff1d(range(vocabulary.size), tokenizer.encode([letters])[0])
        ] = -30
    return LanguageModel(model)
