"""Time queries on word vectors with Firth and with gensim.

Both systems use the same vectors, which come from one epoch of CBOW, and they take turns. The times exclude
imports. Firth answers each analogy by two methods, whereas gensim uses one.
"""

import logging
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gensim.models import KeyedVectors
from gensim.test.utils import datapath

import firth
from benchmarks.common import (
    corpus_of,
    fit,
    parser_for,
    print_header,
    print_row,
    processor,
    record,
    seconds,
    vectors_of,
    words_of,
)
from firth import WordVectors
from firth.word2vec import CBOW, Word2VecData


def trained(words: Path) -> WordVectors:
    """Return the vectors from one epoch of CBOW."""
    fit(model := CBOW(), Word2VecData(corpus_of(words)), max_epochs=1)
    return vectors_of(model)


def compare(
    work: str, target: float, ours: Callable[[], object], theirs: Callable[[], object], repeats: int
) -> None:
    """Time two functions in turn, and print a row that also shows their answers."""
    answers: list[object] = []
    rounds = [[seconds(lambda: answers.append(side())) for side in (ours, theirs)] for _ in range(repeats)]  # noqa: B023
    print_row(
        work,
        " / ".join(f"{statistics.median(side):.2f}" for side in zip(*rounds, strict=True)),
        record(work, "gensim", target, [b / a for a, b in rounds]),
        " / ".join(f"{answer:.4f}" if isinstance(answer, float) else str(answer) for answer in answers[:2]),
    )


def nearest_by_firth(path: Path, word: str) -> str:
    """Open a vector file with Firth, and return the nearest neighbour of a word."""
    return firth.load(path).similar(word)[0].word


def nearest_by_gensim(path: Path, word: str) -> str:
    """Open a vector file with gensim, and return the nearest neighbour of a word."""
    return KeyedVectors.load_word2vec_format(path, binary=path.suffix == ".bin").most_similar(word)[0][0]


def main(arguments: list[str] | None = None) -> None:
    options = parser_for(__doc__, repeats=3).parse_args(arguments)
    logging.getLogger("gensim").setLevel(logging.ERROR)
    with words_of(options.corpus) as words:
        ours = trained(words)
        print(f"{processor()}, {ours}. Each pair is Firth / gensim.\n")
        print_header("Work", "Seconds", "Speed-up", "Answer")
        for kind, suffix in (("text", ".vec"), ("binary", ".bin")):
            ours.export(path := words.with_suffix(suffix), f"word2vec-{kind}")
            query = path, ours.words[len(ours) // 50]
            sides = partial(nearest_by_firth, *query), partial(nearest_by_gensim, *query)
            compare(f"Opening a {kind} vector file, and one query", 3, *sides, 3 * options.repeats)
        theirs = KeyedVectors.load_word2vec_format(path, binary=True)
        compare(
            "All 19,544 analogies",
            5,
            lambda: ours.evaluate(analogies="google")["analogies"]["google"]["3cosadd"],
            lambda: theirs.evaluate_word_analogies(datapath("questions-words.txt"))[0],
            options.repeats,
        )


if __name__ == "__main__":
    main()
