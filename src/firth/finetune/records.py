"""Pairs the examples of a tagger's or a QA model's file with the records that they came from."""

from collections.abc import Iterator
from typing import Any

from firth.corpus.ready import printed_list
from firth.finetune.conll import TAG_NAMES
from firth.finetune.data import Labelled
from firth.finetune.squad import is_nested, questions_of
from firth.finetune.tagged import is_table
from firth.io.tables import Content

Texts = tuple[str, ...]


def question_records(files: Labelled) -> Iterator[tuple[Texts, Any]]:
    """Yield each question and its context, with its row of a table or its entry in SQuAD's layout."""
    for table in files.contents("train", columns := files.columns(labelled=False)):
        table.whole = True
        rows = questions_of(table, columns, whole=True) if is_nested(table) else table.rows("rows")
        for _, (question, context, record) in rows:
            yield (question or "", context or ""), record


def sentence_records(files: Labelled) -> tuple[list[Any], list[Any], bool]:
    """Return the sentences of a file, its records, and whether those are words rather than sentences.

    A sentence is a tuple of words, or a string if it is running text that the tagger must split.
    CoNLL has no named columns, so each of its sentences gets a record with only its `tokens`.
    """
    sentences = [example.texts for example in files.read("train", labelled=False)]
    rows, running = [], []
    for table in files.contents("train", files.columns(labelled=False)):
        table.whole = True
        if is_table(table, files.detect_layout):
            is_delimited = table.format in ("csv", "tsv")
            for place, cells in table.rows("lines"):
                if cells[0] is not None or not is_delimited:
                    rows.append(cells)
                    running.append(_is_running_text(table, place, cells))
    if len(rows) == len(sentences):
        each = zip(rows, running, sentences, strict=True)
        return (
            [cells[0] if is_text else words for cells, is_text, words in each],
            [own[-1] for own in rows],
            False,
        )
    if len(words := [cells[-1] for cells in rows if cells[0]]) == sum(map(len, sentences)):
        return sentences, words, True
    return sentences, [{"tokens": list(sentence)} for sentence in sentences], False


def _is_running_text(table: Content, place: str, cells: list[Any]) -> bool:
    """Return whether a row's text is not yet split into words, as a list, its column's name or its tags imply."""
    if not isinstance(cells[0], str) or printed_list(cells[0], place) is not None:
        return False
    names = {name.strip().casefold() for name in table.names or cells[-1]} - {"label"}  # of the whole row
    is_of_words = bool(table.found) and (table.found[0] or "").strip().casefold() in ("tokens", "words")
    return not is_of_words and names.isdisjoint(TAG_NAMES)
