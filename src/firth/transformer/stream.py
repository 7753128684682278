"""A split of the token store as one circle, with an end-of-document token after each document.

Shapes: B rows of T tokens.
"""

from dataclasses import replace

import numpy as np

from firth.corpus.store import Stream
from firth.transformer.text import Text
from firth.transformer.vocabulary import Vocabulary


class CircularStream:
    """The tokens of a stream, at positions that wrap around."""

    def __init__(self, stream: Stream, vocabulary: Vocabulary) -> None:
        self.stream, self.vocabulary = stream, vocabulary
        self.ends = stream.offsets[1:] + np.arange(len(stream.offsets) - 1)  # where the eod tokens are

    def __len__(self) -> int:
        return len(self.stream) + len(self.ends)

    def __getitem__(self, position: np.ndarray) -> np.ndarray:
        position = position % len(self)
        document = np.searchsorted(self.ends, position)
        ids = self.stream.ids.take(position - document, mode="clip").astype(np.int64)
        return np.where(position == self.ends[document], self.vocabulary.eod, ids)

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
