"""The reader of questions and answers, in the layout of SQuAD 1.1 or 2.0 or in a table with a question per row."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import regex

from firth.core.errors import FirthError
from firth.finetune.examples import Answer, Example, Table
from firth.io.tables import Column, Content, Row, records

QUESTION_NAMES = ("question", "query", "query_text", "text")
CONTEXT_NAMES = ("context", "context_text", "passage", "paragraph", "text_pair")
ANSWER_NAMES = ("answers", "answer", "answer_text", "label")
START_NAMES = ("answer_start", "answer start", "answer_starts", "start")
_NESTED = re.compile(r'^\s*\{\s*"(data|version)"\s*:|"(paragraphs|qas)"\s*:\s*\[')
_SPACED_LETTER = r"[\w--\p{Han}]"  # a letter of a script that puts spaces between its words


def read_questions(
    table: Table, columns: list[Column], labelled: bool, whole_words: bool, trains: bool
) -> Iterator[Example]:
    """Yield the questions. A context is not normalised, because the answers' offsets count its characters.

    If `labelled` is false, every row gives a question, even an empty row. With `whole_words`, an answer that has no
    offset is sought as a whole word first. With `trains`, one of a question's answers must be in its context.
    """
    rows: Iterator[Row]
    if isinstance(table, Content) and is_nested(table):
        rows = questions_of(table, columns)
    else:
        rows = table.rows("skip" if labelled else "rows")
    for place, (question, context, *rest) in rows:
        texts = (question, context) if labelled else (question or "", context or "")
        if not all(isinstance(text, str) and (text.strip() or not labelled) for text in texts):
            raise FirthError(f"{place}, needs a question and a context, each as one text.")
        given = _references(rest[0], rest[1], place) if labelled else []
        answers = [_located(text, start, context, whole_words) for text, start in given]
        answers.sort(key=lambda answer: answer.start < 0)
        if trains and answers and answers[0].start < 0:
            raise FirthError(
                f"{place}, has the answer {answers[0].text[:60]!r}, which is not in its context. Mend it."
            )
        yield Example((texts[0].strip(), texts[1]), tuple(answers))


def is_nested(content: Content) -> bool:
    """Return whether a file is in SQuAD's layout, and not a table."""
    return content.format == "jsonl" and bool(_NESTED.search(content.text.start))


def questions_of(content: Content, columns: list[Column], whole: bool = False) -> Iterator[Row]:
    """Yield a row for each question of a file in SQuAD's layout."""
    return records(_flattened(content), content.name, columns, whole=whole)


def _flattened(content: Content) -> Iterator[tuple[str, Any]]:
    """Yield the questions of a data set, of a list of articles or paragraphs, or of one on each line."""
    text, decoder, questions = "".join(content.text.read()).strip(), json.JSONDecoder(), []
    try:
        end = 0
        while end < len(text):
            value, end = decoder.raw_decode(text, end)
            end = re.compile(r"\s*").match(text, end).end()  # type: ignore[union-attr]
            questions += _questions_in(value, {})
    except (ValueError, RecursionError) as error:
        raise FirthError(f"{content.name} is not one JSON document: {error}.") from error
    except (TypeError, AttributeError) as error:
        raise FirthError(
            f"{content.name} does not have SQuAD's layout: data, paragraphs, and in each a context and qas."
        ) from error
    for number, question in enumerate(questions, 1):
        yield f"question {question.get('id', number)}", question


def _questions_in(node: Any, context: dict[str, Any]) -> list[dict[str, Any]]:
    if isinstance(node, list):
        return [question for item in node for question in _questions_in(item, context)]
    context = context | {key: node[key] for key in CONTEXT_NAMES if key in node.keys()}  # noqa: SIM118
    if inner := next((key for key in ("data", "paragraphs", "qas") if key in node), None):
        return _questions_in(node[inner], context)
    return [context | node | ({"answers": []} if node.get("is_impossible") else {})]


def _references(cell: Any, starts: Any, place: str) -> list[tuple[str, int | None]]:
    """Return each answer's text and offset. The cell has a text, a list, or two lists as in `datasets`."""
    if isinstance(cell, str) and re.match(r"\W*(text|answer_start)\W\s*:", cell):
        raise FirthError(
            f"{place}, has its answers as a printed object. Save the table as JSON Lines or Parquet."
        )
    if isinstance(cell, Mapping) and isinstance(cell.get("text"), list):
        cell, starts = cell["text"], cell.get("answer_start")
    items = cell if isinstance(cell, list) else [cell or ""]
    starts = starts if isinstance(starts, list) else [starts]
    found = []
    for item, start in zip(items, starts if len(starts) == len(items) else [None] * len(items), strict=True):
        text = item
        if isinstance(item, Mapping):
            text, start = item.get("text"), item.get("answer_start")
        if isinstance(text, int | float):
            text = json.dumps(text).removesuffix(".0")
        if not isinstance(text, str):
            raise FirthError(f"{place}, has an answer with no text. Give its text and its answer_start.")
        if text := text.strip():
            found.append((text, _start_in(start, place)))
    return found


def _start_in(cell: Any, place: str) -> int | None:
    text = "" if cell is None else str(cell).strip().removesuffix(".0")
    if text and not re.fullmatch(r"-?\d{1,18}", text):
        raise FirthError(f"{place}, has {text[:60]!r} as the start of an answer. Give a character offset.")
    return int(text) if text and int(text) >= 0 else None


def _located(text: str, start: int | None, context: str, whole_words: bool) -> Answer:
    """Return the match that is nearest to `start`, because other tools count line ends and emoji differently."""
    if start is not None and context.startswith(text, start):
        return Answer(start, text)
    if start is None and whole_words:
        word = regex.search(rf"(?V1)(?<!{_SPACED_LETTER}){regex.escape(text)}(?!{_SPACED_LETTER})", context)
        if word:
            return Answer(word.start(), text)
    matches = [match.start() for match in re.finditer(re.escape(text), context)]
    return Answer(min(matches, key=lambda match: abs(match - (start or 0)), default=-1), text)
