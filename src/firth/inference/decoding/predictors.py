"""How each kind of Transformer predicts some tokens of a text from the others, by the chain rule.

A predictor either scores given tokens, many at once, or starts a `Draft` that takes them one at a time.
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
from firth.transformer.backbones.cache import Cache, cache_factory

log = logging.getLogger(__name__)


class Question(NamedTuple):
    """Predict the tokens at the places in `order`, one after another. The rest of `ids` is given."""

    ids: np.ndarray
    order: np.ndarray

    @property
    def given(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.ids)), self.order)


class Draft(ABC):
    """Rows whose missing tokens are being chosen, in the order of their question."""

    @abstractmethod
    def log_probs(self) -> Tensor:
        """Of the next missing token, as BV."""

    @abstractmethod
    def choose(self, ids_B: Tensor, row_B: Tensor | None = None) -> None:
        """Fill it in. With `row_B`, those rows go on, each as often as it is named."""


class Predictor(ABC):
    """It keeps nothing that it has computed from the weights, so these may change between its uses."""

    ordered_content = False
    """Whether `content` reads from left to right."""

    def __init__(self, model: Transformer) -> None:
        self.model, self.length, backbone = model, model.max_context, model.backbone
        self._decoder: Callable[[int, int], Callable[[int], Cache]] = partial(cache_factory, backbone)
        if backbone.traits.key_value_cache and not self._cache_agrees():
            log.warning(
                "The cache does not give this backbone's results, so decoding goes without: more slowly"
            )
            self._decoder = lambda behind, ahead: partial(Cache, backbone, behind, ahead)

    def new_cache(self, rows: int, longest: int) -> Cache:
        """Attention reaches as far as it did in training."""
        behind, ahead = self.length + self.model.mem_len - 1, self.length - 1
        return self._decoder(min(behind, longest), min(ahead, longest))(rows)

    @torch.no_grad()
    def _cache_agrees(self) -> bool:
        """It does not if a layer mixes tokens outside attention, or attends more than once."""
        backbone = self.model.backbone
        place_1T = torch.arange(6, device=self.model.device)[None]
        tokens = Tokens(place_1T % backbone.embedding.num_embeddings, place_1T, position_BT=place_1T)
        cache = self._decoder(5, 5)(1)
        try:
            parts = [cache.extend(tokens.columns(part)) for part in (slice(3), slice(3, 4), slice(4, 6))]
        except RuntimeError:  # the keys are not as many as the tokens
            return False
        whole = backbone(Tokens(tokens.ids_BT, place_1T))[0]
        tolerance = max(1e-3, 8 * torch.finfo(whole.dtype).eps)
        return bool((torch.cat(parts, 1) - whole).norm() <= tolerance * whole.norm())

    @abstractmethod
    def score(self, questions: Sequence[Question]) -> list[np.ndarray]:
        """For each, the log-probabilities of its tokens, in its order."""

    @abstractmethod
    def draft(self, questions: Sequence[Question]) -> Draft:
        """The questions must have equally many missing tokens."""

    def content(self, texts: Sequence[np.ndarray]) -> Iterator[Tensor]:
        """The last layer's content stream (BTD), for one window of the texts after another."""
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
        """From each row's ids and the positions to feed. The padding goes on the right, or the `left`."""
        longest = max(len(positions) for _, positions in rows)
        packed = np.zeros((3, len(rows), longest), np.int64)
        packed[2] = PADDING
        for row, (ids, positions) in enumerate(rows):
            columns = np.arange(len(positions)) + (longest - len(positions) if left else 0)
            packed[:, row, columns] = ids[positions], positions, columns * ordered
        ids_BT, position_BT, order_BT = torch.from_numpy(packed).to(self.model.device)
        return Tokens(ids_BT, order_BT, position_BT=position_BT)

    def given(self, questions: Sequence[Question], ordered: bool, spare: int = 0) -> tuple[Cache, Tokens]:
        """A cache of the given tokens but the last `spare`, and those. Each window sees the earlier ones."""
        tokens = self.pack([(question.ids, question.given) for question in questions], ordered, left=True)
        cache = self.new_cache(len(questions), max(len(question.ids) for question in questions))
        end = tokens.ids_BT.shape[1] - spare
        # Counting from the end gives a row the same windows in any batch.
        for start in reversed(range(end - self.length, -self.length, -self.length)):
            cache.extend(self.window(tokens, start), read=False)
        return cache, tokens.columns(slice(end, None))

    def log_prob(self, hidden_BTD: Tensor, ids_BT: Tensor) -> Tensor:
        hidden_ND = self.model.backbone.readout(hidden_BTD.flatten(0, 1))
        return self.model.approximation.log_prob(hidden_ND, ids_BT.reshape(-1, 1)).view(ids_BT.shape)

    def log_probs(self, hidden_BD: Tensor) -> Tensor:
        return self.model.approximation.log_probs(self.model.backbone.readout(hidden_BD))


class AnyOrder(Predictor):
    """XLNet: a query at each missing place sees the given tokens, and those chosen before it."""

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
    """A causal model: the content stream at one token predicts the next. Questions ask for the end of a text."""

    ordered_content = True

    def score(self, questions: Sequence[Question]) -> list[np.ndarray]:
        following = self.pack([(q.ids, np.arange(1, len(q.ids))) for q in questions], ordered=True).ids_BT
        windows = self.content([question.ids[:-1] for question in questions])
        parts = list(map(self.log_prob, windows, following.split(self.length, 1)))
        return [row[question.order - 1] for row, question in _with_rows(questions, parts)]

    def draft(self, questions: Sequence[Question]) -> Draft:
        return _CachedDraft(self, *self.given(questions, ordered=True, spare=1), questions)


class Unmasking(Predictor):
    """A masked model: every token takes a whole pass, with those after it in the order still masked."""

    def score(self, questions: Sequence[Question]) -> list[np.ndarray]:
        return [self._each(question, alone=False) for question in questions]

    def pseudo_score(self, questions: Sequence[Question]) -> list[np.ndarray]:
        """Each token given all the others. These are not the factors of any distribution."""
        return [self._each(question, alone=True) for question in questions]

    def draft(self, questions: Sequence[Question]) -> Draft:
        return _MaskedDraft(self, questions)

    def around(self, place: int, length: int) -> slice:
        start = max(0, min(place - self.length // 2, length - self.length))
        return slice(start, start + self.length)

    def hidden(self, ids_BT: Tensor, place_B: Tensor) -> Tensor:
        if frame := self.model.vocabulary.frame:
            ids_BT, place_B = (
                F.pad(F.pad(ids_BT, (1, 0), value=frame[0]), (0, 1), value=frame[1]),
                place_B + 1,
            )
        return self.model.backbone(Tokens(ids_BT, torch.zeros_like(ids_BT)), place_B[:, None])[0]

    def _each(self, question: Question, alone: bool) -> np.ndarray:
        ids, order = question
        turn = np.full(len(ids), -1)
        turn[order] = np.arange(len(order))
        parts, at_once = [np.empty(0, np.float32)], max(1, 2048 // min(self.length, len(ids) or 1))
        for places in (order[first : first + at_once] for first in range(0, len(order), at_once)):
            start_B = np.array([self.around(place, len(ids)).start for place in places])
            seen_BT = start_B[:, None] + np.arange(min(self.length, len(ids)))
            masked_BT = (np.equal if alone else np.greater_equal)(turn[seen_BT], turn[places, None])
            arrays = (
                np.where(masked_BT, self.model.vocabulary.mask, ids[seen_BT]),
                places - start_B,
                ids[places, None],
            )
            ids_BT, place_B, target_B1 = (torch.from_numpy(array).to(self.model.device) for array in arrays)
            parts.append(self.log_prob(self.hidden(ids_BT, place_B), target_B1)[:, 0].float().cpu().numpy())
        return np.concatenate(parts)


class _CachedDraft(Draft):
    """One pass both feeds the latest token and asks for the next."""

    def __init__(
        self, predictor: Predictor, cache: Cache, unfed: Tokens, questions: Sequence[Question]
    ) -> None:
        self.predictor, self.model = predictor, predictor.model
        self.cache, self.unfed, self.chosen = cache, unfed, 0
        self.place_BP = torch.from_numpy(np.stack([question.order for question in questions])).to(
            self.model.device
        )

    def log_probs(self) -> Tensor:
        if self.chosen % 64 == 63:
            coming_BP = torch.cat([_positions(self.unfed), self.place_BP], 1)
            self.cache.forget(coming_BP.amin(1, True), coming_BP.amax(1, True))
        place_B1 = self.place_BP[:, :1]
        queries = Queries(place_B1, torch.full_like(place_B1, PADDING)) if self.model.reads_queries else None
        return self.predictor.log_probs(self.cache.extend(self.unfed, queries)[:, -1])

    def choose(self, ids_B: Tensor, row_B: Tensor | None = None) -> None:
        if row_B is not None:
            self.cache.select(row_B)
            self.place_BP = self.place_BP[row_B]
        self.unfed = Tokens(
            ids_B[:, None], torch.zeros_like(ids_B)[:, None], position_BT=self.place_BP[:, :1]
        )
        self.place_BP, self.chosen = self.place_BP[:, 1:], self.chosen + 1


class _MaskedDraft(Draft):
    """Its rows all start from one question."""

    def __init__(self, predictor: Unmasking, questions: Sequence[Question]) -> None:
        self.predictor, self.places = predictor, questions[0].order.tolist()
        self.ids_BT = torch.from_numpy(np.stack([question.ids for question in questions])).to(
            predictor.model.device
        )
        self.ids_BT[:, self.places] = predictor.model.vocabulary.mask

    def log_probs(self) -> Tensor:
        window = self.predictor.around(self.places[0], self.ids_BT.shape[1])
        place_B = torch.full_like(self.ids_BT[:, 0], self.places[0] - window.start)
        return self.predictor.log_probs(self.predictor.hidden(self.ids_BT[:, window], place_B)[:, 0])

    def choose(self, ids_B: Tensor, row_B: Tensor | None = None) -> None:
        self.ids_BT = self.ids_BT if row_B is None else self.ids_BT[row_B]
        self.ids_BT[:, self.places.pop(0)] = ids_B


def _positions(tokens: Tokens) -> Tensor:
    assert tokens.position_BT is not None
    return tokens.position_BT


def _with_rows(questions: Sequence[Question], parts: list[Tensor]) -> Iterator[tuple[np.ndarray, Question]]:
    rows = torch.cat(parts, 1).float().cpu().numpy() if parts else np.empty((len(questions), 0))
    return zip(rows, questions, strict=True)
