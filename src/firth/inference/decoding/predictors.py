"""Predictors, with which each kind of Transformer predicts some tokens of a text from the others.

A predictor either scores many given tokens at once by the chain rule, or starts a `Draft` to choose them in turn.
Shapes: B rows of T tokens; width D; V ids.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from firth.transformer import Transformer
from firth.transformer.backbones.base import PADDING, Queries, Tokens
from firth.transformer.backbones.cache import DERIVED, Cache, cache_factory

log = logging.getLogger(__name__)


class Question(NamedTuple):
    """A request to predict the tokens at the positions in `order`, one after another, given the rest of `ids`."""

    ids: np.ndarray
    order: np.ndarray

    @property
    def given(self) -> np.ndarray:
        return np.flatnonzero(self.turns == 0)

    @property
    def turns(self) -> np.ndarray:
        """The step at which each token is predicted, from 1, or 0 for a given token."""
        turn = np.zeros(len(self.ids), int)
        turn[self.order] = 1 + np.arange(len(self.order))
        return turn


class Draft(ABC):
    """Rows whose missing tokens are being chosen, in the order of their question."""

    @abstractmethod
    def log_probs(self) -> Tensor:
        """Return the log-probabilities of the next missing token, with the shape BV."""

    @abstractmethod
    def choose(self, ids_B: Tensor, row_B: Tensor | None = None) -> None:
        """Fill in the next missing token. `row_B` first selects the rows that continue, and may repeat a row."""


class Predictor(ABC):
    """The base class of predictors. It caches nothing from the weights, so they may change between calls."""

    ordered_content = False  # whether `content` reads from left to right

    def __init__(self, model: Transformer) -> None:
        self.model, self.length, backbone = model, model.max_context, model.backbone
        self._decoder: Callable[[int, int], Callable[[int], Cache]] = partial(cache_factory, backbone)
        if backbone.traits.key_value_cache and not self._cache_agrees():
            log.warning("The cache does not give this backbone's results, so decoding goes without it")
            self._decoder = lambda behind, ahead: partial(Cache, backbone, behind, ahead)

    def new_cache(self, rows: int, longest: int) -> Cache:
        """Return an empty cache whose attention reaches as far as it did in training."""
        behind, ahead = self.length + self.model.mem_len - 1, self.length - 1
        return self._decoder(min(behind, longest), min(ahead, longest))(rows)

    @torch.no_grad()
    def _cache_agrees(self) -> bool:
        """Test the cache, which fails if a layer mixes tokens outside attention or attends more than once."""
        backbone = self.model.backbone
        place_1T = torch.arange(6, device=self.model.device)[None]
        tokens = Tokens(place_1T % backbone.embedding.num_embeddings, place_1T, position_BT=place_1T)
        cache = self._decoder(5, 5)(1)
        try:
            parts = [cache.extend(tokens.columns(part)) for part in (slice(3), slice(3, 4), slice(4, 6))]
        except RuntimeError:  # the number of keys differs from the number of tokens
            return False
        whole = backbone(Tokens(tokens.ids_BT, place_1T))[0]
        tolerance = max(1e-3, 8 * torch.finfo(whole.dtype).eps)
        return bool((torch.cat(parts, 1) - whole).norm() <= tolerance * whole.norm())

    @abstractmethod
    def score(self, questions: Sequence[Question]) -> list[np.ndarray]:
        """Return the log-probabilities of each question's missing tokens, in the question's order."""

    @abstractmethod
    def draft(self, questions: Sequence[Question]) -> Draft:
        """Start a draft with one row per question. The questions must have equally many missing tokens."""

    def content(self, texts: Sequence[np.ndarray]) -> Iterator[Tensor]:
        """Yield the last layer's content stream (BTD) for each successive window of the texts."""
        tokens = self.pack([(ids, np.arange(len(ids))) for ids in texts], self.ordered_content)
        cache = self.new_cache(len(texts), longest := tokens.ids_BT.shape[1])
        for start in range(0, longest, self.length):
            cache.forget(start, start + self.length)
            yield cache.extend(self.window(tokens, start))

    def window(self, tokens: Tokens, start: int) -> Tokens:
        return tokens.columns(slice(max(start, 0), start + self.length))

    def pack(
        self, rows: Sequence[tuple[np.ndarray, np.ndarray]], ordered: bool, left: bool = False
    ) -> Tokens:
        """Batch rows of (ids, positions to feed). The padding goes on the right, unless `left` is true."""
        longest = max(len(positions) for _, positions in rows)
        packed = np.zeros((3, len(rows), longest), np.int64)
        packed[2] = PADDING
        for row, (ids, positions) in enumerate(rows):
            columns = np.arange(len(positions)) + (longest - len(positions) if left else 0)
            packed[:, row, columns] = ids[positions], positions, np.where(ordered, columns, 0)
        ids_BT, position_BT, order_BT = self.send(packed)
        return Tokens(ids_BT, order_BT, position_BT=position_BT)

    def given(self, questions: Sequence[Question], ordered: bool, spare: int = 0) -> tuple[Cache, Tokens]:
        """Feed all but the last `spare` given tokens into a cache, and return it with those spare tokens."""
        tokens = self.pack([(question.ids, question.given) for question in questions], ordered, left=True)
        cache = self.new_cache(len(questions), max(len(question.ids) for question in questions))
        end = tokens.ids_BT.shape[1] - spare
        # Counting from the end gives a row the same windows in any batch.
        for start in reversed(range(end - self.length, -self.length, -self.length)):
            cache.extend(self.window(tokens, start), read=False)
        return cache, tokens.columns(slice(end, None))

    def send(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.model.device)

    def log_prob(self, hidden_BTD: Tensor, ids_BT: Tensor) -> Tensor:
        hidden_ND = self.model.backbone.readout(hidden_BTD.flatten(0, 1))
        return self.model.approximation.log_prob(hidden_ND, ids_BT.reshape(-1, 1)).view(ids_BT.shape)

    def log_probs(self, hidden_BD: Tensor) -> Tensor:
        return self.model.approximation.log_probs(self.model.backbone.readout(hidden_BD))


class AnyOrder(Predictor):
    """The predictor of XLNet. A query at each missing position sees the given tokens and the earlier choices."""

    def score(self, questions: Sequence[Question]) -> list[np.ndarray]:
        cache, _ = self.given(questions, self.model.ordered_context)
        tokens, parts = self.pack(questions, ordered=True), []
        for start in range(0, tokens.ids_BT.shape[1], self.length):
            rest, padding = _positions(tokens)[:, start:], tokens.order_BT[:, start:] == PADDING
            cache.forget(rest.masked_fill(padding, PADDING).amin(1, True), rest.amax(1, True))
            window = self.window(tokens, start)
            hidden_BTD = cache.extend(window, Queries(_positions(window), window.order_BT))
            parts.append(self.log_prob(hidden_BTD, window.ids_BT))
        return [row[: len(question.order)] for row, question in _with_rows(questions, parts)]

    def draft(self, questions: Sequence[Question]) -> Draft:
        return _CachedDraft(self, *self.given(questions, self.model.ordered_context), questions)


class NextToken(Predictor):
    """The predictor of a causal model, in which each token predicts the next. Missing tokens must end the text."""

    ordered_content = True

    def score(self, questions: Sequence[Question]) -> list[np.ndarray]:
        following = self.pack([(q.ids, np.arange(1, len(q.ids))) for q in questions], ordered=True).ids_BT
        windows = self.content([question.ids[:-1] for question in questions])
        parts = list(map(self.log_prob, windows, following.split(self.length, 1)))
        return [row[question.order - 1] for row, question in _with_rows(questions, parts)]

    def draft(self, questions: Sequence[Question]) -> Draft:
        return _CachedDraft(self, *self.given(questions, ordered=True, spare=1), questions)


class Unmasking(Predictor):
    """The predictor of a masked model. Each token takes one forward pass, with the later targets still masked."""

    def score(self, questions: Sequence[Question]) -> list[np.ndarray]:
        return [self._each(question, alone=False) for question in questions]

    def pseudo_score(self, questions: Sequence[Question]) -> list[np.ndarray]:
        """Return each token's log-probability given all the others. These do not factorise any distribution."""
        return [self._each(question, alone=True) for question in questions]

    def draft(self, questions: Sequence[Question]) -> Draft:
        return _MaskedDraft(self, questions)

    def around(self, place: int, length: int) -> slice:
        start = max(0, min(place - self.length // 2, length - self.length))
        return slice(start, start + self.length)

    def hidden(self, ids_BT: Tensor, place_BP: Tensor) -> Tensor:
        if frame := self.model.vocabulary.frame:
            ids_BT = F.pad(F.pad(ids_BT, (1, 0), value=frame[0]), (0, 1), value=frame[1])
            place_BP = place_BP + 1
        return self.model.backbone(Tokens(ids_BT, torch.zeros_like(ids_BT)), place_BP)[0]

    def _each(self, question: Question, alone: bool) -> np.ndarray:
        ids, order, turn = question.ids, question.order, question.turns
        parts, at_once = [np.empty(0, np.float32)], max(1, 2048 // min(self.length, len(ids) or 1))
        for places in (order[first : first + at_once] for first in range(0, len(order), at_once)):
            start_B = np.array([self.around(place, len(ids)).start for place in places])
            seen_BT = start_B[:, None] + np.arange(min(self.length, len(ids)))
            masked_BT = (np.equal if alone else np.greater_equal)(turn[seen_BT], turn[places, None])
            ids_BT = self.send(np.where(masked_BT, self.model.vocabulary.mask, ids[seen_BT]))
            hidden_B1D = self.hidden(ids_BT, self.send(places - start_B)[:, None])
            parts.append(self.log_prob(hidden_B1D, self.send(ids[places, None]))[:, 0].float().cpu().numpy())
        return np.concatenate(parts)


class _CachedDraft(Draft):
    """A draft in which one forward pass both feeds the latest token to the cache and predicts the next."""

    def __init__(
        self, predictor: Predictor, cache: Cache, unfed: Tokens, questions: Sequence[Question]
    ) -> None:
        self.predictor, self.model = predictor, predictor.model
        self.cache, self.unfed, self.chosen = cache, unfed, 0
        self.place_BP = predictor.send(np.stack([question.order for question in questions]))
        self.derived: dict[Tensor, object] = {}

    def log_probs(self) -> Tensor:
        if self.chosen % 64 == 63:
            coming_BP = torch.cat([_positions(self.unfed), self.place_BP], 1)
            self.cache.forget(coming_BP.amin(1, True), coming_BP.amax(1, True))
        place_B1 = self.place_BP[:, :1]
        queries = Queries(place_B1, torch.full_like(place_B1, PADDING)) if self.model.reads_queries else None
        earlier = DERIVED.set(self.derived)
        try:
            return self.predictor.log_probs(self.cache.extend(self.unfed, queries)[:, -1])
        finally:
            DERIVED.reset(earlier)

    def choose(self, ids_B: Tensor, row_B: Tensor | None = None) -> None:
        if row_B is not None:
            self.cache.select(row_B)
            self.place_BP = self.place_BP[row_B]
        ids_B1 = ids_B[:, None]
        self.unfed = Tokens(ids_B1, torch.zeros_like(ids_B1), position_BT=self.place_BP[:, :1])
        self.place_BP, self.chosen = self.place_BP[:, 1:], self.chosen + 1


class _MaskedDraft(Draft):
    """A masked model's draft. All its rows must have the same missing positions."""

    def __init__(self, predictor: Unmasking, questions: Sequence[Question]) -> None:
        self.predictor, self.places = predictor, questions[0].order.tolist()
        self.ids_BT = predictor.send(np.stack([question.ids for question in questions]))
        self.ids_BT[:, self.places] = predictor.model.vocabulary.mask

    def log_probs(self) -> Tensor:
        window = self.predictor.around(self.places[0], self.ids_BT.shape[1])
        place_B1 = torch.full_like(self.ids_BT[:, :1], self.places[0] - window.start)
        return self.predictor.log_probs(self.predictor.hidden(self.ids_BT[:, window], place_B1)[:, 0])

    def choose(self, ids_B: Tensor, row_B: Tensor | None = None) -> None:
        self.ids_BT = self.ids_BT if row_B is None else self.ids_BT[row_B]
        self.ids_BT[:, self.places.pop(0)] = ids_B


def _positions(tokens: Tokens) -> Tensor:
    assert tokens.position_BT is not None
    return tokens.position_BT


def _with_rows(questions: Sequence[Question], parts: list[Tensor]) -> Iterator[tuple[np.ndarray, Question]]:
    rows = torch.cat(parts, 1).float().cpu().numpy() if parts else np.empty((len(questions), 0))
    return zip(rows, questions, strict=True)
