"""A trained classifier."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from firth.core.errors import FirthError
from firth.finetune.data import Example, Labelled
from firth.inference.language_model import move
from firth.inference.texts import as_texts
from firth.storage.stored import StoredModel

_ROWS_AT_ONCE = 32


class Prediction(NamedTuple):
    label: str
    probability: float
    probabilities: dict[str, float]


class TextClassifier:
    """`module` is the LightningModule, in evaluation mode."""

    def __init__(self, folder: Any) -> None:
        """`folder` is a stored model, or a `Classifier` that has been trained."""
        self.module = (folder.module() if isinstance(folder, StoredModel) else folder).eval()
        self.labels: list[str] = self.module.labels
        self.pairs: bool = self.module.design["pairs"]

    def to(self, device: str) -> "TextClassifier":
        move(self.module, device)
        return self

    @torch.inference_mode()
    def predict(self, texts: str | Iterable[str] | Iterable[Sequence[str]]) -> list[Prediction]:
        """One for each text, or for each pair if it was trained on pairs."""
        rows = [
            as_texts(row)
            for row in ([texts] if isinstance(texts, str) or not isinstance(texts, Iterable) else texts)
        ]
        self._check(rows)
        order = sorted(range(len(rows)), key=lambda row: sum(map(len, rows[row])))
        chances: dict[int, list[float]] = {}
        for start in range(0, len(order), _ROWS_AT_ONCE):
            batch = order[start : start + _ROWS_AT_ONCE]
            log_prob_BC = self.module([[text.strip() for text in rows[row]] for row in batch])
            chances |= dict(zip(batch, log_prob_BC.exp().tolist(), strict=True))
        each = [dict(zip(self.labels, chances[row], strict=True)) for row in range(len(rows))]
        return [Prediction(*max(row.items(), key=lambda item: item[1]), row) for row in each]

    def read(self, path: str | Path, encoding: str = "utf-8") -> list[tuple[str, ...]]:
        """The texts of a table that has the columns of the training data. It needs no labels."""
        return [example.texts for example in self._table(path, encoding).read("train", labelled=False)]

    @torch.inference_mode()
    def evaluate_text(
        self, text: str | Path, max_tokens: None = None, encoding: str = "utf-8"
    ) -> dict[str, Any]:
        """The scores of a validation, on a labelled table."""
        if max_tokens is not None:
            raise FirthError("A classifier reads the whole table. Leave --max-tokens out.")
        rows: list[Example] = list(self._table(text, encoding).read("train", self.labels))
        if not rows:
            raise FirthError(f"{text} has no rows. Give a table with texts and labels.")
        self._check([row.texts for row in rows])
        self.module.head.reset()
        batches = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
        nll = sum(float(self.module.evaluate(batch)["nll"][0]) for batch in batches) / len(rows)
        return self.module.summarise({"nll": nll}) | {"examples": len(rows)}

    def _table(self, path: str | Path, encoding: str) -> Labelled:
        return Labelled(path, encoding, **self.module.design["columns"])

    def _check(self, rows: Sequence[Sequence[str]]) -> None:
        if odd := next((row for row in rows if len(row) != 1 + self.pairs), None):
            wanted = "pairs of texts (on a line, with a tab between them)" if self.pairs else "single texts"
            raise FirthError(f"This classifier takes {wanted}, and not {' | '.join(odd)[:60]!r}.")
