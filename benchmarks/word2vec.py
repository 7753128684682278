"""Compare Firth's word2vec with gensim's fastest mode, or with the program `fasttext`.

The systems take turns. They have the same tokens and threads, and the same settings apart from the learning rate.
The times cover only the training, and the speeds count words before subsampling. Scores are means over the seeds.
Analogies use the 30,000 most frequent words.
"""

import argparse
import re
import statistics
import subprocess
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from gensim.models import Word2Vec

import firth
from benchmarks.common import (
    corpus_of,
    fit,
    machine_flops,
    parser_for,
    print_header,
    print_row,
    processor,
    record,
    seconds,
    vectors_of,
    words_of,
)
from firth import WordVectors
from firth.approximation import HierarchicalSoftmax, NegativeSampling
from firth.fast.word2vec.decisions import planner
from firth.fast.word2vec.fused import FusedEngine
from firth.word2vec import CBOW, SkipGram, Word2VecData


class Variant(NamedTuple):
    """The settings of one row of the table. `target` is the speed-up over gensim that Firth aims for."""

    name: str
    target: float | None
    skipgram: bool = True
    hierarchical: bool = False
    dim: int = 100
    engine: str = "fused"
    device: str = "cpu"

    @property
    def lr(self) -> float:
        """The peers' learning rate, which is that of word2vec.c. Firth uses its own default."""
        return 0.025 if self.skipgram else 0.05


VARIANTS = {
    "skipgram-ns": Variant("Skip-gram, negative sampling", 12),
    "skipgram-autograd": Variant("Skip-gram on the autograd engine", 1, engine="autograd"),
    "skipgram-ns-300": Variant("Skip-gram, negative sampling, 300 dimensions", 8, dim=300),
    "skipgram-hs": Variant("Skip-gram, hierarchical", 7, hierarchical=True),
    "cbow-ns": Variant("CBOW, negative sampling", 8, skipgram=False),
    "cbow-autograd": Variant("CBOW on the autograd engine", None, skipgram=False, engine="autograd"),
    "cbow-hs": Variant("CBOW, hierarchical", 5, skipgram=False, hierarchical=True),
}


class Result(NamedTuple):
    """The speed and scores of one run, with its share of the machine's limit and its peak GPU memory."""

    words_per_second: float
    analogies: float
    wordsim: float
    limit: float = 0
    megabytes: float = 0


def scored(words_per_second: float, vectors: WordVectors, limit: float = 0) -> Result:
    """Score vectors on the analogies and on WS-353. A set that the vocabulary does not cover gives NaN."""
    analogies = vectors.evaluate(analogies="google", top_words=30_000)["analogies"]["google"]["3cosadd"]
    wordsim = vectors.evaluate(similarity="wordsim353")["similarity"]["wordsim353"]["spearman"]
    analogies, wordsim = (float("nan") if score is None else score for score in (analogies, wordsim))
    return Result(words_per_second, analogies, wordsim, limit)


def run_firth(path: Path, variant: Variant, seed: int, options: argparse.Namespace) -> Result:
    """Train and score a variant with Firth. A hierarchical variant uses a Huffman tree, as the peers do."""
    approximation = HierarchicalSoftmax("huffman") if variant.hierarchical else NegativeSampling()
    kind = SkipGram if variant.skipgram else CBOW
    model = kind(approximation, dim=variant.dim, engine=variant.engine, seed=seed)
    if (device := variant.device) == "cuda":
        torch.cuda.reset_peak_memory_stats()
    data = Word2VecData(corpus_of(path), seed=seed)
    rates = mock.patch.object(FusedEngine, "learning_rates", partial(_gensim_rates, model, data, options))
    with rates if options.gensim_rates else nullcontext():
        speed = fit(model, data, max_epochs=options.epochs, accelerator=device).tokens_per_second
    megabytes = torch.cuda.max_memory_allocated() / 1e6 if device == "cuda" else 0
    limit = speed * _flops_per_word(model.cpu(), data) / machine_flops(device)
    return scored(speed, vectors_of(model), limit)._replace(megabytes=megabytes)


def _gensim_rates(model: Any, data: Word2VecData, options: argparse.Namespace) -> list[float]:
    """Return gensim's learning rates at the start and the end of the current step.

    With `corpus_file`, each of gensim's threads treats its own word count as the progress of all the threads, so
    the rate falls more slowly.
    """
    epoch, step = divmod(model.global_step, data.steps_per_epoch)
    ends = (epoch + at / data.steps_per_epoch / options.threads for at in (step, step + 1))
    return [(0.025 if isinstance(model, SkipGram) else 0.05) * (1 - end / options.epochs) for end in ends]


def _flops_per_word(model: Any, data: Word2VecData) -> float:
    """Return the FLOPs that training needs for each word of the corpus.

    Each pair of an input and an output vector takes three products: one for the score, and one for each gradient.
    """
    batch = data.train_batch(0)
    windows = model.sampler.cut(batch.stream, batch.spans, batch.key)
    inputs = np.diff(windows.bounds[:, ::2])[:, 0] - 1 if isinstance(model, SkipGram) else 1
    outputs = (planner(model.approximation)(windows, 0) >= 0).sum(1)
    return 6 * model.dim * (inputs * outputs).sum() / batch.tokens


def run_gensim(path: Path, variant: Variant, seed: int, options: argparse.Namespace) -> Result:
    """Train and score a variant with gensim."""
    model = Word2Vec(
        vector_size=variant.dim,
        sg=variant.skipgram,
        hs=variant.hierarchical,
        negative=0 if variant.hierarchical else 5,
        alpha=variant.lr,
        workers=options.threads,
        seed=seed,
    )
    model.build_vocab(corpus_file=str(path))
    words, epochs = model.corpus_total_words, options.epochs
    took = seconds(lambda: model.train(corpus_file=str(path), total_words=words, epochs=epochs))
    return scored(words * epochs / took, WordVectors(model.wv.index_to_key, model.wv.vectors))


def run_fasttext(path: Path, variant: Variant, seed: int, options: argparse.Namespace) -> Result:
    """Train and score a variant with `fasttext`, without subwords.

    The speed is the last one that the program reports, and it counts the end of a line as a word.
    """
    settings = (
        f"-dim {variant.dim} -lr {variant.lr} -epoch {options.epochs} -thread {options.threads} -seed {seed}"
    )
    settings += f" -loss {'hs' if variant.hierarchical else 'ns'} -t 0.001 -maxn 0 -bucket 0"
    files = ["-input", str(path), "-output", str(path.with_name("fasttext"))]
    command = ["fasttext", "skipgram" if variant.skipgram else "cbow", *files, *settings.split()]
    reports = subprocess.run(command, stderr=subprocess.PIPE, check=True).stderr
    speed = options.threads * int(re.findall(rb"words/sec/thread: *(\d+)", reports)[-1])
    return scored(speed, firth.load(path.with_name("fasttext.vec")))


PEERS = {"gensim": run_gensim, "fastText": run_fasttext}


def _cells(results: list[Result]) -> list[str]:
    mean = Result(*map(statistics.mean, zip(*results, strict=True)))
    return [f"{mean.words_per_second / 1e3:,.0f}", f"{100 * mean.analogies:.1f}", f"{mean.wordsim:.3f}"]


def compared(variant: Variant, peer: str, ours: list[Result], theirs: list[Result]) -> list[str]:
    """Record Firth's speed-up over a peer, and return the cells of the row that compares them."""
    ratios = [a.words_per_second / b.words_per_second for a, b in zip(ours, theirs, strict=True)]
    target, limit = variant.target if peer == "gensim" else None, statistics.mean(own.limit for own in ours)
    speeds, *scores = map(" / ".join, zip(_cells(ours), _cells(theirs), strict=True))
    return [variant.name, peer, speeds, record(variant.name, peer, target, ratios, limit), *scores]


def _memory(results: list[Result]) -> str:
    return f"{most:,.0f}" if (most := max(result.megabytes for result in results)) else ""


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, seeds=3, epochs=3, threads=2)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["gensim"])
    parser.add_argument("--dim", type=int, help="use this dimension for every variant")
    parser.add_argument("--engine", choices=("fused", "autograd"), help="use this engine for every variant")
    parser.add_argument(
        "--device", choices=("cpu", "cuda"), default="cpu", help="cuda adds a row for each variant"
    )
    parser.add_argument(
        "--gensim-rates", action="store_true", help="let Firth's learning rate fall as gensim's does"
    )
    options = parser.parse_args(arguments)
    torch.set_num_threads(options.threads)

    # Variants that differ only in their engine or device are compared with the same runs of a peer.
    by_settings: dict[tuple[Any, ...], list[Variant]] = {}
    for variant in map(VARIANTS.__getitem__, options.variants):
        if options.dim or options.engine:
            dim, engine = options.dim or variant.dim, options.engine or variant.engine
            variant = variant._replace(name=f"{variant.name} ({dim}, {engine})", dim=dim, engine=engine)
        by_settings.setdefault((variant.skipgram, variant.hierarchical, variant.dim), []).append(variant)
        if options.device == "cuda":
            on_gpu = variant._replace(name=f"{variant.name}, on CUDA", target=None, device="cuda")
            by_settings[variant.skipgram, variant.hierarchical, variant.dim].append(on_gpu)

    print(
        f"{processor(options.device)}, {options.threads} threads. Each pair of figures is Firth / the peer.\n"
    )
    print_header("Variant", "Peer", "k words/s", "Speed-up", "Analogies %", "WS-353", "GPU MB")
    with words_of(options.corpus) as path:
        for variants in by_settings.values():
            ours: dict[Variant, list[Result]] = {variant: [] for variant in variants}
            theirs: dict[str, list[Result]] = {peer: [] for peer in options.peers}
            for seed in range(options.seeds):
                for variant, own in ours.items():
                    own.append(run_firth(path, variant, seed, options))
                for peer, own in theirs.items():
                    own.append(PEERS[peer](path, variants[0], seed, options))
            for variant, own in ours.items():
                for peer in theirs:
                    print_row(*compared(variant, peer, own, theirs[peer]), _memory(own))
                if not theirs:
                    print_row(variant.name, "", *_cells(own)[:1], "", *_cells(own)[1:], _memory(own))


if __name__ == "__main__":
    main()
