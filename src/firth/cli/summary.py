"""The summary that is printed when a run has finished."""

import math
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from firth.cli.printing import print_table, visible
from firth.evaluation.sets import INSTALL_HINT, named_sets_installed
from firth.inference.loading import FINE_TUNED
from firth.io.formats import read_json
from firth.runs.folder import RunFolder
from firth.storage.folder import ModelFolder

_UNITS = {"word-vectors": "words"} | dict.fromkeys(FINE_TUNED, "examples")
_TRAINED_ON_GAPS = [f"firth.transformer.{name}" for name in ("Masked", "Span", "Uniform")]
_BASELINES = [("val/nll", "val/unigram_nll"), ("val/novel_nll", "val/novel_unigram_nll")]
_PLAIN = ("perplexity", "bits_per_character", "f1", "exact_match", "pearson", "spearman", "mse")
_NOTES = {
    "accuracy": "of the first guesses were right",
    "seen_in_training": "of these rows also occur in the training data",
    "unknown_tags": "of the words have a tag that training lacks, and are not in the nll",
    "gap_nll": "nats, for gaps in the text",
    "any_order_nll": "nats; the mean over random orders",
    "gap_bits_per_character": "compare tokenizers by this",
}


def print_summary(folder: RunFolder) -> None:
    result, examples = read_json(folder.result), read_json(folder.examples)
    model = ModelFolder(folder.model)
    print(
        f"\nTrained for {result['steps']:,} steps in {result['train_seconds']:.1f} s, "
        f"at {result['tokens_per_second']:,.0f} {_UNITS.get(model.kind, 'tokens')}/s.\n"
    )
    print_table(_scores(result))
    if "val/nll" not in result:
        print("There is no val/nll, since no held-out text was scored.")
    elif not any(result.get(ours, math.inf) < result.get(base, math.inf) for ours, base in _BASELINES):
        print("On held-out text it does no better than counts alone. More text or a longer run may help.")
    if model.kind == "word-vectors" and not named_sets_installed():
        print(INSTALL_HINT)
    if examples:
        print()
        header = [name.capitalize() for name in examples[0]]
        print_table([header, *(list(row.values()) for row in examples[:4])])
    print(f"\nThe model is in {folder.model}, and a report in {folder.report}.")
    step = _next_step(model, str(folder.path), examples)
    print(f"Next, try: {visible(shlex.join([_command(), *step]))}")


def _next_step(model: ModelFolder, run: str, examples: list[dict[str, str]]) -> list[str]:
    """Return the arguments of a command that suits what the model was trained for."""
    if model.kind == "word-vectors":
        return ["similar", run, examples[0]["word"]]
    if model.kind in FINE_TUNED:
        return ["predict", run]
    settings = model.description["model"]
    chooser = settings.get("permutation") or settings
    if chooser["_target_"] in _TRAINED_ON_GAPS:
        return ["fill", run, "It is one of the [WORD] in the world."]
    return ["score", run]


def _scores(result: dict[str, Any]) -> list[list[object]]:
    rows: list[list[object]] = []
    for name, value in result.items():
        *where, score = name.split("/")
        prefix = "/".join(where)
        if score in ("nll", "novel_nll"):
            baseline = result.get(f"{prefix}/{score[:-3]}unigram_nll")  # a metric of the user's may have none
            rows.append([name, value, "" if baseline is None else f"nats; counts alone give {baseline:.3f}"])
        elif score == "text_nll" and where:
            kind = "exact" if result.get(f"{where[0]}/text_nll_exact") else "an upper bound"
            rows.append([name, value, f"nats, {kind}; compare objectives by this"])
        elif score == "accuracy" and where[1:] == ["minimal_pairs"]:
            rows.append([name, value, "of the pairs were ranked rightly"])
        elif score in ("spearman", "3cosadd", "3cosmul") and len(where) == 2:
            rows.append([name, value, f"on {result[f'{prefix}/coverage']:.0%} of the set"])
        elif score in (*_NOTES, *_PLAIN):
            rows.append([name, value, _NOTES.get(score, "")])
    return rows


def _command() -> str:
    """Return the command that runs this Firth from the user's shell, even if its environment is not active."""
    script = Path(sys.executable).with_name("firth")
    if shutil.which("firth") or not script.exists():
        return "firth"
    return str(script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script)
