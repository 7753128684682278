"""Constraints on the next token, which ensure that generated characters are complete and no gap stays blank.

A tokenizer spells a rare character as several byte tokens, so each row tracks the state of a UTF-8 automaton.
Shapes: B rows; S states; V ids.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from firth.transformer.vocabulary import Vocabulary

# Between characters, the state is WHOLE, or BLANK while a gap has only white space. States 1 to 7 are inside one.
WHOLE, BLANK, DEAD = 0, 8, -1
_TOKENS_NEEDED_S = np.array([0, 1, 2, 3, 2, 2, 3, 3, 1])  # the bytes that each state needs to reach WHOLE
_MOVES = [  # a state, the first and last of a range of bytes, and the next state (The Unicode Standard, table 3-7)
    *[(WHOLE, 0x00, 0x7F, WHOLE), (WHOLE, 0xC2, 0xDF, 1), (WHOLE, 0xE1, 0xEF, 2), (WHOLE, 0xF1, 0xF3, 3)],
    *[(WHOLE, 0xE0, 0xE0, 4), (WHOLE, 0xED, 0xED, 5), (WHOLE, 0xF0, 0xF0, 6), (WHOLE, 0xF4, 0xF4, 7)],
    *[(1, 0x80, 0xBF, WHOLE), (2, 0x80, 0xBF, 1), (3, 0x80, 0xBF, 2)],
    *[(4, 0xA0, 0xBF, 1), (5, 0x80, 0x9F, 1), (6, 0x90, 0xBF, 2), (7, 0x80, 0x8F, 2)],
]


class Rule(NamedTuple):
    """The constraint of one step. A ban is added to the scores: 0 for an allowed id, and otherwise -inf."""

    ban_V: Tensor  # applies in every state
    next_SV: Tensor  # the state after each token

    def ban(self, state_B: Tensor) -> Tensor:
        return torch.where(self.next_SV[state_B] == DEAD, -torch.inf, self.ban_V)

    def after(self, state_B: Tensor, ids_B: Tensor) -> Tensor:
        return self.next_SV[state_B, ids_B].long()


class Rules:
    """Builds the rule for each step of a gap or a continuation, so that the last step ends between characters."""

    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        self.vocabulary, self.device = vocabulary, device
        self._tables: dict[tuple[bool, int], Tensor] = {}
        self._gap_bans: dict[tuple[bool, bool], tuple[Tensor, Tensor]] = {}

    def gap(self, length: int, spaced: bool, word: bool = False) -> list[Rule]:
        """Return a gap's rules. A `spaced` gap starts with a space, and a `word` has only tokens of words."""
        if (spaced, word) not in self._gap_bans:
            vocabulary = self.vocabulary
            first_V = later_V = vocabulary.writable_V
            if spaced:
                first_V = first_V & vocabulary.starts_with_space_V
            if word:
                first_V, later_V = first_V & vocabulary.opens_word_V, later_V & vocabulary.continues_word_V
            self._gap_bans[spaced, word] = self._ban(first_V), self._ban(later_V)
        return self._steps(*self._gap_bans[spaced, word], length, blank=True)

    def continuation(self, length: int) -> list[Rule]:
        ban_V = self._ban(self.vocabulary.writable_V)
        ban_V[self.vocabulary.eod] = 0
        return self._steps(ban_V, ban_V, length, blank=False)

    def _steps(self, first_V: Tensor, later_V: Tensor, length: int, blank: bool) -> list[Rule]:
        later = [Rule(later_V, self._table(False, left)) for left in range(4)]
        first = Rule(first_V, self._table(blank, min(length - 1, 3)))
        return [first, *[later[3]] * (length - 4), *reversed(later[: min(length - 1, 3)])]

    def _ban(self, allowed_V: np.ndarray) -> Tensor:
        return torch.from_numpy(np.where(allowed_V, 0, -np.inf)).float().to(self.device)

    def _table(self, blank: bool, left: int) -> Tensor:
        """Return the transitions, with DEAD wherever `left` more tokens cannot finish. `blank` starts a gap."""
        if (blank, left) not in self._tables:
            next_SV = self._next_SV[[BLANK] * len(self._next_SV)] if blank else self._next_SV
            next_SV = np.where(_TOKENS_NEEDED_S[next_SV] > left, DEAD, next_SV).astype(np.int8)
            self._tables[blank, left] = torch.from_numpy(next_SV).to(self.device)
        return self._tables[blank, left]

    @cached_property
    def _next_SV(self) -> np.ndarray:
        move_S256 = np.full((BLANK + 1, 256), DEAD)  # DEAD (-1) indexes the last row, and so stays dead
        for state, first, last, following in _MOVES:
            move_S256[state, first : last + 1] = following
        next_SV = np.full((BLANK + 1, self.vocabulary.size), DEAD)
        next_SV[WHOLE] = WHOLE
        for token, fragment in self.vocabulary.fragments.items():
            state_S = np.arange(BLANK)
            for byte in fragment:
                state_S = move_S256[state_S, byte]
            next_SV[:BLANK, token] = state_S
        blank_V = [not spelling.strip() for spelling in self.vocabulary.spellings]
        next_SV[BLANK] = np.where(blank_V, BLANK, next_SV[WHOLE])
        return next_SV
