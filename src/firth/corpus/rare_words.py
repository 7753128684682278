"""Moves held-out text into the training split when a word would otherwise get no trained vector.

Each held-out occurrence of such a word moves together with its context, so no token is in both splits.
Shapes: W distinct words; N tokens of a held-out split, cut into P pieces.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from firth.corpus.store import count_ids, open_stream

_CONTEXT = 5  # words on each side, which is the default window of word2vec


def train_on_rare_words(
    splits: Sequence[tuple[Path, str]], train_W: np.ndarray, min_count: int, max_words: int | None
) -> np.ndarray:
    """Rewrite the token files so that a word that meets `min_count` overall also meets it in training.

    Return how often each word has moved.
    """
    total_W = train_W + count_ids([open_stream(*split) for split in splits], len(train_W))
    lowest = np.sort(total_W)[-max_words] if max_words and max_words < len(total_W) else 0
    wanted_W = (train_W < min_count) & (total_W >= max(min_count, lowest))
    moved_W = np.zeros_like(train_W)
    for folder, split in splits if wanted_W.any() else ():
        stream = open_stream(folder, split)
        ids_N, offsets = np.array(stream.ids), np.array(stream.offsets)
        places = np.flatnonzero(wanted_W[ids_N])
        document = np.searchsorted(offsets, places, "right")
        moved_N = np.zeros(len(ids_N), bool)
        for shift in range(-_CONTEXT, _CONTEXT + 1):
            moved_N[np.clip(places + shift, offsets[document - 1], offsets[document] - 1)] = True

        edges = np.union1d(offsets, np.flatnonzero(np.diff(moved_N)) + 1)
        length_P, moved_P = np.diff(edges), moved_N[edges[:-1]]
        end = len(open_stream(folder, "train"))
        with (folder / "train.ids").open("ab") as ids, (folder / "train.offsets").open("ab") as ends:
            ids.write(ids_N[moved_N].tobytes())
            ends.write((end + length_P[moved_P].cumsum()).tobytes())
        (folder / f"{split}.ids").write_bytes(ids_N[~moved_N].tobytes())
        (folder / f"{split}.offsets").write_bytes(np.append(0, length_P[~moved_P].cumsum()).tobytes())
        np.add.at(moved_W, ids_N[moved_N], 1)
    return moved_W
