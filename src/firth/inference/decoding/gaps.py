"""Fills the gaps in a text, by beam search, by sampling or by ranking candidates.

The model gives the probability of a filling, conditional on the number of tokens in each gap. Fillings of
different lengths are ranked by that probability, as if every length were equally likely.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import regex
import torch
from numpy.random import Generator

from firth.core import random
from firth.core.errors import FirthError
from firth.inference.batching import batched
from firth.inference.decoding.diffusion import diffuse
from firth.inference.decoding.predictors import Predictor, Question, Unmasking
from firth.inference.decoding.rules import Rule, Rules
from firth.inference.decoding.search import Sampler, beam_search
from firth.transformer.vocabulary import Vocabulary

_GAP = re.compile(r"\[(BLANK|WORD)(?::([^\]]*))?\]")
_WORD = regex.compile(r"\w+(?:['\u2019-]\w+)*")
_MOST_LAYOUTS, _LONGEST_GAP, _ROWS_AT_ONCE, _MOST_DRAWS = 1024, 4096, 64, 1000
_LONG_WORD = 20  # characters


class Filling(NamedTuple):
    text: str  # the whole text, with its gaps filled
    fills: list[str]  # the text of each gap
    log_prob: float  # the joint log-probability of the fills
    ids: list[list[int]]


class GappedText:
    """A text with gaps. `[BLANK:2]` is two tokens, `[BLANK:1-3]` is one to three, and `[BLANK]` has `tokens`.

    `[WORD]` is one whole word of up to `longest_word` tokens, unless it states a range, as in `[WORD:1-12]`.
    """

    def __init__(self, text: str, tokens: str, rules: Rules, longest_word: int = 1) -> None:
        self.rules, self.vocabulary = rules, (vocabulary := rules.vocabulary)
        self.pieces, kinds, given_lengths = split_at_gaps(text, vocabulary)
        if not kinds:
            raise FirthError(
                'The text has no gap. Mark one with [WORD] or [BLANK], as in "the [WORD] of the union".'
            )
        self.is_word = [kind == "WORD" for kind in kinds]
        self.lengths = [
            _lengths((f"1-{longest_word}" if word else tokens) if given is None else given)
            for word, given in zip(self.is_word, given_lengths, strict=True)
        ]
        # Where a token carries the space before it, that space belongs to the gap.
        self.spaced = [vocabulary.carries_spaces and piece.endswith(" ") for piece in self.pieces[:-1]]
        ends = zip(self.pieces, [*self.spaced, False], strict=True)
        first, *rest = (piece[:-1] if spaced else piece for piece, spaced in ends)
        self.given = [[*vocabulary.start, *vocabulary.encode([first])[0]]]
        self.given += map(vocabulary.encode_after, rest)

    def search(self, predictor: Predictor, width: int) -> Iterator[Filling]:
        """Yield the best fillings for each combination of gap lengths."""
        for lengths in _combinations(self.lengths, "choices of lengths"):
            draft = predictor.draft([self._question([[0] * length for length in lengths])])
            ids_BN, total_B = beam_search(draft, self._rules(lengths, words=True), width)
            found = map(self._filling, ids_BN.tolist(), itertools.repeat(lengths), total_B.tolist())
            yield from filter(self._is_valid, found)

    def sample(
        self, predictor: Predictor, sampler: Sampler, count: int, seed: int, steps: int | None = None
    ) -> list[Filling]:
        """Draw `count` fillings: uniform lengths first, then tokens. An invalid filling is drawn again."""
        waiting = {number: random.generator(seed, "fill", number) for number in range(count)}
        fillings: dict[int, Filling] = {}
        for _ in range(_MOST_DRAWS):
            if steps and isinstance(predictor, Unmasking):
                drawn = self._diffuse(predictor, sampler, waiting, steps)
            else:
                drawn = self._draw(predictor, sampler, waiting)
            fillings |= {number: filling for number, filling in drawn if self._is_valid(filling)}
            if not (waiting := {number: own for number, own in waiting.items() if number not in fillings}):
                return [fillings[number] for number in range(count)]
        raise FirthError(
            f"{_MOST_DRAWS:,} draws in a row did not fit the gaps. "
            "Use the method beam, or fewer lengths, as in [WORD:1-2]."
        )

    def _draw(
        self, predictor: Predictor, sampler: Sampler, generators: dict[int, Generator]
    ) -> Iterator[tuple[int, Filling]]:
        by_lengths = defaultdict(list)
        for number, draws in generators.items():
            by_lengths[tuple(int(draws.choice(options)) for options in self.lengths)].append(number)
        for lengths, numbers in by_lengths.items():
            for rows in batched(numbers, _ROWS_AT_ONCE):
                draft = predictor.draft([self._question([[0] * length for length in lengths])])
                # Banning non-words, rather than rejecting them, would make long words as likely as short ones.
                steps = sampler(draft, self._rules(lengths, words=False), [generators[row] for row in rows])
                ids_BN, log_prob_BN = (torch.stack(part, 1) for part in zip(*steps, strict=True))
                for row, ids, total in zip(rows, ids_BN.tolist(), log_prob_BN.sum(1).tolist(), strict=True):
                    yield row, self._filling(ids, lengths, total)

    def _diffuse(
        self, predictor: Unmasking, sampler: Sampler, generators: dict[int, Generator], steps: int
    ) -> Iterator[tuple[int, Filling]]:
        for number, draws in generators.items():
            lengths = [int(draws.choice(options)) for options in self.lengths]
            question = self._question([[0] * length for length in lengths])
            rules = self._rules(lengths, words=not sampler.temperature)
            ids, log_probs = zip(*diffuse(predictor, question, sampler, rules, draws, steps), strict=True)
            filling = self._filling(list(ids), lengths, sum(log_probs))
            if "\N{REPLACEMENT CHARACTER}" not in "".join(filling.fills):  # its bytes may form no character
                yield number, filling

    def rank(self, predictor: Predictor, candidates: Sequence[Sequence[str]]) -> Iterator[Filling]:
        """Yield every combination of one candidate per gap, scored. A gap takes the length of its candidate."""
        if len(candidates) != len(self.lengths):
            raise FirthError(
                f"The text has {len(self.lengths)} gap(s), and {len(candidates)} list(s) of candidates. "
                "Give one list for each gap."
            )
        options = [[(text, self._encode(gap, text)) for text in own] for gap, own in enumerate(candidates)]
        for combinations in batched(_combinations(options, "combinations of candidates"), _ROWS_AT_ONCE):
            batch = [tuple(zip(*chosen, strict=True)) for chosen in combinations]
            scores = predictor.score([self._question(ids) for _, ids in batch])
            for (fills, ids), log_probs in zip(batch, scores, strict=True):
                yield Filling(self._splice(fills), list(fills), float(log_probs.sum()), list(ids))

    def _ids_of(self, gap: int, text: str) -> list[int]:
        spelled = f" {text}" if self.spaced[gap] else text
        at_start = gap == 0 and not self.pieces[0]
        return self.vocabulary.encode([spelled])[0] if at_start else self.vocabulary.encode_after(spelled)

    def _encode(self, gap: int, text: str) -> list[int]:
        ids = self._ids_of(gap, text)
        if not text.strip() or not ids or self.vocabulary.unknown in ids:
            raise FirthError(f"The candidate {text!r} is empty, or outside the vocabulary. Leave it out.")
        return ids

    def _question(self, fills: Sequence[Sequence[int]]) -> Question:
        ids = list(self.given[0])
        order: list[int] = []
        for fill, given in zip(fills, self.given[1:], strict=True):
            order += range(len(ids), len(ids) + len(fill))
            ids += [*fill, *given]
        return Question(np.array(ids, np.int64), np.array(order))

    def _rules(self, lengths: Sequence[int], words: bool) -> list[Rule]:
        gaps = zip(lengths, self.spaced, self.is_word, strict=True)
        return [rule for n, spaced, word in gaps for rule in self.rules.gap(n, spaced, words and word)]

    def _is_valid(self, filling: Filling) -> bool:
        """Check that no fill is blank, and that each word has its canonical tokens, and so one probability."""
        for gap, (fill, ids) in enumerate(zip(filling.fills, filling.ids, strict=True)):
            if self.is_word[gap] and not (_WORD.fullmatch(fill) and self._ids_of(gap, fill) == ids):
                return False
        return all(fill.strip() for fill in filling.fills)

    def _filling(self, flat: list[int], lengths: Sequence[int], log_prob: float) -> Filling:
        ids = [flat[end - n : end] for n, end in zip(lengths, itertools.accumulate(lengths), strict=True)]
        fills = [self.vocabulary.decode_after(fill) for fill in ids]
        for gap, fill in enumerate(fills):
            if self.spaced[gap] or not self.pieces[gap]:
                fills[gap] = fill.removeprefix(" ")
        return Filling(self._splice(fills), fills, log_prob, ids)

    def _splice(self, fills: Sequence[str]) -> str:
        return "".join(piece + fill for piece, fill in zip(self.pieces, [*fills, ""], strict=True))


def best_fillings(fillings: Iterable[Filling], count: int, power: float) -> list[Filling]:
    """Return the `count` best fillings, by log-probability divided by the number of tokens to the `power`."""
    ranked = sorted(fillings, key=lambda filling: -filling.log_prob / sum(map(len, filling.ids)) ** power)
    if not ranked:
        raise FirthError("The search found nothing that fits the gaps. Try other lengths, or a wider beam.")
    return ranked[:count]


def split_at_gaps(text: str, vocabulary: Vocabulary) -> tuple[list[str], list[str], list[str | None]]:
    """Return the pieces of text around the gaps, the kind of each gap, and any length that each gap states."""
    mask = getattr(vocabulary.tokenizer, "mask_token", None)
    parts = _GAP.split(text.replace(mask, "[BLANK]") if mask else text)
    return parts[::3], parts[1::3], parts[2::3]


def longest_word(vocabulary: Vocabulary, counts_V: np.ndarray) -> int:
    """Estimate the number of tokens in a long word, from the mean length of a token in the training text."""
    if not (vocabulary.continues_word_V & vocabulary.writable_V).any():
        return 1
    weight_V = (counts_V if counts_V.any() else 1) * vocabulary.writable_V
    mean = np.average(list(map(len, vocabulary.spellings)), weights=weight_V)
    return max(4, math.ceil(_LONG_WORD / mean))


def _lengths(text: str) -> range:
    found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text.strip())
    low, high = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not 1 <= low <= high <= _LONGEST_GAP:
        raise FirthError(
            f"{text!r} is not the length of a gap. Give 1 to {_LONGEST_GAP} tokens, as in 2 or 1-3."
        )
    return range(low, high + 1)


def _combinations(options: Sequence[Sequence[object]], name: str) -> list[tuple[Any, ...]]:
    if not 1 <= (count := math.prod(map(len, options))) <= _MOST_LAYOUTS:
        raise FirthError(
            f"The gaps have {count:,} {name}, and Firth tries 1 to {_MOST_LAYOUTS:,}. "
            "Narrow them, as in [WORD:1-2] or [BLANK:2]."
        )
    return list(itertools.product(*options))
