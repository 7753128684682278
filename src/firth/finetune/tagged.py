"""The reader of tagged sentences, from a CoNLL file or from a table with a sentence or a word in each row."""

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise

from firth.core.errors import FirthError
from firth.corpus.passages import normalise
from firth.corpus.ready import printed_list
from firth.finetune.conll import WORD_NAMES, read_conll, starts_new_id
from firth.finetune.examples import Cell, Example, Table
from firth.io.tables import Column, Content, Row
from firth.io.unpacking import suffix_of

_SENTENCE_ID_NAMES = ("sentence_id", "sentence id", "sent_id", "sentence #", "sentence_idx", "sentence_index")
SENTENCE_NAMES = (*_SENTENCE_ID_NAMES, "sentence", "sent")
DOCUMENT_NAMES = ("doc_id", "document_id", "doc id", "doc")
_ONE_WORD = ("word", "token", "form", "char")  # names of a column that has one word in each row


def read_tagged(table: Table, columns: list[Column], labelled: bool, detect: bool) -> Iterator[Example]:
    """Yield the sentences of a file. The arguments are as in `read_conll`."""
    if isinstance(table, Content) and not is_table(table, detect):
        yield from read_conll(table, columns, labelled, detect)
        return
    rows = _with_one_id(list(table.rows("lines")))
    if (detect or columns[-1].given) and _has_word_rows(rows, labelled, table.found):
        has_sentence_ids = any(table.found[-1:])
        yield from _joined([row for row in rows if any(row[1][:-1]) or not has_sentence_ids], labelled)
        return
    for place, cells in rows:
        if cells[0] is None and table.format in ("csv", "tsv"):  # a blank line, and not an empty row
            continue
        words, *tags = (_listed(cell, place) for cell in cells[:-1])
        if labelled and len(words) != len(tags[0]):
            raise FirthError(f"{place}, has {len(words)} words and {len(tags[0])} tags. Each word needs one.")
        if labelled and not all(map(str.strip, tags[0])):
            raise FirthError(f"{place}, has a word with an empty tag. Each word needs one.")
        if words or not labelled:
            yield Example(tuple(map(normalise, words)), tuple(map(str.strip, tags[0])) if labelled else ())


def _with_one_id(rows: list[Row]) -> list[Row]:
    """Replace the two ids of each row with a number that rises when either changes, since ids may start again."""
    ids = ([str(cells[at] or "") for _, cells in rows] for at in (-2, -1))
    numbers = accumulate(int(any(new)) for new in zip(*map(starts_new_id, ids), strict=True))
    return [
        (place, [*cells[:-2], str(n) if n else None]) for (place, cells), n in zip(rows, numbers, strict=True)
    ]


def is_table(content: Content, detect: bool) -> bool:
    """Return whether a file is a table and not CoNLL. A .tsv file is a table if it holds lists or sentences."""
    if content.format in ("jsonl", "parquet") or suffix_of(content.name) == ".csv":
        return True
    if content.format == "tsv" and re.search(r"\[.*,.*\]\"?\t\"?\[", content.text.start):
        return True
    header, *rows = [line.split("\t") for line in content.text.start.splitlines() if line.strip()] or [[]]
    has_header = content.format != "text" and any(name.strip().casefold() in WORD_NAMES for name in header)
    return detect and has_header and 2 * sum(" " in cells[-1].strip() for cells in rows) > len(rows)


def _has_word_rows(rows: list[Row], labelled: bool, found: list[str | None]) -> bool:
    """Return whether each row is one word, going by the tags if there are any, or else by the header and ids."""
    if any(isinstance(cell, list) for _, cells in rows for cell in cells):
        return False
    if all(printed_list(cells[0], place) is not None for place, cells in rows if cells[0]):
        return False
    if labelled:
        return all(len((cells[1] or "").split()) <= 1 for _, cells in rows)
    is_one_word = bool(found) and (found[0] or "").strip().casefold() in _ONE_WORD
    ids = [cells[-1] for _, cells in rows if cells[-1]]
    has_spaces = any(len((cells[0] or "").split()) > 1 for _, cells in rows)
    return is_one_word or (len(set(ids)) < len(ids) and not has_spaces)


def _joined(rows: list[Row], labelled: bool) -> Iterator[Example]:
    """Join rows of one word into sentences, which end at an empty row or where the id changes."""
    filled = [at for at, (_, cells) in enumerate(rows) if any(cells[:-1])]
    new = starts_new_id([rows[at][1][-1] for at in filled])
    starts = [n for n, at in enumerate(filled) if n == 0 or new[n] or filled[n - 1] != at - 1]
    if len(starts) == 1 and len(filled) > 1 and not any(new):
        raise FirthError(
            f"{rows[filled[0]][0]}, has one word, as every row has, and nothing marks the end of a sentence. "
            "Put an empty row after each, or name the column of their ids in data.sentence_column. "
            "If each row is a sentence, set data.detect_layout=false."
        )
    for start, stop in pairwise([*starts, len(filled)]):
        own = [rows[at] for at in filled[start:stop]]
        for place, cells in own:
            if not all(cells[:-1]):
                raise FirthError(
                    f"{place}, has {'a word with an empty tag' if cells[0] else 'no word'}. Each word needs one."
                )
        words = tuple(normalise(cells[0]).strip() or " " for _, cells in own)
        yield Example(words, tuple(cells[1].strip() for _, cells in own) if labelled else ())


def _listed(cell: Cell, place: str) -> list[str]:
    return cell if isinstance(cell, list) else printed_list(cell or "", place) or (cell or "").split()
