"""The commands `eval`, `similar`, `analogy` and `export`."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from firth.cli.printing import json_line, print_table
from firth.core.errors import FirthError
from firth.evaluation.words import TOP_WORDS
from firth.inference.exporting import SENTENCE_TRANSFORMERS
from firth.inference.loading import FINE_TUNED, load, load_for, load_vectors
from firth.inference.word_vectors import Neighbour, WordVectors
from firth.interop.vector_files import FORMATS

COLUMNS = ("column", "pair_column", "label_column")

AddCommand = Callable[[str, Callable[[Namespace], None], str], ArgumentParser]  # takes name, handler and help


def model_command(
    command: AddCommand, name: str, run: Callable[[Namespace], None], help: str, prints: bool = True
) -> Callable[..., object]:
    """Add a subcommand whose first argument is a model, and return its `add_argument` method."""
    add = command(name, run, help).add_argument
    kinds = "a run folder, a model folder, a checkpoint, a vector file, a Hugging Face folder, or hf://NAME"
    add("model", metavar="MODEL", help=kinds)
    add("--trust-code", action="store_true", help="import classes from outside Firth")
    if prints:
        add("--json", action="store_true", help="print JSON")
    return add


def model_on_device(options: Namespace, command: str, *kinds: str) -> Any:
    """Load the model of a command that has the option --device."""
    model = load_for(f"firth {command}", options.model, options.trust_code, *kinds)
    if options.device != "cpu" and not hasattr(model, "to"):
        raise FirthError("Word vectors are used on the CPU. Leave --device out.")
    return model if options.device == "cpu" else model.to(options.device)


def add_commands(command: AddCommand) -> None:
    help = "score a model on a text, on pairs or on labelled rows; for word vectors, by default on the named sets"
    add = model_command(command, "eval", _evaluate, help)
    add("file", metavar="FILE", nargs="?", help="held-out text, or for a fine-tuned model labelled data")
    add("--text", metavar="FILE", help="the same")
    add("--max-tokens", type=int, metavar="N", help="read only so many, from all over FILE")
    add("--encoding", default="utf-8", help="of FILE")
    for name in COLUMNS:
        add(flag_of(name), type=name_or_number, metavar="NAME|N", help=f"of labelled data, as data.{name}")
    add("--unlabelled", metavar="LABEL", action="append", help="skip rows with this label; may be repeated")
    for flag, named in [("--similarity", "wordsim353, simlex999"), ("--analogies", "google")]:
        add(flag, metavar="SET", action="append", help=f"{named} or a file; may be repeated")
    add("--neighbours", metavar="FILE", help="labelled rows: how often the nearest one has the same label")
    add("--pooling", choices=("mean", "sif", "last"), help="of the texts' vectors, as in firth embed")
    add("--minimal-pairs", metavar="PATH", help="a file or a folder of pairs of sentences, as in BLiMP")
    add("--top-words", type=int, default=TOP_WORDS, metavar="N", help="use the first N words")

    add_to_similar = model_command(command, "similar", _similar, "list the words nearest to a word")
    add_to_similar("word", metavar="WORD")
    add_to_analogy = model_command(command, "analogy", _analogy, "A is to B as C is to which word?")
    for name in "abc":
        add_to_analogy(name, metavar=name.upper())
    for add in (add_to_similar, add_to_analogy):
        add("-n", "--top", type=int, default=10, metavar="N", help="how many words (10)")

    add = model_command(command, "export", _export, "write a model in another tool's format", prints=False)
    add("out", metavar="OUT", help="a name that ends in .gz, .bz2, .xz or .zst is compressed")
    formats = (*FORMATS, "huggingface", SENTENCE_TRANSFORMERS)
    add("--format", choices=formats, help="by default one that suits MODEL and OUT")
    add("--table", choices=("input", "output"), default="input", help="which vectors (input)")
    add("--overwrite", action="store_true", help="replace OUT if it is a vector file")
    add("--pooling", choices=("mean", "sif"), help="of word vectors in a sentence-transformers folder (mean)")


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def name_or_number(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _evaluate(options: Namespace) -> None:
    if options.file and options.text:
        raise FirthError("firth eval reads one file. Give it once, with or without --text.")
    options.text = options.file or options.text
    model = _model_to_evaluate(options)
    columns = {k: v for k, v in vars(options).items() if k in (*COLUMNS, "unlabelled") and v is not None}
    if columns and type(model).__name__ not in FINE_TUNED.values() and not options.neighbours:
        raise FirthError("Columns can be chosen only for a fine-tuned model or --neighbours. Leave them out.")
    if options.pooling and not (options.similarity or options.neighbours):
        raise FirthError("--pooling applies to --similarity and --neighbours. Leave it out.")
    scores = {}
    if options.minimal_pairs:
        scores["minimal_pairs"] = model.evaluate_pairs(options.minimal_pairs)
    if not isinstance(model, WordVectors):
        scores |= model.evaluate(options.similarity, options.pooling) if options.similarity else {}
    elif options.similarity or options.analogies or not (options.text or options.neighbours):
        scores |= model.evaluate(options.similarity, options.analogies, options.top_words, options.pooling)
    if options.neighbours:
        scores["neighbours"], columns = _neighbours(model, options, columns), {}
    if options.text:
        scores["text"] = model.evaluate_text(options.text, options.max_tokens, options.encoding, **columns)
    if options.json:
        print(json_line(scores))
        return
    if options.text:
        print_table(list(scores["text"].items()))
    if pairs := scores.get("minimal_pairs"):
        rows = [[name, *own.values()] for name, own in pairs["paradigms"].items()]
        print_table(
            [["Minimal pairs", "Accuracy", "Pairs"], *rows, ["all", pairs["accuracy"], pairs["pairs"]]]
        )
    if "similarity" in scores:
        _print_sets(scores)
    if found := scores.get("neighbours"):
        row = [options.neighbours, found["accuracy"], f"{found['covered']:,} of {found['total']:,}"]
        print_table([["Neighbours", "Accuracy", "Rows with a vector"], row])


def _model_to_evaluate(options: Namespace) -> Any:
    """Load the model, and refuse it unless all the given options apply to it."""
    if options.minimal_pairs and options.analogies:
        raise FirthError(
            "Minimal pairs are for a Transformer, and analogies for word vectors. Give one kind."
        )
    embedders = ["WordVectors", "LanguageModel"]
    uses = [
        (options.analogies, "an analogy set", ["WordVectors"]),
        (options.minimal_pairs, "--minimal-pairs", ["LanguageModel"]),
        (options.similarity, "a similarity set", embedders),
        (options.neighbours, "--neighbours", embedders),
        (options.text, "firth eval", [*embedders, *FINE_TUNED.values()]),
        (
            True,
            "firth eval without a FILE, --text, --similarity, --neighbours or --minimal-pairs",
            ["WordVectors"],
        ),
    ]
    use, kinds = next((use, kinds) for given, use, kinds in uses if given)
    return load_for(use, options.model, options.trust_code, *kinds)


def _neighbours(model: Any, options: Namespace, columns: dict[str, Any]) -> dict[str, Any]:
    from firth.evaluation.texts import neighbour_accuracy
    from firth.finetune.data import Labelled
    from firth.finetune.labels import label_key
    from firth.io.split_files import held_out_files

    files = next(iter(held_out_files(options.neighbours)), options.neighbours)
    rows = list(Labelled(files, options.encoding, **columns).read("train"))
    if any(len(row.texts) > 1 for row in rows):
        raise FirthError(
            f"{options.neighbours} has pairs of texts, and --neighbours needs one text in each row."
        )
    vectors = model.embed(
        [row.texts[0] for row in rows], **{"pooling": options.pooling} if options.pooling else {}
    )
    return neighbour_accuracy(vectors, [label_key(row.label) for row in rows])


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
    vectors = load_vectors(options.model, options.trust_code)
    _print_neighbours(vectors.similar(options.word, options.top), options.json)


def _analogy(options: Namespace) -> None:
    vectors = load_vectors(options.model, options.trust_code)
    _print_neighbours(vectors.analogy(options.a, options.b, options.c, options.top), options.json)


def _print_neighbours(neighbours: list[Neighbour], as_json: bool) -> None:
    if as_json:
        print(json_line([neighbour._asdict() for neighbour in neighbours]))
    else:
        print_table(neighbours)


def _export(options: Namespace) -> None:
    model = load(options.model, trust_code=options.trust_code)
    if isinstance(model, WordVectors):
        model.export(options.out, options.format, options.table, options.overwrite, options.pooling)
        print(f"Wrote {len(model):,} vectors to {options.out}", file=sys.stderr)
    elif options.overwrite or options.table != "input" or options.pooling:
        raise FirthError("--overwrite, --pooling and --table apply to word vectors. Leave them out.")
    else:
        model.export(options.out, options.format)
        is_embedder = options.format == SENTENCE_TRANSFORMERS
        user = options.format if is_embedder else "the Auto classes of transformers"
        print(f"Wrote {options.out}, for {user}", file=sys.stderr)
