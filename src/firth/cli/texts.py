"""The commands `fill` and `generate`, which write text."""

import itertools
import math
from argparse import Namespace

from firth.cli.printing import json_line, marked, visible
from firth.cli.queries import AddCommand, model_command, model_on_device

_SAMPLING = ("temperature", "top_k", "top_p", "seed", "steps")


def add_commands(command: AddCommand) -> None:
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
        add("--device", default="cpu", help="such as cuda (cpu)")


def _fill(options: Namespace) -> None:
    names = ("top", "tokens", "method", "beam", "candidates", "length_penalty", *_SAMPLING)
    model = model_on_device(options, "fill", "LanguageModel")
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
    model = model_on_device(options, "generate", "LanguageModel")
    settings = {name: getattr(options, name) for name in ("max_tokens", "past_end", *_SAMPLING)}
    if options.json or options.samples * len(options.prompts) != 1:
        for one in model.generate(options.prompts, samples=options.samples, **settings):
            print(json_line(one._asdict()) if options.json else visible(one.prompt + one.text))
        return
    pieces = model.stream(options.prompts[0], **settings)
    for piece in itertools.chain([options.prompts[0] + next(pieces)], pieces, ["\n"]):
        print("\n".join(map(visible, piece.split("\n"))), end="", flush=True)
