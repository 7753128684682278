"""Predictors that read a long text in overlapping windows, for models that cannot slide a cache along it.

A token's window depends only on its position and the length of the text, and hides all the tokens that come later
in the order. The probabilities therefore follow the chain rule, and scoring agrees with drafting.

Shapes: B rows of T tokens, with N predictions in all; K cached tokens; width D; V ids.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from firth.inference.batching import padded, window_batches
from firth.inference.decoding.predictors import AnyOrder, Draft, NextToken, Predictor, Question, Unmasking
from firth.transformer import MPNet, Transformer
from firth.transformer.objectives.permutations import factorisation_order
from firth.transformer.text import Task, Text


def predictor_for(model: Transformer) -> Predictor:
    """Return the predictor that suits a model.

    A key-value cache cannot move along a text if positions are absolute. MPNet cannot use one either, because later
    targets do not attend to earlier mask tokens.
    """
    in_windows = model.backbone.traits.max_length is not None or isinstance(model, MPNet)
    if model.reads_queries:
        return InWindows(model) if in_windows else AnyOrder(model)
    if model.true_likelihood:
        return NextTokenInWindows(model) if in_windows else NextToken(model)
    return Unmasking(model)


class Window(NamedTuple):
    ids_T: np.ndarray
    previous_T: np.ndarray
    turn_T: np.ndarray  # see `Question.turns`
    read_T: np.ndarray  # whether this window's prediction of the token is used


class InWindows(Predictor):
    """A two-stream predictor, with one pass per window. Targets keep a quarter window of context on each side."""

    def starts(self, place_N: np.ndarray, length: int) -> np.ndarray:
        half = max(self.length // 2, 1)
        return (place_N // half * half - half // 2).clip(0, max(length - self.length, 0))

    def task(self, text: Text, turn_BT: np.ndarray, read_BT: np.ndarray) -> Task:
        key_BT = np.where(turn_BT > 0, turn_BT, np.arange(turn_BT.shape[1]))
        order_BT = factorisation_order(key_BT, turn_BT > 0, self.model.ordered_context)
        return Task(text.ids_BT, order_BT, turn_BT > 0)

    def score(self, questions: Sequence[Question]) -> list[np.ndarray]:
        results = [np.zeros(len(question.ids), np.float32) for question in questions]
        jobs = []
        for result, question in zip(results, questions, strict=True):
            ids, order, turn = question.ids, question.order, question.turns
            start_N = self.starts(order, len(ids))
            for start in np.unique(start_N):
                places = np.sort(order[start_N == start])
                jobs.append((result, places, self.cut(ids, turn, start, places)))
        for batch in window_batches(jobs, [len(window.ids_T) for *_, window in jobs]):
            ids_N = np.concatenate([window.ids_T[window.read_T] for *_, window in batch])
            hidden_ND = self.predict([window for *_, window in batch])
            log_prob_N1 = self.model.approximation.log_prob(hidden_ND, self.send(ids_N[:, None]))
            parts = log_prob_N1[:, 0].float().cpu().split([len(places) for _, places, _ in batch])
            for (result, places, _), part in zip(batch, parts, strict=True):
                result[places] = part.numpy()
        return [result[question.order] for result, question in zip(results, questions, strict=True)]

    def draft(self, questions: Sequence[Question]) -> Draft:
        return _WindowDraft(self, questions)

    def cut(self, ids: np.ndarray, turn: np.ndarray, start: int, places: np.ndarray) -> Window:
        place_T = np.arange(start, min(start + self.length, len(ids)))
        return Window(ids[place_T], ids[place_T - 1], turn[place_T], np.isin(place_T, places))

    def predict(self, windows: Sequence[Window]) -> Tensor:
        """Return the hidden vectors of the tokens that `read_T` selects, with the shape ND."""
        ids_BT, previous_BT, turn_BT, read_BT = map(padded, zip(*windows, strict=True))
        present_BT = padded([np.ones(len(window.ids_T), bool) for window in windows])
        text = Text(ids_BT, previous_BT, present_BT, present_BT, present_BT)
        task = self.task(text, turn_BT, read_BT)
        return self.model.encode(text, task)[0][self.send(np.flatnonzero(read_BT[task.target_BT]))]


class NextTokenInWindows(InWindows, NextToken):
    """The predictor of a causal model such as GPT-2. When a window is full, the next starts half a window later."""

    def starts(self, place_N: np.ndarray, length: int) -> np.ndarray:
        half = max(self.length // 2, 1)
        return 1 + ((place_N - 1 - self.length) // half + 1).clip(0) * half

    def task(self, text: Text, turn_BT: np.ndarray, read_BT: np.ndarray) -> Task:
        return self.model.make_gap_task(text, read_BT, np.random.default_rng(0))

    def draft(self, questions: Sequence[Question]) -> Draft:
        return _ContinuedDraft(self, questions)


class _WindowDraft(Draft):
    def __init__(self, predictor: InWindows, questions: Sequence[Question]) -> None:
        self.predictor, self.chosen = predictor, 0
        self.rows = [(question.ids.copy(), question.order, question.turns) for question in questions]

    def log_probs(self) -> Tensor:
        windows = []
        for ids, order, turn in self.rows:
            place_1 = order[self.chosen : self.chosen + 1]
            start = self.predictor.starts(place_1, len(ids))[0]
            windows.append(self.predictor.cut(ids, turn, start, place_1))
        return self.predictor.model.approximation.log_probs(self.hidden(windows))

    def hidden(self, windows: list[Window]) -> Tensor:
        return self.predictor.predict(windows)

    def choose(self, ids_B: Tensor, row_B: Tensor | None = None) -> None:
        if row_B is not None:
            self.rows = [(self.rows[row][0].copy(), *self.rows[row][1:]) for row in row_B.tolist()]
        for (ids, order, _), token in zip(self.rows, ids_B.tolist(), strict=True):
            ids[order[self.chosen]] = token
        self.chosen += 1


class _ContinuedDraft(_WindowDraft):
    """A draft that uses the `transformers` cache, and refills it whenever a row moves to its next window."""

    cache: Any = None
    length_B = np.empty(0, int)

    def hidden(self, windows: list[Window]) -> Tensor:
        backbone: Any = self.predictor.model.backbone  # any backbone that has `attend` and `new_cache`
        send = self.predictor.send
        rows = [window.previous_T[: window.read_T.argmax() + 1] for window in windows]
        length_B = np.array([len(row) for row in rows])
        position_BK = np.arange(-length_B.max(), 0) + length_B[:, None]  # padding is on the left, below 0
        fresh = not np.array_equal(length_B, self.length_B + 1)
        if fresh:
            self.cache = backbone.new_cache()
        self.length_B, new = length_B, slice(None) if fresh else slice(-1, None)
        ids_BK = padded([row[::-1] for row in rows])[:, ::-1]
        key_B1K, own_BT1 = position_BK[:, None], position_BK[:, new, None]
        seen_BTK = (key_B1K <= own_BT1) & ((key_B1K >= 0) | (own_BT1 < 0))
        inputs = map(send, (ids_BK[:, new].copy(), position_BK[:, new].clip(0), seen_BTK))
        return backbone.readout(backbone.attend(*inputs, cache=self.cache)[:, -1])

    def choose(self, ids_B: Tensor, row_B: Tensor | None = None) -> None:
        super().choose(ids_B, row_B)
        if row_B is not None:
            self.length_B = np.empty(0, int)
