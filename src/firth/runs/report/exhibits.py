"""What a report shows of a trained model: the neighbours of a few words, or a Transformer's guesses and masks."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch

from firth.core import random
from firth.core.errors import FirthError
from firth.evaluation.words import unit_rows
from firth.inference.decoding.gaps import GappedText
from firth.inference.decoding.rules import Rules
from firth.inference.decoding.windows import predictor_for
from firth.runs.report.embedding_map import SHOWN_TOKENS, ReportData
from firth.transformer import Transformer
from firth.transformer.data import TransformerData
from firth.transformer.text import Text
from firth.transformer.vocabulary import Vocabulary
from firth.word2vec import Word2Vec

_MASK_LENGTH, _FILLED_LENGTH, _FILLED_TEXTS, _BEAM = 12, 24, 4, 16
SEARCHED_WORDS = 100_000
_WORD_ROWS, _NEIGHBOURS = 16, 6
_FAMILIAR_WORDS = ("france", "war", "three", "money")  # anyone can judge their neighbours


def word_vector_data(model: Word2Vec) -> ReportData:
    words = model.words[:SEARCHED_WORDS]
    vectors_VD = model.embedding.vectors(SEARCHED_WORDS).float().cpu().numpy()
    # The most frequent words make poor examples, and the rarest have poor vectors.
    common = [int(len(words) * share) for share in np.geomspace(0.02, 0.3, _WORD_ROWS)]
    familiar = [words.index(word) for word in _FAMILIAR_WORDS if word in words]
    unit_VD, examples = unit_rows(vectors_VD), []
    for row in list(dict.fromkeys(familiar + common))[:_WORD_ROWS]:
        distance_V = unit_VD @ -unit_VD[row]
        nearest = np.sort(np.argpartition(distance_V, min(_NEIGHBOURS, len(words) - 1))[: _NEIGHBOURS + 1])
        nearest = nearest[np.argsort(distance_V[nearest], kind="stable")]
        neighbours = [words[other] for other in nearest if other != row][:_NEIGHBOURS]
        examples.append({"word": words[row], "neighbours": ", ".join(neighbours)})
    return ReportData(examples, words[:SHOWN_TOKENS], vectors_VD[:SHOWN_TOKENS].copy(), {})


@torch.no_grad()
def language_model_data(model: Transformer, data: TransformerData) -> ReportData:
    store = data.corpus.store
    text = data.held_out_batches(store.val if len(store.val) else store.train)[0].text.unmasked()
    exhibits: dict[str, Any] = {"masks": _masks(model, text[:1, :_MASK_LENGTH])}
    if model.reads_queries and len(store.val) and not model.untrained_for("gaps", 2 / _FILLED_LENGTH):
        with suppress(FirthError):  # a tokenizer that cannot spell a gap must not fail the run
            exhibits["fillings"] = _fillings(model, text)
    ids = model.counts_V.argsort(descending=True, stable=True)[:SHOWN_TOKENS]
    ids = ids[model.counts_V[ids] > 0]
    tokens = [_map_label(model.vocabulary, token) for token in ids.tolist()]
    vectors = model.backbone.embedding.weight[ids].float().cpu().numpy()
    return ReportData(_guesses(model, data), tokens, vectors, exhibits)


def _map_label(vocabulary: Vocabulary, token: int) -> str:
    """Return a token's label on the map, where a word tokenizer's tokens have no leading space."""
    text = vocabulary.decode([token])
    return text if text.strip() and token not in vocabulary.fragments else vocabulary.label(token)


def _guesses(model: Transformer, data: TransformerData) -> list[dict[str, str]]:
    rows, legible, label = [], data.vocabulary.legible, data.vocabulary.label
    for batch in data.held_out_batches(data.corpus.store.val)[:2]:
        text = batch.text.unmasked()[:, : data.seq_len]
        middle = text.ids_BT.shape[1] // 2
        gap_BT = text.present_BT & (np.arange(text.ids_BT.shape[1]) == middle)
        hidden_ND, _ = model.encode(text, model.make_gap_task(text, gap_BT, random.generator(0, "examples")))
        best_N3 = model.approximation.log_probs(hidden_ND).topk(3).indices.tolist()
        for row, best in zip(np.flatnonzero(gap_BT[:, middle]), best_N3, strict=True):
            ids = text.ids_BT[row, text.present_BT[row]].tolist()
            around = f"{legible(ids[:middle])[-24:]}[{label(ids[middle])}]{legible(ids[middle + 1 :])[:16]}"
            rows.append({"held-out text": around, "guesses": " ".join(f"[{label(token)}]" for token in best)})
    return rows


def _masks(model: Transformer, text: Text) -> dict[str, Any]:
    """Describe a training task, preferring one with several targets among a few random draws."""
    tasks = [model.make_task(text, random.generator(draw, "exhibit")) for draw in range(16)]
    task = max(tasks, key=lambda task: min(task.target_BT.sum(), 3))
    return {
        "tokens": [model.vocabulary.label(token) for token in task.input_BT[0]],
        "ranks": task.order_BT[0].tolist(),
        "targets": task.target_BT[0].tolist(),
        "queries": model.reads_queries,
    }


def _fillings(model: Transformer, text: Text) -> list[dict[str, Any]]:
    """Hide two adjacent tokens in the middle of a few held-out passages, and return the likeliest fillings."""
    ids, vocabulary = text.ids_BT[text.present_BT], model.vocabulary
    predictor, found = predictor_for(model), []
    rules = Rules(vocabulary, model.device)
    for start in range(0, len(ids) - _FILLED_LENGTH, max(_FILLED_LENGTH, len(ids) // 32)):
        passage = ids[start : start + _FILLED_LENGTH]
        parts = np.split(passage, [_FILLED_LENGTH // 2 - 1, _FILLED_LENGTH // 2 + 1])
        before, truth, after = (vocabulary.decode_after(part.tolist()) for part in parts)
        if (
            vocabulary.writable_V[parts[1]].all()
            and vocabulary.unknown not in passage
            and not any(mark in before + truth + after for mark in ("[BLANK", "[WORD", "\ufffd"))
        ):
            space = " " if truth.startswith(" ") else ""
            best = list(GappedText(f"{before}{space}[BLANK:2]{after}", "1", rules).search(predictor, _BEAM))
            guesses = [[filling.fills[0], float(np.exp(filling.log_prob))] for filling in best[:3]]
            found.append({"before": before, "truth": truth, "after": after, "guesses": guesses})
        if len(found) == _FILLED_TEXTS:
            break
    return found
