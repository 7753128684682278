"""Predictors that read a long text in overlapping windows, for models whose state cannot move along it.

Which window predicts a token depends only on its place and the text's length. In it, every token that is still to
come in the order is hidden. So the probabilities follow the chain rule, and scoring agrees with drafting.

Shapes: B rows of T tokens, with N predictions in all; K cached tokens; width D; V ids.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from firth.inference.decoding.predictors import AnyOrder, Draft, NextToken, Predictor, Question, Unmasking
from firth.transformer import MPNet, Transformer
from firth.transformer.framing import framed
from firth.transformer.objectives.permutations import factorisation_order
from firth.transformer.text import Columns, Task, Text

_TOKENS_AT_ONCE = 4096


def predictor_for(model: Transformer) -> Predictor:
    """Return the way in which `score`, `fill`, `generate` and `embed` use a model.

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
    turn_T: np.ndarray  # in which a token is predicted, from 1; 0 if it is given
    read_T: np.ndarray  # whether this window's prediction of it counts


class InWindows(Predictor):
    """Two streams, with one pass for a window. A token has a quarter of a window on each side, if the text does."""

    def starts(self, place_N: np.ndarray, length: int) -> np.ndarray:
        half = max(self.length // 2, 1)
        return (place_N // half * half - half // 2).clip(0, max(length - self.length, 0))

    def task(self, text: Text, turn_BT: np.ndarray, read_BT: np.ndarray) -> Task:
        key_BT = np.where(turn_BT > 0, turn_BT, np.arange(turn_BT.shape[1]))
        return Task(
            text.ids_BT, factorisation_order(key_BT, turn_BT > 0, self.model.ordered_context), turn_BT > 0
        )

    def score(self, questions: Sequence[Question]) -> list[np.ndarray]:
        results = [np.zeros(len(question.ids), np.float32) for question in questions]
        jobs = []
        for result, (ids, order) in zip(results, questions, strict=True):
            turn, start_N = _turns(len(ids), order), self.starts(order, len(ids))
            for start in np.unique(start_N):
                places = np.sort(order[start_N == start])
                jobs.append((result, places, self.cut(ids, turn, start, places)))
        at_once = max(1, _TOKENS_AT_ONCE // max((len(window.ids_T) for *_, window in jobs), default=1))
        for batch in (jobs[first : first + at_once] for first in range(0, len(jobs), at_once)):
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
        """The vectors of the tokens that are read, as ND."""
        ids_BT, previous_BT, turn_BT, read_BT = map(padded, zip(*windows, strict=True))
        present_BT = padded([np.ones(len(window.ids_T), bool) for window in windows])
        text = Text(ids_BT, previous_BT, present_BT, present_BT, present_BT)
        task = self.task(text, turn_BT, read_BT)
        return self.model.encode(text, task)[0][self.send(np.flatnonzero(read_BT[task.target_BT]))]

    def send(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.model.device)


class NextTokenInWindows(InWindows, NextToken):
    """GPT-2. When a window is full, the next one starts half a window on."""

    def starts(self, place_N: np.ndarray, length: int) -> np.ndarray:
        return 1 + _causal_starts(place_N - 1, self.length)

    def task(self, text: Text, turn_BT: np.ndarray, read_BT: np.ndarray) -> Task:
        return self.model.make_gap_task(text, read_BT, np.random.default_rng(0))

    def draft(self, questions: Sequence[Question]) -> Draft:
        return _ContinuedDraft(self, questions)


class _WindowDraft(Draft):
    def __init__(self, predictor: InWindows, questions: Sequence[Question]) -> None:
        self.predictor, self.chosen = predictor, 0
        self.rows = [(ids.copy(), order, _turns(len(ids), order)) for ids, order in questions]

    def log_probs(self) -> Tensor:
        windows = []
        for ids, order, turn in self.rows:
            place_1 = order[self.chosen : self.chosen + 1]
            windows.append(
                self.predictor.cut(ids, turn, self.predictor.starts(place_1, len(ids))[0], place_1)
            )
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
    """With the library's cache, which is filled anew whenever a row moves on to its next window."""

    cache: Any = None
    length_B = np.empty(0, int)

    def hidden(self, windows: list[Window]) -> Tensor:
        backbone: Any = self.predictor.model.backbone  # one with `attend` and `new_cache`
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


def vectors_in_windows(
    model: Transformer, texts: Sequence[np.ndarray]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each text, the last layer's vector for each token, and for each token of the frames of its windows."""
    jobs = [
        (number, ids[start : start + model.max_context])
        for number, ids in enumerate(texts)
        for start in range(0, len(ids), model.max_context)
    ]
    edge, nothing_0D = len(model.vocabulary.frame) // 2, np.empty((0, model.dim), np.float32)
    own, frames = [[nothing_0D] for _ in texts], [[nothing_0D] for _ in texts]
    at_once = max(1, _TOKENS_AT_ONCE // max((len(ids) for _, ids in jobs), default=1))
    for batch in (jobs[first : first + at_once] for first in range(0, len(jobs), at_once)):
        ids_BT, present_BT = padded([ids for _, ids in batch]), padded([ids >= 0 for _, ids in batch])
        order_BT = np.broadcast_to(np.arange(ids_BT.shape[1]) * model.backbone.traits.causal, ids_BT.shape)
        text, task = framed(
            Text.of(ids_BT, present_BT), Task(ids_BT, order_BT, ids_BT < 0), model.frame, False
        )
        tokens = model.tokens(Columns.of(text, task.input_BT, task.order_BT))
        for (number, ids), hidden_TD in zip(
            batch, model.backbone(tokens)[0].float().cpu().numpy(), strict=True
        ):
            own[number].append(hidden_TD[edge : edge + len(ids)])
            frames[number].append(hidden_TD[[0, len(ids) + 1][: 2 * edge]])
    return [(np.concatenate(a), np.concatenate(b)) for a, b in zip(own, frames, strict=True)]


def padded(rows: Sequence[np.ndarray]) -> np.ndarray:
    """On the right, with zeros."""
    result_BT = np.zeros((len(rows), max(map(len, rows))), rows[0].dtype)
    for row, values in zip(result_BT, rows, strict=True):
        row[: len(values)] = values
    return result_BT


def _turns(length: int, order: np.ndarray) -> np.ndarray:
    turn = np.zeros(length, int)
    turn[order] = 1 + np.arange(len(order))
    return turn


def _causal_starts(position_N: np.ndarray, length: int) -> np.ndarray:
    half = max(length // 2, 1)
    return ((position_N - length) // half + 1).clip(0) * half
