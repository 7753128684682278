"""The commands that apply a trained model to text."""

import io
import itertools
import math
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from firth.cli.printing import json_line, marked, print_json, visible
from firth.cli.queries import add_model_command
from firth.core.errors import FirthError
from firth.inference.loading import FINE_TUNED, load_for
from firth.inference.texts import ORDERS, POOLINGS
from firth.io.atomic import atomic_file

_LINES_AT_ONCE = 1024
_SAMPLING = ("temperature", "top_k", "top_p", "seed")


def add_commands(commands: Any) -> None:
    score = add_model_command(
        commands, "score", _score, "give the log-probability of each line of standard input"
    )
    score.add_argument("--order", choices=ORDERS, default=ORDERS[0], help="of the chain rule (left_to_right)")
    score.add_argument(
        "--samples", type=int, default=1, metavar="N", help="random orders to average over (1)"
    )
    score.add_argument("--seed", type=int, default=0, help="of the random orders (0)")
    score.add_argument("--end", action="store_true", help="also predict that the document ends there")

    fill = add_model_command(commands, "fill", _fill, "fill the gaps of a text, jointly")
    fill.add_argument(
        "text", metavar="TEXT", help="with gaps such as [WORD], [BLANK], [BLANK:2] or [BLANK:1-3]"
    )
    fill.add_argument("-n", "--top", type=int, metavar="N", help="how many fillings (5)")
    fill.add_argument("--tokens", default="1", metavar="N|A-B", help="in a plain [BLANK] (1)")
    fill.add_argument("--method", choices=("greedy", "beam", "sample"), default="beam")
    fill.add_argument("--beam", type=int, default=16, metavar="N", help="the width of the beam (16)")
    fill.add_argument(
        "--candidates", nargs="+", action="append", metavar="TEXT", help="to rank; once for each gap"
    )
    fill.add_argument(
        "--length-penalty", type=float, default=0, metavar="X", help="1 ranks by the mean of a token"
    )

    generate = add_model_command(commands, "generate", _generate, "continue a text")
    generate.add_argument("prompts", metavar="PROMPT", nargs="+")
    generate.add_argument("--max-tokens", type=int, default=64, metavar="N", help="(64)")
    generate.add_argument("-n", "--samples", type=int, default=1, metavar="N", help="for each prompt (1)")
    generate.add_argument("--past-end", action="store_true", help="go on after the end of a document")
    for parser in (fill, generate):
        parser.add_argument(
            "--temperature", type=float, default=1.0, metavar="X", help="0 takes the likeliest (1)"
        )
        parser.add_argument("--top-k", type=int, metavar="N", help="sample from the N likeliest tokens")
        parser.add_argument(
            "--top-p", type=float, default=1.0, metavar="X", help="or from the fewest that hold X"
        )
        parser.add_argument("--seed", type=int, help="by default a new one each time")

    embed = add_model_command(commands, "embed", _embed, "give a vector for each line of standard input")
    embed.add_argument(
        "--pooling",
        choices=POOLINGS,
        help="none gives one for each token; by default the model's own, or mean",
    )
    embed.add_argument(
        "--prompt-name", metavar="NAME", help="of a sentence-transformers model, such as query"
    )
    embed.add_argument("--prompt", metavar="TEXT", help="to put before each text, for such a model")
    embed.add_argument("--out", type=Path, metavar="FILE", help="FILE.npy, or JSON lines; by default printed")
    embed.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")

    predict = add_model_command(
        commands, "predict", _predict, "apply a fine-tuned model to each line of standard input, or to a file"
    )
    predict.add_argument("file", metavar="FILE", nargs="?", help="laid out as the training data was")
    predict.add_argument("--encoding", default="utf-8", help="of FILE")
    predict.add_argument(
        "--quoting", choices=("true", "false"), help="whether quotes enclose the cells of a TSV"
    )
    predict.add_argument("--may-abstain", action="store_true", help="let a question get no answer")
    for parser in (score, fill, generate, embed, predict):
        parser.add_argument("--device", default="cpu", help="such as cuda (cpu)")


def _model(options: Namespace, command: str, *kinds: str) -> Any:
    model = load_for(f"firth {command}", options.model, options.trust_code, *kinds or ["LanguageModel"])
    if options.device != "cpu" and not hasattr(model, "to"):
        raise FirthError("Word vectors are used on the CPU. Leave --device out.")
    return model if options.device == "cpu" else model.to(options.device)


def _lines() -> Iterator[list[str]]:
    """Standard input in batches. A blank line counts, so that line n of the output belongs to line n."""
    if interactive := sys.stdin.isatty():
        print("Type a text on each line. Ctrl-D ends.", file=sys.stderr)
    text = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "surrogateescape")
    while batch := list(itertools.islice(text, 1 if interactive else _LINES_AT_ONCE)):
        yield [line.rstrip("\n") for line in batch]
        sys.stdout.flush()


def _trimmed(lines: list[str], model: Any) -> list[str]:
    """Strip the lines. Their indentation stays if the model was trained on indented text."""
    indented = model.tokenizer.keeps_line_breaks or "indentation" in model.tokenizer.layout
    return [line.rstrip() if indented else line.strip() for line in lines]


def _score(options: Namespace) -> None:
    model = _model(options, "score")
    settings = {"order": options.order, "samples": options.samples, "seed": options.seed, "end": options.end}
    model.score([], **settings)  # refuses before any input is read
    for lines in _lines():
        for line, score in zip(lines, model.score(_trimmed(lines, model), **settings), strict=True):
            print(json_line(score._asdict()) if options.json else f"{score.log_prob:.3f}\t{visible(line)}")


def _fill(options: Namespace) -> None:
    names = ("top", "tokens", "method", "beam", "candidates", "length_penalty", *_SAMPLING)
    model = _model(options, "fill")
    fillings = model.fill(options.text, **{name: getattr(options, name) for name in names})
    if options.json:
        print_json([filling._asdict() | {"probability": math.exp(filling.log_prob)} for filling in fillings])
        return
    from firth.inference.decoding.gaps import split_at_gaps

    pieces = split_at_gaps(options.text, model.vocabulary)[0]
    chances = [f"{math.exp(filling.log_prob):.3g}" for filling in fillings]
    width = max(map(len, chances))
    for chance, filling in zip(chances, fillings, strict=True):
        parts = zip(map(visible, pieces), [*map(marked, filling.fills), ""], strict=True)
        print(f"{chance:{width}}  {''.join(itertools.chain(*parts))}".rstrip())


def _generate(options: Namespace) -> None:
    model = _model(options, "generate")
    settings = {name: getattr(options, name) for name in ("max_tokens", "past_end", *_SAMPLING)}
    if options.json or options.samples * len(options.prompts) != 1:
        for one in model.generate(options.prompts, samples=options.samples, **settings):
            print(json_line(one._asdict()) if options.json else visible(one.prompt + one.text))
        return
    pieces = model.stream(options.prompts[0], **settings)
    for piece in itertools.chain([options.prompts[0] + next(pieces)], pieces, ["\n"]):
        print("\n".join(map(visible, piece.split("\n"))), end="", flush=True)


def _embed(options: Namespace) -> None:
    out, by_token = options.out, options.pooling == "none"
    if out and out.exists() and not options.overwrite:
        raise FirthError(f"{out} exists. Choose another name, or add --overwrite.")
    if (as_array := out and out.suffix == ".npy") and by_token:
        raise FirthError(
            "Texts have different numbers of tokens, so they do not fit one array. Use FILE.jsonl."
        )
    model = _model(options, "embed", "LanguageModel", "WordVectors")
    settings = {
        name: value for name in ("pooling", "prompt_name", "prompt") if (value := getattr(options, name))
    }
    if settings.keys() - {"pooling"} and not hasattr(model, "module"):
        raise FirthError("Word vectors take no prompt. Leave it out.")
    arrays, empty = [model.embed([], **settings)], 0
    with atomic_file(out) if out else nullcontext() as file:
        for lines in _lines():
            vectors = model.embed(texts := _trimmed(lines, model), **settings)
            empty += sum(not vector.any() for vector in vectors)
            arrays += [vectors] * bool(as_array)
            for text, own in () if as_array else zip(texts, vectors, strict=True):
                fields = (
                    {"tokens": model.tokens(text), "vectors": own.tolist()}
                    if by_token
                    else {"vector": own.tolist()}
                )
                line = json_line({"text": text} | fields)
                file.write(f"{line}\n".encode()) if file else print(line)
        if file and as_array:
            np.save(file, np.concatenate(arrays))
    if empty:
        print(
            f"Warning: {empty:,} line(s) had no token that the model knows, and so no vector but zero.",
            file=sys.stderr,
        )


def _is_sentence(argument: str) -> bool:
    """And not a file, a glob or a URL."""
    return " " in argument and "*" not in argument and "/" not in argument and not Path(argument).exists()


def _predict(options: Namespace) -> None:
    model = _model(options, "predict", *FINE_TUNED.values())
    if options.may_abstain:
        if not hasattr(model, "may_abstain"):
            raise FirthError("--may-abstain is for a model that answers questions. Leave it out.")
        model.may_abstain = True
    if options.file and _is_sentence(options.file):
        raise FirthError(
            f"There is no file {options.file[:60]!r}. Give texts on standard input, one on each line."
        )
    if options.file:
        batches = iter(
            [model.read(options.file, options.encoding, options.quoting and options.quoting == "true")]
        )
    else:
        batches = (
            [line.split("\t") if model.pairs is not False else line for line in lines] for lines in _lines()
        )
    for batch in batches:
        for one in model.predict(batch):
            print(json_line(one._asdict()) if options.json else "\t".join(map(visible, one.cells())))
