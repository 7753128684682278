"""The fused engine: threads that share the two tables and update them without locks."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import nn

from firth.approximation import Approximation, HierarchicalSoftmax
from firth.core import random
from firth.corpus.store import Stream
from firth.word2vec import kernel
from firth.word2vec.data import Stretches
from firth.word2vec.decisions import planner
from firth.word2vec.simd import LANES, ruler
from firth.word2vec.windows import Windows, WindowSampler

_LONGEST_TILE = 13 * LANES  # AVX2 has 16 registers of 8 floats
_HOT_NODES = 511  # each thread has its own copy of these: in any of the trees, the top ones come first
_TOKENS_PER_TASK = 4096  # enough to hide the Python between two calls of compiled code


class FusedEngine:
    """Trains the parameters in place. They keep their shape, and move into memory with padded rows."""

    def __init__(
        self,
        embedding: nn.Parameter,
        approximation: Approximation,
        sampler: WindowSampler,
        inputs: int,
        threads: int = 1,
    ) -> None:
        rows, dim = approximation.weight.shape
        tiles = -(-dim // _LONGEST_TILE)
        length = -(-dim // (tiles * LANES)) * LANES
        self.tile = ruler(length)
        self.hot = (
            min(_HOT_NODES, rows) if threads > 1 and isinstance(approximation, HierarchicalSoftmax) else 0
        )
        self.tables = [
            _pad(embedding, tiles * length),
            _pad(approximation.weight, tiles * length, threads * self.hot),
        ]
        self.plan = planner(approximation)
        self.sampler = sampler
        self.inputs = inputs
        self._spares = [rows + thread * self.hot for thread in range(threads)]
        self._pool = ThreadPoolExecutor(threads, "firth") if threads > 1 else None

    def compile(self, stream: Stream) -> None:
        self.step(Stretches(stream, np.zeros((1, 2), np.int64), 0), 0, 0)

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
        spare = self._spares.pop()
        try:
            return kernel.descend(
                *self.tables, *windows, decisions, self.inputs, float(lr), self.tile, self.hot, spare
            )
        finally:
            self._spares.append(spare)


def _pad(table: nn.Parameter, width: int, spare_rows: int = 0) -> np.ndarray:
    """The padding is zero, and stays zero, because it only ever receives multiples of other padding."""
    rows, dim = table.shape
    # NumPy asks the system for huge pages, which spare the random reads of rows most of their TLB misses.
    size = (rows + spare_rows) * width
    padded = kernel.aligned.py_func(size)[:size].reshape(-1, width)
    padded[:rows, :dim] = table.detach().numpy()
    table.data = torch.from_numpy(padded)[:rows, :dim]
    return padded
