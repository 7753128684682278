"""The tagger, which predicts a tag for each word of a sentence.

Shapes: N words, from all the sentences; C tags.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firth.finetune.data import Labelled
from firth.finetune.encoders import Texts
from firth.finetune.examples import Example
from firth.finetune.heads.base import Head
from firth.finetune.heads.classification import TagsHead
from firth.finetune.module import FineTuned
from firth.finetune.trained import TokenTagger
from firth.finetune.words import units_of


class Tagger(FineTuned):
    """A model for token classification, such as named-entity recognition. It takes the arguments of `FineTuned`."""

    kind = "tagger"
    task = "tags"

    def trained(self) -> TokenTagger:
        return TokenTagger(self)

    def plan(self, files: Labelled) -> dict[str, Any]:
        return {"pairs": False, "units": units_of(word for row in files.store.train for word in row.texts)}

    def make_head(self, counts_C: np.ndarray) -> Head:
        return TagsHead(self.encoder.word_width, self.labels, counts_C)

    def predictions(self, batch: Sequence[Example]) -> int:
        return sum(len(example.texts) for example in batch)

    def forward(self, rows: Texts) -> Tensor:
        """Return the log-probabilities of the tags for all the words, with the shape (N, C)."""
        return torch.cat(list(map(self.head, self.encoder.words(rows, self.tokenizer))))
