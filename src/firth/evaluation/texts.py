"""Scores of text vectors: their agreement with rated pairs of sentences, and with labels.

Shapes: P pairs; N labelled texts, in blocks of B; vectors of width D.
"""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import regex

from firth.core.errors import FirthError
from firth.evaluation.sets import finite_number, read_word_pairs
from firth.evaluation.words import coverage, spearman, unit_rows
from firth.io.reading import open_lines, open_part
from firth.io.tables import Column, Content, format_by_name

Embed = Callable[[list[str]], np.ndarray]

_STEMS = ("sentence{}", "sentence_{}", "text{}", "text_{}", "sent{}", "s{}", "question{}")
_FIRST = (*(stem.format(1) for stem in _STEMS), "sentence_a", "text_a", "premise")
_SECOND = (*(stem.format(2) for stem in _STEMS), "sentence_b", "text_b", "hypothesis")
_SCORE = ("score", "similarity_score", "similarity", "relatedness_score", "rating", "label")
_RUNNING_TEXT = regex.compile(r"(?:\p{L}\S* +\p{L}.*){3}|[\p{Han}\p{Hiragana}\p{Katakana}]{7}|\p{Thai}{25}")
_LINES_TO_JUDGE, _CHARACTERS_TO_JUDGE, _COSINES_AT_ONCE = 30, 200, 1 << 24


def holds_sentences(path: Path) -> bool:
    """Return whether a similarity file has pairs of sentences, and not of words."""
    if format_by_name(path.name) in ("jsonl", "parquet"):
        return True
    with open_lines(path) as lines:
        head = list(islice((line for line in lines if line.strip() and line[0] != "#"), _LINES_TO_JUDGE))
    header = re.findall(r"\w+", "".join(head[:1]).casefold())
    running = sum(bool(_RUNNING_TEXT.search(line[:_CHARACTERS_TO_JUDGE])) for line in head)
    return 2 * running > len(head) or any(
        name.startswith(("sent", "text")) for name in set(header) & set(_FIRST)
    )


def text_similarity(embed: Embed, path: Path) -> dict[str, Any]:
    """Return Spearman's correlation between cosines and a file's ratings. A zero vector leaves its pair out."""
    pairs = _read_sentence_pairs(path) if holds_sentences(path) else read_word_pairs(path)
    first, second, ratings = map(list, zip(*pairs, strict=True))
    first_PD, second_PD = (unit_rows(embed(texts).astype(float)) for texts in (first, second))
    known_P: Any = first_PD.any(1) & second_PD.any(1)
    cosine_P = (first_PD * second_PD).sum(1)
    return {"spearman": spearman(cosine_P[known_P], np.array(ratings)[known_P]), **coverage(known_P)}


def neighbour_accuracy(vectors: np.ndarray, labels: Sequence[object]) -> dict[str, Any]:
    """Return the share of rows whose nearest other row, by cosine, has the same label.

    A zero vector is nobody's neighbour, and its own row counts as wrong. `covered` counts the other rows.
    """
    if len(vectors) != len(labels) or len(labels) < 2:
        raise FirthError(
            f"Neighbours need a label for each of at least two vectors, and not {len(labels):,}."
        )
    numbers = {label: number for number, label in enumerate(labels)}
    known_N: Any = np.asarray(vectors).any(1)
    unit_ND = unit_rows(np.asarray(vectors)[known_N])
    label_N = np.array([numbers[own] for own in labels])[known_N]
    right, step = 0, max(1, _COSINES_AT_ONCE // len(labels))
    for start in range(0, len(unit_ND) if len(unit_ND) > 1 else 0, step):
        cosine_BN = unit_ND[start : start + step] @ unit_ND.T
        np.fill_diagonal(cosine_BN[:, start:], -np.inf)
        right += int((label_N[cosine_BN.argmax(1)] == label_N[start : start + step]).sum())
    return {"accuracy": right / len(labels), **coverage(known_N)}


def _read_sentence_pairs(path: Path) -> list[tuple[str, str, float]]:
    """Read a table whose header names the columns, or one of just three columns in any other case."""
    try:
        rows = _rows(path, [Column("the header", None, names) for names in (_FIRST, _SECOND, _SCORE)])
    except FirthError as error:
        if "has no column" not in str(error):
            raise
        numbered = [Column("the header", number, ()) for number in (1, 2, 3)]
        is_delimited = format_by_name(path.name) not in ("jsonl", "parquet")
        rows = _rows(path, numbered) if is_delimited else []
        if not rows or len(rows[0][1][-1]) != len(numbered):
            raise FirthError(
                f"{path} needs the columns sentence1, sentence2 and score. Name them so."
            ) from error
        if re.fullmatch(r"[^\W\d]{4}[\w ]*", rows[0][1][2].strip()):  # a header with other names
            del rows[0]
    pairs = []
    for place, (first, second, cell, _) in rows:
        score = finite_number(cell) if isinstance(cell, str) else None
        if score is None or not all(isinstance(text, str) and text.strip() for text in (first, second)):
            found = [str(own)[:30] for own in (first, second, cell)]
            raise FirthError(f"{place}, needs two sentences and a score, and has {found}.")
        pairs.append((first.strip(), second.strip(), score))
    if not pairs:
        raise FirthError(f"{path} holds no pairs. Each row needs two sentences and a score.")
    return pairs


def _rows(path: Path, columns: list[Column]) -> list[tuple[str, list[Any]]]:
    with open_part(path) as part:
        (table := Content(part, "utf-8", "auto", columns, literal=False)).whole = True
        return list(table.rows())
