"""Time a training step with each approximation, as the vocabulary grows from a thousand words to a million.

The text is synthetic. It holds every word once, among a million more that are drawn by Zipf's law (--draws). A
step has 1,024 tokens. The fused engine takes its usual longer steps, and its times are scaled to 1,024 tokens.
Each time is the median of the steps after the first. There is at least one such step, and there are at most 30
(--steps).
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer

from benchmarks.charts import new_figure, save
from benchmarks.common import RESULTS, fit, parser_for, print_header, print_row, processor
from firth.approximation import Approximation, HierarchicalSoftmax, NegativeSampling, Softmax
from firth.corpus import Corpus, TextFiles, WhitespaceTokenizer
from firth.transformer import Causal, TransformerData
from firth.word2vec import CBOW, SkipGram, Word2VecData

TOKENS, SECONDS = 1024, 1.5
LAYERS: dict[str, Callable[[], Approximation]] = {
    "softmax": Softmax,
    "sampling": lambda: NegativeSampling(exclude="none"),
    "sampling, excluding": lambda: NegativeSampling(exclude="window"),
    "tree": lambda: HierarchicalSoftmax("huffman"),
}
MODELS = [(SkipGram, "autograd"), (CBOW, "autograd"), (SkipGram, "fused"), (CBOW, "fused"), (Causal, "")]


class Clock(Callback):
    """A callback that times each step, and stops the run once the steps after the first have taken `SECONDS`."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_train_batch_start(self, *_: Any) -> None:
        self.started = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.seconds.append(time.perf_counter() - self.started)
        trainer.should_stop = sum(self.seconds[1:]) > SECONDS


def zipf_corpus(size: int, draws: int, folder: Path) -> Corpus:
    """Return a corpus in which each of `size` words occurs once, among `draws` words drawn by Zipf's law."""
    random, weight_V = np.random.default_rng(0), 1 / np.arange(1, size + 1)
    ids = np.concatenate([np.arange(size), random.choice(size, draws, p=weight_V / weight_V.sum())])
    lines = [line.tolist() for line in np.split(random.permutation(ids), range(1000, len(ids), 1000))]
    (path := folder / f"{size}.txt").write_text("".join(" ".join(map(str, line)) + "\n" for line in lines))
    return Corpus(TextFiles(path), WhitespaceTokenizer(min_count=1), val_fraction=0)


def milliseconds(kind: Any, engine: str, layer: Approximation, corpus: Corpus, steps: int) -> float:
    """Return the median time of a step, scaled to `TOKENS` tokens. A Transformer has an empty `engine`."""
    data: Any
    if engine:
        model = kind(layer, engine=engine, similarity=[], analogies=[])
        data = Word2VecData(corpus, None if engine == "fused" else TOKENS)
    else:
        model = kind(layer, optimizer=None, lr=2e-3)  # None selects AdamW
        data = TransformerData(corpus, batch_size=TOKENS // 64, seq_len=64)
    tokens = fit(model, data, max_steps=1 + steps, callbacks=[clock := Clock()]).tokens
    return 1000 * statistics.median(clock.seconds[1:]) * TOKENS * len(clock.seconds) / tokens


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, corpus=False, threads=2, largest=1_000_000, draws=1_000_000, steps=30)
    parser.add_argument("--chart", type=Path, default=RESULTS.with_name("vocabulary.svg"))
    options = parser.parse_args(arguments)
    torch.set_num_threads(options.threads)
    sizes = [size for size in (1000, 10_000, 100_000, 1_000_000) if size <= options.largest]
    figure = new_figure(10, 3)
    panels = figure.subplots(1, len(MODELS), sharey=True)

    print(f"{processor()}, {options.threads} threads. Milliseconds for {TOKENS:,} tokens.\n")
    print_header("Model", "Layer", *(f"{size:,}" for size in sizes))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FIRTH_CACHE"] = folder
        corpora = [zipf_corpus(size, options.draws, Path(folder)) for size in sizes]
        for (kind, engine), axes in zip(MODELS, panels, strict=True):
            model = ", ".join(filter(None, [kind.__name__, engine]))
            for colour, (name, layer) in enumerate(LAYERS.items()):
                if (engine, name) not in [("fused", "softmax"), ("", "sampling, excluding")]:
                    times = [milliseconds(kind, engine, layer(), corpus, options.steps) for corpus in corpora]
                    print_row(model, name, *(f"{own:,.{2 * (own < 10)}f}" for own in times))
                    axes.loglog(sizes, times, ".-", color=f"C{colour}", label=name)
            axes.set(title=model, xlabel="Vocabulary")
    panels[0].set_ylabel(f"ms for {TOKENS:,} tokens")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    save(figure, options.chart)


if __name__ == "__main__":
    main()
