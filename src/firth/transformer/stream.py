"""A split of the token store as one circle, with an end-of-document token after each document.

Shapes: B rows of T tokens.
"""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from firth.core import random
from firth.corpus.streams import END, Documents, groups
from firth.transformer.text import Text
from firth.transformer.vocabulary import Vocabulary

# More documents than this are ordered in blocks, so that the time and memory to start do not grow with them.
_MOST_AT_ONCE, _BLOCK = 1 << 20, 4096


class CircularStream:
    """The tokens of some documents, at positions that wrap around.

    With a `key`, the documents come in a random order: the blocks are shuffled, and so are the documents in each.
    """

    def __init__(self, stream: Documents, vocabulary: Vocabulary, key: int | None = None) -> None:
        self.stream, self.vocabulary = stream, vocabulary
        size = _BLOCK if stream.documents > _MOST_AT_ONCE else _MOST_AT_ONCE
        edges = np.append(np.arange(0, stream.documents, size), stream.documents)
        self.blocks, self.starts = _in_order(stream, edges, key)
        self._block = lru_cache(2048)(partial(_documents_of, stream, edges, key))

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, position: np.ndarray) -> np.ndarray:
        within_N = position.ravel() % len(self)
        document_N = np.empty_like(within_N)
        for place, at in groups(np.searchsorted(self.starts, within_N, "right") - 1):
            documents, starts = self._block(int(self.blocks[place]))
            in_block = within_N[at] - self.starts[place]
            found = np.searchsorted(starts, in_block, "right") - 1
            document_N[at], within_N[at] = documents[found], in_block - starts[found]
        ids = self.stream.take(document_N, within_N).reshape(position.shape)
        return np.where(ids == END, self.vocabulary.eod, ids)

    def text(self, position_BT: np.ndarray, direction_B1: np.ndarray) -> Text:
        """Return the tokens at these positions. A row whose direction is -1 reads backwards."""
        ids_BT, previous_BT = self[position_BT], self[position_BT - direction_B1]
        backwards_BT = np.broadcast_to(direction_B1 < 0, ids_BT.shape)
        as_written = np.where(backwards_BT, [ids_BT, previous_BT], [previous_BT, ids_BT])
        all_BT = np.ones(ids_BT.shape, bool)
        starts_word_BT = self.vocabulary.starts_word(*as_written)
        return Text(ids_BT, previous_BT, starts_word_BT, all_BT, all_BT, None, backwards_BT)

    def pairs(
        self,
        position_BT: np.ndarray,
        direction_B1: np.ndarray,
        reuse_len: int,
        generator: np.random.Generator,
    ) -> Text:
        """Return rows of A, sep, B, sep, cls. A extends past the reused part, and B follows it half of the time."""
        place_T, shape, last = np.arange(position_BT.shape[1]), direction_B1.shape, position_BT.shape[1] - 1
        sep_B1 = generator.integers(reuse_len + 1, last - 2, shape)
        jump_B1 = generator.integers(len(self), size=shape) * generator.integers(2, size=shape)
        second_BT = place_T > sep_B1
        text = self.text(position_BT + second_BT * (jump_B1 - direction_B1), direction_B1)
        separator_BT = (place_T == sep_B1) | (place_T >= last - 1)
        ids_BT = np.where(separator_BT, self.vocabulary.sep, text.ids_BT)
        ids_BT[:, last] = self.vocabulary.cls
        return replace(
            text,
            ids_BT=ids_BT,
            previous_BT=np.concatenate([text.previous_BT[:, :1], ids_BT[:, :-1]], 1),
            starts_word_BT=text.starts_word_BT | (place_T == sep_B1 + 1),
            eligible_BT=~separator_BT,
            segment_BT=second_BT.astype(np.int64) + (place_T == last),
        )


def _in_order(stream: Documents, edges: np.ndarray, key: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Order the runs of documents between these edges. Return their numbers, and the start of each."""
    lengths = np.diff(stream.starts(edges))
    order = np.arange(len(lengths)) if key is None else np.random.default_rng(key).permutation(len(lengths))
    return order, np.append(0, lengths[order].cumsum())


def _documents_of(
    stream: Documents, edges: np.ndarray, key: int | None, block: int
) -> tuple[np.ndarray, np.ndarray]:
    own_key = None if key is None else random.key(key, block)
    order, starts = _in_order(stream, np.arange(edges[block], edges[block + 1] + 1), own_key)
    return edges[block] + order, starts
