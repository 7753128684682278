"""Pairs the examples of a tagger's or a QA model's file with the records that they came from."""

from collections.abc import Iterator
from typing import Any

from firth.finetune.data import Labelled
from firth.finetune.squad import is_nested, questions_of
from firth.finetune.tagged import is_table

Texts = tuple[str, ...]


def question_records(files: Labelled) -> Iterator[tuple[Texts, Any]]:
    """Yield each question and its context, with its row of a table or its entry in SQuAD's layout."""
    for table in files.contents("train", columns := files.columns(labelled=False)):
        table.whole = True
        rows = questions_of(table, columns, whole=True) if is_nested(table) else table.rows("rows")
        for _, (question, context, record) in rows:
            yield (question or "", context or ""), record


def sentence_records(files: Labelled) -> tuple[list[Texts], list[Any], bool]:
    """Return the sentences of a file, its records, and whether those are words rather than sentences.

    CoNLL has no named columns, so each of its sentences gets a record with only its `tokens`.
    """
    sentences = [example.texts for example in files.read("train", labelled=False)]
    rows = []
    for table in files.contents("train", files.columns(labelled=False)):
        table.whole = True
        if is_table(table, files.detect_layout):
            is_delimited = table.format in ("csv", "tsv")
            rows += [cells for _, cells in table.rows("lines") if cells[0] is not None or not is_delimited]
    if len(rows) == len(sentences):
        return sentences, [cells[-1] for cells in rows], False
    if len(words := [cells[-1] for cells in rows if cells[0]]) == sum(map(len, sentences)):
        return sentences, words, True
    return sentences, [{"tokens": list(sentence)} for sentence in sentences], False
