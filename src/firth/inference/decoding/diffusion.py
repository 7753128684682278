"""Sampling from a masked diffusion model: start from masks, and reveal a share of them in each pass.

The tokens of a pass are drawn independently. They are chosen at random, or at temperature 0 by the model's
confidence. With one random token in each pass, this samples exactly from the mixture over orders. Masks that do not
fit in one window are revealed in blocks, from left to right.

Shapes: N missing tokens, of which M are in a block; V ids.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.random import Generator

from firth.inference.decoding.predictors import Question, Unmasking
from firth.inference.decoding.rules import Rule
from firth.inference.decoding.search import Sampler


def diffuse(
    predictor: Unmasking,
    question: Question,
    sampler: Sampler,
    rules: Sequence[Rule],
    draws: Generator,
    steps: int,
) -> Iterator[tuple[int, float]]:
    """Yield each missing token, in the order of the text, with its log-probability at the time it was revealed."""
    ids_T, place_N, done = question.ids.copy(), question.order, 0
    ids_T[place_N] = predictor.model.vocabulary.mask
    span = len(ids_T) if len(ids_T) <= predictor.length else max(1, predictor.length // 2)
    while done < len(place_N):
        place_M = place_N[done : np.searchsorted(place_N, place_N[done] + span)]
        window = predictor.around((place_M[0] + place_M[-1] + 1) // 2, len(ids_T))
        ban_MV = torch.stack([rule.ban_V for rule in rules[done : done + len(place_M)]])
        passes = steps * (done + len(place_M)) // len(place_N) - steps * done // len(place_N)
        masked, revealed_M = np.arange(len(place_M)), np.zeros(len(place_M))
        for left in range(min(max(passes, 1), len(place_M)), 0, -1):
            count = len(masked) // left
            asked = draws.choice(masked, count, replace=False) if sampler.temperature else masked
            inputs = map(predictor.send, (ids_T[None, window], place_M[None, asked] - window.start))
            log_prob_MV = predictor.log_probs(predictor.hidden(*inputs)[0])
            ids_M = sampler.draw(log_prob_MV + ban_MV[asked], draws.random(len(asked)).tolist())
            log_prob_M = log_prob_MV.gather(1, ids_M[:, None])[:, 0].float().cpu().numpy()
            best = np.argsort(-log_prob_M, kind="stable")[:count]
            ids_T[place_M[asked[best]]], revealed_M[asked[best]] = ids_M.cpu().numpy()[best], log_prob_M[best]
            masked = np.setdiff1d(masked, asked[best])
        yield from zip(ids_T[place_M].tolist(), revealed_M.tolist(), strict=True)
        done += len(place_M)


def diffuse_prompts(
    predictor: Unmasking,
    prompts: list[np.ndarray],
    sampler: Sampler,
    rules: list[Rule],
    generators: list[Generator],
    stop: int | None,
    steps: int,
) -> Iterator[tuple[int, int, float]]:
    """Add one token per rule to each prompt, and yield (row, token, log-probability) up to the token `stop`."""
    for row, (ids, draws) in enumerate(zip(prompts, generators, strict=True)):
        question = Question(np.pad(ids, (0, len(rules))), len(ids) + np.arange(len(rules)))
        for token, log_prob in diffuse(predictor, question, sampler, rules, draws, steps):
            if token == stop:
                break
            yield row, token, log_prob
