"""Minimal pairs, as in BLiMP (Warstadt et al. 2020): a model should prefer the acceptable sentence of each pair."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from firth.core.errors import FirthError
from firth.io.locations import Location
from firth.io.tables import Column, Content

_COLUMNS = [
    Column("sentence_good", "sentence_good", ()),
    Column("sentence_bad", "sentence_bad", ()),
    Column("UID", None, ("uid", "paradigm"), required=False),
]


class Pair(NamedTuple):
    good: str
    bad: str
    paradigm: str


def read_pairs(path: str | Path) -> list[Pair]:
    """Read a file of pairs, or a folder of such files. A pair's paradigm is its `UID`, or else its file's name."""
    pairs = []
    for part in Location("minimal_pairs", str(path)).parts():
        name = PurePosixPath(part.name).name.partition(".")[0]
        try:
            rows = list(Content(part, "utf-8", "auto", _COLUMNS, literal=False).rows())
        except FirthError as error:  # the reader's advice names settings that pairs do not have
            advice = " Give UTF-8 JSON Lines or a table, with the columns sentence_good and sentence_bad."
            raise FirthError(
                re.sub(r" (Set sentence_|Put one object|Unless it is).*", advice, str(error))
            ) from error
        for place, (good, bad, paradigm) in rows:
            if not all(isinstance(text, str) and text.strip() for text in (good, bad)):
                raise FirthError(f"{place}, needs a text in both sentence_good and sentence_bad.")
            pairs.append(Pair(good.strip(), bad.strip(), str(paradigm or name)))
    if not pairs:
        raise FirthError(f"{path} holds no pairs. Each row needs a sentence_good and a sentence_bad.")
    return pairs


def accuracies(pairs: Sequence[Pair], right_N: np.ndarray) -> dict[str, Any]:
    """Return the accuracy over all the pairs, and that of each paradigm."""
    paradigms = defaultdict(list)
    for pair, right in zip(pairs, right_N, strict=True):
        paradigms[pair.paradigm].append(right)
    each = {name: {"accuracy": float(np.mean(own)), "pairs": len(own)} for name, own in paradigms.items()}
    return {"accuracy": float(right_N.mean()), "pairs": len(pairs), "paradigms": each}
