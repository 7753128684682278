"""What `firth predict` reads for each task, and the columns that it writes."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from firth.cli import rows

_ENTITY = {"type": "", "text": "", "start": 0, "end": 0}
# For each task: the columns of a table of predictions, with the field that fills each one and an example of it.
_COLUMNS: dict[str, dict[str, tuple[str, Any]]] = {
    "classes": {"predicted_label": ("label", ""), "probability": ("probability", 0.0)},
    "multilabel": {"predicted_labels": ("labels", [""])},
    "regression": {"predicted_value": ("value", 0.0)},
    "tags": {
        "predicted_tokens": ("tokens", [""]),
        "predicted_tags": ("tags", [""]),
        "probabilities": ("probabilities", [0.0]),
        "predicted_entities": ("entities", [_ENTITY]),
    },
    "answers": {
        "predicted_answer": ("answer", ""),
        "probability": ("probability", 0.0),
        "predicted_start": ("start", 0),
        "predicted_end": ("end", 0),
    },
}


def examples(options: Namespace, model: Any) -> rows.Rows:
    """Return a reader of the examples in FILE or on standard input."""
    if not options.file:
        split = (lambda line: line) if model.pairs is False else (lambda line: line.split("\t"))
        return rows.Rows(lambda: ((split(line), {"text": line}) for line in rows.lines()))
    from firth.finetune.records import question_records, sentence_records

    files = _files(options, model)
    if model.task == "tags":
        return rows.Rows(lambda: ((sentence, None) for sentence in sentence_records(files)[0]), files)
    if model.task == "answers":
        return rows.Rows(lambda: question_records(files), files)
    return rows.Rows(lambda: files.records(quoting=rows.quoting_of(options)), files)


def write_predictions(options: Namespace, model: Any, size: int) -> None:
    """Write the table that --out names, predicting `size` rows at a time."""
    source = examples(options, model)
    if model.task == "tags" and options.file:
        from firth.finetune.records import sentence_records

        sentences, records, by_word = sentence_records(source.files)
        if by_word:
            _write_words(options, model, sentences, records)
            return
        source = source._replace(read=lambda: zip(sentences, records, strict=True))
    fields, labels = _COLUMNS[model.task], model.labels if options.probabilities else []
    columns = {name: example for name, (_, example) in fields.items()}
    columns |= {f"probability_{own}": 0.0 for own in labels}

    def compute(batch: list[Any]) -> Iterator[list[Any]]:
        for one in model.predict(batch):
            yield [
                *(getattr(one, field) for field, _ in fields.values()),
                *(one.probabilities[own] for own in labels),
            ]

    rows.write_table(options, source, columns, compute, size)


def _write_words(options: Namespace, model: Any, sentences: list[Any], records: list[Any]) -> None:
    """Write a tag beside each row of a table that has a row for each word."""
    batches = rows.batches(options, ((sentence, None) for sentence in sentences))
    tagged = (one for batch in batches for one in model.predict([sentence for sentence, _ in batch]))
    tags = (pair for one in tagged for pair in zip(one.tags, one.probabilities, strict=True))
    columns = {"predicted_tag": "", "probability": 0.0}
    source = rows.Rows(lambda: (("", own) for own in records))
    rows.write_table(options, source, columns, lambda batch: [next(tags) for _ in batch])


def _files(options: Namespace, model: Any) -> Any:
    columns = {name: own for name in ("column", "pair_column") if (own := getattr(options, name)) is not None}
    return model.table(options.file, options.encoding, labelled=False, **columns)
