"""A label, several labels, or a number, for a text or a pair of texts.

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
from firth.finetune.heads.classes import ClassesHead
from firth.finetune.heads.multilabel import MultilabelHead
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
    """The settings are explained in `conf/model/classifier.yaml`."""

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
        self.pooling = pooling and checks.choice("model.pooling", pooling, ("mean", "cls", "sentence"))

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
        has_own = self.traits.sentence is not None
        if self.pooling == "sentence" and not has_own:
            raise FirthError(
                "model.pooling=sentence needs a sentence-transformers model in init_from. Leave it out."
            )
        # A frozen model cannot learn to put a summary in its first token, so it keeps its own pooling.
        self.pooling = self.pooling or ("sentence" if has_own and self.frozen else self.traits.pooling)
        train = files.store.train
        design: dict[str, Any] = {"pairs": len(train[0].texts) == 2}
        if self.task == "regression":
            value_N = np.array([example.label for example in train])
            origin = float(value_N.mean()) if self.traits.output_bias else 0.0
            design["scale"] = {
                "mean": float(value_N.mean()),
                "deviation": float(value_N.std()),
                "origin": origin,
            }
        return design | ({} if self.task == "classes" else {"rows": len(train)})

    def make_head(self, counts_C: np.ndarray) -> Head:
        if self.task == "regression":
            return RegressionHead(self.encoder.width, self.design["rows"], **self.design["scale"])
        if self.task == "multilabel":
            return MultilabelHead(self.encoder.width, self.labels, counts_C, self.design["rows"])
        return ClassesHead(self.encoder.width, self.labels, counts_C)

    def head_has_bias(self) -> bool:
        return self.pooling != "cls" or self.traits.output_bias

    def task_summary(self) -> str:
        return "a score" if self.task == "regression" else super().task_summary()

    def forward(self, rows: Texts) -> Tensor:
        """The head's outputs, as BC. For classes, they are the log-probabilities of the labels."""
        return self.head(self.encoder(rows, self.tokenizer))
