"""Score the text vectors that each pooling makes of skip-gram vectors with subwords.

The vectors are trained with the defaults on `--corpus`. The score is Spearman's correlation between the cosines and
the ratings of each file of sentence pairs.
"""

from pathlib import Path

import firth
from benchmarks.common import parser_for, print_header, print_row, python, words_of


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, seed=0, threads=2)
    parser.add_argument(
        "pairs", nargs="+", type=Path, metavar="FILE", help="rated pairs of sentences, as in STS-B"
    )
    options = parser.parse_args(arguments)
    print_header("Pairs", "Mean", "SIF")
    with words_of(options.corpus) as words:
        settings = f"data=text model.subwords=true seed={options.seed} hardware.threads={options.threads}"
        run = words.with_name("run")
        python("-m", "firth", "train", *settings.split(), f"data.path={words}", f"run_dir={run}")
        vectors = firth.load(run)
        for path in options.pairs:
            scores = [vectors.evaluate(path, pooling=pooling)["similarity"] for pooling in ("mean", "sif")]
            print_row(path.name, *(f"{100 * own['spearman']:.1f}" for one in scores for own in one.values()))


if __name__ == "__main__":
    main()
