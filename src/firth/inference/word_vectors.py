"""Queries on word vectors. A method that shares its name with one of gensim's gives the same results.

Shapes: V words, with vectors of width D; Q queries.
"""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from firth.core import checks
from firth.core.errors import FirthError, UnknownWord, close_spellings
from firth.corpus.tokenizers.ngrams import NGramTable
from firth.corpus.tokenizers.words import WordLevelTokenizer, WordTokenizer
from firth.evaluation import sets
from firth.evaluation.words import TOP_WORDS, Scorer, lengths, unit_rows
from firth.inference.exporting import SENTENCE_TRANSFORMERS, vector_format
from firth.inference.stored_vectors import as_stored, rotated, tables_in
from firth.inference.texts import as_texts, refuse_table, with_empty_cells
from firth.inference.word_pooling import word_weights
from firth.interop.fasttext_files import Tables
from firth.interop.gensim_objects import from_gensim, instead_of, is_gensim, to_gensim
from firth.interop.vector_files import FORMATS, write_vectors
from firth.storage.stored import InMemory, StoredModel

log = logging.getLogger(__name__)

Key = str | int
_COSINES_AT_ONCE = 1 << 25


class Neighbour(NamedTuple):
    word: str
    similarity: float  # the cosine with the query


class WordVectors:
    """A table of word vectors, which also works as a read-only mapping: `model["france"]`.

    An integer key is a row number, unless most words are integers, such as item ids, in which case it is a word.
    A model that has `subwords` also gives vectors to words outside its vocabulary.

    Args:
        words, vectors: The vocabulary, and an array with one row for each word. `counts` has the same order.
    """

    def __init__(self, words: Sequence[str], vectors: np.ndarray) -> None:
        self.words = list(words)
        convert = np.asanyarray if isinstance(vectors, np.memmap) else np.asarray
        self.vectors = convert(vectors, np.float32)
        if self.vectors.ndim != 2 or len(self.vectors) != len(self.words):
            shape = self.vectors.shape
            raise FirthError(f"{len(words):,} words need as many vectors, not an array of {shape}.")
        self.counts: np.ndarray | None = None
        self.subwords: NGramTable | None = None
        self._outputs: np.ndarray | None = None
        self._stored: StoredModel | None = None
        self._tokenizer: WordLevelTokenizer | None = None

    @classmethod
    def _from_tables(cls, tables: Tables) -> "WordVectors":
        model = cls(tables.words, tables.vectors)
        model.counts, model._outputs, model.subwords = tables.counts, tables.outputs, tables.subwords
        return model

    @classmethod
    def _from_stored(cls, stored: StoredModel) -> "WordVectors":
        tokenizer: Any = stored.tokenizer()
        model = cls._from_tables(tables_in(stored, tokenizer, arrays := stored.arrays()))
        # Keep no reference to the stored model, whose folder may be deleted.
        model._stored = InMemory(stored.description, tokenizer, arrays, stored.trust_code)
        model._tokenizer = tokenizer
        return model

    def __repr__(self) -> str:
        subwords = ", subwords" if self.subwords else ""
        return f"WordVectors({len(self):,} words, {self.vector_size} dimensions{subwords})"

    if not TYPE_CHECKING:  # type checkers would otherwise accept any attribute

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(f"WordVectors has no attribute {name!r}.{instead_of(name)}")

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: Key) -> bool:
        return self._vector(word) is not None

    def __getitem__(self, words: Key | Iterable[Key]) -> np.ndarray:
        """Return a word's vector, or an array with one row for each of several words."""
        if _is_one(words):
            return self._known(words)
        rows = [self._known(word) for word in words]  # type: ignore[union-attr]
        return np.array(rows, np.float32).reshape(-1, self.vector_size)

    @property
    def vectors(self) -> np.ndarray:
        """The table, with one row for each word. Later queries follow any change that you make to it."""
        vars(self).pop("_length_V", None)
        return self._vectors

    @vectors.setter
    def vectors(self, vectors: np.ndarray) -> None:
        vars(self).pop("_length_V", None)
        self._vectors = vectors

    @cached_property
    def key_to_index(self) -> dict[str, int]:
        rows: dict[str, int] = {}
        for row, word in enumerate(self.words):
            rows.setdefault(word, row)
        return rows

    @property
    def index_to_key(self) -> list[str]:
        return self.words

    @property
    def vector_size(self) -> int:
        return self._vectors.shape[1]

    @property
    def wv(self) -> "WordVectors":
        """This object, for code that is written for gensim's `model.wv`."""
        return self

    def similar(self, word: Key | Iterable[Key], top: int = 10) -> Any:
        """Return the `top` nearest other words by cosine. For several words, return one such list for each."""
        words: Any = [word] if _is_one(word) else list(word)  # type: ignore[arg-type]
        found = self._nearest(unit_rows(self[words]), [[self._find(word)] for word in words], top)
        return found[0] if _is_one(word) else found

    def analogy(self, a: str, b: str, c: str, top: int = 10) -> list[Neighbour]:
        """Answer "`a` is to `b` as `c` is to what?" with the `top` other words that are nearest to b - a + c."""
        return self.most_similar([b, c], [a], checks.integer("top", top))

    def most_similar(
        self,
        positive: Any = None,
        negative: Any = None,
        topn: int | None = 10,
        restrict_vocab: int | None = None,
    ) -> Any:
        """Return the words nearest to the sum of `positive` minus the sum of `negative`.

        Args:
            positive, negative: A word, a vector, or a list of these or of (word or vector, weight) pairs. A word's
                vector is scaled to unit length, and the word is left out of the results.
            topn: The number of results. None returns the cosine of every word instead.
            restrict_vocab: The number of words to search, from the start of the vocabulary.
        """
        terms = [*_weighted(positive, 1), *_weighted(negative, -1)]
        if not terms:
            raise FirthError("most_similar needs at least one word or vector.")
        sum_D, excluded = np.zeros(self.vector_size, np.float32), []
        for term, weight in terms:
            if not isinstance(term, np.ndarray):
                excluded.append(self._find(term))
                term = unit_rows(self[[term]])[0]
            elif term.shape != sum_D.shape:
                raise FirthError(f"A vector must have {len(sum_D)} numbers, and not the shape {term.shape}.")
            sum_D += weight * term
        first = checks.integer("restrict_vocab", restrict_vocab or len(self))
        if topn is None:
            return self._cosines(unit_rows(sum_D[None]), first)[0]
        return self._nearest(unit_rows(sum_D[None]), [excluded], topn, first)[0] if topn else []

    def similarity(self, w1: Key, w2: Key) -> float:
        """Return the cosine similarity of two words."""
        first_D, second_D = unit_rows(self[[w1, w2]])
        return float(first_D @ second_D)

    def doesnt_match(self, words: Iterable[Key]) -> Key:
        """Return the word that is furthest from the mean of `words`, ignoring any word that has no vector."""
        if _is_one(words):
            raise FirthError(f"doesnt_match takes a list of words, and not {words!r}. Split it first.")
        words = list(words)
        if not (known := [word for word in words if word in self]):
            raise UnknownWord(f"None of {words} is in the vocabulary.")
        if unknown := [word for word in words if word not in known]:
            log.warning("Warning: leaving out %s, which the vocabulary lacks.", unknown)
        unit_QD = unit_rows(self[known])
        cosines = zip(unit_QD @ unit_QD.mean(0), known, strict=True)
        return min(cosines, key=lambda pair: (pair[0], str(pair[1])))[1]

    def align(self, other: "WordVectors") -> "WordVectors":
        """Return a copy that is rotated onto `other`, so that the vectors of the two can be compared.

        The rotation maximises the mean cosine of the shared words (orthogonal Procrustes).
        """
        other = self._from_tables(from_gensim(other)) if is_gensim(other) else other
        checks.instance("What to align with", other, WordVectors, "firth.load(MODEL)")
        shared = [word for word in self.words if word in other.key_to_index]
        if other.vector_size != self.vector_size or not shared:
            raise FirthError(f"Cannot align {self} with {other}: they need one width, and words in common.")
        if len(shared) < self.vector_size:
            log.warning("Warning: %d shared word(s) leave some of the dimensions unaligned.", len(shared))
        covariance_DD = unit_rows(self[shared]).T.astype(float) @ unit_rows(other[shared])
        left_DD, _, right_DD = np.linalg.svd(covariance_DD)
        aligned = self._from_stored(rotated(self._as_stored(), (left_DD @ right_DD).astype(np.float32)))
        aligned._tokenizer = self._tokenizer
        return aligned

    def embed(self, texts: str | Iterable[str | Iterable[Key]], pooling: str = "mean") -> Any:
        """Return an array with one vector for each text.

        Args:
            texts: The texts, each a string or a list of words.
            pooling: "mean" averages the words' vectors, and gives zero if no word has one. "sif" does so after
                weighting down the frequent words. "none" returns a list with an array for each text, which has
                one row for each word that has a vector.
        """
        checks.choice("For word vectors, the pooling", pooling, ("mean", "sif", "none"))
        refuse_table(texts)
        listed: Any = [texts] if _is_one(texts) else with_empty_cells(texts)
        for text in listed:
            refuse_table(text)
        words = (self.tokens(text) if _is_one(text) else filter(self.__contains__, text) for text in listed)
        if pooling == "none":
            return [self[own] for own in words]
        weight_V, means = word_weights(pooling, self.counts, len(self)), []
        for counts in map(Counter, words):
            weights = [
                n * (1 if (row := self._find(word)) is None else weight_V[row]) for word, n in counts.items()
            ]
            means.append(np.array(weights, np.float32) @ self[list(counts)] / max(counts.total(), 1))
        return np.array(means, np.float32).reshape(-1, self.vector_size)

    def tokens(self, text: str) -> list[str]:
        """Return the words of a text that have vectors."""
        words = self.tokenizer.tokens(as_texts([text])[0])
        return [word for word in words if word in self.key_to_index or (self.subwords and word in self)]

    @cached_property
    def tokenizer(self) -> WordLevelTokenizer:
        """The tokenizer that the model was trained with or, for imported vectors, one that suits their words."""
        if self._tokenizer:
            return self._tokenizer
        guess = WordTokenizer(lowercase=all(word == word.lower() for word in self.words))
        guess.set_words(self.words)
        parts = (word.split("_") for word in self.words)
        guess.pairs = {(pair[0], pair[1]) for pair in parts if len(pair) == 2 and all(pair)}
        return guess

    def evaluate_text(
        self, text: str | Path, max_tokens: int | None = None, encoding: str = "utf-8"
    ) -> dict[str, float]:
        """Return the validation metrics on the file `text`, or on a sample of `max_tokens` tokens from it."""
        if self._stored is None or not self._stored.description.get("model"):
            raise FirthError("A vector file cannot predict text. Give the run or the model folder.")
        from firth.inference.held_out import score_text  # imports torch

        return score_text(self._stored.module(), text, max_tokens, encoding)

    def evaluate(
        self,
        similarity: sets.SetNames = None,
        analogies: sets.SetNames = None,
        top_words: int = TOP_WORDS,
        pooling: str | None = None,
    ) -> dict[str, Any]:
        """Return the scores on similarity and analogy sets.

        Args:
            similarity, analogies: The names or files of the sets. If both are None, all the named sets are used.
            top_words: The number of words to use, from the start of the vocabulary.
            pooling: That of `embed`, for a similarity set of sentences. If it is given, all the sets are embedded.
        """
        from firth.evaluation.texts import holds_sentences, text_similarity

        if similarity is not None or analogies is not None:
            similarity, analogies = similarity or [], analogies or []
        elif not sets.named_sets_installed():
            raise FirthError(sets.INSTALL_HINT)
        scorer = Scorer(self.words, self.vectors, checks.integer("top_words", top_words))
        scores = {}
        for name, path in sets.locate_similarity(similarity).items():
            if pooling or holds_sentences(path):
                scores[name] = text_similarity(partial(self.embed, pooling=pooling or "mean"), path)
            else:
                scores[name] = scorer.similarity(sets.SimilaritySet(name, sets.read_word_pairs(path)))
        return {
            "similarity": scores,
            "analogies": {test.name: scorer.analogies(test) for test in sets.analogy_sets(analogies)},
        }

    def export(
        self,
        path: str | Path,
        format: str | None = None,
        table: str = "input",
        overwrite: bool = False,
        pooling: str | None = None,
    ) -> None:
        """Write a vector file, or with the format "sentence-transformers", a folder for that library and model2vec.

        Args:
            path, format: The file and its format. By default, the format follows from the file's suffix.
            table: "input" for the word vectors, or "output" for the output layer's vectors.
            overwrite: Whether to replace an existing file.
            pooling: For such a folder, the pooling of `embed` that it computes.
        """
        path = checks.path("The path of an export", path)
        format = vector_format(path, format, subwords=bool(self.subwords) and table == "input")
        checks.choice("The format of word vectors", format, (*FORMATS, SENTENCE_TRANSFORMERS))
        tables = self._tables()
        if checks.choice("table", table, ("input", "output")) == "output":
            if self._outputs is None and self._stored and self._stored.description.get("model"):
                raise FirthError("This model's output vectors belong to tree nodes. Export the input table.")
            if self._outputs is None:
                raise FirthError("A vector file has no output table. Give the run or the model folder.")
            tables = Tables(self.words, self._outputs, self.counts)
        if format == SENTENCE_TRANSFORMERS:
            from firth.interop.huggingface.static import export_static

            export_static(
                path, tables, self.tokenizer, word_weights(pooling or "mean", self.counts, len(self))
            )
        elif pooling:
            raise FirthError(f"A pooling applies to the format {SENTENCE_TRANSFORMERS}. Leave it out.")
        else:
            write_vectors(path, tables, format, overwrite)

    def to_gensim(self) -> Any:
        """Return a copy as gensim's `KeyedVectors`, or as `FastTextKeyedVectors` if there are subwords."""
        return to_gensim(self._tables())

    def output_vectors(self) -> np.ndarray | None:
        """Return the output layer's word vectors, or None for a vector file or a hierarchical softmax."""
        return self._outputs

    def _tables(self) -> Tables:
        return Tables(self.words, self.vectors, self.counts, self._outputs, self.subwords)

    def _as_stored(self) -> StoredModel:
        return as_stored(self._tables(), self.tokenizer, self._stored)

    def _spelling(self, word: str) -> str:
        """Return the word as the training tokenizer would have spelled it."""
        spelling = unicodedata.normalize("NFC", word)
        if self._tokenizer and len(parts := self._tokenizer.tokens(spelling)) == 1:
            visible = [character for character in spelling if unicodedata.category(character) != "Cf"]
            return parts[0] if len(parts[0]) >= len(visible) else spelling  # "c++" is not "c"
        return spelling

    @cached_property
    def _words_are_ids(self) -> bool:
        return sum(word.removeprefix("-").isdecimal() for word in self.words) > len(self) / 2

    def _find(self, word: Any) -> int | None:
        if isinstance(word, Integral):
            if self._words_are_ids:
                return self.key_to_index.get(str(word))
            return int(word) if 0 <= int(word) < len(self) else None
        if checks.instance("A word", word, str, '"france"') in self.key_to_index:
            return self.key_to_index[word]
        return self.key_to_index.get(self._spelling(word))

    def _unseen(self, word: str) -> np.ndarray | None:
        """Return the mean of an unknown word's n-gram vectors, or None if none of them was trained."""
        if self.subwords is None:
            return None
        (sum_D,), (count,) = self.subwords.sums([self._spelling(word) if self._tokenizer else word])
        return sum_D / np.float32(count) if sum_D.any() else None

    def _vector(self, word: Any) -> np.ndarray | None:
        if (row := self._find(word)) is not None:
            return np.asarray(self._vectors[row])
        return self._unseen(str(word)) if isinstance(word, str) or self._words_are_ids else None

    def _known(self, word: Any) -> np.ndarray:
        if (vector_D := self._vector(word)) is None:
            raise UnknownWord(f"{word!r} is not in the vocabulary.", lambda: self._hint(str(word)))
        return vector_D

    def _hint(self, word: str) -> str:
        if len(word.split()) > 1 and all(part in self for part in word.split()):
            return " For several words, give a list."
        return close_spellings(word, self.words) or " It was absent from the corpus, or too rare."

    @cached_property
    def _length_V(self) -> np.ndarray:
        return lengths(self._vectors)

    def _cosines(self, unit_QD: np.ndarray, first: int | None) -> np.ndarray:
        return np.asarray(unit_QD @ self._vectors[:first].T / self._length_V[:first])

    def _nearest(
        self, unit_QD: np.ndarray, excluded: list[list[int | None]], top: int, first: int | None = None
    ) -> list[list[Neighbour]]:
        found, top, step = [], checks.integer("top", top), max(1, _COSINES_AT_ONCE // len(self))
        for start in range(0, len(unit_QD), step):
            cosine_QV = self._cosines(unit_QD[start : start + step], first)
            for cosine_V, rows in zip(cosine_QV, excluded[start : start + step], strict=True):
                own = list({row for row in rows if row is not None and row < len(cosine_V)})
                cosine_V[own] = -np.inf
                count = min(top, len(cosine_V) - len(own))
                best = np.sort(np.argpartition(-cosine_V, count - 1)[:count])
                best = best[np.argsort(-cosine_V[best], kind="stable")]
                found.append([Neighbour(self.words[row], float(cosine_V[row])) for row in best])
        return found


def _is_one(words: object) -> bool:
    """Return whether the argument is a single word or text, rather than several. Refuse a table."""
    if not isinstance(words, str | Mapping):
        refuse_table(words)
    return isinstance(words, str | bytes) or not isinstance(words, Iterable)


def _weighted(terms: Any, sign: int) -> list[tuple[Any, float]]:
    """Return (term, weight) pairs. As in gensim, an explicit weight replaces the sign."""
    if terms is None:
        return []
    if _is_one(terms) or (isinstance(terms, np.ndarray) and terms.ndim == 1 and terms.dtype.kind == "f"):
        return [(terms, sign)]
    weighted = []
    for term in terms:
        has_weight = isinstance(term, tuple | list) and len(term) == 2 and isinstance(term[1], Real)
        weighted.append((term[0], float(term[1])) if has_weight else (term, sign))
    return weighted
