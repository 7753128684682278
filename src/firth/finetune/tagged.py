"""Sentences with a tag for each word: CoNLL, CoNLL-U, or a table with two lists in each row."""

import re
from collections.abc import Iterator
from itertools import groupby

from firth.core.errors import FirthError
from firth.core.unpacking import suffix_of
from firth.corpus.passages import normalise
from firth.corpus.ready import printed_list
from firth.corpus.tables import Column, Content
from firth.finetune.examples import Cell, Example, Table

WORD_NAMES = ("tokens", "words", "text", "sentence")
TAG_NAMES = ("tags", "ner_tags", "labels", "label", "ner", "upos", "pos_tags", "pos")
_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLLU_WORD = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")
_METADATA = re.compile(r"#\s*\S+ = |# ?new(doc|par)\b")


def read_tagged(table: Table, columns: list[Column], labelled: bool) -> Iterator[Example]:
    if isinstance(table, Content) and not _has_lists(table):
        yield from _conll(table, columns, labelled)
        return
    for place, cells in table.rows():
        words, *tags = (_listed(cell, place) for cell in cells)
        if labelled and len(words) != len(tags[0]):
            raise FirthError(f"{place}, has {len(words)} words and {len(tags[0])} tags. Each word needs one.")
        if labelled and not all(map(str.strip, tags[0])):
            raise FirthError(f"{place}, has a word with an empty tag. Each word needs one.")
        if words or not labelled:
            yield Example(tuple(map(normalise, words)), tuple(map(str.strip, tags[0])) if labelled else ())


def _has_lists(content: Content) -> bool:
    """A CoNLL file is often called .tsv, and may begin with a header."""
    if content.format in ("jsonl", "parquet") or suffix_of(content.name) == ".csv":
        return True
    return content.format == "tsv" and bool(re.search(r"\[.*,.*\]\"?\t\"?\[", content.text.start))


def _listed(cell: Cell, place: str) -> list[str]:
    return cell if isinstance(cell, list) else printed_list(cell or "", place) or (cell or "").split()


def _conll(content: Content, columns: list[Column], labelled: bool) -> Iterator[Example]:
    """A word on each line, and a blank line after each sentence. The first word's line sets the layout."""
    name = content.name
    lines = [(n, line.strip(" \n\ufeff")) for n, line in enumerate(content.text.read(by_line=True), 1)]
    first = next((line for _, line in lines if line.strip() and not line.startswith(("#", "-DOCSTART-"))), "")
    is_conllu, separator = bool(_CONLLU_WORD.fullmatch(first)), "\t" if "\t" in first else None

    def cells_of(line: str) -> list[str]:
        return [cell.strip() for cell in line.rstrip().split(separator)]

    width = len(cells_of(first))
    if first and labelled and width < 2:
        raise FirthError(f"{name} has words and no tags. Put each word's tag after it, on its line.")
    if not labelled and separator is None and width > 1 and _is_prose(name, [line for _, line in lines]):
        raise FirthError(
            f"{name} looks like sentences, and a CoNLL file has a word on each line. For a sentence on each line, "
            "use standard input. If it is CoNLL, end its name in .conll."
        )
    defaults: tuple[str | int, ...] = ("form", "upos") if is_conllu else (1, width)
    places = [
        _place(column, default, _CONLLU * is_conllu, width)
        for column, default in zip(columns, defaults, strict=False)
        if first
    ]
    for blank, sentence in groupby(lines, lambda line: not line[1].strip()):
        rows = []
        for number, line in () if blank else sentence:
            cells = cells_of(line)
            is_comment = line[0] == "#" and (is_conllu or len(cells) != width or _METADATA.match(line))
            if is_comment or cells[0] == "-DOCSTART-":
                continue
            if len(cells) != width or not all(cells[place] for place in places):
                raise FirthError(
                    f"{name}, line {number}, has {sum(map(bool, cells))} column(s), and the first word has "
                    f"{width}. A CoNLL file has a word on each line, and a blank line after each sentence."
                )
            if (
                not is_conllu or cells[0].isdigit()
            ):  # 1-2 spans two words that follow, and 1.1 is not in the text
                rows.append([normalise(cells[place]) for place in places])
        if rows:
            words, *tags = zip(*rows, strict=True)
            yield Example(words, tags[0] if labelled else ())


def _is_prose(name: str, lines: list[str]) -> bool:
    """Read as CoNLL, a sentence would lose all but its first word."""
    words = [line for line in lines if line.strip() and not line.startswith(("#", "-DOCSTART-"))]
    sentences = sum(not blank for blank, _ in groupby(lines, lambda line: not line.strip()))
    is_regular = len({len(line.split()) for line in words}) == 1 and 1 < sentences < len(words)
    return not (is_regular or suffix_of(name).startswith((".conll", ".iob", ".bio")))


def _place(column: Column, default: str | int, names: tuple[str, ...], width: int) -> int:
    given = default if column.given is None else column.given
    if isinstance(given, str) and given.lower() in names:
        return names.index(given.lower())
    if not (isinstance(given, int) and 1 <= given <= width):
        named = f", or one of {', '.join(names)}" if names else ""
        raise FirthError(f"{column.setting}={given} is not a column. Give a number from 1 to {width}{named}.")
    return given - 1
