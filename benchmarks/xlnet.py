"""Time a training step of Firth's XLNet and of Hugging Face's.

Both have the same weights, tokens, targets and dropout. A step consists of the forward pass, the backward pass,
clipping and fused AdamW. One token in six is predicted. Hugging Face receives either a compact target mapping,
which has a row for each target, or the identity mapping that its own collator gives. Firth also tells the
allocator to keep freed memory, and `--peers` can give Hugging Face that setting too.

Each system runs in its own process, and they take turns step by step. On a CPU, memory is the peak of the
process, less what it held after its imports. On a GPU, memory is the peak of the tensors, and the shape of
`size=base` is measured too.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from transformers import XLNetConfig, XLNetLMHeadModel

from benchmarks.common import machine_flops, parser_for, print_header, print_row, processor, record, spread
from firth.core.devices import fast_precision
from firth.fast.native import keep_freed_memory
from firth.fast.swapping import accelerate
from firth.interop.huggingface.xlnet_weights import to_huggingface
from firth.transformer import Transformer, Uniform, XLNet
from firth.transformer.text import Task, Text

# Each shape gives the layers, the width, the tokens in a row, the rows in a batch and the vocabulary size.
SHAPES = [(4, 256, 128, 16, 8000), (6, 512, 512, 2, 32_000)]
BASE = (12, 768, 512, 8, 32_000)
PEERS = ("compact", "identity", "compact-keeping-memory")
Loss = Callable[[Text, Task], torch.Tensor]


def firth_loss(model: Transformer) -> Loss:
    """Return a function that computes the mean loss of Firth's model on a task."""

    def loss(text: Text, task: Task) -> torch.Tensor:
        label_N1 = torch.tensor(text.ids_BT[task.target_BT][:, None], device=model.device)
        hidden_ND, _ = model.encode(text, task)
        return model.approximation.total_loss(hidden_ND[:, None], label_N1) / len(label_N1)

    return loss


def huggingface_loss(model: Any, compact: bool) -> Loss:
    """Return a function that computes the mean loss of Hugging Face's model on a task."""

    def loss(text: Text, task: Task) -> torch.Tensor:
        ids, rank, target = (
            torch.tensor(a, device=model.device) for a in (text.ids_BT, task.order_BT, task.target_BT)
        )
        mapping = torch.eye(ids.shape[1], device=model.device).expand(len(ids), -1, -1)
        labels = ids.where(target, -100)
        if compact:
            read = (~target).argsort(stable=True)[:, : task.target_BT.sum(1).max()]
            mapping, labels = mapping[0][read], labels.gather(1, read)
        hidden = ((rank[:, None] >= rank[:, :, None]) & target[:, None]).float()
        return model(ids, perm_mask=hidden, target_mapping=mapping, labels=labels, use_mems=False).loss

    return loss


def take_step(loss: torch.Tensor, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """Backpropagate the loss, clip the gradient and update the model."""
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    optimizer.zero_grad()


def flops(layers: int, dim: int, length: int, batch: int, size: int) -> float:
    """Return the FLOPs of a step's essential matrix products. Each has two more in the backward pass."""
    targets = length / 6
    queries = (layers - 1) * (length + targets) + targets  # the last layer needs no content stream
    row = queries * (10 * dim**2 + 3 * length * dim) + layers * length * 2 * dim**2 + targets * size * dim
    return 6 * batch * row + 4 * layers * 2 * length * dim**2  # the sinusoids need no gradient


def peak_bytes(device: str) -> int:
    """Return the peak memory of this process, or of its tensors if the device is a GPU."""
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def built_xlnet(layers: int, dim: int, size: int, dropout: float) -> XLNet:
    """Return an XLNet that predicts one token in six, with the kernels that a Trainer would give it."""
    model = XLNet(permutation=Uniform(6), layers=layers, dim=dim, heads=dim // 64, dropout=dropout)
    model.build(np.ones(size, np.int64), empty=False)
    accelerate(model)
    return model


def serve(pipe: Connection, system: str, shape: tuple[int, ...], options: argparse.Namespace) -> None:
    """Take a step whenever the pipe asks for one, and send back its seconds, its loss and the peak memory."""
    layers, dim, length, batch, size = shape
    torch.set_num_threads(options.threads)
    before = peak_bytes(options.device)
    objective = built_xlnet(layers, dim, size, options.dropout)
    model: Any = objective
    loss = firth_loss(objective)
    if system != "firth":
        config: Any = {"d_model": dim, "n_layer": layers, "n_head": dim // 64, "d_inner": 4 * dim}
        model = XLNetLMHeadModel(XLNetConfig(vocab_size=size, dropout=options.dropout, **config))
        model.load_state_dict(
            to_huggingface(dict(objective.named_parameters(remove_duplicate=False)), dim // 64)
        )
        del objective.backbone, objective.approximation  # from here on, it only chooses the targets
        loss = huggingface_loss(model, system != "identity")
    if system in ("firth", "compact-keeping-memory"):
        keep_freed_memory()
    optimizer = torch.optim.AdamW(model.to(options.device).train().parameters(), 1e-4, fused=True)
    random, all_BT = np.random.default_rng(0), np.ones((batch, length), bool)
    pipe.send("ready")
    while pipe.recv():
        ids_BT = random.integers(size, size=all_BT.shape)
        text = Text(ids_BT, ids_BT, all_BT, all_BT, all_BT)
        task = objective.make_task(text, random)
        started = time.perf_counter()
        with torch.autocast(options.device, torch.bfloat16, options.precision == "bf16"):
            value = loss(text, task)
        take_step(value, model, optimizer)
        result = value.item()  # this waits for the device
        pipe.send((time.perf_counter() - started, result, peak_bytes(options.device) - before))


def measure(shape: tuple[int, ...], options: argparse.Namespace) -> tuple[list[np.ndarray], float]:
    """Return the measurements of each system, and the machine's FLOP/s.

    A system's array has a row of (seconds, loss, bytes) for each step. Three warm-up steps are left out.
    """
    context, pipes = multiprocessing.get_context("spawn"), []
    for system in ("firth", *options.peers):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, system, shape, options), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    for pipe in pipes:
        pipe.recv()
    steps: list[list[tuple[float, ...]]] = [[] for _ in pipes]
    limits = []
    for _ in range(3 + options.steps):
        limits.append(machine_flops(options.device))
        for pipe, own in zip(pipes, steps, strict=True):
            time.sleep(0.1)  # this lets the previous process's threads stop spinning
            pipe.send(True)
            own.append(pipe.recv())
    for pipe in pipes:
        pipe.send(False)
    return [np.array(own[3:]) for own in steps], statistics.median(limits)


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, corpus=False, steps=15, threads=2)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS[:1])
    parser.add_argument(
        "--shape",
        type=int,
        nargs=5,
        action="append",
        metavar=("LAYERS", "WIDTH", "LENGTH", "BATCH", "VOCABULARY"),
        help="a shape to measure instead of the standard ones; it can be repeated",
    )
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--precision", choices=("32", "bf16"), help="by default bf16 on a GPU that has it")
    options = parser.parse_args(arguments)
    if any(shape[1] < 64 or shape[1] % 64 for shape in options.shape or ()):
        parser.error("The width must be a multiple of 64, which is the size of an attention head.")
    options.precision = options.precision or ("bf16" if fast_precision(options.device) else "32")
    torch.set_num_threads(options.threads)

    print(f"{processor(options.device)}, {options.threads} threads, precision {options.precision}.\n")
    print_header(
        "Layers × width, rows × tokens, vocabulary", "System", "Tokens/s", "Firth's speed-up", "MB", "Loss"
    )
    for shape in options.shape or ([*SHAPES, BASE] if options.device == "cuda" else SHAPES):
        (layers, dim, length, batch, size), (systems, limit) = shape, measure(shape, options)
        for system, steps in zip(("firth", *options.peers), systems, strict=True):
            median, ratios = statistics.median(steps[:, 0]), (steps[:, 0] / systems[0][:, 0]).tolist()
            if system == "compact":
                share = flops(*shape) / statistics.median(systems[0][:, 0]) / limit
                record(f"XLNet step, {layers} × {dim}", "Hugging Face", 2.6, ratios, share)
            print_row(
                f"{layers} × {dim}, {batch} × {length}, {size:,}",
                system,
                f"{length * batch / median:,.0f}",
                "" if system == "firth" else spread(ratios),
                f"{steps[-1, 2] / 1e6:,.0f}",
                f"{steps[-1, 1]:.3f}",
            )


if __name__ == "__main__":
    main()
