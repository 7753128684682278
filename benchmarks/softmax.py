"""Compare the FLOP/s of the full softmax, forward and backward, with those of a large float32 matrix product.

The two take turns. The layer's FLOPs count its three matrix products, but not its exponentials. Memory is the
most that the layer's tensors hold at once. It is measured for one batch, and for a batch eight times as large.
"""

import os
import statistics
from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks.common import (
    machine_flops,
    parser_for,
    peak_mb_of,
    print_header,
    print_row,
    processor,
    record,
    seconds,
)
from firth.approximation import Softmax
from firth.fast.native import keep_freed_memory
from firth.fast.swapping import accelerate

SHAPES = [(100, 71_000), (300, 71_000), (512, 32_000)]  # each is a width and the size of a vocabulary


def step(layer: Softmax, hidden_B1D: Tensor) -> None:
    """Run the forward and backward passes on random targets."""
    layer.zero_grad()
    target_B1 = torch.randint(layer.vocabulary_size, hidden_B1D.shape[:2], device=hidden_B1D.device)
    layer.total_loss(hidden_B1D.detach().requires_grad_(), target_B1).backward()


def peak_mb(layer: Softmax, hidden_B1D: Tensor) -> float:
    """Return the peak memory, in MB, of the tensors that one step allocates."""
    layer.zero_grad()
    return peak_mb_of(lambda: step(layer, hidden_B1D))


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, corpus=False, repeats=9, threads=2, vectors=1024)
    parser.add_argument(
        "--shape",
        type=int,
        nargs=2,
        action="append",
        metavar=("WIDTH", "VOCABULARY"),
        help="a shape to measure instead of the standard ones; it can be repeated",
    )
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    device, vectors = options.device, options.vectors
    torch.set_num_threads(options.threads)
    os.environ["KINETO_LOG_LEVEL"] = "6"  # this silences the profiler
    keep_freed_memory()  # a Trainer does this too

    print(f"{processor()}, {options.threads} threads.\n")
    print_header(
        "Width, vocabulary", "GFLOP/s: layer / machine", "Ratio", f"MB for {vectors:,} / {8 * vectors:,}"
    )
    for dim, size in options.shape or SHAPES:
        (layer := Softmax()).build(np.ones(size, np.int64), dim)
        accelerate(layer)
        torch.nn.init.normal_(layer.to(device).weight, std=dim**-0.5)
        hidden_B1D = torch.randn(8 * vectors, 1, dim, device=device)
        work, flops = partial(step, layer, hidden_B1D[:vectors]), 6 * vectors * dim * size
        rounds = [(flops / seconds(work, device), machine_flops(device)) for _ in range(1 + options.repeats)]
        del rounds[0]  # the first round only warms up
        ratios = [ours / limit for ours, limit in rounds]
        print_row(
            f"{dim}, {size:,}",
            " / ".join(f"{statistics.median(side) / 1e9:.0f}" for side in zip(*rounds, strict=True)),
            record(
                f"Full softmax, {dim} × {size:,}", "a matrix product", 0.7, ratios, statistics.median(ratios)
            ),
            " / ".join(f"{peak_mb(layer, hidden_B1D[:rows]):.0f}" for rows in (vectors, None)),
        )


if __name__ == "__main__":
    main()
