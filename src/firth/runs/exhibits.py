"""What a report shows of a model. It is stored with the run, so that a report needs neither the model nor torch."""

from contextlib import suppress
from typing import Any

import numpy as np

from firth.core import random
from firth.core.errors import FirthError
from firth.evaluation.words import unit_rows
from firth.inference.language_model import LanguageModel
from firth.runs.examples import embeddings
from firth.training.data import CorpusData
from firth.training.learner import Learner
from firth.transformer import Transformer, TransformerData
from firth.transformer.text import Text

_MAPPED, _NEIGHBOURS, _MASK_LENGTH, _FILLED_LENGTH, _FILLED_TEXTS = 2000, 8, 12, 24, 4


def exhibits(model: Learner, data: CorpusData) -> dict[str, Any]:
    found: dict[str, Any] = {"map": _neighbours(*embeddings(model, _MAPPED))}
    if isinstance(model, Transformer) and isinstance(data, TransformerData):
        store = data.corpus.store
        text = data.held_out_batches(store.val if len(store.val) else store.train)[0].text
        found["masks"] = _masks(model, text[:1, :_MASK_LENGTH])
        if model.reads_queries and len(store.val) and not model.untrained_for("gaps", 2 / _FILLED_LENGTH):
            with suppress(FirthError):  # a tokenizer that cannot spell a gap must not cost the run
                found["fillings"] = _fillings(LanguageModel(model), text)
    return found


def _neighbours(tokens: list[str], vectors_VD: np.ndarray) -> dict[str, Any] | None:
    """The page lays the tokens out from these, starting at their first two principal components."""
    if len(tokens) < 3:
        return None
    unit_VD = unit_rows(vectors_VD)
    cosine_VV = unit_VD @ unit_VD.T
    np.fill_diagonal(cosine_VV, -np.inf)
    count = min(_NEIGHBOURS, len(tokens) - 1)
    near_VN = np.argpartition(-cosine_VV, count - 1)[:, :count]
    near_VN = np.take_along_axis(near_VN, np.take_along_axis(-cosine_VV, near_VN, 1).argsort(1), 1)
    centred_VD = unit_VD - unit_VD.mean(0)
    start_V2 = random.generator(0, "map").normal(size=(len(tokens), 2))
    for _ in range(10):  # subspace iteration
        start_V2 = np.linalg.qr(centred_VD @ (centred_VD.T @ start_V2))[0]
    return {
        "tokens": tokens,
        "neighbours": near_VN.tolist(),
        "cosines": np.take_along_axis(cosine_VV, near_VN, 1).astype(float).round(2).tolist(),
        "start": start_V2.round(4).tolist(),
    }


def _masks(model: Transformer, text: Text) -> dict[str, Any]:
    """A training task, with several targets if the objective gives that in a few draws."""
    tasks = [model.pose(text, random.generator(draw, "exhibit")) for draw in range(16)]
    task = max(tasks, key=lambda own: min(own.target_BT.sum(), 3))
    return {
        "tokens": [model.vocabulary.spellings[token] for token in task.input_BT[0]],
        "ranks": task.rank_BT[0].tolist(),
        "targets": task.target_BT[0].tolist(),
        "queries": model.reads_queries,
    }


def _fillings(model: LanguageModel, text: Text) -> list[dict[str, Any]]:
    """Two neighbouring tokens in the middle of some held-out passages."""
    ids, vocabulary, found = text.ids_BT[text.present_BT], model.vocabulary, []
    for start in range(0, len(ids) - _FILLED_LENGTH, max(_FILLED_LENGTH, len(ids) // 32)):
        passage = ids[start : start + _FILLED_LENGTH]
        parts = np.split(passage, [_FILLED_LENGTH // 2 - 1, _FILLED_LENGTH // 2 + 1])
        before, truth, after = ("".join(vocabulary.spellings[token] for token in part) for part in parts)
        if (
            vocabulary.writable_V[parts[1]].all()
            and vocabulary.unknown not in passage
            and "[BLANK" not in before + after
        ):
            best = model.fill(f"{before}{' ' * truth.startswith(' ')}[BLANK:2]{after}", 3)
            guesses = [[filling.fills[0], float(np.exp(filling.log_prob))] for filling in best]
            found.append({"before": before, "truth": truth, "after": after, "guesses": guesses})
        if len(found) == _FILLED_TEXTS:
            break
    return found
