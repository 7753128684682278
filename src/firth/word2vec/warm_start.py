"""Continued training of word vectors on new text, whose words join the vocabulary."""

import copy
import logging
from collections.abc import Callable
from typing import Any

import torch

from firth.config.settings import parameters, section
from firth.core.errors import FirthError
from firth.corpus.tokenizers.base import Tokenizer
from firth.corpus.tokenizers.words import WordLevelTokenizer
from firth.storage.stored import StoredModel
from firth.training.warm_start import WarmStart, filled, inherited, with_shape
from firth.word2vec.inputs import SubwordEmbedding
from firth.word2vec.module import Word2Vec

log = logging.getLogger(__name__)


class WordVectorsWarmStart(WarmStart[Word2Vec]):
    accepts = ("WordVectors",)

    def fill_config(self, config: dict[str, Any], load: Callable[[], Any]) -> dict[str, Any]:
        source, settings = load(), section(config, "model")
        # The new text decides these settings of the tokenizer.
        anew = dict.fromkeys(["max_words", *source.tokenizer.describe().keys() & {"segment"}])
        shape = {"dim": source.vectors.shape[1]}
        if source.subwords and settings.get("subwords") is not False:
            shape |= {"subwords": True, **source.subwords.ngrams._asdict()}
        return config | {
            "tokenizer": inherited(config.get("tokenizer"), source.tokenizer.describe() | anew),
            "model": filled(with_shape(settings, shape), parameters(Word2Vec)),
        }

    def tokenizer(self, source: Any, configured: Tokenizer) -> Tokenizer:
        assert isinstance(configured, WordLevelTokenizer)
        tokenizer = copy.copy(configured)
        tokenizer.keep(source.words, source.tokenizer.pairs)
        return tokenizer

    def restore(self, model: Word2Vec, checkpoint: StoredModel, data: Any) -> None:
        trained: Any = checkpoint.tokenizer()
        tokenizer = data.corpus.tokenizer
        tokenizer.keep(trained.words, trained.pairs)
        tokenizer.inherited = checkpoint.description.get("inherited") or tokenizer.inherited

    @torch.no_grad()
    def copy_weights(self, model: Word2Vec, source: Any, data: Any) -> None:
        """Copy the known words' input vectors, and their output vectors if both models have one for each word."""
        if source.vectors.shape[1] != model.dim:
            raise FirthError(f"The vectors in init_from need model.dim={source.vectors.shape[1]}.")
        assert isinstance(model.tokenizer, WordLevelTokenizer)
        rows = model.tokenizer.ids_of(source.words)
        if isinstance(model.embedding, SubwordEmbedding):
            model.embedding.start_from(rows, source.words, source.vectors, source.subwords)
        else:
            model.embedding.weight[rows] = torch.tensor(source.vectors)
            if source.subwords:
                log.warning("Warning: with model.subwords=false, the n-grams of init_from are left behind.")
        outputs = source.output_vectors()
        if outputs is not None and len(model.approximation.weight) == model.embedding.num_embeddings:
            model.approximation.weight[rows] = torch.tensor(outputs)
        else:
            log.warning(
                "Only the input vectors come from init_from, and the output layer starts untrained: "
                "a vector file has none, and a tree's does not carry over."
            )
