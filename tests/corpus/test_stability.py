"""The cache and a resume both trust that a corpus with the same fingerprint and settings has the same tokens.

If the tokens here change, old caches go on serving the old ones, and no figure can be repeated on another machine.
Undo the change, or put it behind a new setting whose earlier value `firth/storage/migrate.py` records.
"""

import hashlib
from pathlib import Path

import pytest

from firth.corpus import CharTokenizer, Corpus, StateOfTheUnion, TextFiles, WhitespaceTokenizer, WordTokenizer


def identity(corpus):
    store, digest = corpus.store, hashlib.sha256()
    for stream in (store.train, store.val, store.test):
        digest.update(stream.ids.astype("<i4").tobytes() + stream.offsets.tobytes())
    return f"{store.fingerprint[:8]} {digest.hexdigest()[:8]}"


def test_default_corpus_keeps_its_tokens():
    corpus = Corpus(StateOfTheUnion(), WordTokenizer(), val_fraction=0.02)
    assert len(corpus.store.train) == 2_002_840
    earlier = Corpus(
        StateOfTheUnion(), WordTokenizer(segment=False), val_fraction=0.02, train_all_words=False
    )
    assert identity(earlier) == "d664ef46 bfabde3b"


@pytest.mark.parametrize(
    ("tokenizer", "document", "expected"),
    [
        (WordTokenizer, "line", "ac41e443 b09fe51a"),
        (WhitespaceTokenizer, "paragraph", "2ae62149 312cedf8"),
        (CharTokenizer, "file", "a97dda7b 25d55e1c"),
    ],
)
def test_short_and_long_lines_keep_their_tokens(tokenizer, document, expected):
    lines = [
        " ".join(f"Café-{i * i % 97}'s," for i in range(words)) for words in (3, 0, 40, 700, 0, 20_000, 9)
    ]
    Path("text.txt").write_bytes("\n".join(lines * 3).encode())
    source = TextFiles("text.txt", document=document, keep_whitespace=False)
    assert identity(Corpus(source, tokenizer(), 0.1, 0.1)) == expected
