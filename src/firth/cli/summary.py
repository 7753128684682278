"""What a user sees when a run has finished."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from firth.cli.printing import print_table, visible
from firth.core.formats import read_json
from firth.evaluation.sets import INSTALL_HINT, named_sets_installed
from firth.inference.loading import load
from firth.inference.word_vectors import WordVectors
from firth.runs.folder import RunFolder

_TELLING_WORDS = ("france", "war", "three", "money")  # anyone can judge their neighbours


def print_summary(folder: RunFolder) -> None:
    result = read_json(folder.result)
    print(
        f"\nTrained for {result['steps']:,} steps in {result['train_seconds']:.1f} s, "
        f"at {result['tokens_per_second']:,.0f} words/s.\n"
    )
    print_table(_scores(result))
    if not named_sets_installed():
        print(INSTALL_HINT)
    model = load(folder.model, trust_code=True)
    words = _sample_words(model)
    print()
    print_table([[word, ", ".join(near.word for near in model.similar(word, 6))] for word in words])
    print(f"\nThe model is in {folder.model}. Next, try:")
    print("  " + visible(shlex.join([_command(), "similar", str(folder.path), words[0]])))


def _scores(result: dict[str, Any]) -> list[list[object]]:
    rows: list[list[object]] = []
    for name, value in result.items():
        *where, score = name.split("/")
        prefix = "/".join(where)
        if score == "nll":
            rows.append([name, value, f"nats; word counts alone give {result[f'{prefix}/unigram_nll']:.3f}"])
        elif score in ("spearman", "3cosadd", "3cosmul") and len(where) == 2:
            rows.append([name, value, f"on {result[f'{prefix}/coverage']:.0%} of the set"])
    return rows


def _sample_words(model: WordVectors) -> list[str]:
    """The most frequent words make poor examples, and the rarest have poor vectors."""
    common = [model.words[len(model) // share] for share in (40, 20, 10, 5)]
    return list(dict.fromkeys([*(word for word in _TELLING_WORDS if word in model), *common]))[:4]


def _command() -> str:
    """How to call this Firth from the user's shell, where its environment may not be active."""
    script = Path(sys.executable).with_name("firth")
    if shutil.which("firth") or not script.exists():
        return "firth"
    return str(script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script)
