"""What a user sees when a run has finished."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from firth.cli.printing import print_table, visible
from firth.core.formats import read_json
from firth.evaluation.sets import INSTALL_HINT, named_sets_installed
from firth.inference.folder import ModelFolder
from firth.runs.folder import RunFolder
from firth.runs.report import REPORT

_UNITS = {"word-vectors": "words", "classifier": "examples"}
_NOTES = {
    "f1": "the mean over the labels",
    "accuracy": "of the first guesses were right",
    "gap_nll": "nats; compare Transformers by this",
}


def print_summary(folder: RunFolder) -> None:
    result, examples = read_json(folder.result), read_json(folder.examples)
    kind = ModelFolder(folder.model).kind
    words = kind == "word-vectors"
    print(
        f"\nTrained for {result['steps']:,} steps in {result['train_seconds']:.1f} s, "
        f"at {result['tokens_per_second']:,.0f} {_UNITS.get(kind, 'tokens')}/s.\n"
    )
    print_table(_scores(result))
    if words and not named_sets_installed():
        print(INSTALL_HINT)
    if examples:
        print()
        print_table(
            [[name.capitalize() for name in examples[0]], *(list(row.values()) for row in examples[:4])]
        )
    print(f"\nThe model is in {folder.model}, and a report in {folder.path / REPORT}.")
    run = str(folder.path)
    if words:
        step = ["similar", run, examples[0]["word"]]
    else:
        step = ["predict", run] if kind == "classifier" else ["score", run]
    print(f"Next, try: {visible(shlex.join([_command(), *step]))}")


def _scores(result: dict[str, Any]) -> list[list[object]]:
    rows: list[list[object]] = []
    for name, value in result.items():
        *where, score = name.split("/")
        prefix = "/".join(where)
        if score == "nll":
            rows.append([name, value, f"nats; counts alone give {result[f'{prefix}/unigram_nll']:.3f}"])
        elif score in ("spearman", "3cosadd", "3cosmul") and len(where) == 2:
            rows.append([name, value, f"on {result[f'{prefix}/coverage']:.0%} of the set"])
        elif score in (*_NOTES, "perplexity", "bits_per_character"):
            rows.append([name, value, _NOTES.get(score, "")])
    return rows


def _command() -> str:
    """How to call this Firth from the user's shell, where its environment may not be active."""
    script = Path(sys.executable).with_name("firth")
    if shutil.which("firth") or not script.exists():
        return "firth"
    return str(script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script)
