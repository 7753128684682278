"""Training time to a good XLNet on `sotu`: the default, its alternatives and the speedrun, beside the paper's.

With --changes, what each step from that method to the speedrun is worth, in short runs of one length. Every run is
`firth train` on one thread, and two go side by side. The seconds are of training alone.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product
from pathlib import Path

import torch

import firth
from benchmarks.common import parser_for, print_header, print_row, processor, python, spread
from benchmarks.experiments import GAPS, SECONDS, Result, cell, metric
from firth.corpus import Corpus, StateOfTheUnion
from firth.io.formats import read_json

# The slowest comes last, so that only the peer can gain from having the machine to itself.
RECIPES = {
    "`experiment=speedrun`": "experiment=speedrun",
    "`permutation.every_token=0`": "model=xlnet permutation.every_token=0",
    "`permutation.every_token=0.25`": "model=xlnet permutation.every_token=0.25",
    "`model=xlnet`": "model=xlnet",
    "`permutation=mixed`": "model=xlnet permutation=mixed",
    "`experiment=paper`": "experiment=paper",
}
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


def train(overrides: str, seed: int) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        common = "hardware=cpu hardware.threads=1 trainer.val_check_interval=1000000"
        python("-m", "firth", "train", *f"{overrides} {common} seed={seed}".split(), f"run_dir={folder}")
        return read_json(Path(folder, "result.json")) | {"text_nll": text_nll(firth.load(folder))}


def text_nll(model: firth.LanguageModel) -> float:
    """Return the nats for each token when `score` reads the held-out documents from left to right."""
    corpus = Corpus(StateOfTheUnion(), model.tokenizer.unbuilt(), val_fraction=0.02)
    held_out = corpus.store.val
    texts = [corpus.tokenizer.decode(held_out.ids[a:b].tolist()) for a, b in pairwise(held_out.offsets)]
    return -sum(score.log_prob for score in model.score(texts)) / len(held_out)


def measure(recipes: list[str], seeds: int) -> list[list[Result]]:
    """Each recipe's results, by seed. The recipes take turns."""
    train("model=xlnet trainer.max_steps=2 loader.val_tokens=64", 0)  # fills the caches
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda job: train(job[1], job[0]), product(range(seeds), recipes)))
    return [results[place :: len(recipes)] for place in range(len(recipes))]


def main() -> None:
    parser = parser_for(__doc__, corpus=False, seeds=3)
    parser.add_argument(
        "--changes", type=int, metavar="STEPS", help="measure each change, over so many steps"
    )
    options = parser.parse_args()
    torch.set_num_threads(1)  # it scores one model while another trains
    recipes = RECIPES
    if options.changes:
        recipes = {name: f"{line} trainer.max_steps={options.changes}" for name, line in CHANGES.items()}
    rows = dict(zip(recipes, measure(list(recipes.values()), options.seeds), strict=True))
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
