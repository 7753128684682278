"""Turns texts into bags of weighted rows of one table. A text's vector is the weighted sum of its bag.

The table has a row for each word, then one for each bucket of character n-grams, and then one for each word n-gram.
PyTorch's encoder and NumPy's inference both read their bags from here.

With pretrained word vectors, a text's vector is the mean of its words' vectors. A known word has its own row,
and an unknown one is the mean of its character n-grams.

With vectors that are learned from the labelled text itself, a word with g character n-grams is its own row plus the
sum of theirs over sqrt(g). A text of n words is the sum of its words and its word n-grams, over sqrt(n).

Shapes: B texts with N rows in all; W words, of which U are distinct, and X within their texts; R buckets;
P word n-grams; vectors of width D.
"""

from collections.abc import Mapping, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from firth.corpus.tokenizers.ngrams import NGrams, NGramTable
from firth.corpus.tokenizers.words import WordLevelTokenizer

_CHARACTER_NGRAMS = NGrams(3, 6, 2_000_000)  # as in fastText
_FEWEST_USES, _MOST_PHRASES = 2, 1_000_000  # of a word n-gram that gets a row
_CACHED_WORDS, _ROWS_AT_ONCE = 50_000, 1 << 14
_PRIME = np.uint64(0x9E3779B97F4A7C15)

Bag = tuple[np.ndarray, np.ndarray]  # rows, and their weights
_EMPTY: Bag = np.empty(0, np.int64), np.empty(0, np.float32)


class Bags(NamedTuple):
    row_N: np.ndarray
    weight_N: np.ndarray
    size_B: np.ndarray  # the number of rows in each bag

    def sums(self, table_RD: np.ndarray) -> np.ndarray:
        """Return each text's vector, as `torch.nn.functional.embedding_bag` does."""
        sum_BD, stop_B = np.zeros((len(self.size_B), table_RD.shape[1]), np.float32), self.size_B.cumsum()
        for sum_D, start, stop in zip(sum_BD, (stop_B - self.size_B).tolist(), stop_B.tolist(), strict=True):
            for first in range(start, stop, _ROWS_AT_ONCE):
                part = slice(first, min(first + _ROWS_AT_ONCE, stop))
                sum_D += self.weight_N[part] @ table_RD[self.row_N[part]]
        return sum_BD


class Bagger:
    """Makes the bags of texts. Threads may share it.

    Args:
        tokenizer: The tokenizer, whose words have the first rows.
        shape: The encoder's part of a model's `design`. Only learned vectors have `word_ngrams` in it.
        bucket_R, phrase_P: The bucket of each row of character n-grams, and the sorted keys of the word n-grams.
    """

    def __init__(
        self,
        tokenizer: WordLevelTokenizer,
        shape: Mapping[str, Any],
        bucket_R: np.ndarray,
        phrase_P: np.ndarray,
    ) -> None:
        self.tokenizer, self.words, self.phrase_P = tokenizer, shape["words"], phrase_P
        self.is_learned, self.word_ngrams = "word_ngrams" in shape, shape.get("word_ngrams", 1)
        self.subwords = NGramTable(NGrams(*shape["ngrams"]), bucket_R, np.empty(0)) if len(bucket_R) else None
        self.first_phrase = self.words + len(bucket_R)
        self._cache: dict[str, Bag] = {}

    def __call__(self, texts: Sequence[str]) -> Bags:
        each = [self.tokenizer.tokens(text) for text in texts]
        numbers = dict(zip(dict.fromkeys(chain(*each)), count()))
        bags = self._bags_of_words(list(numbers))
        rows, weights = zip(*map(bags.__getitem__, numbers), _EMPTY, strict=True)
        size_U, length_B = np.array(list(map(len, rows))), np.array(list(map(len, each)), np.int64)

        # Take each distinct word of each text once, with its count.
        number_W = np.fromiter(map(numbers.__getitem__, chain(*each)), np.int64)
        pair_W = np.arange(len(each)).repeat(length_B) * len(rows) + number_W
        pair_X, count_X = np.unique(pair_W, return_counts=True)
        text_X, number_X = np.divmod(pair_X, len(rows))
        size_X = size_U[number_X]
        at_N = (size_U.cumsum()[number_X] - size_X.cumsum()).repeat(size_X) + np.arange(size_X.sum())
        words = (
            np.concatenate(rows)[at_N],
            np.concatenate(weights)[at_N] * count_X.repeat(size_X),
            text_X.repeat(size_X),
        )

        row_N, weight_N, text_N = map(np.concatenate, zip(words, self._phrases(each), strict=True))
        divisor_B = np.sqrt(length_B) if self.is_learned else np.bincount(text_X, count_X * (size_X > 0))
        weight_N = (weight_N / divisor_B[text_N]).astype(np.float32)
        order_N = np.argsort(text_N, kind="stable")
        return Bags(row_N[order_N], weight_N[order_N], np.bincount(text_N, minlength=len(each)))

    def _bags_of_words(self, words: list[str]) -> dict[str, Bag]:
        cache = self._cache
        bags = {word: bag for word in words if (bag := cache.get(word)) is not None}
        new = [word for word in words if word not in bags]
        ngram_rows = [_EMPTY[0]] * len(new)
        if new and self.subwords:
            bucket_N, count_W = self.subwords.ngrams.of(new)
            ngram_rows = np.split(self.subwords.rows(bucket_N), count_W.cumsum()[:-1])
        for word, own, row_N in zip(new, self.tokenizer.ids_of(new), ngram_rows, strict=True):
            known = [own] if own < self.words else []
            share = max(len(row_N), 1) ** (-0.5 if self.is_learned else -1)
            rows = [] if known and not self.is_learned else (self.words + row_N[row_N >= 0]).tolist()
            weights = [1.0] * len(known) + [share] * len(rows)
            bags[word] = cache[word] = np.array(known + rows, np.int64), np.array(weights, np.float32)
        if len(cache) > _CACHED_WORDS:
            self._cache = {}
        return bags

    def _phrases(self, each: list[list[str]]) -> tuple[np.ndarray, ...]:
        """Return the row, the weight and the text of each word n-gram that has a row."""
        if not len(self.phrase_P):
            return *_EMPTY, _EMPTY[0]
        key_N, text_N = _phrase_keys(self.tokenizer, each, self.word_ngrams)
        place_N = np.searchsorted(self.phrase_P, key_N).clip(max=len(self.phrase_P) - 1)
        found_N = self.phrase_P[place_N] == key_N
        return self.first_phrase + place_N[found_N], np.ones(found_N.sum()), text_N[found_N]


def choose_rows(
    tokenizer: WordLevelTokenizer, texts: Sequence[str], subwords: bool, word_ngrams: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Fit the tokenizer to the texts. Return the shape of a new table, and its `bucket_R` and `phrase_P`."""
    tokenizer.fit(texts)
    keys = [
        _phrase_keys(tokenizer, list(map(tokenizer.tokens, texts[at : at + _ROWS_AT_ONCE])), word_ngrams)[0]
        for at in range(0, len(texts), _ROWS_AT_ONCE)
    ]
    key_P, count_P = np.unique(np.concatenate(keys), return_counts=True)
    frequent_P = np.argsort(-count_P, kind="stable")[: min((count_P >= _FEWEST_USES).sum(), _MOST_PHRASES)]
    shape: dict[str, Any] = {
        "words": len(tokenizer.words),
        "word_ngrams": word_ngrams,
        "phrases": len(frequent_P),
    }
    arrays = {"phrase_P": np.sort(key_P[frequent_P])}
    if subwords:
        arrays["bucket_R"] = np.unique(_CHARACTER_NGRAMS.of(tokenizer.words)[0])
        shape |= {"ngrams": list(_CHARACTER_NGRAMS), "rows": len(arrays["bucket_R"])}
    return shape, arrays


def _phrase_keys(
    tokenizer: WordLevelTokenizer, each: list[list[str]], longest: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a 64-bit hash of each run of 2 to `longest` known words, and the number of its text."""
    id_W = np.array(tokenizer.ids_of(chain(*each)), np.uint64)
    text_W = np.arange(len(each)).repeat(np.array(list(map(len, each)), np.int64))
    known_W = id_W != tokenizer.unknown_id
    key_W, whole_W, keys, texts = id_W + 1, known_W, [id_W[:0]], [text_W[:0]]
    for n in range(1, longest):
        key_W = key_W[:-1] * _PRIME + id_W[n:] + 1
        whole_W = whole_W[:-1] & known_W[n:] & (text_W[:-n] == text_W[n:])
        keys.append(key_W[whole_W])
        texts.append(text_W[n:][whole_W])
    return np.concatenate(keys).view(np.int64), np.concatenate(texts)
