"""The full softmax, forward and backward, beside a large float32 matrix product. The two take turns.

The layer is credited with its three matrix products, and with nothing for its exponentials. Memory is the most
that its tensors hold at once, for a batch and for one eight times as large.
"""

import os
import statistics
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from benchmarks.common import machine_flops, parser_for, print_header, print_row, processor, record, seconds
from firth.approximation import Softmax
from firth.fast.native import keep_freed_memory

SHAPES = [(100, 71_000), (300, 71_000), (512, 32_000)]  # width and vocabulary
VECTORS = 1024


def step(layer: Softmax, hidden_B1D: Tensor) -> None:
    layer.zero_grad()
    target_B1 = torch.randint(layer.vocabulary_size, hidden_B1D.shape[:2], device=hidden_B1D.device)
    layer.total_loss(hidden_B1D.detach().requires_grad_(), target_B1).backward()


def peak_mb(layer: Softmax, hidden_B1D: Tensor) -> float:
    layer.zero_grad()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step(layer, hidden_B1D)
    assert profile.kineto_results is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return (
        max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))) / 1e6
    )


def main() -> None:
    parser = parser_for(__doc__, corpus=False, repeats=9, threads=2)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    device = options.device
    torch.set_num_threads(options.threads)
    os.environ["KINETO_LOG_LEVEL"] = "6"  # silences the profiler
    keep_freed_memory()  # as in training

    print(f"{processor()}, {options.threads} threads.\n")
    print_header(
        "Width, vocabulary", "GFLOP/s: layer / machine", "Ratio", f"MB for {VECTORS:,} / {8 * VECTORS:,}"
    )
    for dim, size in SHAPES:
        (layer := Softmax()).build(np.ones(size, np.int64), dim)
        torch.nn.init.normal_(layer.to(device).weight, std=dim**-0.5)
        hidden_B1D = torch.randn(8 * VECTORS, 1, dim, device=device)
        work, flops = partial(step, layer, hidden_B1D[:VECTORS]), 6 * VECTORS * dim * size
        rounds = [(flops / seconds(work, device), machine_flops(device)) for _ in range(1 + options.repeats)][
            1:
        ]
        ratios = [ours / limit for ours, limit in rounds]
        print_row(
            f"{dim}, {size:,}",
            " / ".join(f"{statistics.median(side) / 1e9:.0f}" for side in zip(*rounds, strict=True)),
            record(
                f"Full softmax, {dim} × {size:,}", "a matrix product", 0.7, ratios, statistics.median(ratios)
            ),
            " / ".join(f"{peak_mb(layer, hidden_B1D[:rows]):.0f}" for rows in (VECTORS, None)),
        )


if __name__ == "__main__":
    main()
