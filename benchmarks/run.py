"""Measure the share of a default `firth train` that is spent on training, when the corpus is in the cache.

The rest of the time goes on composing the config, building the model, validating after each epoch, and writing
the checkpoints, the model folder and the report. The benchmark subtracts the time of a new process that only
imports the same modules.
"""

import statistics
from functools import partial

from benchmarks.common import (
    parser_for,
    print_header,
    print_row,
    processor,
    python,
    record,
    seconds,
    spread,
    words_of,
)
from firth.io.formats import read_json

# A run imports the kernels only when it needs them, so they are listed here too.
IMPORTS = """
from firth.cli.main import set_up_process
set_up_process()
import firth.cli.train, firth.runs.run, firth.word2vec, firth.fast.swapping, firth.fast.word2vec.engines
"""


def main(arguments: list[str] | None = None) -> None:
    options = parser_for(__doc__, repeats=3, epochs=3, threads=2).parse_args(arguments)
    rounds = []
    with words_of(options.corpus) as words:
        train = partial(python, "-m", "firth", "train", "data=text", f"data.path={words}")
        train("trainer.max_steps=1", f"run_dir={words.with_name('first')}")  # this fills the cache
        for number in range(options.repeats):
            run = words.with_name(str(number))
            settings = (
                f"trainer.max_epochs={options.epochs}",
                f"hardware.threads={options.threads}",
                f"run_dir={run}",
            )
            whole, imports = seconds(partial(train, *settings)), seconds(partial(python, "-c", IMPORTS))
            rounds.append((whole, imports, read_json(run / "result.json")["train_seconds"]))
    ratios = [(whole - imports) / training for whole, imports, training in rounds]
    record("A run, less its imports", "its training steps", 1 / 1.3, [1 / ratio for ratio in ratios])
    print(f"{processor()}, {options.threads} threads.\n")
    print_header(
        "The command, s", "Imports, s", "Training, s", "The command less its imports, to the training"
    )
    print_row(*(f"{statistics.median(own):.1f}" for own in zip(*rounds, strict=True)), spread(ratios))


if __name__ == "__main__":
    main()
