"""A text with gaps, and the ways to fill it.

The model gives the probability of a filling, given how many tokens each gap has. Fillings of different lengths
are ranked by that, as if each length were equally likely.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from firth.core import random
from firth.core.errors import FirthError
from firth.transformer.generation.decoding import Sampler, ban_all_but, beam_search
from firth.transformer.generation.predictors import Predictor, Question
from firth.transformer.vocabulary import Vocabulary

_GAP = re.compile(r"\[BLANK(?::([^\]]*))?\]")
_MOST_LAYOUTS, _LONGEST_GAP, _ROWS_AT_ONCE = 1024, 4096, 64


class Filling(NamedTuple):
    text: str
    fills: list[str]  # one for each gap
    log_prob: float  # of them all together
    ids: list[list[int]]


class GappedText:
    """`[BLANK:2]` is two tokens, `[BLANK:1-3]` is one to three, and `[BLANK]` is as `tokens` says."""

    def __init__(self, text: str, tokens: str, vocabulary: Vocabulary) -> None:
        parts = _GAP.split(text)
        if len(parts) == 1:
            raise FirthError('The text has no gap. Mark one with [BLANK], as in "the [BLANK] of the union".')
        self.vocabulary, self.pieces = vocabulary, parts[::2]
        self.lengths = [_lengths(tokens if given is None else given) for given in parts[1::2]]
        # Where a token carries the space before it, that space belongs to the gap.
        self.spaced = [vocabulary.carries_spaces and piece.endswith(" ") for piece in self.pieces[:-1]]
        first, *rest = (
            p[: len(p) - spaced] for p, spaced in zip(self.pieces, [*self.spaced, 0], strict=True)
        )
        self.given = [
            [*vocabulary.start, *vocabulary.encode([first])[0]],
            *map(vocabulary.encode_after, rest),
        ]

    def search(self, predictor: Predictor, width: int) -> Iterator[Filling]:
        """The best fillings for each choice of lengths."""
        for lengths in _combinations(self.lengths, "choices of lengths"):
            draft = predictor.draft([self._question([[0] * length for length in lengths])])
            ids_BN, total_B = beam_search(draft, self._bans(lengths, predictor), width)
            yield from map(self._filling, ids_BN.tolist(), itertools.repeat(lengths), total_B.tolist())

    def sample(self, predictor: Predictor, sampler: Sampler, count: int, seed: int) -> list[Filling]:
        """Each draws its lengths uniformly, and then its tokens."""
        generators = [random.generator(seed, "fill", number) for number in range(count)]
        drawn = [tuple(int(draws.choice(options)) for options in self.lengths) for draws in generators]
        fillings: dict[int, Filling] = {}
        for lengths in Counter(drawn):
            numbers = [number for number in range(count) if drawn[number] == lengths]
            for rows in (numbers[at : at + _ROWS_AT_ONCE] for at in range(0, len(numbers), _ROWS_AT_ONCE)):
                draft = predictor.draft([self._question([[0] * length for length in lengths])])
                steps = sampler(draft, self._bans(lengths, predictor), [generators[row] for row in rows])
                ids_BN, log_prob_BN = (torch.stack(part, 1) for part in zip(*steps, strict=True))
                for row, ids, total in zip(rows, ids_BN.tolist(), log_prob_BN.sum(1).tolist(), strict=True):
                    fillings[row] = self._filling(ids, lengths, total)
        return [fillings[number] for number in range(count)]

    def rank(self, predictor: Predictor, candidates: Sequence[Sequence[str]]) -> Iterator[Filling]:
        """Every combination of a candidate for each gap. A gap takes the length of its candidate."""
        if len(candidates) != len(self.lengths):
            raise FirthError(
                f"The text has {len(self.lengths)} gap(s), and {len(candidates)} list(s) of candidates. "
                "Give one list for each gap."
            )
        options = [
            [(text, self._encode(gap, text)) for text in texts] for gap, texts in enumerate(candidates)
        ]
        combinations = list(_combinations(options, "combinations of candidates"))
        for start in range(0, len(combinations), _ROWS_AT_ONCE):
            batch = [
                tuple(zip(*chosen, strict=True)) for chosen in combinations[start : start + _ROWS_AT_ONCE]
            ]
            scores = predictor.score([self._question(ids) for _, ids in batch])
            for (fills, ids), log_probs in zip(batch, scores, strict=True):
                yield Filling(self._splice(fills), list(fills), float(log_probs.sum()), list(ids))

    def _encode(self, gap: int, text: str) -> list[int]:
        spelled = " " * self.spaced[gap] + text
        at_start = gap == 0 and not self.pieces[0]
        ids = self.vocabulary.encode([spelled])[0] if at_start else self.vocabulary.encode_after(spelled)
        if not text.strip() or not ids or self.vocabulary.unknown in ids:
            raise FirthError(
                f"The candidate {text!r} is empty, or outside the model's vocabulary. Leave it out."
            )
        return ids

    def _question(self, fills: Sequence[Sequence[int]]) -> Question:
        ids = list(self.given[0])
        order: list[int] = []
        for fill, given in zip(fills, self.given[1:], strict=True):
            order += range(len(ids), len(ids) + len(fill))
            ids += [*fill, *given]
        return Question(np.array(ids, np.int64), np.array(order))

    def _bans(self, lengths: Sequence[int], predictor: Predictor) -> list[Tensor]:
        """A gap holds ordinary tokens, and one that follows a space starts with a space."""
        allowed_V, device = self.vocabulary.writable_V, predictor.model.device
        plain_V = ban_all_but(allowed_V, device)
        spaced_V = ban_all_but(allowed_V & self.vocabulary.starts_with_space_V, device)
        gaps = zip(self.spaced, lengths, strict=True)
        return [spaced_V if spaced and not at else plain_V for spaced, length in gaps for at in range(length)]

    def _filling(self, flat: list[int], lengths: Sequence[int], log_prob: float) -> Filling:
        ids = [flat[end - n : end] for n, end in zip(lengths, itertools.accumulate(lengths), strict=True)]
        fills = [self.vocabulary.decode_after(fill) for fill in ids]
        fills = [
            f.removeprefix(" ") if s or not p else f
            for f, s, p in zip(fills, self.spaced, self.pieces, strict=False)
        ]
        return Filling(self._splice(fills), fills, log_prob, ids)

    def _splice(self, fills: Sequence[str]) -> str:
        return "".join(piece + fill for piece, fill in zip(self.pieces, [*fills, ""], strict=True))


def _lengths(text: str) -> range:
    found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text.strip())
    low, high = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not 1 <= low <= high <= _LONGEST_GAP:
        raise FirthError(
            f"{text!r} is not the length of a gap. Give 1 to {_LONGEST_GAP} tokens, as in 2 or 1-3."
        )
    return range(low, high + 1)


def _combinations(options: Sequence[Sequence[object]], name: str) -> "itertools.product[tuple]":  # type: ignore[type-arg]
    if not 1 <= (count := math.prod(map(len, options))) <= _MOST_LAYOUTS:
        raise FirthError(
            f"The gaps have {count:,} {name}, and Firth tries 1 to {_MOST_LAYOUTS:,}. Narrow them."
        )
    return itertools.product(*options)
