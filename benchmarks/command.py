"""Time the whole job of turning a text file into a vector file, with Firth and with gensim.

Each system runs in new processes with its default settings, so the times include its imports. Firth starts with an
empty corpus cache. It also validates after each epoch, and writes its checkpoints, its model folder and its report.
The times exclude Numba's compilation, which happens once for each installation.
"""

import shutil
import statistics
from functools import partial
from pathlib import Path

import firth
from benchmarks.common import (
    compile_firth,
    parser_for,
    print_header,
    print_row,
    processor,
    python,
    seconds,
    words_of,
)
from benchmarks.word2vec import Result, Variant, compared, scored

VARIANTS = {"skipgram": Variant("Skip-gram, the whole job", 9), "cbow": Variant("CBOW, the whole job", 4)}
GENSIM = """
import sys
from gensim.models import Word2Vec
model, words, out, epochs, threads, seed = *sys.argv[1:4], *map(int, sys.argv[4:])
model = Word2Vec(corpus_file=words, sg=model == "skipgram", epochs=epochs, workers=threads, seed=seed)
model.wv.save_word2vec_format(out, binary=True)
"""


def with_firth(model: str, words: Path, out: Path, epochs: int, threads: int, seed: int, *more: str) -> None:
    """Run `firth train` with any further overrides in `more`, and then `firth export`."""
    settings = f"model={model} trainer.max_epochs={epochs} hardware.threads={threads} seed={seed} data=text"
    files = f"data.path={words}", f"run_dir={out.with_suffix('.run')}"
    python("-m", "firth", "train", *files, *settings.split(), *more)
    python("-m", "firth", "export", out.with_suffix(".run"), out)


def with_gensim(model: str, words: Path, out: Path, epochs: int, threads: int, seed: int) -> None:
    python("-c", GENSIM, model, words, out, epochs, threads, seed)


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, seeds=3, epochs=5, threads=2)
    parser.add_argument("--models", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    options = parser.parse_args(arguments)
    compile_firth()
    print(f"{processor()}, {options.threads} threads. Each pair of figures is Firth / gensim.\n")
    print_header("Work", "Peer", "k words/s", "Speed-up", "Analogies %", "WS-353", "Seconds")
    with words_of(options.corpus) as words:
        with words.open("rb") as file:
            total = options.epochs * sum(len(line.split()) for line in file)
        for model in options.models:
            results: tuple[list[Result], list[Result]] = [], []
            with_firth(model, words, words.with_name(f"{model}.bin"), 1, options.threads, 0)  # Numba compiles
            for seed in range(options.seeds):
                shutil.rmtree(words.with_name("cache"))
                for system, own in zip((with_firth, with_gensim), results, strict=True):
                    out = words.with_name(f"{model}-{seed}-{system.__name__}.bin")
                    took = seconds(partial(system, model, words, out, options.epochs, options.threads, seed))
                    own.append(scored(total / took, firth.load(out)))
            times = (statistics.median(total / one.words_per_second for one in own) for own in results)
            print_row(*compared(VARIANTS[model], "gensim", *results), " / ".join(map("{:.1f}".format, times)))


if __name__ == "__main__":
    main()
