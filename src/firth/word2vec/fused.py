"""The fused engine: threads that share the two tables and update them without locks."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import nn

from firth.approximation import Approximation
from firth.core import random
from firth.corpus.store import Stream
from firth.word2vec import kernel
from firth.word2vec.data import Stretches
from firth.word2vec.decisions import planner
from firth.word2vec.simd import LANES, ruler
from firth.word2vec.windows import Windows, WindowSampler

_LONGEST_TILE = 13 * LANES  # AVX2 has 16 registers of 8 floats
_TOKENS_PER_TASK = 4096  # enough to hide the Python between two calls of compiled code


class FusedEngine:
    """Trains the parameters in place. They keep their shape, and move into memory with padded rows."""

    def __init__(
        self, embedding: nn.Parameter, approximation: Approximation, sampler: WindowSampler, inputs: int
    ) -> None:
        dim = embedding.shape[1]
        tiles = -(-dim // _LONGEST_TILE)
        length = -(-dim // (tiles * LANES)) * LANES
        self.tile = ruler(length)
        self.tables = [_pad(table, tiles * length) for table in (embedding, approximation.weight)]
        self.plan = planner(approximation)
        self.sampler = sampler
        self.inputs = inputs
        self._pool: ThreadPoolExecutor | None = None

    def start(self, stream: Stream, threads: int) -> None:
        self.step(Stretches(stream, np.zeros((1, 2), np.int64), 0), 0, 0)  # compiles, and trains nothing
        self._pool = ThreadPoolExecutor(threads, "firth") if threads > 1 else None

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def step(self, batch: Stretches, first_lr: float, last_lr: float) -> tuple[float, int]:
        """Train on a batch while the learning rate falls. Returns the summed loss and the predictions."""
        tasks = min(len(batch.spans), max(1, batch.tokens // _TOKENS_PER_TASK))

        def work(task: int) -> tuple[float, int]:
            spans = batch.spans[task * len(batch.spans) // tasks : (task + 1) * len(batch.spans) // tasks]
            windows = self.sampler(batch.stream, spans, batch.key)
            decisions = self.plan(windows, random.key(batch.key, "noise", int(spans[0, 0])))
            loss = self.descend(windows, decisions, first_lr + (last_lr - first_lr) * task / tasks)
            return loss, windows.pairs if self.inputs == kernel.EACH_WORD else len(windows.bounds)

        run: Any = self._pool.map if self._pool else map
        losses, predictions = zip(*run(work, range(tasks)), strict=True)
        return sum(losses), sum(predictions)

    def descend(self, windows: Windows, decisions: np.ndarray, lr: float) -> float:
        return kernel.descend(*self.tables, *windows, decisions, self.inputs, float(lr), self.tile)


def _pad(table: nn.Parameter, width: int) -> np.ndarray:
    """The padding is zero, and stays zero, because it only ever receives multiples of other padding."""
    rows, dim = table.shape
    # NumPy asks the system for huge pages, which spare the random reads of rows most of their TLB misses.
    padded = kernel.aligned.py_func(rows * width)[: rows * width].reshape(rows, width)
    padded[:, :dim] = table.detach().numpy()
    table.data = torch.from_numpy(padded)[:, :dim]
    return padded
