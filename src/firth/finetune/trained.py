"""The inference wrappers of the fine-tuned models, which `firth.load` returns, and their results."""

import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
import torch

from firth.core import checks
from firth.core.errors import FirthError
from firth.evaluation.entities import are_entity_tags, entities
from firth.finetune.columns import text_columns
from firth.finetune.data import Labelled
from firth.finetune.examples import Example
from firth.finetune.words import cut, joined
from firth.inference.batching import batched
from firth.inference.exporting import folder_to_export
from firth.inference.language_model import move
from firth.inference.texts import as_texts, check_texts, with_empty_cells
from firth.interop.huggingface.tasks import export_task_model
from firth.io.split_files import held_out_files
from firth.io.tables import keys_to_read, records
from firth.storage.stored import StoredModel

if TYPE_CHECKING:
    from firth.finetune.module import FineTuned

log = logging.getLogger(__name__)
T = TypeVar("T")

_ROWS_AT_ONCE = 32


class Prediction(NamedTuple):
    """The likeliest `label` of a text, its `probability`, and the `probabilities` of all the labels."""

    label: str
    probability: float
    probabilities: dict[str, float]

    def cells(self) -> list[str]:
        return [self.label, f"{self.probability:.3f}"]


class Labels(NamedTuple):
    labels: list[str]  # the labels with a probability over 0.5, the likeliest first
    probabilities: dict[str, float]

    def cells(self) -> list[str]:
        return self.labels


class Value(NamedTuple):
    value: float

    def cells(self) -> list[str]:
        return [f"{self.value:.6g}"]


class Tagged(NamedTuple):
    tokens: list[str]
    tags: list[str]
    probabilities: list[float]  # the probability of each predicted tag
    entities: list[dict[str, Any]]  # with BIO tags: each one's type, text, and start and end in tokens

    def cells(self) -> list[str]:
        return [" ".join(map("{}/{}".format, self.tokens, self.tags))]


class Span(NamedTuple):
    answer: str  # empty if the context has no answer
    probability: float
    start: int  # the offset in the context, in characters
    end: int

    def cells(self) -> list[str]:
        return [self.answer, f"{self.probability:.3f}"]


class Trained(ABC, Generic[T]):
    """A fine-tuned model for inference. Its attribute `module` is the LightningModule, in evaluation mode.

    Args:
        folder: A stored model, or a LightningModule that has been trained.
    """

    def __init__(self, folder: "StoredModel | FineTuned") -> None:
        self.module: Any = (folder.module() if isinstance(folder, StoredModel) else folder).eval()
        self.labels: list[str] = self.module.labels
        self.pairs: bool | None = self.module.design["pairs"]  # None if it takes both single texts and pairs

    def to(self, device: str) -> Self:
        move(self.module, device)
        return self

    def read(
        self, path: str | Path, encoding: str = "utf-8", quoting: bool | None = None
    ) -> list[tuple[str, ...]]:
        """Return the texts of each row of a file that is laid out like the training data. Labels are optional.

        Args:
            path, encoding: The file and its encoding. If a folder has a file for each split, its test file is read.
            quoting: Whether quotes may enclose a cell of a TSV. By default they may, unless that is ambiguous.
        """
        table = self._table(path, encoding, labelled=False)
        return [example.texts for example in table.read("train", labelled=False, quoting=quoting)]

    @torch.inference_mode()
    def evaluate_text(
        self, text: str | Path, max_tokens: None = None, encoding: str = "utf-8", **columns: Any
    ) -> dict[str, Any]:
        """Return the validation metrics on labelled data.

        Args:
            text, encoding: The file and its encoding. A folder gives its test file, or else its validation file.
            max_tokens: This must be None, because a fine-tuned model reads the whole file.
            **columns: Arguments of `Labelled`, such as `label_column`.
        """
        if max_tokens is not None:
            raise FirthError("A fine-tuned model reads the whole file. Leave --max-tokens out.")
        rows = list(self._table(text, encoding, labelled=True, **columns).read("train", self.labels))
        if not rows:
            raise FirthError(f"{text} has no rows. Give a table with texts and labels.")
        return self._scores(rows) | {"examples": len(rows)}

    def export(self, path: str | Path, format: str | None = None) -> None:
        """Write a new folder at `path` that the matching `AutoModelFor...` class of `transformers` loads."""
        export_task_model(self.module, folder_to_export(path, format, "A fine-tuned model"))

    @abstractmethod
    def _predict(self, rows: list[list[str]]) -> Iterable[T]: ...

    @torch.inference_mode()
    def _in_batches(self, rows: list[list[str]]) -> list[T]:
        order, results = sorted(range(len(rows)), key=lambda row: sum(map(len, rows[row]))), dict[int, T]()
        for batch in batched(order, _ROWS_AT_ONCE):
            results.update(zip(batch, self._predict([rows[row] for row in batch]), strict=True))
        return [results[row] for row in range(len(rows))]

    def _scores(self, rows: list[Example]) -> dict[str, float]:
        self.module.head.reset()
        sums = defaultdict[str, Any](int)
        for batch in batched(sorted(rows, key=lambda row: sum(map(len, row.texts))), _ROWS_AT_ONCE):
            for name, pair in self.module.evaluate(batch).items():
                sums[name] += np.array(list(map(float, pair)))
        del sums["unigram_nll"]  # a model from Hugging Face has no label counts
        means = {name: float(total / count) for name, (total, count) in sums.items() if count}
        return self.module.summarise(means)

    def _examples(self, texts: Any) -> list[Any]:
        """Return the input as a list of rows. The keys of dictionaries or of a DataFrame are read as columns."""
        if hasattr(texts, "columns") and hasattr(texts, "notna"):  # pandas
            cells = texts.rename(columns=str).astype(object)
            texts = cells.where(cells.notna(), None).to_dict("records")
        is_many = isinstance(texts, Iterable) and not isinstance(texts, str | Mapping)
        rows = with_empty_cells(texts) if is_many else [texts]
        if not any(isinstance(row, Mapping) for row in rows):
            return rows
        given = map(self.module.design["columns"].get, ("column", "pair_column"))
        columns = text_columns(self.module.task, *(own if isinstance(own, str) else None for own in given))
        found = records(((f"row {number}", row) for number, row in enumerate(rows, 1)), "The table", columns)
        if self.module.task == "tags":
            return [cells[0] or "" for _, cells in found]
        has_pairs = bool(keys_to_read(rows[0], "The table", columns)[1])
        return [[cell or "" for cell in cells[: 2 if has_pairs else 1]] for _, cells in found]

    def _table(self, path: str | Path, encoding: str, labelled: bool, **columns: Any) -> Labelled:
        def table_of(paths: Any) -> Labelled:
            table = Labelled(paths, encoding, **self.module.design["columns"] | columns)
            table.use_task(self.module.task, numbered=self.module.design.get("published", False))
            return table

        if not (tables := list(map(table_of, held_out_files(path)))):
            return table_of(path)
        table = next((own for own in tables if not labelled or own.has_labels("train")), tables[0])
        log.info("Reading %s", table.name)
        return table


class TextClassifier(Trained[Any]):
    """A trained `Classifier`. It takes the arguments of `Trained`."""

    def predict(self, texts: str | Iterable[str] | Iterable[Sequence[str]]) -> list[Any]:
        """Return a `Prediction`, `Labels` or `Value` for each of the `texts`, or for each pair of texts."""
        rows = [[text.strip() for text in as_texts(row)] for row in self._examples(texts)]
        rows = [["", ""] if self.pairs and row in ([], [""]) else row or [""] for row in rows]  # an empty row
        self._check(rows)
        return self._in_batches(rows)

    def _predict(self, rows: list[list[str]]) -> Iterable[Any]:
        output_BC, task = self.module(rows), self.module.task
        if task == "regression":
            return map(Value, self.module.head.values(output_BC))
        prob_BC = output_BC.exp() if task == "classes" else output_BC.sigmoid()
        each = [dict(zip(self.labels, row, strict=True)) for row in prob_BC.tolist()]
        if task == "classes":
            return [Prediction(*max(row.items(), key=lambda item: item[1]), row) for row in each]
        return [Labels([k for k in sorted(p, key=p.__getitem__)[::-1] if p[k] > 0.5], p) for p in each]

    def _scores(self, rows: list[Example]) -> dict[str, float]:
        self._check([row.texts for row in rows])
        return super()._scores(rows)

    def _check(self, rows: Sequence[Sequence[str]]) -> None:
        sizes = (1, 2) if self.pairs is None else (1 + self.pairs,)
        if (odd := next((row for row in rows if len(row) not in sizes), None)) is not None:
            wanted = "pairs of texts (on a line, with a tab between them)" if self.pairs else "single texts"
            if self.pairs is None:
                wanted += " or pairs"
            raise FirthError(f"This classifier takes {wanted}, and not {' | '.join(odd)[:60]!r}.")


class TokenTagger(Trained[Tagged]):
    """A trained `Tagger`. It takes the arguments of `Trained`."""

    def predict(self, texts: str | Iterable[str] | Iterable[Sequence[str]]) -> list[Tagged]:
        """Tag each of the `texts`. A string is split like the training data, and a list of words is not split."""
        given = self._examples(texts)
        strings = [as_texts([row])[0] if isinstance(row, str) else None for row in given]
        rows = [
            as_texts(row) if text is None else cut(text, self._units)
            for row, text in zip(given, strings, strict=True)
        ]
        results = self._in_batches(rows)
        for text, result in zip(strings, results, strict=True):
            if text and result.entities:  # an entity is spelled as the text spells it
                spans = _spans(text, result.tokens)
                for entity in result.entities:
                    entity["text"] = text[spans[entity["start"]][0] : spans[entity["end"] - 1][1]]
        return results

    @property
    def _units(self) -> str:
        return self.module.design.get("units", "words")

    def _predict(self, rows: list[list[str]]) -> Iterable[Tagged]:
        if not any(rows):
            yield from (Tagged([], [], [], []) for _ in rows)
            return
        log_prob_N, number_N = self.module(rows).max(1)
        guesses, chances = (self.labels[n] for n in number_N.tolist()), iter(log_prob_N.exp().tolist())
        for words in rows:
            tags = list(islice(guesses, len(words)))
            found = [
                {"type": kind, "text": joined(words[start:end], self._units), "start": start, "end": end}
                for kind, start, end in (entities(tags) if are_entity_tags(self.labels) else ())
            ]
            yield Tagged(words, tags, list(islice(chances, len(words))), found)

    def _scores(self, rows: list[Example]) -> dict[str, float]:
        if not (tags := {tag for row in rows for tag in row.label}) & set(self.labels):
            raise FirthError(
                f"The file has tags such as {min(tags)!r}, and the model such as {self.labels[-1]!r}. "
                "Choose their column with --label-column."
            )
        scores = super()._scores(rows)
        if unknown := sorted(tags - set(self.labels)):
            log.warning(
                "Warning: the model lacks the tag(s) %s. They count as misses, and the file has no finite NLL.",
                ", ".join(map(repr, unknown[:10])),
            )
            del scores["nll"]
        return scores


class QuestionAnswerer(Trained[Span]):
    """A trained `QA` model. It takes the arguments of `Trained`."""

    @property
    def may_abstain(self) -> bool:
        """Whether an answer may be empty. By default it may if some training questions had no answer."""
        return self.module.may_abstain

    @may_abstain.setter
    def may_abstain(self, allowed: bool) -> None:
        self.module.may_abstain = checks.flag("may_abstain", allowed)

    def predict(self, texts: Iterable[Sequence[str]]) -> list[Span]:
        """Return the answer for each pair of a question and its context in `texts`."""
        rows = [["", ""] if row in ([], [""]) else row for row in map(check_texts, self._examples(texts))]
        if (odd := next((row for row in rows if len(row) != 2), None)) is not None:
            raise FirthError(
                "This model takes pairs of a question and its context (on a line, with a tab between them), "
                f"and not {' | '.join(odd)[:60]!r}."
            )
        return self._in_batches([[question.strip(), context] for question, context in rows])

    def _predict(self, rows: list[list[str]]) -> Iterable[Span]:
        each = self.module.windows(rows)
        score_WT2 = self.module([window for own in each for window in own])
        return self.module.best_spans(rows, each, score_WT2, self.may_abstain)

    def _scores(self, rows: list[Example]) -> dict[str, float]:
        """Return the metrics, allowing empty answers if some of these questions have no answer."""
        before, self.may_abstain = self.may_abstain, self.may_abstain or not all(row.label for row in rows)
        try:
            return super()._scores(rows)
        finally:
            self.may_abstain = before


def _spans(text: str, words: list[str]) -> list[tuple[int, int]]:
    """Return where each word starts and ends in the text that it was cut from."""
    spans, end = [], len(text) - len(text.lstrip())
    for word in words:
        start = text.index(word, end)
        spans.append((start, end := start + len(word)))
    return spans
