"""Firth beside itself: what threads gain, and what short lines and Lightning's loop cost.

The two sides of each row take turns. `Trainer.fit` is timed as in a run, from its first step to its last. The
bare kernel gets the same batches from a plain loop, and the bare step is forward, backward, clipping and AdamW.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import (
    bare_trainer,
    corpus_of,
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
from firth.fast.word2vec.hogwild import Hogwild
from firth.training.records import Setup
from firth.transformer import TransformerData, XLNet
from firth.word2vec import SkipGram, Word2VecData

_WORD2VEC_STEPS, _XLNET_STEPS = 4, 20


def in_lines_of(length: int, words: Path) -> Corpus:
    text, path = words.read_bytes().split(), words.with_name(f"lines of {length}.txt")
    path.write_bytes(
        b"".join(b" ".join(text[at : at + length]) + b"\n" for at in range(0, len(text), length))
    )
    return corpus_of(path)


def fit_skipgram(corpus: Corpus, threads: int) -> float:
    """Each of these four returns tokens per second."""
    torch.set_num_threads(threads)
    bare_trainer(max_steps=_WORD2VEC_STEPS).fit(model := SkipGram(), Word2VecData(corpus))
    return model.tokens_seen / model.stopwatch.seconds


def bare_kernel(corpus: Corpus, threads: int) -> float:
    (model := SkipGram()).prepare(data := Word2VecData(corpus), Setup())
    data.resolve_defaults(model)
    weight = model.get_parameter("embedding.weight")
    engine = Hogwild(weight, model.approximation, model.sampler, model.kernel_inputs(), threads)
    engine.compile(corpus.store.train)
    batches = [data.train_batch(step) for step in range(_WORD2VEC_STEPS)]
    took = seconds(lambda: [engine.step(batch, 0.025, 0.025) for batch in batches])
    engine.close()
    return sum(batch.tokens for batch in batches) / took


def fit_xlnet(corpus: Corpus, device: str) -> float:
    data = TransformerData(corpus, batch_size=32, seq_len=64)
    bare_trainer(max_steps=_XLNET_STEPS, accelerator=device).fit(model := XLNet(), data)
    return model.tokens_seen / model.stopwatch.seconds


def bare_xlnet(corpus: Corpus, device: str) -> float:
    (model := XLNet()).prepare(data := TransformerData(corpus, batch_size=32, seq_len=64), Setup(device))
    optimizer, loss = model.to(device).configure_optimizers(), firth_loss(model)
    texts, random = [data.train_batch(step) for step in range(_XLNET_STEPS)], np.random.default_rng(0)
    tasks = [(text, model.make_task(text, random)) for text in texts]

    def steps() -> None:
        for task in tasks:
            take_step(loss(*task), model, optimizer)

    took = seconds(steps, device)
    return sum(text.ids_BT.size for text in texts) / took


def compare(
    work: str, peer: str, target: float, ours: Callable[[], float], theirs: Callable[[], float], repeats: int
) -> None:
    rounds = [(ours(), theirs()) for _ in range(1 + repeats)][1:]
    speeds = " / ".join(f"{statistics.median(side) / 1e3:,.0f}" for side in zip(*rounds, strict=True))
    print_row(work, peer, speeds, record(work, peer, target, [a / b for a, b in rounds]))


def measure(words: Path, options: argparse.Namespace) -> None:
    corpus, threads, row = corpus_of(words), options.threads, partial(compare, repeats=options.repeats)
    fit = partial(fit_skipgram, corpus, threads)
    row(f"Skip-gram on {threads} threads", "1 thread", 0.9 * threads, fit, partial(fit_skipgram, corpus, 1))
    short, long = (partial(fit_skipgram, in_lines_of(length, words), threads) for length in (5, 10_000))
    row("Skip-gram on lines of 5 words", "lines of 10,000", 1, short, long)
    row("Trainer.fit, skip-gram", "the bare kernel", 0.95, fit, partial(bare_kernel, corpus, threads))
    small = corpus_of(words, max_words=4000), options.device
    row(
        "Trainer.fit, tiny XLNet",
        "the bare step",
        0.95,
        partial(fit_xlnet, *small),
        partial(bare_xlnet, *small),
    )


def main() -> None:
    parser = parser_for(__doc__, repeats=9, threads=2)
    parser.add_argument("--device", default="cpu", help="for XLNet")
    options = parser.parse_args()
    print(f"{processor()}.\n")
    print_header("Work", "Against", "k tokens/s", "Ratio")
    with words_of(options.corpus) as words:
        measure(words, options)


if __name__ == "__main__":
    main()
