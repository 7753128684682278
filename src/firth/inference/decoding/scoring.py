"""The score of a whole text, and the order in which its tokens are predicted."""

from typing import NamedTuple

import numpy as np

from firth.core import random
from firth.transformer import Transformer
from firth.transformer.vocabulary import Vocabulary


class Score(NamedTuple):
    log_prob: float
    ids: list[int]  # all the tokens that the model read
    token_log_probs: list[float | None]  # None for a token that was not predicted
    tokens: list[str]
    pseudo: bool  # whether each token was predicted from all the others, so that this is no probability of the text


def make_score(vocabulary: Vocabulary, ids: list[int], log_prob_T: np.ndarray, pseudo: bool) -> Score:
    """Return a text's score, including any special tokens that the model puts around the text."""
    each = [None, *log_prob_T[len(vocabulary.start) :].tolist()]
    tokens = [vocabulary.spellings[token] for token in ids]
    if frame := vocabulary.frame:
        first, last = (vocabulary.tokenizer.decode([token]) for token in frame)
        ids, each, tokens = [frame[0], *ids, frame[1]], [*each, None], [first, *tokens, last]
    return Score(float(log_prob_T.sum()), ids, each, tokens, pseudo)


def prediction_order(model: Transformer, ids: np.ndarray, order: str, seed: int, sample: int) -> np.ndarray:
    """Return the positions of a text's tokens, in the order in which to predict them."""
    places = np.arange(len(model.vocabulary.start), len(ids))
    if order != "random":
        return places if order == "left_to_right" else places[::-1].copy()
    # A text gets the same order in any batch. The windows of a long text still come from left to right.
    noise = random.generator(seed, "order", sample, ids.tobytes().hex()).random(len(places))
    return places[np.argsort(places // model.max_context + noise)]
