"""The report data of word vectors: the nearest neighbours of a few words."""

import numpy as np

from firth.evaluation.words import unit_rows
from firth.runs.report.embedding_map import SHOWN_TOKENS, ReportData
from firth.word2vec import Word2Vec

SEARCHED_WORDS = 100_000
_ROWS, _NEIGHBOURS = 16, 6
_FAMILIAR_WORDS = ("france", "war", "three", "money")  # anyone can judge their neighbours


def report_data(model: Word2Vec) -> ReportData:
    words = model.words[:SEARCHED_WORDS]
    vectors_VD = model.embedding.vectors(SEARCHED_WORDS).float().cpu().numpy()
    # The most frequent words make poor examples, and the rarest have poor vectors.
    common = [int(len(words) * share) for share in np.geomspace(0.02, 0.3, _ROWS)]
    familiar = [words.index(word) for word in _FAMILIAR_WORDS if word in words]
    unit_VD, examples = unit_rows(vectors_VD), []
    for row in list(dict.fromkeys(familiar + common))[:_ROWS]:
        distance_V = unit_VD @ -unit_VD[row]
        nearest = np.sort(np.argpartition(distance_V, min(_NEIGHBOURS, len(words) - 1))[: _NEIGHBOURS + 1])
        nearest = nearest[np.argsort(distance_V[nearest], kind="stable")]
        neighbours = [words[other] for other in nearest if other != row][:_NEIGHBOURS]
        examples.append({"word": words[row], "neighbours": ", ".join(neighbours)})
    return ReportData(examples, words[:SHOWN_TOKENS], vectors_VD[:SHOWN_TOKENS].copy(), {})
