"""Runs the fused kernel on threads that share the two tables and update them without locks (Recht et al. 2011).

Each rank trains its own replica of the tables. With `deterministic`, each thread does too, so no thread reads
what another is writing and the result does not depend on their timing.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from firth.approximation import Approximation, HierarchicalSoftmax
from firth.core import random
from firth.corpus.streams import Stream
from firth.fast.simd import LANES, REGISTERS, aligned, ruler
from firth.fast.word2vec import hot_rows, kernel
from firth.fast.word2vec.decisions import planner
from firth.fast.word2vec.replicas import Replicas, default_interval, first_rows
from firth.training.ranks import Ranks
from firth.word2vec.data import SpanBatch
from firth.word2vec.windows import Windows, WindowSampler

_HOT_INPUTS, _HOT_OUTPUTS = 127, 511  # each thread has its own copy of so many rows
_BLOCK_INPUTS, _BLOCK_OUTPUTS = 10, 6
_ROWS_FOR_A_WORD = 4  # subwords multiply the number of frequent rows by about this much
_ALONE = Ranks()


def layout(dim: int) -> tuple[tuple[tuple[int, ...], tuple[int, ...]], int]:
    """Return the kernel's `tile` and `tiles` for vectors of length `dim`, and the width of a padded row."""
    tiles = -(-dim // (REGISTERS * LANES))
    length = -(-dim // (tiles * LANES)) * LANES
    return (ruler(length), (0,) * tiles), tiles * length


def default_batch_size(corpus_tokens: int, replicas: int = 1) -> int:
    """Return the tokens in a step. Updates are word by word, so this only paces logs, checkpoints and merges."""
    alone = min(max(math.ceil(corpus_tokens / 16), 1 << 12), 1 << 20)
    return min(alone * replicas, max(alone, math.ceil(corpus_tokens / 4)), 1 << 28)


class Hogwild:
    """Trains the two tables in place. They keep their shapes, but move into memory with padded rows."""

    def __init__(
        self,
        embedding: nn.Parameter,
        approximation: Approximation,
        sampler: WindowSampler,
        inputs: int,
        threads: int = 1,
        deterministic: bool = False,
        ranks: Ranks = _ALONE,
        merge_every: int | None = None,
        word_rows: tuple[np.ndarray, np.ndarray] | None = None,
        share_noise: bool = True,
    ) -> None:
        tree = isinstance(approximation, HierarchicalSoftmax)  # a path repeats no node
        self.kernel = partial(kernel.cbow, divided=inputs == kernel.MEAN_DIVIDED)
        if inputs == kernel.EACH_WORD:
            self.kernel = partial(kernel.skipgram, block_inputs=_BLOCK_INPUTS)
        self.word_rows = word_rows
        self.plan, self.sampler, self.inputs = planner(approximation, share_noise), sampler, inputs
        self.threads, self.ranks, copies = threads, ranks, threads if deterministic else 1
        self.merge_every = merge_every or default_interval(copies * ranks.size)
        self._pool = ThreadPoolExecutor(threads, "firth") if threads > 1 else None
        self._run: Any = self._pool.map if self._pool else map

        words, (rows, dim) = len(embedding), approximation.weight.shape
        shape, width = layout(dim)
        self.settings = *shape, *(word_rows or (None, None)), 1 << 30 if tree else _BLOCK_OUTPUTS
        self.hot = (0 if word_rows else min(_HOT_INPUTS, words)), min(_HOT_OUTPUTS, rows)
        spare_rows = sum(self.hot) if threads > copies else 0
        self._spares = [rows + thread * spare_rows for thread in range(threads)]
        memory = _move([embedding, approximation.weight], copies, width, threads * spare_rows)
        self.tables = [(copy, copy[words:]) for copy in memory]  # both reach to the spare rows at the end
        self.merge_bytes: list[int] = []  # of each merge in the latest step
        self.replicas = None
        if copies * ranks.size > 1:
            first = first_rows(self.merge_every, copies * ranks.size) * (_ROWS_FOR_A_WORD if word_rows else 1)
            self.replicas = Replicas(memory, words, dim, ranks, self._run, first)

    def compile(self, stream: Stream) -> None:
        self.step(SpanBatch(stream, np.zeros((1, 2), np.int64), 0), 0, 0)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def step(self, batch: SpanBatch, first_lr: float, last_lr: float) -> tuple[float, int]:
        """Train on this rank's share of a batch, and return the share's summed loss and number of predictions.

        The learning rate moves linearly from `first_lr` to `last_lr`. All replicas are equal afterwards.
        """
        copies = len(self.tables)
        tokens = batch.tokens / (self.ranks.size * copies)  # for each replica
        turns = max(1, math.ceil(tokens / self.merge_every)) if self.replicas else 1
        # Longer tasks have less overhead, but with many threads the copies of the hot rows would drift apart.
        task_tokens = max(65_536 // max(self.threads, 2), 8192)
        tasks = self.threads // copies * max(1, round(tokens * copies / (turns * self.threads * task_tokens)))
        parts = batch.cut(self.ranks.size * copies * turns * tasks, self.ranks)
        each = turns * tasks

        def work(part: int) -> tuple[float, int]:
            copy, task = divmod(part, each)
            windows = self.sampler.cut(batch.stream, parts[part], batch.key)
            decisions = self.plan(windows, random.key(batch.key, "noise", int(parts[part][0, 0])))
            loss = self.descend(windows, decisions, first_lr + (last_lr - first_lr) * task / each, copy)
            return loss, windows.pairs if self.inputs == kernel.EACH_WORD else len(windows.bounds)

        results: list[tuple[float, int]] = []
        self.merge_bytes = []
        for turn in range(turns):
            mine = [range(first, first + tasks) for first in range(turn * tasks, len(parts), each)]
            if copies == 1:
                results += self._run(work, mine[0])
            else:  # each thread takes its own copy's parts, in order
                results += chain(*self._run(lambda parts: list(map(work, parts)), mine))
            if self.replicas:
                self.merge_bytes.append(self.replicas.merge(None if turn + 1 == turns else turn + 1))
        losses, predictions = zip(*results, strict=True)
        return sum(losses), sum(predictions)

    def descend(self, windows: Windows, decisions: np.ndarray, lr: float, copy: int = 0) -> float:
        if self.replicas:
            self.replicas.touch(copy, windows.words, decisions, self.word_rows)
        inputs, outputs = self.tables[copy]
        if self.threads == len(self.tables):
            return self.kernel(inputs, outputs, *windows, decisions, float(lr), *self.settings)
        spare, (hot_inputs, hot_outputs) = self._spares.pop(), self.hot
        input_spare = len(inputs) - len(outputs) + spare + hot_outputs
        try:
            words = hot_rows.redirected(windows.words, hot_inputs, input_spare)
            flat = hot_rows.redirected(decisions.ravel(), 2 * hot_outputs, 2 * spare)
            decisions = flat.reshape(decisions.shape)
            inputs_before = hot_rows.borrow(inputs, hot_inputs, input_spare)
            outputs_before = hot_rows.borrow(outputs, hot_outputs, spare)
            loss = self.kernel(inputs, outputs, words, windows.bounds, decisions, float(lr), *self.settings)
            hot_rows.give_back(inputs, inputs_before, input_spare)
            hot_rows.give_back(outputs, outputs_before, spare)
            return loss
        finally:
            self._spares.append(spare)


def _move(tables: list[nn.Parameter], copies: int, width: int, spare_rows: int) -> np.ndarray:
    """Return `copies` copies of the concatenated tables, and make the parameters views of the first copy.

    The padding stays zero, because it only ever receives multiples of other padding.
    """
    # NumPy asks the system for huge pages, which spare the random reads of rows most of their TLB misses.
    size = copies * (sum(map(len, tables)) + spare_rows) * width
    memory = aligned.py_func(size)[:size].reshape(copies, -1, width)
    first = 0
    for table in tables:
        rows, dim = table.shape
        memory[:, first : first + rows, :dim] = table.detach().numpy()
        table.data = torch.from_numpy(memory[0, first : first + rows])[:, :dim]
        first += rows
    return memory
