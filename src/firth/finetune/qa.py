"""Extractive question answering (Devlin et al. 2019): the span of a context that answers a question.

A long context is read in overlapping windows, each with the question. A window that lacks the answer is trained to
point at its classification token. The answer is the best span of any window.

Shapes: W windows of T tokens.
"""

from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from firth.core import checks
from firth.core.errors import FirthError
from firth.evaluation.answers import match_and_f1
from firth.finetune.data import Labelled
from firth.finetune.encoders import Texts
from firth.finetune.examples import Answer, Example
from firth.finetune.heads.base import Head
from firth.finetune.heads.spans import SpansHead
from firth.finetune.layout import Row, even_parts
from firth.finetune.module import FineTuned
from firth.finetune.predictions import Span
from firth.finetune.trained import QuestionAnswerer
from firth.inference.batching import batched
from firth.training.records import Sums

_WINDOWS_AT_ONCE = 32


class Window(NamedTuple):
    row: Row
    offsets: list[tuple[int, int]]  # the character span of each context token in the window
    nowhere: int  # the index of the token to point at when the window lacks the answer

    def target(self, answers: Sequence[Answer]) -> tuple[int, int]:
        """Return the indices of the first and the last token of the first answer."""
        for start, text in answers[:1]:
            end = start + len(text)
            inside = [at for at, (first, last) in enumerate(self.offsets) if first < end and last > start]
            if inside and self.offsets[0][0] <= start and end <= self.offsets[-1][1]:
                return self.row.starts[1] + inside[0], self.row.starts[1] + inside[-1]
        return self.nowhere, self.nowhere


class QA(FineTuned):
    """A model that finds the span of a context that answers a question.

    Args:
        init_from, **settings: The pretrained model and the other arguments of `FineTuned`.
        stride: The number of tokens that neighbouring windows share, up to half a window.
        max_answer_len: The largest number of tokens in an answer.
    """

    kind = "qa"
    task = "answers"
    default_max_len = 384

    def __init__(
        self,
        init_from: str | Path | None = None,
        *,
        stride: int = 128,
        max_answer_len: int = 30,
        **settings: Any,
    ) -> None:
        super().__init__(init_from, **settings)
        self.stride = checks.integer("model.stride", stride, low=0)
        self.max_answer_len = checks.integer("model.max_answer_len", max_answer_len)
        self.may_abstain = False

    def trained(self) -> QuestionAnswerer:
        return QuestionAnswerer(self)

    def plan(self, files: Labelled) -> dict[str, Any]:
        if self.backbone is None:
            raise FirthError(
                "Word vectors do not see a question and its context together. Start from a Transformer."
            )
        return {"pairs": True, "unanswerable": not all(example.label for example in files.store.train)}

    def make_head(self, counts_C: np.ndarray) -> Head:
        self.may_abstain = bool(self.design["unanswerable"])
        return SpansHead(self.encoder.word_width, self.max_len)

    def task_summary(self) -> str:
        return "answers or none" if self.may_abstain else "answers"

    def windows(self, rows: Texts) -> list[list[Window]]:
        """Return the windows of each question. Each part of a very long question is read with the whole context."""
        assert self.tokenizer is not None
        layout, vocabulary = self.encoder.layout(self.tokenizer), self.encoder.vocabulary(self.tokenizer)
        room, found = self.encoder.max_len - layout.specials(2), []
        questions = self.tokenizer.encode([question for question, _ in rows])
        contexts = self.tokenizer.encode_with_offsets([context for _, context in rows])
        for question, (ids, offsets) in zip(questions, contexts, strict=True):
            parts = [question]
            if len(question) > room // 2 and len(question) + len(ids) > room:
                parts = [question[: room // 2]] if self.truncate else even_parts(question, room // 2)
            own = []
            for part in parts:
                size = max(room - len(part), 1)
                overlap = min(self.stride, size // 2)
                for start in range(0, max(len(ids) - overlap, 1), size - overlap):
                    row = layout.row(part, ids[start : start + size])
                    nowhere = len(row.ids) - 1 if layout.pair[-1][0] == vocabulary.cls else 0
                    own.append(Window(row, offsets[start : start + size], nowhere))
            found.append(own)
        return found

    def forward(self, windows: Sequence[Window]) -> Tensor:
        """Return the start and end logits of each token, with the shape (W, T, 2)."""
        width, parts = max(len(window.row.ids) for window in windows), []
        for rows in batched([window.row for window in windows], _WINDOWS_AT_ONCE):
            score_WT2 = self.head(*self.encoder.states(rows))
            parts.append(F.pad(score_WT2, (0, 0, 0, width - score_WT2.shape[1]), value=-torch.inf))
        return torch.cat(parts)

    def predictions(self, batch: Sequence[Example]) -> int:
        return sum(map(len, self.windows([example.texts for example in batch])))

    def loss_of(self, batch: Sequence[Example]) -> Tensor:
        each = self.windows([example.texts for example in batch])
        return self.head.loss(self([window for own in each for window in own]), _targets(each, batch))

    def evaluate(self, batch: list[Example]) -> Sums:
        each = self.windows(texts := [example.texts for example in batch])
        score_WT2 = self([window for own in each for window in own])
        spans = zip(self.best_spans(texts, each, score_WT2, self.may_abstain), batch, strict=True)
        match, f1 = np.sum([match_and_f1(span.answer, [a.text for a in row.label]) for span, row in spans], 0)
        # A question whose references are all outside its context has no span to take the likelihood of.
        has_target = [not row.label or row.label[0].start >= 0 for row in batch]
        located = np.repeat(has_target, list(map(len, each))).tolist()
        targets = list(compress(_targets(each, batch), located))
        sums = self.head.evaluate(score_WT2[torch.tensor(located)], targets, count=True)
        return sums | {"exact_match": (float(match), len(batch)), "f1": (float(f1), len(batch))}

    def best_spans(
        self, rows: Texts, each: list[list[Window]], score_WT2: Tensor, may_abstain: bool
    ) -> Iterator[Span]:
        """Yield each question's best span, or an empty one if every window may abstain with a higher score."""
        scores = iter(score_WT2.cpu())
        for (_, context), windows in zip(rows, each, strict=True):
            spans, refusals = [], []
            for window, score_T2 in zip(windows, scores, strict=False):
                total, first = float(score_T2.logsumexp(0).sum()), window.row.starts[1]
                nothing = float(score_T2[window.nowhere].sum())
                refusals.append((nothing, Span("", float(np.exp(nothing - total)), 0, 0)))
                if window.offsets:
                    start_T, end_T = score_T2[first : first + len(window.offsets)].T
                    allowed_TT = torch.ones(len(end_T), len(end_T)).triu().tril(self.max_answer_len - 1) > 0
                    score_TT = (start_T[:, None] + end_T).masked_fill(~allowed_TT, -torch.inf)
                    score, (a, b) = float(score_TT.max()), divmod(int(score_TT.argmax()), len(end_T))
                    text = context[window.offsets[a][0] : window.offsets[b][1]]
                    start, text = window.offsets[b][1] - len(text.lstrip()), text.strip()
                    spans.append((score, Span(text, float(np.exp(score - total)), start, start + len(text))))
            yield max([*spans, min(refusals)] if may_abstain or not spans else spans)[1]


def _targets(each: list[list[Window]], batch: Sequence[Example]) -> list[tuple[int, int]]:
    return [window.target(example.label) for own, example in zip(each, batch, strict=True) for window in own]
