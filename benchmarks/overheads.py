"""Compare Firth with itself, to measure the gain from threads and the cost of short lines and of Lightning.

The two sides of each row take turns. `Trainer.fit` is timed from its first step to its last, as in a run. The
bare kernel receives the same batches from a plain loop. The bare step consists of the forward pass, the backward
pass, clipping and AdamW.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import (
    corpus_of,
    fit,
    parser_for,
    print_header,
    print_row,
    processor,
    record,
    seconds,
    words_of,
)
from benchmarks.xlnet import firth_loss, take_step
from firth.corpus import Corpus
from firth.fast.swapping import accelerate
from firth.fast.word2vec.hogwild import Hogwild
from firth.fast.word2vec.support import kernel_inputs
from firth.training.records import Setup
from firth.transformer import Span, TransformerData, XLNet
from firth.word2vec import SkipGram, Word2VecData

_WORD2VEC_STEPS = 4


def in_lines_of(length: int, words: Path) -> Corpus:
    """Return a corpus of the same words, with `length` words on each line."""
    text, path = words.read_bytes().split(), words.with_name(f"lines of {length}.txt")
    path.write_bytes(
        b"".join(b" ".join(text[at : at + length]) + b"\n" for at in range(0, len(text), length))
    )
    return corpus_of(path)


def fit_skipgram(corpus: Corpus, threads: int) -> float:
    """Return the tokens per second of skip-gram under a Trainer."""
    torch.set_num_threads(threads)
    return fit(SkipGram(), Word2VecData(corpus), max_steps=_WORD2VEC_STEPS).tokens_per_second


def bare_kernel(corpus: Corpus, threads: int) -> float:
    """Return the tokens per second of the fused skip-gram kernel in a plain loop."""
    (model := SkipGram()).prepare(data := Word2VecData(corpus), Setup())
    accelerate(model)
    weight = model.get_parameter("embedding.weight")
    engine = Hogwild(weight, model.approximation, model.sampler, kernel_inputs(model), threads)
    engine.compile(corpus.store.train)
    batches = [data.train_batch(step) for step in range(_WORD2VEC_STEPS)]
    took = seconds(lambda: [engine.step(batch, 0.025, 0.025) for batch in batches])
    engine.close()
    return sum(batch.tokens for batch in batches) / took


def tiny_xlnet() -> XLNet:
    """Return an XLNet in the shape of `size=tiny`, with the paper's targets and AdamW."""
    return XLNet(permutation=Span(6, 0, 0), optimizer=None, lr=2e-3)


def fit_xlnet(corpus: Corpus, device: str, steps: int) -> float:
    """Return the tokens per second of XLNet under a Trainer."""
    data = TransformerData(corpus, batch_size=32, seq_len=64)
    return fit(tiny_xlnet(), data, max_steps=steps, accelerator=device).tokens_per_second


def bare_xlnet(corpus: Corpus, device: str, steps: int) -> float:
    """Return the tokens per second of XLNet in a plain loop."""
    (model := tiny_xlnet()).prepare(data := TransformerData(corpus, batch_size=32, seq_len=64), Setup(device))
    accelerate(model)
    optimizer, loss = model.to(device).make_optimizer(), firth_loss(model)
    texts, random = [data.train_batch(step) for step in range(steps)], np.random.default_rng(0)
    tasks = [(text, model.make_task(text, random)) for text in texts]

    def take_steps() -> None:
        for task in tasks:
            take_step(loss(*task), model, optimizer)

    took = seconds(take_steps, device)
    return sum(text.ids_BT.size for text in texts) / took


def compare(
    work: str, peer: str, target: float, ours: Callable[[], float], theirs: Callable[[], float], repeats: int
) -> None:
    """Print a row for two functions that return speeds. The first round only warms up."""
    rounds = [(ours(), theirs()) for _ in range(1 + repeats)][1:]
    speeds = " / ".join(f"{statistics.median(side) / 1e3:,.0f}" for side in zip(*rounds, strict=True))
    print_row(work, peer, speeds, record(work, peer, target, [a / b for a, b in rounds]))


def measure(words: Path, options: argparse.Namespace) -> None:
    """Print all the rows of the table."""
    corpus, threads, row = corpus_of(words), options.threads, partial(compare, repeats=options.repeats)
    skipgram = partial(fit_skipgram, corpus, threads)
    row(
        f"Skip-gram on {threads} threads",
        "1 thread",
        0.9 * threads,
        skipgram,
        partial(fit_skipgram, corpus, 1),
    )
    short, long = (partial(fit_skipgram, in_lines_of(length, words), threads) for length in (5, 10_000))
    row("Skip-gram on lines of 5 words", "lines of 10,000", 1, short, long)
    row("Trainer.fit, skip-gram", "the bare kernel", 0.95, skipgram, partial(bare_kernel, corpus, threads))
    small = corpus_of(words, max_words=4000), options.device, options.xlnet_steps
    row(
        "Trainer.fit, tiny XLNet",
        "the bare step",
        0.95,
        partial(fit_xlnet, *small),
        partial(bare_xlnet, *small),
    )


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=9, threads=2, xlnet_steps=20)
    parser.add_argument("--device", default="cpu", help="the device that XLNet runs on")
    options = parser.parse_args(arguments)
    print(f"{processor()}.\n")
    print_header("Work", "Against", "k tokens/s", "Ratio")
    with words_of(options.corpus) as words:
        measure(words, options)


if __name__ == "__main__":
    main()
