"""Queries on word vectors."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from firth.core import checks
from firth.core.errors import FirthError, close_spellings
from firth.corpus.words import WordLevelTokenizer, WordTokenizer
from firth.evaluation import sets
from firth.evaluation.words import TOP_WORDS, Scorer, lengths, unit_rows
from firth.inference.texts import as_texts
from firth.inference.vector_files import FORMATS, write_vectors
from firth.storage.stored import StoredModel


class Neighbour(NamedTuple):
    word: str
    similarity: float


class WordVectors:
    """`vectors[i]` belongs to `words[i]`. Also a read-only mapping: `model["france"]`, `"france" in model`."""

    def __init__(self, words: Sequence[str], vectors: np.ndarray) -> None:
        self.words = list(words)
        self.vectors = np.asarray(vectors, np.float32)
        if self.vectors.ndim != 2 or len(self.vectors) != len(self.words):
            raise FirthError(
                f"{len(words):,} words need as many vectors, not an array of {self.vectors.shape}."
            )
        self._rows = dict(zip(reversed(self.words), reversed(range(len(self.words))), strict=True))
        self._stored: StoredModel | None = None
        self._tokenizer: WordLevelTokenizer | None = None

    @classmethod
    def _from_stored(cls, stored: StoredModel) -> "WordVectors":
        tokenizer = stored.tokenizer()
        (vectors,) = stored.weights("numpy", ["embedding.weight"]).values()
        if not isinstance(tokenizer, WordLevelTokenizer) or len(tokenizer.words) != len(vectors):
            raise stored.damaged("its vocabulary does not match its vectors")
        model = cls(tokenizer.words, vectors)
        model._stored, model._tokenizer = stored, tokenizer
        return model

    def __repr__(self) -> str:
        return f"WordVectors({len(self):,} words, {self.vectors.shape[1]} dimensions)"

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: str) -> bool:
        return self._find(word) is not None

    def __getitem__(self, word: str) -> np.ndarray:
        return self.vectors[self._row(word)]

    def similar(self, word: str, top: int = 10) -> list[Neighbour]:
        """The nearest other words, by cosine."""
        row = self._row(word)
        return self._nearest(self.vectors[row], [row], top)

    def analogy(self, a: str, b: str, c: str, top: int = 10) -> list[Neighbour]:
        """`a` is to `b` as `c` is to which word? The nearest to b - a + c, other than those three."""
        rows = [self._row(word) for word in (a, b, c)]
        a_D, b_D, c_D = unit_rows(self.vectors[rows])
        return self._nearest(b_D - a_D + c_D, rows, top)

    def embed(self, texts: str | Iterable[str], pooling: str = "mean") -> Any:
        """A row for each text: the mean of its known words' vectors, or zero if it has none.

        With the pooling "none", a list with an array for each text, which has a row for each of those words.
        """
        checks.choice("For word vectors, the pooling", pooling, ("mean", "none"))
        each = [self.vectors[[self._rows[word] for word in self.tokens(text)]] for text in as_texts(texts)]
        if pooling == "none":
            return each
        return np.array([rows.sum(0) / max(len(rows), 1) for rows in each], np.float32).reshape(
            -1, self.vectors.shape[1]
        )

    def tokens(self, text: str) -> list[str]:
        """The words of a text that have vectors."""
        return [word for word in self.tokenizer.tokens(as_texts([text])[0]) if word in self._rows]

    @cached_property
    def tokenizer(self) -> WordLevelTokenizer:
        """The one that it trained with, or for a vector file, one that suits its words."""
        if self._tokenizer:
            return self._tokenizer
        guess = WordTokenizer(lowercase=all(word == word.lower() for word in self.words))
        guess.set_words(self.words)
        guess.pairs = {
            (pair[0], pair[1]) for word in self.words if len(pair := word.split("_")) == 2 and all(pair)
        }
        return guess

    def evaluate_text(
        self, text: str | Path, max_tokens: int | None = None, encoding: str = "utf-8"
    ) -> dict[str, float]:
        """The likelihood of a file, as in a validation."""
        if self._stored is None:
            raise FirthError("A vector file cannot predict text. Give the run folder or the model folder.")
        from firth.inference.held_out import score_text  # imports torch

        return score_text(self._stored.module(), text, max_tokens, encoding)

    def evaluate(
        self, similarity: sets.SetNames = None, analogies: sets.SetNames = None, top_words: int = TOP_WORDS
    ) -> dict[str, Any]:
        """Scores on the given sets, each a name or a file, or with none given on all the named ones."""
        if similarity is None and analogies is None:
            if not sets.named_sets_installed():
                raise FirthError(sets.INSTALL_HINT)
        else:
            similarity, analogies = similarity or [], analogies or []
        scorer = Scorer(self.words, self.vectors, checks.integer("top_words", top_words))
        return {
            "similarity": {test.name: scorer.similarity(test) for test in sets.similarity_sets(similarity)},
            "analogies": {test.name: scorer.analogies(test) for test in sets.analogy_sets(analogies)},
        }

    def export(
        self, path: str | Path, format: str = "word2vec-text", table: str = "input", overwrite: bool = False
    ) -> None:
        """Write a vector file. The "output" table holds the vectors by which words are predicted."""
        checks.choice("The format of word vectors", format, FORMATS)
        vectors = self.vectors
        if checks.choice("table", table, ("input", "output")) == "output":
            if self._stored is None:
                raise FirthError(
                    "A vector file has no output table. Give the run folder or the model folder."
                )
            if (outputs := self.output_vectors()) is None:
                raise FirthError("This model's output vectors belong to tree nodes. Export the input table.")
            vectors = outputs
        write_vectors(Path(path).expanduser(), self.words, vectors, format, overwrite)

    def output_vectors(self) -> np.ndarray | None:
        """Those by which the words are predicted. A vector file has none, and a tree's belong to its nodes."""
        if self._stored is None:
            return None
        (vectors,) = self._stored.weights("numpy", ["approximation.weight"]).values()
        return vectors if len(vectors) == len(self) else None

    @cached_property
    def _length_V(self) -> np.ndarray:
        return lengths(self.vectors)

    def _find(self, word: str) -> int | None:
        """A word as given, or else as training would have spelled it."""
        if checks.instance("A word", word, str, '"france"') in self._rows:
            return self._rows[word]
        spelling = unicodedata.normalize("NFC", word)
        if self._tokenizer and len(parts := self._tokenizer.tokens(spelling)) == 1:
            spelling = parts[0] if len(parts[0]) >= len(spelling) else spelling  # "c++" is not "c"
        return self._rows.get(spelling)

    def _row(self, word: str) -> int:
        if (row := self._find(word)) is None:
            hint = close_spellings(word, self.words) or " It was absent from the corpus, or too rare."
            raise FirthError(f"{word!r} is not in the vocabulary.{hint}")
        return row

    def _nearest(self, vector_D: np.ndarray, excluded: list[int], top: int) -> list[Neighbour]:
        cosine_V = self.vectors @ unit_rows(vector_D[None])[0] / self._length_V
        cosine_V[excluded] = -np.inf
        count = min(checks.integer("top", top), len(self) - len(set(excluded)))
        best = np.sort(np.argpartition(-cosine_V, count - 1)[:count])
        best = best[np.argsort(-cosine_V[best], kind="stable")]
        return [Neighbour(self.words[row], float(cosine_V[row])) for row in best]
