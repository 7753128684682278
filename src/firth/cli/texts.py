"""The commands `score`, `fill`, `generate`, `embed` and `predict`, which apply a model to text."""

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

from firth.cli.printing import json_line, marked, visible
from firth.cli.queries import AddCommand, model_command
from firth.core.errors import FirthError
from firth.corpus.tokenizers.base import Tokenizer
from firth.inference.loading import FINE_TUNED, load_for
from firth.inference.texts import ORDERS, POOLINGS
from firth.io.atomic import atomic_file

_LINES_AT_ONCE = 1024
_SAMPLING = ("temperature", "top_k", "top_p", "seed", "steps")


def add_commands(command: AddCommand) -> None:
    help = "give the log-probability of each line of standard input"
    add = score = model_command(command, "score", _score, help)
    add("--order", choices=ORDERS, default=ORDERS[0], help="of the chain rule (left_to_right)")
    add("--samples", type=int, default=1, metavar="N", help="random orders to average over (1)")
    add("--seed", type=int, default=0, help="of the random orders (0)")
    add("--end", action="store_true", help="also predict that the document ends there")

    add = fill = model_command(command, "fill", _fill, "fill the gaps of a text, jointly")
    add("text", metavar="TEXT", help="with gaps such as [WORD], [BLANK], [BLANK:2] or [BLANK:1-3]")
    add("-n", "--top", type=int, metavar="N", help="how many fillings (5)")
    add("--tokens", default="1", metavar="N|A-B", help="in a plain [BLANK] (1)")
    add("--method", choices=("greedy", "beam", "sample"), help="by default beam, or sample with --steps")
    add("--beam", type=int, default=16, metavar="N", help="the width of the beam (16)")
    add("--candidates", nargs="+", action="append", metavar="TEXT", help="to rank; once for each gap")
    add("--length-penalty", type=float, default=0, metavar="X", help="1 ranks by the mean of a token")

    add = generate = model_command(command, "generate", _generate, "continue a text")
    add("prompts", metavar="PROMPT", nargs="+")
    add("--max-tokens", type=int, default=64, metavar="N", help="(64)")
    add("-n", "--samples", type=int, default=1, metavar="N", help="for each prompt (1)")
    add("--past-end", action="store_true", help="go on after the end of a document")
    for add in (fill, generate):
        add("--temperature", type=float, default=1.0, metavar="X", help="0 takes the likeliest (1)")
        add("--top-k", type=int, metavar="N", help="sample from the N likeliest tokens")
        add("--top-p", type=float, default=1.0, metavar="X", help="or from the fewest that hold X")
        add("--seed", type=int, help="by default a new one each time")
        add("--steps", type=int, metavar="N", help="the passes in which a diffusion model samples")

    add = embed = model_command(command, "embed", _embed, "give a vector for each line of standard input")
    add("--pooling", choices=POOLINGS, help="none gives one per token; by default the model's own, or mean")
    add("--prompt-name", metavar="NAME", help="of a sentence-transformers model, such as query")
    add("--prompt", metavar="TEXT", help="to put before each text, for such a model")
    add("--out", type=Path, metavar="FILE", help="FILE.npy, or JSON lines; by default printed")
    add("--overwrite", action="store_true", help="replace FILE if it exists")

    help = "apply a fine-tuned model to each line of standard input, or to a file"
    add = predict = model_command(command, "predict", _predict, help)
    add("file", metavar="FILE", nargs="?", help="laid out as the training data was")
    add("--encoding", default="utf-8", help="of FILE")
    add("--quoting", choices=("true", "false"), help="whether quotes enclose the cells of a TSV")
    add("--may-abstain", action="store_true", help="let a question get no answer")
    for add in (score, fill, generate, embed, predict):
        add("--device", default="cpu", help="such as cuda (cpu)")


def _model(options: Namespace, command: str, *kinds: str) -> Any:
    model = load_for(f"firth {command}", options.model, options.trust_code, *kinds or ["LanguageModel"])
    if options.device != "cpu" and not hasattr(model, "to"):
        raise FirthError("Word vectors are used on the CPU. Leave --device out.")
    return model if options.device == "cpu" else model.to(options.device)


def _lines() -> Iterator[list[str]]:
    """Yield batches of lines from standard input. Blank lines are kept, so that the output lines up."""
    if interactive := sys.stdin.isatty():
        print("Type a text on each line. Ctrl-D ends.", file=sys.stderr)
    text = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "surrogateescape")
    while batch := list(itertools.islice(text, 1 if interactive else _LINES_AT_ONCE)):
        yield [line.rstrip("\n") for line in batch]
        sys.stdout.flush()


def _trimmed(lines: list[str], tokenizer: Tokenizer) -> list[str]:
    """Strip the lines. Their indentation stays if the model was trained on indented text."""
    indented = tokenizer.keeps_line_breaks or "indentation" in tokenizer.layout
    return [line.rstrip() if indented else line.strip() for line in lines]


def _score(options: Namespace) -> None:
    model = _model(options, "score")
    settings = {"order": options.order, "samples": options.samples, "seed": options.seed, "end": options.end}
    model.score([], **settings)  # checks the settings before any input is read
    for lines in _lines():
        scores = model.score(_trimmed(lines, model.tokenizer), **settings)
        for line, score in zip(lines, scores, strict=True):
            print(json_line(score._asdict()) if options.json else f"{score.log_prob:.3f}\t{visible(line)}")


def _fill(options: Namespace) -> None:
    names = ("top", "tokens", "method", "beam", "candidates", "length_penalty", *_SAMPLING)
    model = _model(options, "fill")
    fillings = model.fill(options.text, **{name: getattr(options, name) for name in names})
    if options.json:
        print(json_line([one._asdict() | {"probability": math.exp(one.log_prob)} for one in fillings]))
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
    as_array = out is not None and out.suffix == ".npy"
    if as_array and by_token:
        problem = "Texts have different numbers of tokens, so they do not fit one array."
        raise FirthError(f"{problem} Use FILE.jsonl.")
    model = _model(options, "embed", "LanguageModel", "WordVectors")
    settings = {k: v for k, v in vars(options).items() if k in ("pooling", "prompt_name", "prompt") and v}
    if settings.keys() - {"pooling"} and not hasattr(model, "module"):
        raise FirthError("Word vectors take no prompt. Leave it out.")
    arrays, empty = [model.embed([], **settings)], 0
    with atomic_file(out) if out else nullcontext() as file:
        for lines in _lines():
            texts = _trimmed(lines, model.tokenizer)
            vectors = model.embed(texts, **settings)
            empty += sum(not vector.any() for vector in vectors)
            if as_array:
                arrays.append(vectors)
                continue
            for text, vector in zip(texts, vectors, strict=True):
                if by_token:
                    line = json_line({"text": text, "tokens": model.tokens(text), "vectors": vector.tolist()})
                else:
                    line = json_line({"text": text, "vector": vector.tolist()})
                if file:
                    file.write(f"{line}\n".encode())
                else:
                    print(line)
        if file and as_array:
            np.save(file, np.concatenate(arrays))
    if empty:
        warning = f"{empty:,} line(s) had no token that the model knows, and so no vector but zero."
        print(f"Warning: {warning}", file=sys.stderr)


def _is_sentence(argument: str) -> bool:
    """Return whether an argument looks like a sentence, and not like a file, a glob or a URL."""
    return " " in argument and "*" not in argument and "/" not in argument and not Path(argument).exists()


def _predict(options: Namespace) -> None:
    model = _model(options, "predict", *FINE_TUNED.values())
    if options.may_abstain:
        if not hasattr(model, "may_abstain"):
            raise FirthError("--may-abstain is for a model that answers questions. Leave it out.")
        model.may_abstain = True
    if options.file and _is_sentence(options.file):
        advice = "Give texts on standard input, one on each line."
        raise FirthError(f"There is no file {options.file[:60]!r}. {advice}")
    if options.file:
        quoting = None if options.quoting is None else options.quoting == "true"
        batches = iter([model.read(options.file, options.encoding, quoting)])
    elif model.pairs is False:
        batches = _lines()
    else:
        batches = ([line.split("\t") for line in lines] for lines in _lines())
    for batch in batches:
        for one in model.predict(batch):
            print(json_line(one._asdict()) if options.json else "\t".join(map(visible, one.cells())))
