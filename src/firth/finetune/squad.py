"""Questions with their contexts and answers: SQuAD's layout, 1.1 or 2.0, or a table with a question in each row."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from firth.core.errors import FirthError
from firth.corpus.tables import Column, Content, Row, records
from firth.finetune.examples import Answer, Example, Table

QUESTION_NAMES = ("question", "query", "text")
CONTEXT_NAMES = ("context", "passage", "paragraph", "text_pair")
ANSWER_NAMES = ("answers", "answer", "label")
_ONE_DOCUMENT = re.compile(r'^\s*\{\s*"(data|version)"\s*:|"paragraphs"\s*:\s*\[')


def read_questions(table: Table, columns: list[Column], labelled: bool) -> Iterator[Example]:
    """The context stays exactly as it is, since answers are counted in its characters."""
    rows: Iterator[Row]
    if isinstance(table, Content) and table.format == "jsonl" and _ONE_DOCUMENT.search(table.text.start):
        rows = records(_flattened(table), table.name, columns)
    else:
        rows = table.rows()
    for place, (question, context, *answers) in rows:
        if not all(isinstance(text, str) and text.strip() for text in (question, context)):
            raise FirthError(f"{place}, needs a question and a context, each as one text.")
        yield Example((question.strip(), context), _answers(answers[0], context, place) if labelled else ())


def _flattened(content: Content) -> Iterator[tuple[str, Any]]:
    try:
        document = json.loads("".join(content.text.read()))
        questions = [
            {"context": paragraph.get("context")} | question | ({"answers": []} if impossible else {})
            for article in document["data"]
            for paragraph in article.get("paragraphs", [article])
            for question in paragraph.get("qas", [paragraph])
            for impossible in [question.get("is_impossible")]
        ]
    except (ValueError, RecursionError) as error:
        raise FirthError(f"{content.name} is not one JSON document: {error}.") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise FirthError(
            f"{content.name} does not have SQuAD's layout: data, paragraphs, and in each a context and qas."
        ) from error
    return (
        (f"question {question.get('id', number)}", question) for number, question in enumerate(questions, 1)
    )


def _answers(cell: Any, context: str, place: str) -> tuple[Answer, ...]:
    """From a text, a list of texts or of objects, or an object of two lists as in `datasets`."""
    if isinstance(cell, str) and re.match(r"\W*(text|answer_start)\W\s*:", cell):
        raise FirthError(
            f"{place}, has its answers as a printed object. Save the table as JSON Lines or Parquet."
        )
    if isinstance(cell, Mapping) and isinstance(texts := cell.get("text"), list):
        starts = cell.get("answer_start")
        starts = starts if isinstance(starts, list) and len(starts) == len(texts) else [0] * len(texts)
        cell = [{"text": text, "answer_start": start} for text, start in zip(texts, starts, strict=True)]
    found = []
    for item in cell if isinstance(cell, list) else [cell or ""]:
        text, start = (item.get("text"), item.get("answer_start")) if isinstance(item, Mapping) else (item, 0)
        if not isinstance(text, str):
            raise FirthError(f"{place}, has an answer with no text. Give its text and its answer_start.")
        if text := text.strip():
            found.append(_located(text, start if isinstance(start, int) else 0, context, place))
    return tuple(found)


def _located(text: str, start: int, context: str, place: str) -> Answer:
    """The nearest match, because other tools count line ends and emoji differently."""
    if context.startswith(text, start) and start >= 0:
        return Answer(start, text)
    if not (matches := [match.start() for match in re.finditer(re.escape(text), context)]):
        raise FirthError(f"{place}, has the answer {text[:60]!r}, which is not in its context. Mend it.")
    return Answer(min(matches, key=lambda match: abs(match - start)), text)
