"""The classifier, which predicts a label, several labels or a number for a text or a pair of texts.

Shapes: B rows; C outputs.
"""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from firth.core import checks
from firth.core.errors import FirthError
from firth.finetune.data import Labelled
from firth.finetune.encoders import Texts
from firth.finetune.heads.base import Head
from firth.finetune.heads.classification import ClassesHead, MultilabelHead
from firth.finetune.heads.regression import RegressionHead
from firth.finetune.module import FineTuned
from firth.finetune.trained import TextClassifier

log = logging.getLogger(__name__)

_REASONS = {
    "classes": "each row has one label",
    "multilabel": "some rows have several labels",
    "regression": "the labels look like continuous scores",
}


class Classifier(FineTuned):
    """A model for text classification or regression.

    Args:
        init_from, **settings: The pretrained model and the other arguments of `FineTuned`.
        task: "classes", "multilabel" or "regression". With "auto", the labels decide.
        pooling: How a text becomes one vector: "mean", "cls" or "sentence". The default suits the pretrained model.
    """

    kind = "classifier"

    def __init__(
        self,
        init_from: str | Path | None = None,
        *,
        task: str = "auto",
        pooling: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(init_from, **settings)
        self.task = checks.choice("model.task", task, ("auto", *_REASONS))
        self.pooling = pooling
        if pooling:
            checks.choice("model.pooling", pooling, ("mean", "cls", "sentence"))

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
