"""Compare the training time and the quality of several XLNet recipes with those of the paper's method.

The recipes are the default, its alternatives and the speedrun. With --changes, the benchmark instead measures
each change on the way from the paper's method to the speedrun, in short runs of equal length. Every run is `firth
train` on one thread, and two runs go at once. The times cover only the training.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product
from pathlib import Path

import torch

import firth
from benchmarks.common import parser_for, print_header, print_row, processor, python, spread
from benchmarks.experiments import GAPS, SECONDS, Result, cell, metric
from firth.corpus import Corpus, StateOfTheUnion, TextFiles
from firth.io.formats import read_json

# The paper's method is the slowest and comes last, so only it can gain from having the machine to itself.
RECIPES = {
    "`experiment=speedrun`": "experiment=speedrun",
    "`permutation.every_token=0`": "model=xlnet permutation.every_token=0",
    "`permutation.every_token=0.25`": "model=xlnet permutation.every_token=0.25",
    "`model=xlnet`": "model=xlnet",
    "`permutation=mixed`": "model=xlnet permutation=mixed",
    "`experiment=paper`": "experiment=paper",
}
VAL_FRACTION = 0.02  # the share of the text that data=sotu holds out
SPANS = "model=xlnet permutation.every_token=0"
CHANGES = {
    "The paper's method": "experiment=paper",
    "Muon": "experiment=paper optimizer=muon optimizer.betas=[0.9,0.95] optimizer.eps=1e-8",
    "AdamW's betas for the embedding": "experiment=paper optimizer=muon",
    "K = 2": f"{SPANS} permutation.left_to_right=0",
    "Three rows in four from left to right": SPANS,
    "K = 1.5, and every row from left to right": f"{SPANS} permutation.k=1.5 permutation.left_to_right=1",
    "Feed-forward blocks half as wide": "experiment=speedrun model.lr=0.015 model.warmup=0.05",
    "A higher rate, after a shorter warm-up": "experiment=speedrun",
}
COLUMNS = [
    GAPS[0]._replace(title="Gap NLL"),
    metric("Whole text", "text_nll"),
    metric("Bits a character", "val/gap_bits_per_character"),
    SECONDS,
]


def train(overrides: str, seed: int, text: Path | None) -> Result:
    """Train on `text`, or on `sotu` if it is None. Return the run's result together with its `text_nll`."""
    with tempfile.TemporaryDirectory() as folder:
        common = "hardware=cpu hardware.threads=1 trainer.val_check_interval=1000000"
        settings = [*f"{overrides} {common} seed={seed}".split(), f"run_dir={folder}"]
        if text:
            settings += ["data=text", f"data.path={text}", f"data.val_fraction={VAL_FRACTION}"]
        python("-m", "firth", "train", *settings)
        return read_json(Path(folder, "result.json")) | {"text_nll": text_nll(firth.load(folder), text)}


def text_nll(model: firth.LanguageModel, text: Path | None) -> float:
    """Return the nats per token when `score` reads the held-out documents from left to right."""
    corpus = Corpus(TextFiles(text) if text else StateOfTheUnion(), model.tokenizer.unbuilt(), VAL_FRACTION)
    held_out = corpus.store.val
    texts = [corpus.tokenizer.decode(held_out.ids[a:b].tolist()) for a, b in pairwise(held_out.offsets)]
    return -sum(score.log_prob for score in model.score(texts)) / len(held_out)


def measure(recipes: list[str], seeds: int, text: Path | None) -> list[list[Result]]:
    """Return each recipe's results, in the order of the seeds. The recipes take turns."""
    train("model=xlnet trainer.max_steps=2 loader.val_tokens=64", 0, text)  # this fills the caches
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda job: train(job[1], job[0], text), product(range(seeds), recipes)))
    return [results[place :: len(recipes)] for place in range(len(recipes))]


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, seeds=3)
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--steps", type=int, help="train each recipe for this many steps instead of its own number"
    )
    length.add_argument(
        "--changes", type=int, metavar="STEPS", help="measure each change in runs of this many steps"
    )
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)  # this process scores one model while another is training
    recipes = CHANGES if options.changes else RECIPES
    recipes = {name: f"{line} loader.shuffle=false" for name, line in recipes.items()}  # as in the speedrun
    if steps := options.changes or options.steps:
        recipes = {name: f"{line} trainer.max_steps={steps}" for name, line in recipes.items()}
    rows = dict(zip(recipes, measure(list(recipes.values()), options.seeds, options.corpus), strict=True))
    (peer,) = [results for name, results in rows.items() if "paper" in name]

    print(processor())
    print_header("", *(column.title for column in COLUMNS), "Worst seed", "Time, against the paper's method")
    for name, results in rows.items():
        times = [
            own["train_seconds"] / other["train_seconds"] for own, other in zip(results, peer, strict=True)
        ]
        worst = max(result["val/gap_nll"] for result in results)
        print_row(name, *(cell(column, results) for column in COLUMNS), f"{worst:.3f}", spread(times))


if __name__ == "__main__":
    main()
