"""The reader of CoNLL and CoNLL-U files, which have one word on each line.

By default the word is in the first column, its tag is in the last, and a blank line ends a sentence. A file may
also have a header, a column that numbers the words or the sentences, or its tags first.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from firth.core.errors import FirthError
from firth.corpus.passages import normalise
from firth.evaluation.entities import are_entity_tags
from firth.finetune.examples import Example
from firth.io.tables import Column, Content
from firth.io.unpacking import suffix_of

WORD_NAMES = ("tokens", "words", "word", "token", "form", "char", "text", "sentence")
TAG_NAMES = ("tags", "ner_tags", "labels", "label", "tag", "ner_tag", "ner", "upos", "pos_tags", "pos")
_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLLU_WORD = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")
_WHOLE = re.compile(r"\d{1,18}(\.0)?")
_SENTENCE_COMMENT = re.compile(r"# ?(\w*id\b|.*\s\w+=\S+$)")
_POSITION = re.compile(r"\d+([-.:_]\d+)*")  # such as 12, or 3-1 for the first word of the third sentence
_METADATA = re.compile(r"#\s*\S+ = |# ?new(doc|par)\b")


class _Word(NamedTuple):
    line: int
    cells: list[str]
    starts_sentence: bool


def read_conll(content: Content, columns: list[Column], labelled: bool, detect: bool) -> Iterator[Example]:
    """Yield the sentences of a file. If `detect` is false, only the default layout is read.

    The `columns` are those of the word, the tag (if `labelled`), the document's id and the sentence's id.
    """
    name = content.name
    lines = [line.strip("\n") for line in content.text.read(by_line=True)]
    first = next(filter(_holds_word, lines), "")
    if not first:
        return
    is_conllu = bool(_CONLLU_WORD.fullmatch(first.strip(" ")))
    separator = "\t" if "\t" in first else None
    width = len(first.rstrip().split(separator))
    if width == 1 and first[0].isspace() and labelled:  # its first word is a space
        width = 2
    if labelled and width < 2:
        raise FirthError(f"{name} has words and no tags. Put each word's tag after it, on its line.")
    if not labelled and separator is None and width > 1 and _is_prose(name, lines):
        raise FirthError(
            f"{name} looks like sentences, and a CoNLL file has a word on each line. For a sentence on each line, "
            "use standard input. If it is CoNLL, end its name in .conll."
        )

    words = list(_words(name, lines, separator, width, is_conllu, detect))
    names: Sequence[str] = _CONLLU if is_conllu else ()
    if not words:
        return
    if detect and separator and re.fullmatch('".+"', words[0].cells[-1]):  # as R and spreadsheets write a TSV
        words = [word._replace(cells=[_unquoted(cell) for cell in word.cells]) for word in words]
    if detect and not is_conllu and _is_header(words, columns):
        names = words[0].cells
        words = _without_header(words)
        # A file with a header may come from pandas, which writes a lone quotation mark as four.
        words = [word._replace(cells=[own.replace('"' * 4, '"') for own in word.cells]) for word in words]
    given = [_column_index(column, names, width) for column in columns]
    word, tag, document, sentence = given if labelled else (given[0], None, *given[1:])
    if detect and word is None and words:
        word, tag, sentence = _detect_columns(name, words, tag, sentence, labelled)
    elif detect and sentence is None and 0 not in (word, tag):
        ids = [own.cells[0] for own in words]
        sentence = 0 if _numbers_words(ids, words) or _numbers_sentences(ids, words) else None
    places = [word or 0, *([width - 1 if tag is None else tag] if labelled else [])]

    starts = sorted({*_sentence_starts(words, sentence), *_sentence_starts(words, document)})
    for start, stop in pairwise([*starts, len(words)]):
        if odd := next((own for own in words[start:stop] if not all(own.cells[at] for at in places)), None):
            raise _width_error(name, odd.line, odd.cells, width)
        texts, *tags = ([normalise(own.cells[at]) for own in words[start:stop]] for at in places)
        yield Example(tuple(texts), tuple(tags[0]) if labelled else ())


def _holds_word(line: str) -> bool:
    return bool(line.strip()) and not line.startswith(("#", "-DOCSTART-"))


def _words(
    name: str, lines: list[str], separator: str | None, width: int, is_conllu: bool, detect: bool
) -> Iterator[_Word]:
    """Yield the lines that hold a word."""
    after_blank = True
    for number, line in enumerate(lines, 1):
        if not line.strip():
            after_blank = True
            continue
        cells = [cell.strip() or cell[:1] for cell in line.rstrip().split(separator)]
        if separator is None and len(cells) == width - 1 and line[0].isspace() and line[1].isspace():
            cells.insert(0, line[0])  # the word is a space
        text = line.lstrip(" ")
        is_comment = text[0] == "#" and (is_conllu or len(cells) != width or _METADATA.match(text))
        if (
            is_comment
            or cells[0] == "-DOCSTART-"
            or (detect and after_blank and _SENTENCE_COMMENT.match(text))
        ):
            continue
        if len(cells) != width:
            raise _width_error(name, number, cells, width)
        if not is_conllu or cells[0].isdigit():  # 1-2 spans two words that follow, and 1.1 is not in the text
            yield _Word(number, cells, after_blank)
            after_blank = False


def _unquoted(cell: str) -> str:
    return next(csv.reader([cell], delimiter="\t"))[0] if re.fullmatch('".*"', cell) else cell


def _width_error(name: str, line: int, cells: list[str], width: int) -> FirthError:
    return FirthError(
        f"{name}, line {line}, has {sum(map(bool, cells))} column(s), and the first word has "
        f"{width}. A CoNLL file has a word on each line, and a blank line after each sentence."
    )


def _is_header(words: list[_Word], columns: list[Column]) -> bool:
    """Return whether the first line names the columns: it has known names, or a tag unlike all the others."""
    first, *others = (word.cells for word in words)
    names = {cell.casefold() for cell in first}
    if any(isinstance(column.given, str) and column.find(first) is not None for column in columns):
        return True
    if names.intersection(WORD_NAMES) and (names.intersection(TAG_NAMES) or len(first) == 1):
        return True
    tags = {cells[-1] for cells in others if cells != first}
    if first[-1].casefold() in TAG_NAMES and first[-1] not in tags:
        return True
    return len(first) > 1 and _are_typed_entities(tags) and not are_entity_tags({*tags, first[-1]})


def _without_header(words: list[_Word]) -> list[_Word]:
    """Remove the header, and any repeats of it where files were concatenated."""
    return [
        word._replace(starts_sentence=word.starts_sentence or before.cells == words[0].cells)
        for before, word in pairwise(words)
        if word.cells != words[0].cells
    ]


def _detect_columns(
    name: str, words: list[_Word], tag: int | None, sentence: int | None, labelled: bool
) -> tuple[int, int | None, int | None]:
    """Return the indices of the word, tag and sentence id columns. A given `tag` or `sentence` is kept."""
    table = list(zip(*(word.cells for word in words), strict=True))
    free = [at for at in range(len(table)) if at not in (tag, sentence)] or [0]
    needed = 2 if labelled and tag is None else 1
    while len(free) > needed:
        if _numbers_words(table[free[0]], words):
            numbering = free.pop(0)
            sentence = numbering if sentence is None else sentence
        elif sentence is None and _numbers_sentences(table[free[0]], words):
            sentence = free.pop(0)
        else:
            break
    numeric_cells = sum(bool(_POSITION.fullmatch(cell)) for cell in table[free[0]])
    if len(free) > needed and 2 * numeric_cells > len(words):
        raise FirthError(
            f"Column {free[0] + 1} of {name} holds numbers, and so may not be the words. "
            "Set data.column to the number of the column with the words."
        )
    if tag is not None or len(free) < 2:
        return free[0], tag, sentence
    first, last = set(table[free[0]]), set(table[free[-1]])
    if len(free) > 2 and _is_nested(last, set(table[free[-2]])):
        raise FirthError(
            f"Columns {free[-2] + 1} and {free[-1] + 1} of {name} both hold entity tags of the same types. "
            "Set data.label_column to the number of the one to use."
        )
    if are_entity_tags(last):
        return free[0], free[-1], sentence
    if _are_typed_entities(first):
        return free[1], free[0], sentence
    if len(first) < len(last):
        raise FirthError(
            f"The first column of {name} has fewer different values than its last, so the tags may come first. "
            "Set data.column and data.label_column to the numbers of the columns with the words and the tags."
        )
    return free[0], free[-1], sentence


def _are_typed_entities(tags: set[str]) -> bool:
    return are_entity_tags(tags) and any(len(tag) > 2 for tag in tags)


def _is_nested(inner: set[str], outer: set[str]) -> bool:
    """Return whether two columns tag the same types of entity, as for nested entities."""
    return _are_typed_entities(outer) and {tag[2:] for tag in inner} <= {tag[2:] for tag in outer} | {""}


def _numbers_words(column: Sequence[str], words: list[_Word]) -> bool:
    """Return whether the column counts up by one, and starts again only from 0 or 1 or after a blank line."""
    if not all(map(_WHOLE.fullmatch, column)):
        return False
    steps = [
        (float(cell) - float(before), word.starts_sentence or cell == column[0])
        for (before, cell), word in zip(pairwise(column), words[1:], strict=True)
    ]
    counts = sum(step == 1 for step, _ in steps)
    return all(step == 1 or restarts for step, restarts in steps) and counts > sum(s == 0 for s, _ in steps)


def _numbers_sentences(column: Sequence[str], words: list[_Word]) -> bool:
    """Return whether the column holds ids, each in one run of lines, such as 0, 0, 1, 1, 1."""
    ids = [key for key, _ in groupby(column) if key]
    return len(set(ids)) == len(ids) < len(words) and all(re.search(r"\d", key) for key in ids)


def _sentence_starts(words: list[_Word], sentence: int | None) -> list[int]:
    """Return where each sentence starts: after a blank line, at a new id, or where the numbering restarts."""
    column = [word.cells[sentence] if sentence is not None else "" for word in words]
    if _numbers_words(column, words):
        new = [at > 0 and float(column[at]) <= float(column[at - 1]) for at in range(len(words))]
    else:
        new = starts_new_id(column)
    return [at for at, word in enumerate(words) if at == 0 or word.starts_sentence or new[at]]


def starts_new_id(ids: Sequence[str | None]) -> list[bool]:
    """Return whether each row's id differs from the previous one. An empty cell repeats the id above it."""
    new, latest = [], None
    for own in ids:
        new.append(bool(own) and own != latest)
        latest = own or latest
    return new


def _is_prose(name: str, lines: list[str]) -> bool:
    """Return whether the lines look like sentences, of which this reader would keep only the first words."""
    words = list(filter(_holds_word, lines))
    sentences = sum(not blank for blank, _ in groupby(lines, lambda line: not line.strip()))
    widths = {len(line.split()) + line[:2].isspace() for line in words}
    is_regular = len(widths) == 1 and 1 < sentences < len(words)
    return not (is_regular or suffix_of(name).startswith((".conll", ".iob", ".bio", ".bmes")))


def _column_index(column: Column, names: Sequence[str], width: int) -> int | None:
    """Return the index of a column, or None if neither the settings nor the header's `names` decide it."""
    given = column.given
    if (place := column.find(list(names))) is not None or given is None:
        return place
    if not (isinstance(given, int) and 1 <= given <= width):
        named = f", or one of {', '.join(names)}" if names else ""
        raise FirthError(f"{column.setting}={given} is not a column. Give a number from 1 to {width}{named}.")
    return given - 1
