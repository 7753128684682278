"""The commands `score`, `embed` and `predict`, which give one result for each row of their input."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from firth.cli import rows
from firth.cli.predicting import examples, write_predictions
from firth.cli.printing import json_line, visible
from firth.cli.queries import AddCommand, model_command, model_on_device, name_or_number
from firth.core.errors import FirthError
from firth.corpus.tokenizers.base import Tokenizer
from firth.inference.loading import FINE_TUNED
from firth.inference.texts import ORDERS, POOLINGS
from firth.io.atomic import atomic_file

_TABLES = (".csv", ".tsv", ".jsonl", ".parquet")
_PROBABILITIES_AT_ONCE = 1 << 18


def add_commands(command: AddCommand) -> None:
    add = score = model_command(command, "score", _score, "give the log-probability of each text")
    add("--order", choices=ORDERS, default=ORDERS[0], help="of the chain rule (left_to_right)")
    add("--samples", type=int, default=1, metavar="N", help="random orders to average over (1)")
    add("--seed", type=int, default=0, help="of the random orders (0)")
    add("--end", action="store_true", help="also predict that the document ends there")

    add = embed = model_command(command, "embed", _embed, "give a vector for each text")
    poolings = "sif weights word vectors by rarity, and none gives a vector for each token"
    add("--pooling", choices=(*POOLINGS, "sif"), help=f"{poolings}; by default the model's own, or mean")
    add("--prompt-name", metavar="NAME", help="of a sentence-transformers model, such as query")
    add("--prompt", metavar="TEXT", help="to put before each text, for such a model")

    add = predict = model_command(command, "predict", _predict, "apply a fine-tuned model to each example")
    add("--pair-column", type=name_or_number, metavar="NAME|N", help="of the second texts in FILE")
    add("--probabilities", action="store_true", help="give --out a column for each label of a classifier")
    add("--may-abstain", action="store_true", help="let a question get no answer")

    for add in (score, embed, predict):
        add("file", metavar="FILE", nargs="?", help="a table, or lines of text; by default standard input")
        formats = ", ".join([*_TABLES, ".npy"] if add is embed else _TABLES)
        add("--out", type=Path, help=f"write the input's columns and the results there: {formats}")
        add("--overwrite", action="store_true", help="replace OUT if it exists")
        add("--column", type=name_or_number, metavar="NAME|N", help="of the texts in FILE")
        add("--encoding", default="utf-8", help="of FILE")
        add("--quoting", choices=("true", "false"), help="whether quotes enclose the cells of a TSV")
        add("--device", default="cpu", help="such as cuda (cpu)")


def _trimmer(tokenizer: Tokenizer) -> Callable[[str], str]:
    """Return a function that strips a text. Its indentation stays if the model was trained on indented text."""
    return str.rstrip if tokenizer.keeps_line_breaks or "indentation" in tokenizer.layout else str.strip


def _texts(options: Namespace, source: rows.Rows, size: int = rows.ROWS_AT_ONCE) -> Iterator[list[Any]]:
    return ([texts for texts, _ in batch] for batch in rows.batches(options, source.read(), size))


def _score(options: Namespace) -> None:
    rows.check_files(options, _TABLES)
    model = model_on_device(options, "score", "LanguageModel")
    score = partial(
        model.score, **{name: getattr(options, name) for name in ("order", "samples", "seed", "end")}
    )
    score([])  # checks the settings before any input is read
    source = rows.text_rows(options, _trimmer(model.tokenizer))
    if options.out:

        def compute(texts: list[str]) -> Iterator[tuple[float, int]]:
            return (
                (one.log_prob, sum(own is not None for own in one.token_log_probs)) for one in score(texts)
            )

        rows.write_table(options, source, {"log_prob": 0.0, "token_count": 0}, compute)
        return
    for batch in rows.batches(options, source.read()):
        for (text, record), one in zip(batch, score([text for text, _ in batch]), strict=True):
            line = text if options.file else record["text"]
            print(json_line(one._asdict()) if options.json else f"{one.log_prob:.3f}\t{visible(line)}")


def _embed(options: Namespace) -> None:
    rows.check_files(options, None)
    out, by_token = options.out, options.pooling == "none"
    as_array = out is not None and out.suffix == ".npy"
    if as_array and by_token:
        raise FirthError(
            "Texts have different numbers of tokens, so they do not fit one array. Use FILE.jsonl."
        )
    model = model_on_device(options, "embed", "LanguageModel", "WordVectors")
    settings = {k: v for k, v in vars(options).items() if k in ("pooling", "prompt_name", "prompt") and v}
    if settings.keys() - {"pooling"} and not hasattr(model, "module"):
        raise FirthError("Word vectors take no prompt. Leave it out.")
    nothing, empty = model.embed([], **settings), 0
    source = rows.text_rows(options, _trimmer(model.tokenizer))

    def compute(texts: list[str]) -> list[list[Any]]:
        nonlocal empty
        vectors = model.embed(texts, **settings)
        empty += sum(not vector.any() for vector in vectors)
        return [
            [model.tokens(text), own] if by_token else [own] for text, own in zip(texts, vectors, strict=True)
        ]

    columns: dict[str, Any] = {"tokens": [""], "vectors": np.zeros((1, 1), np.float32)}
    columns = columns if by_token else {"vector": np.zeros(nothing.shape[1], np.float32)}
    if as_array:
        with atomic_file(out) as file:
            arrays = (np.array(compute(texts))[:, 0] for texts in _texts(options, source))
            np.save(file, vectors := np.concatenate([nothing, *arrays]))
        print(f"Wrote {len(vectors):,} rows to {out}", file=sys.stderr)
    elif out:
        rows.write_table(options, source, columns, compute)
    else:
        for texts in _texts(options, source):
            for text, (*tokens, vector) in zip(texts, compute(texts), strict=True):
                print(json_line({"text": text} | dict(zip(columns, [*tokens, vector.tolist()], strict=True))))
    if empty:
        warning = f"{empty:,} line(s) had no token that the model knows, and so no vector but zero."
        print(f"Warning: {warning}", file=sys.stderr)


def _predict(options: Namespace) -> None:
    rows.check_files(options, _TABLES)
    model = model_on_device(options, "predict", *FINE_TUNED.values())
    if options.may_abstain:
        if not hasattr(model, "may_abstain"):
            raise FirthError("--may-abstain is for a model that answers questions. Leave it out.")
        model.may_abstain = True
    if options.probabilities and not (options.out and model.task in ("classes", "multilabel")):
        raise FirthError(
            "--probabilities applies to the --out of a classifier that has labels. Leave it out."
        )
    size = min(rows.ROWS_AT_ONCE, 1 + _PROBABILITIES_AT_ONCE // max(len(model.labels), 1))
    if options.out:
        write_predictions(options, model, size)
        return
    for batch in _texts(options, examples(options, model), size):
        for one in model.predict(batch):
            print(json_line(one._asdict()) if options.json else "\t".join(map(visible, one.cells())))
