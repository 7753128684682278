"""Beam search and sampling, which choose the missing tokens of a draft.

The log-probabilities that they return are the model's own, before any temperature, cut-off or ban.
Shapes: B rows of N chosen tokens; V ids.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from firth.core import checks
from firth.core.errors import FirthError
from firth.inference.decoding.predictors import Draft, Predictor, Question
from firth.inference.decoding.rules import DEAD, WHOLE, Rule


def beam_search(draft: Draft, rules: Sequence[Rule], width: int) -> tuple[Tensor, Tensor]:
    """Extend a one-row draft by one token per rule. Return the best ids (BN) and their log-probabilities (B)."""
    ids_BN, total_B = rules[0].ban_V.new_empty(1, 0, dtype=torch.long), rules[0].ban_V.new_zeros(1)
    state_B, size = ids_BN.new_full((1,), WHOLE), len(rules[0].ban_V)
    for rule in rules:
        total_BV = draft.log_probs() + rule.ban(state_B) + total_B[:, None]
        total_B, best_B = total_BV.flatten().topk(min(width, total_BV.numel()))
        row_B, ids_B = best_B // size, best_B % size
        draft.choose(ids_B, row_B if width > 1 else None)
        ids_BN, state_B = torch.cat([ids_BN[row_B], ids_B[:, None]], 1), rule.after(state_B[row_B], ids_B)
    return ids_BN[total_B.isfinite()], total_B[total_B.isfinite()]


@dataclass(frozen=True)
class Sampler:
    """Samples tokens, by default from the model's own distribution. Temperature 0 takes the likeliest token."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0

    def __post_init__(self) -> None:
        checks.number("temperature", self.temperature)
        if self.top_k is not None:
            checks.integer("top_k", self.top_k)
        if checks.number("top_p", self.top_p, positive=True) > 1:
            raise FirthError(f"top_p must be at most 1, not {self.top_p}.")

    def __call__(
        self, draft: Draft, rules: Sequence[Rule], generators: Sequence[Generator]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each step's ids (B) and their log-probabilities (B). Each row draws from its own generator."""
        state_B = torch.full((len(generators),), WHOLE, device=rules[0].ban_V.device)
        for rule in rules:
            log_prob_BV = draft.log_probs()
            row_B = None
            if len(log_prob_BV) < len(generators):  # they all start from one row
                row_B = torch.zeros_like(state_B)
                log_prob_BV = log_prob_BV[row_B]
            ids_B = self.draw(log_prob_BV + rule.ban_V, [generator.random() for generator in generators])
            # Few draws would break a UTF-8 character, so only those rows are drawn again, under the full ban.
            next_B = rule.after(state_B, ids_B)
            if again := (next_B == DEAD).nonzero()[:, 0].tolist():
                score_BV = log_prob_BV[again] + rule.ban(state_B[again])
                ids_B[again] = self.draw(score_BV, [generators[row].random() for row in again])
                next_B = rule.after(state_B, ids_B)
            state_B = next_B
            draft.choose(ids_B, row_B)
            yield ids_B, log_prob_BV.gather(1, ids_B[:, None])[:, 0]

    def draw(self, score_BV: Tensor, uniform_B: Sequence[float]) -> Tensor:
        if not self.temperature:
            return score_BV.argmax(1)
        device, id_BV = score_BV.device, None
        if self.top_k or self.top_p < 1:
            score_BV, id_BV = score_BV.topk(min(self.top_k or score_BV.shape[1], score_BV.shape[1]))
        weight_BV = ((score_BV - score_BV.amax(1, keepdim=True)).cpu().double() / self.temperature).softmax(1)
        if self.top_p < 1:  # keep the fewest tokens whose probabilities add up to top_p
            weight_BV *= weight_BV.cumsum(1) - weight_BV < self.top_p
        end_BV = weight_BV.cumsum(1)
        point_B1 = torch.tensor(uniform_B, dtype=torch.double)[:, None] * end_BV[:, -1:]
        pick_B1 = torch.searchsorted(end_BV, point_B1, right=True).to(device)
        return (pick_B1 if id_BV is None else id_BV.gather(1, pick_B1))[:, 0]


def continue_prompts(
    predictor: Predictor,
    prompts: list[np.ndarray],
    sampler: Sampler,
    rules: list[Rule],
    generators: list[Generator],
    stop: int | None,
) -> Iterator[tuple[int, int, float]]:
    """Sample one token per rule, and yield (row, token, log-probability). A row ends at the token `stop`."""
    questions = [Question(np.pad(ids, (0, len(rules))), len(ids) + np.arange(len(rules))) for ids in prompts]
    ended: set[int] = set()
    for ids_B, log_prob_B in sampler(predictor.draft(questions), rules, generators):
        for row, (token, log_prob) in enumerate(zip(ids_B.tolist(), log_prob_B.tolist(), strict=True)):
            if token == stop:
                ended.add(row)
            elif row not in ended:
                yield row, token, log_prob
        if len(ended) == len(prompts):
            return
