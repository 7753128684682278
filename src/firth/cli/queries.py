"""The commands that read a trained model."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

from firth.cli.printing import print_json, print_table
from firth.core.errors import FirthError
from firth.evaluation.words import TOP_WORDS
from firth.inference.loading import FINE_TUNED, load, load_for, load_vectors
from firth.inference.word_vectors import Neighbour, WordVectors
from firth.interop.vector_files import FORMATS

COLUMNS = ("column", "pair_column", "label_column")


def add_model_command(
    commands: Any, name: str, run: Callable[[Namespace], None], help: str, prints: bool = True
) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(name, help=help, description=help)
    parser.set_defaults(run=run)
    kinds = "a run folder, a model folder, a checkpoint, a vector file, a Hugging Face folder, or hf://NAME"
    parser.add_argument("model", metavar="MODEL", help=kinds)
    parser.add_argument("--trust-code", action="store_true", help="import classes from outside Firth")
    if prints:
        parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def add_commands(commands: Any) -> None:
    command = partial(add_model_command, commands)
    parser = command(
        "eval", _evaluate, "score a model on a text, or word vectors on sets (by default the named ones)"
    )
    parser.add_argument(
        "file", metavar="FILE", nargs="?", help="held-out text, or for a fine-tuned model labelled data"
    )
    parser.add_argument("--text", metavar="FILE", help="the same")
    parser.add_argument("--max-tokens", type=int, metavar="N", help="read only so many, from all over FILE")
    parser.add_argument("--encoding", default="utf-8", help="of FILE")
    for name in COLUMNS:
        option = f"--{name.replace('_', '-')}"
        parser.add_argument(option, type=_column, metavar="NAME|N", help=f"of labelled data, as data.{name}")
    parser.add_argument(
        "--unlabelled",
        metavar="LABEL",
        action="append",
        help="leave out the rows with this label; may be repeated",
    )
    many: dict[str, Any] = {"metavar": "SET", "action": "append"}
    parser.add_argument("--similarity", **many, help="wordsim353, simlex999 or a file; may be repeated")
    parser.add_argument("--analogies", **many, help="google or a file; may be repeated")
    parser.add_argument("--top-words", type=int, default=TOP_WORDS, metavar="N", help="use the first N words")

    similar = command("similar", _similar, "list the words nearest to a word")
    similar.add_argument("word", metavar="WORD")
    analogy = command("analogy", _analogy, "A is to B as C is to which word?")
    for name in "abc":
        analogy.add_argument(name, metavar=name.upper())
    for parser in (similar, analogy):
        parser.add_argument("-n", "--top", type=int, default=10, metavar="N", help="how many words (10)")

    parser = command("export", _export, "write a model in another tool's format", prints=False)
    parser.add_argument("out", metavar="OUT", help="a name that ends in .gz, .bz2, .xz or .zst is compressed")
    parser.add_argument(
        "--format", choices=(*FORMATS, "huggingface"), help="by default one that suits MODEL and OUT"
    )
    parser.add_argument("--table", choices=("input", "output"), default="input", help="which vectors (input)")
    parser.add_argument("--overwrite", action="store_true", help="replace OUT if it exists")


def _column(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _vectors(options: Namespace) -> WordVectors:
    return load_vectors(options.model, options.trust_code)


def _evaluate(options: Namespace) -> None:
    if options.file and options.text:
        raise FirthError("firth eval reads one file. Give it once, with or without --text.")
    sets, options.text = options.similarity or options.analogies, options.file or options.text
    kinds = ["WordVectors", *(["LanguageModel", *FINE_TUNED.values()] if options.text and not sets else [])]
    use = "a similarity or analogy set" if sets else "firth eval without a FILE or --text"
    model = load_for(use, options.model, options.trust_code, *kinds)
    columns = {
        name: column for name in (*COLUMNS, "unlabelled") if (column := getattr(options, name)) is not None
    }
    if columns and type(model).__name__ not in FINE_TUNED.values():
        raise FirthError("Columns can be chosen only for a fine-tuned model. Leave them out.")
    scores = {}
    if sets or not options.text:
        scores = model.evaluate(options.similarity, options.analogies, options.top_words)
    if options.text:
        scores["text"] = model.evaluate_text(options.text, options.max_tokens, options.encoding, **columns)
    if options.json:
        print_json(scores)
        return
    if options.text:
        print_table(list(scores["text"].items()))
    if "similarity" in scores:
        _print_sets(scores)


def _print_sets(scores: dict[str, Any]) -> None:
    def row(name: str, result: dict[str, Any], *keys: str) -> list[object]:
        return [name, *(result[key] for key in keys), f"{result['covered']:,} of {result['total']:,}"]

    if similarity := [row(name, result, "spearman") for name, result in scores["similarity"].items()]:
        print_table([["Similarity", "Spearman", "Pairs covered"], *similarity])
    analogies = [
        row(label, part, "3cosadd", "3cosmul")
        for name, result in scores["analogies"].items()
        for label, part in [(name, result), *((f"  {k}", v) for k, v in result["sections"].items())]
    ]
    if analogies:
        print(end="\n" if similarity else "")
        print_table([["Analogies", "3CosAdd", "3CosMul", "Questions covered"], *analogies])


def _similar(options: Namespace) -> None:
    _print_neighbours(_vectors(options).similar(options.word, options.top), options.json)


def _analogy(options: Namespace) -> None:
    _print_neighbours(_vectors(options).analogy(options.a, options.b, options.c, options.top), options.json)


def _print_neighbours(neighbours: list[Neighbour], as_json: bool) -> None:
    if as_json:
        print_json([neighbour._asdict() for neighbour in neighbours])
    else:
        print_table(neighbours)


def _export(options: Namespace) -> None:
    model = load(options.model, trust_code=options.trust_code)
    if not isinstance(model, WordVectors):
        if options.overwrite or options.table != "input":
            raise FirthError("--overwrite and --table apply to word vectors. Leave them out.")
        model.export(options.out, options.format)
        print(f"Wrote {options.out}, for the Auto classes of transformers", file=sys.stderr)
        return
    model.export(options.out, options.format, options.table, options.overwrite)
    print(f"Wrote {len(model):,} vectors to {options.out}", file=sys.stderr)
