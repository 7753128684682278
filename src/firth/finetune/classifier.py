"""The classifier, which predicts a label, several labels or a number for a text or a pair of texts.

Shapes: B rows; C outputs.
"""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firth.core import checks
from firth.core.errors import FirthError
from firth.corpus.tokenizers.words import SymbolTokenizer, WordLevelTokenizer
from firth.finetune.bags import choose_rows
from firth.finetune.data import Labelled
from firth.finetune.encoders import Texts
from firth.finetune.heads.base import Head
from firth.finetune.heads.classification import ClassesHead, MultilabelHead
from firth.finetune.heads.regression import RegressionHead
from firth.finetune.light import LightClassifier
from firth.finetune.loader import LabelledData
from firth.finetune.module import FineTuned
from firth.finetune.trained import TextClassifier
from firth.finetune.warm_start import design_around
from firth.storage.stored import arrays_of

log = logging.getLogger(__name__)

_REASONS = {
    "classes": "each row has one label",
    "multilabel": "some rows have several labels",
    "regression": "the labels look like continuous scores",
}
_OF_NEW_VECTORS = ("dim", "subwords", "word_ngrams")
_MOST_WORDS, _SAMPLE_SIZE = 500_000, 100


class Classifier(FineTuned):
    """A model for text classification or regression.

    Args:
        init_from, **settings: The pretrained model and the other arguments of `FineTuned`. Without a pretrained
            model, the classifier learns word vectors from the labelled text, together with its head.
        dim, subwords, word_ngrams: The length of such vectors (100), whether character n-grams have vectors too
            (true), and the most words in an n-gram that has its own vector (2).
        word_dropout: The share of a text's words and n-grams that a step leaves out when word vectors are trained.
        task: "classes", "multilabel" or "regression". With "auto", the labels decide.
        pooling: How a text becomes one vector: "mean", "cls" or "sentence". The default suits the pretrained model.
    """

    kind = "classifier"
    trains_word_vectors = True

    def __init__(
        self,
        init_from: str | Path | None = None,
        *,
        task: str = "auto",
        pooling: str | None = None,
        dim: int | None = None,
        subwords: bool | None = None,
        word_ngrams: int | None = None,
        word_dropout: float | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(init_from, **settings)
        self.task = checks.choice("model.task", task, ("auto", *_REASONS))
        self.pooling = pooling
        if pooling:
            checks.choice("model.pooling", pooling, ("mean", "cls", "sentence"))
        self.dim = checks.optional_integer("model.dim", dim, high=10_000)
        self.subwords = checks.optional_flag("model.subwords", subwords)
        self.word_ngrams = checks.optional_integer("model.word_ngrams", word_ngrams, high=10)
        self.word_dropout = (
            None if word_dropout is None else checks.number("model.word_dropout", word_dropout, below=1)
        )
        if init_from and (stated := [key for key in _OF_NEW_VECTORS if getattr(self, key) is not None]):
            raise FirthError(f"model.{stated[0]} applies to a classifier with no init_from. Leave it out.")
        if not init_from and self.frozen:
            raise FirthError("With no init_from, there is nothing trained to freeze. Leave model.frozen out.")
        self._keys: dict[str, np.ndarray] = {}  # the n-grams that have rows, until the encoder is built

    def design_from_text(self, data: LabelledData) -> None:
        self.dim, self.word_ngrams = self.dim or 100, self.word_ngrams or 2
        self.subwords = self.subwords is not False
        tokenizer = self.tokenizer or SymbolTokenizer(min_count=1, max_words=_MOST_WORDS, segment=True)
        if not isinstance(tokenizer, WordLevelTokenizer):
            raise FirthError(
                "A classifier with no init_from needs whole words. Use tokenizer=symbols, word or whitespace."
            )
        self.choose_task(data.corpus)
        texts = [text for example in data.corpus.store.train for text in example.texts]
        tokenizer.check_suits(texts[:: len(texts) // _SAMPLE_SIZE + 1])
        shape, self._keys = choose_rows(tokenizer, texts, self.subwords, self.word_ngrams)
        self.tokenizer = tokenizer
        design_around(self, shape | {"dim": self.dim}, data)

    def build(self, counts_V: np.ndarray, empty: bool) -> None:
        if self.word_dropout is None and self.trains_rows:
            self.word_dropout = 0.5 if "word_ngrams" in self.design["encoder"] else 0.2
        super().build(counts_V, empty)
        for name, keys in self._keys.items():
            self.encoder.get_buffer(name).copy_(torch.from_numpy(keys))

    def metadata(self) -> dict[str, Any]:
        is_on_words = "words" in self.design["encoder"]
        return super().metadata() | ({"light": self._equals_light()} if is_on_words else {})

    @torch.no_grad()
    def _equals_light(self) -> bool:
        """Return whether `LightClassifier` gives this model's outputs, on texts of known and misspelt words."""
        if type(self) is not Classifier or not isinstance(self.tokenizer, WordLevelTokenizer):
            return False
        words = [*self.tokenizer.words[:40], *(f"{word}x" for word in self.tokenizer.words[:40])]
        rows = [
            [" ".join(words[n + side :: 2 * n + 1]) for side in range(1 + self.design["pairs"])]
            for n in range(8)
        ]
        modes = {module: module.training for module in self.modules()}
        try:
            with torch.autocast(self.device.type, enabled=False):
                ours_BC = self.eval()(rows).float().cpu().numpy()
            light = LightClassifier(self.settings(), self.tokenizer, arrays_of(self.state_dict()))
            return bool(np.allclose(light(rows), ours_BC, rtol=1e-3, atol=1e-3))
        except (KeyError, ValueError, IndexError):  # an edit has renamed or resized a weight
            return False
        finally:
            for module, mode in modes.items():
                module.training = mode

    def trained(self) -> TextClassifier:
        return TextClassifier(self)

    def choose_task(self, files: Labelled) -> None:
        if self.task == "auto":
            self.task = files.evident_task()
            log.info("Using model.task=%s, since %s", self.task, _REASONS[self.task])
        super().choose_task(files)

    def plan(self, files: Labelled) -> dict[str, Any]:
        if self.backbone is None and self.pooling == "cls":
            raise FirthError("Word vectors can only be averaged. Leave model.pooling out.")
        is_embedder = self.traits.sentence is not None
        if self.pooling == "sentence" and not is_embedder:
            raise FirthError(
                "model.pooling=sentence needs a sentence-transformers model in init_from. Leave it out."
            )
        # A frozen model cannot learn to summarise a text in its first token, so it keeps its own pooling.
        self.pooling = self.pooling or ("sentence" if is_embedder and self.frozen else self.traits.pooling)
        train = files.store.train
        design: dict[str, Any] = {"pairs": len(train[0].texts) == 2}
        if self.task == "regression":
            value_N = np.array([example.label for example in train])
            mean, deviation = float(value_N.mean()), float(value_N.std())
            origin = mean if self.traits.output_bias else 0.0
            design["scale"] = {"mean": mean, "deviation": deviation, "origin": origin}
        return design if self.task == "classes" else design | {"rows": len(train)}

    def make_head(self, counts_C: np.ndarray) -> Head:
        if self.task == "regression":
            return RegressionHead(self.encoder.width, self.design["rows"], **self.design["scale"])
        if self.task == "multilabel":
            return MultilabelHead(self.encoder.width, self.labels, counts_C, self.design["rows"])
        return ClassesHead(self.encoder.width, self.labels, counts_C)

    def task_summary(self) -> str:
        return "a score" if self.task == "regression" else super().task_summary()

    def forward(self, rows: Texts) -> Tensor:
        """Return the head's outputs, with the shape (B, C). For classes, these are log-probabilities."""
        return self.head(self.encoder(rows, self.tokenizer))
