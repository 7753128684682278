"""A training step of Firth's XLNet beside Hugging Face's, with the same weights, tokens, targets and dropout.

A step is forward, backward, clipping and fused AdamW. One token in six is predicted. Hugging Face gets either
a compact target mapping, with a row for each target, or the identity, as its own collator gives.
Each system lives in its own process, and they take turns step by step. Memory is each process's peak, less what
it held after its imports.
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

from benchmarks.common import print_header, print_row, processor, spread
from firth.transformer import Uniform, XLNet
from firth.transformer.huggingface import to_huggingface
from firth.transformer.text import Task, Text

SHAPES = [(4, 256, 128, 16, 8000), (6, 512, 512, 2, 32_000)]  # layers, width, length, batch, vocabulary
SYSTEMS = ("firth", "compact", "identity")
Loss = Callable[[Text, Task], torch.Tensor]


def firth_loss(model: XLNet) -> Loss:
    def loss(text: Text, task: Task) -> torch.Tensor:
        label_N1 = torch.tensor(text.ids_BT[task.target_BT][:, None], device=model.device)
        return model.approximation.loss(model(text, task)[0][:, None], label_N1).mean()

    return loss


def huggingface_loss(model: Any, compact: bool) -> Loss:
    def loss(text: Text, task: Task) -> torch.Tensor:
        ids, rank, target = (
            torch.tensor(a, device=model.device) for a in (text.ids_BT, task.rank_BT, task.target_BT)
        )
        mapping = torch.eye(ids.shape[1], device=model.device).expand(len(ids), -1, -1)
        labels = ids.where(target, -100)
        if compact:
            read = (~target).argsort(stable=True)[:, : task.target_BT.sum(1).max()]
            mapping, labels = mapping[0][read], labels.gather(1, read)
        hidden = ((rank[:, None] >= rank[:, :, None]) & target[:, None]).float()
        return model(ids, perm_mask=hidden, target_mapping=mapping, labels=labels, use_mems=False).loss

    return loss


def peak_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def serve(pipe: Connection, system: str, shape: tuple[int, ...], options: argparse.Namespace) -> None:
    """Take a step whenever asked, and answer with its seconds, its loss and the peak memory."""
    layers, dim, length, batch, size = shape
    torch.set_num_threads(options.threads)
    before = peak_bytes(options.device)
    objective = XLNet(
        permutation=Uniform(6), layers=layers, dim=dim, heads=dim // 64, dropout=options.dropout
    )
    objective.build(np.ones(size, np.int64), empty=False)
    model: Any = objective
    loss = firth_loss(objective)
    if system != "firth":
        config: Any = {"d_model": dim, "n_layer": layers, "n_head": dim // 64, "d_inner": 4 * dim}
        model = XLNetLMHeadModel(XLNetConfig(vocab_size=size, dropout=options.dropout, **config))
        model.load_state_dict(
            to_huggingface(dict(objective.named_parameters(remove_duplicate=False)), dim // 64)
        )
        del objective.backbone, objective.approximation  # only its targets are needed from here on
        loss = huggingface_loss(model, system == "compact")
    optimizer = torch.optim.AdamW(model.to(options.device).train().parameters(), 1e-4, fused=True)
    random, all_BT = np.random.default_rng(0), np.ones((batch, length), bool)
    pipe.send("ready")
    while pipe.recv():
        ids_BT = random.integers(size, size=all_BT.shape)
        text = Text(ids_BT, ids_BT, all_BT, all_BT, all_BT)
        task = objective.pose(text, random)
        started = time.perf_counter()
        value = loss(text, task)
        value.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        result = value.item()  # waits for the device
        pipe.send((time.perf_counter() - started, result, peak_bytes(options.device) - before))


def measure(shape: tuple[int, ...], options: argparse.Namespace) -> list[np.ndarray]:
    """For each system, a row of (seconds, loss, bytes) for each step after two to warm up."""
    context, pipes = multiprocessing.get_context("spawn"), []
    for system in SYSTEMS:
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, system, shape, options), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    for pipe in pipes:
        pipe.recv()
    steps: list[list[tuple[float, ...]]] = [[] for _ in SYSTEMS]
    for _ in range(2 + options.steps):
        for pipe, own in zip(pipes, steps, strict=True):
            pipe.send(True)
            own.append(pipe.recv())
    for pipe in pipes:
        pipe.send(False)
    return [np.array(own[2:]) for own in steps]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--steps", type=int, default=9)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()

    print(f"{processor()}, {options.threads} threads. Each triple is Firth / compact / identity.\n")
    print_header(
        "Layers, width, length, batch, vocabulary", "Tokens/s", "To compact", "To identity", "Peak MB", "Loss"
    )
    for shape in SHAPES:
        systems = measure(shape, options)
        print_row(
            ", ".join(map(str, shape)),
            " / ".join(f"{shape[2] * shape[3] / statistics.median(s[:, 0]):,.0f}" for s in systems),
            *(spread(list(other[:, 0] / systems[0][:, 0])) for other in systems[1:]),
            " / ".join(f"{s[-1, 2] / 1e6:,.0f}" for s in systems),
            " / ".join(f"{s[-1, 1]:.3f}" for s in systems),
        )


if __name__ == "__main__":
    main()
