"""The inference wrappers of the fine-tuned models, which `firth.load` returns.

A classifier on word vectors predicts without PyTorch, so this module imports it only where it is needed.
"""

import logging
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np

from firth.core import checks
from firth.core.errors import FirthError
from firth.evaluation.entities import are_entity_tags, entities
from firth.finetune.light import LightClassifier
from firth.finetune.predictions import Labels, Prediction, Span, Tagged, Value
from firth.finetune.words import cut, joined
from firth.inference.batching import batched
from firth.inference.exporting import folder_to_export
from firth.inference.texts import as_texts, check_texts, with_empty_cells
from firth.storage.stored import InMemory, StoredModel

if TYPE_CHECKING:
    from firth.finetune.data import Labelled
    from firth.finetune.examples import Example
    from firth.finetune.module import FineTuned

log = logging.getLogger(__name__)
T = TypeVar("T")

_ROWS_AT_ONCE, _LIGHT_ROWS_AT_ONCE = 32, 256
_LOCK = threading.RLock()  # not an attribute, since a model with a lock could not be sent to another process


class Trained(ABC, Generic[T]):
    """A fine-tuned model for inference. Its attribute `module` is the LightningModule, in evaluation mode.

    Args:
        folder: A stored model, or a LightningModule that has been trained.
    """

    def __init__(self, folder: "StoredModel | FineTuned") -> None:
        self._source, self._module = folder, None
        self.task: str = self._setting("task")
        self._design: dict[str, Any] = self._setting("design")
        self.labels: list[str] = self._design["labels"]
        self.pairs: bool | None = self._design["pairs"]  # None if it takes both single texts and pairs

    @property
    def module(self) -> Any:
        with _LOCK:
            if self._module is None:
                source: Any = self._source
                self._module = (source.module() if isinstance(source, StoredModel) else source).eval()
            return self._module

    def _setting(self, name: str) -> Any:
        return getattr(self.module, name)

    def to(self, device: str) -> Self:
        from firth.core.devices import move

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
        table = self.table(path, encoding, labelled=False)
        return [example.texts for example in table.read("train", labelled=False, quoting=quoting)]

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
        rows = list(self.table(text, encoding, labelled=True, **columns).read("train", self.labels))
        if not rows:
            raise FirthError(f"{text} has no rows. Give a table with texts and labels.")
        with _LOCK, _inference_mode():  # the metrics are state of the module
            return self._scores(rows) | {"examples": len(rows)}

    def export(self, path: str | Path, format: str | None = None) -> None:
        """Write a new folder at `path` that the matching `AutoModelFor...` class of `transformers` loads."""
        from firth.interop.huggingface.tasks import export_task_model

        if "words" in self._design["encoder"]:
            raise FirthError(
                "A model on word vectors has no form that Hugging Face loads. To deploy it, copy its model folder "
                "and call firth.load, or else fine-tune a Transformer."
            )
        export_task_model(self.module, folder_to_export(path, format, "A fine-tuned model"))

    @abstractmethod
    def _predict(self, rows: list[list[str]]) -> Iterable[T]: ...

    def _in_batches(self, rows: list[list[str]]) -> list[T]:
        order, results = sorted(range(len(rows)), key=lambda row: sum(map(len, rows[row]))), dict[int, T]()
        with nullcontext() if self._module is None else _inference_mode():
            for batch in batched(order, _LIGHT_ROWS_AT_ONCE if self._module is None else _ROWS_AT_ONCE):
                results.update(zip(batch, self._predict([rows[row] for row in batch]), strict=True))
        return [results[row] for row in range(len(rows))]

    def _scores(self, rows: list["Example"]) -> dict[str, float]:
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
        from firth.finetune.columns import text_columns
        from firth.io.tables import keys_to_read, records

        given = map(self._design["columns"].get, ("column", "pair_column"))
        columns = text_columns(self.task, *(own if isinstance(own, str) else None for own in given))
        found = records(((f"row {number}", row) for number, row in enumerate(rows, 1)), "The table", columns)
        if self.task == "tags":
            return [cells[0] or "" for _, cells in found]
        has_pairs = bool(keys_to_read(rows[0], "The table", columns)[1])
        return [[cell or "" for cell in cells[: 2 if has_pairs else 1]] for _, cells in found]

    def table(self, path: str | Path, encoding: str, labelled: bool, **columns: Any) -> "Labelled":
        """Return a reader of a file that has the settings of the training data, except for the given `columns`."""
        from firth.finetune.data import Labelled
        from firth.io.split_files import held_out_files

        def table_of(paths: Any) -> Labelled:
            table = Labelled(paths, encoding, **self._design["columns"] | columns)
            table.use_task(self.task, numbered=self._design.get("published", False))
            return table

        if not (tables := list(map(table_of, held_out_files(path)))):
            return table_of(path)
        table = next((own for own in tables if not labelled or own.has_labels("train")), tables[0])
        log.info("Reading %s", table.name)
        return table


class TextClassifier(Trained[Any]):
    """A trained `Classifier`. It takes the arguments of `Trained`.

    A stored classifier on word vectors predicts with NumPy, until its `module` is first used.
    """

    def __init__(self, folder: "StoredModel | FineTuned") -> None:
        self._light: LightClassifier | None = None
        self._has_warned = False
        if isinstance(folder, StoredModel) and _is_light(folder):
            tokenizer: Any = folder.tokenizer()
            # Keep no reference to the stored model, whose folder may be deleted.
            folder = InMemory(folder.description, tokenizer, arrays := folder.arrays(), folder.trust_code)
            self._light = LightClassifier(folder.description["model"], tokenizer, arrays)
        super().__init__(folder)

    def _setting(self, name: str) -> Any:
        if self._light and isinstance(self._source, StoredModel):
            return self._source.description["model"][name]
        return super()._setting(name)

    def predict(self, texts: str | Iterable[str] | Iterable[Sequence[str]]) -> list[Any]:
        """Return a `Prediction`, `Labels` or `Value` for each of the `texts`, or for each pair of texts."""
        rows = [[text.strip() for text in as_texts(row)] for row in self._examples(texts)]
        rows = [["", ""] if self.pairs and row in ([], [""]) else row or [""] for row in rows]  # an empty row
        self._check(rows)
        if not (self._has_warned or all(map(any, rows))):
            self._has_warned = True
            log.warning("Warning: some rows have no text, so their predictions mean nothing.")
        return self._in_batches(rows)

    def _predict(self, rows: list[list[str]]) -> Iterable[Any]:
        if self._light and self._module is None:
            output_BC = self._light(rows)
        else:
            output_BC = self.module(rows).detach().cpu().numpy()
        if self.task == "regression":
            scale = self._design["scale"]
            return [Value(scale["origin"] + scale["deviation"] * value) for value in output_BC[:, 0].tolist()]
        prob_BC = np.exp(output_BC if self.task == "classes" else -np.logaddexp(0, -output_BC))
        results: list[Any] = []
        for prob_C in prob_BC:
            chances = dict(zip(self.labels, prob_C.tolist(), strict=True))
            if self.task == "classes":
                results.append(Prediction(label := self.labels[prob_C.argmax()], chances[label], chances))
            else:
                chosen = [self.labels[at] for at in np.flatnonzero(prob_C > 0.5)]
                results.append(Labels(sorted(chosen, key=chances.__getitem__)[::-1], chances))
        return results

    def _scores(self, rows: list["Example"]) -> dict[str, float]:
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

    def read(self, path: str | Path, encoding: str = "utf-8", quoting: bool | None = None) -> list[Any]:
        """Return the words of each sentence of a file, or a string where a table has running text."""
        from firth.finetune.records import sentence_records

        return sentence_records(self.table(path, encoding, labelled=False))[0]

    @property
    def _units(self) -> str:
        return self._design.get("units", "words")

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

    def _scores(self, rows: list["Example"]) -> dict[str, float]:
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

    def _scores(self, rows: list["Example"]) -> dict[str, float]:
        """Return the metrics, allowing empty answers if some of these questions have no answer."""
        before, self.may_abstain = self.may_abstain, self.may_abstain or not all(row.label for row in rows)
        try:
            return super()._scores(rows)
        finally:
            self.may_abstain = before


def _is_light(stored: StoredModel) -> bool:
    """Return whether a stored classifier is one that `LightClassifier` computes."""
    settings = stored.description.get("model") or {}
    is_on_words = "words" in settings.get("design", {}).get("encoder", {})
    return is_on_words and stored.description.get(
        "light", settings["_target_"] == "firth.finetune.Classifier"
    )


def _inference_mode() -> AbstractContextManager[object]:
    import torch

    return torch.inference_mode()


def _spans(text: str, words: list[str]) -> list[tuple[int, int]]:
    """Return where each word starts and ends in the text that it was cut from."""
    spans, end = [], len(text) - len(text.lstrip())
    for word in words:
        start = text.index(word, end)
        spans.append((start, end := start + len(word)))
    return spans
