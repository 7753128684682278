"""Going on from trained word vectors, with a vocabulary that grows."""

import copy
import logging
from collections.abc import Callable, Collection
from typing import Any

import torch

from firth.core.errors import FirthError
from firth.core.settings import section
from firth.corpus.tokenizer import Tokenizer
from firth.corpus.words import WordLevelTokenizer
from firth.storage.stored import StoredModel
from firth.training.inheritance import Inheritance, with_shape

log = logging.getLogger(__name__)


class FromWordVectors(Inheritance):
    accepts = ("WordVectors",)

    def config(
        self, config: dict[str, Any], load: Callable[[], Any], chosen: Collection[str]
    ) -> dict[str, Any]:
        source = load()
        if "tokenizer" not in chosen:
            changed = {k: v for k, v in section(config, "tokenizer").items() if f"tokenizer.{k}" in chosen}
            anew = dict.fromkeys(["max_words", *source.tokenizer.reading()])  # these go by the new text
            config = config | {"tokenizer": source.tokenizer.describe() | anew | changed}
        shape = {"dim": source.vectors.shape[1]}
        if source.subwords and ("model.subwords" not in chosen or section(config, "model").get("subwords")):
            shape |= {"subwords": True, **source.subwords.ngrams._asdict()}
        return with_shape(config, shape, chosen)

    def tokenizer(self, source: Any, configured: Tokenizer) -> Tokenizer:
        assert isinstance(configured, WordLevelTokenizer)
        tokenizer = copy.copy(configured)
        tokenizer.keep(source.words, source.tokenizer.pairs)
        return tokenizer

    def restore(self, model: Any, checkpoint: StoredModel, data: Any) -> None:
        trained: Any = checkpoint.tokenizer()
        tokenizer = data.corpus.tokenizer
        tokenizer.keep(trained.words, trained.pairs)
        tokenizer.inherited = checkpoint.description.get("inherited") or tokenizer.inherited

    @torch.no_grad()
    def weights(self, model: Any, source: Any) -> None:
        """The old words' vectors. Their output vectors too, if both models have one for each word."""
        if source.vectors.shape[1] != model.dim:
            raise FirthError(f"The vectors in init_from need model.dim={source.vectors.shape[1]}.")
        rows = model.tokenizer.ids_of(source.words)
        if model.subwords:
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
