"""The CPU kernels that stand in for one of PyTorch's operations."""

import numpy as np
import pytest
import torch

from firth.approximation.noise import Noise
from firth.fast.rows import RowDots, add_rows
from firth.fast.search import count_at_most


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("into_sums", [False, True])
@pytest.mark.parametrize(("groups", "dim"), [(900, 100), (7, 16), (7, 33), (0, 32)])
def test_dots_with_rows_and_their_gradient(groups, dim, into_sums, threads):
    torch.set_num_threads(threads)
    hidden, table = torch.randn(groups, 3, dim, requires_grad=True), torch.randn(40, dim, requires_grad=True)
    rows, weights = torch.randint(30, (groups, 5)), torch.randn(groups, 3, 5)
    sums, touched = torch.ones(40, dim), torch.zeros(40, dtype=torch.uint8)
    scores = RowDots.apply(hidden, table, rows, lambda: (sums, touched) if into_sums else None)
    torch.testing.assert_close(scores, expected := hidden @ table[rows].mT, atol=1e-4, rtol=1e-4)
    to_hidden, to_table = torch.autograd.grad(scores, (hidden, table), weights, allow_unused=True)
    gradients = to_hidden, sums - 1 if into_sums else to_table.to_dense()
    torch.testing.assert_close(
        gradients, torch.autograd.grad(expected, (hidden, table), weights), atol=1e-4, rtol=1e-4
    )
    assert touched.nonzero()[:, 0].tolist() == (rows.unique().tolist() if into_sums else [])


@pytest.mark.parametrize("dim", [5, 21])
def test_adding_rows_gives_the_same_bytes_with_any_threads(dim):
    rows, values, scales = torch.randint(50, (30_000,)), torch.randn(30_000, dim), torch.rand(30_000)
    tables = torch.zeros(2, 50, dim)
    for table, threads in zip(tables, (1, 3), strict=True):
        torch.set_num_threads(threads)
        add_rows(table, rows, values, scales)
    assert torch.equal(*tables)
    torch.testing.assert_close(
        tables[0], torch.zeros(50, dim).index_add(0, rows, values * scales[:, None]), atol=1e-3, rtol=0
    )
    with pytest.raises((IndexError, RuntimeError)):
        add_rows(tables[0], rows + 1, values)


@pytest.mark.parametrize("shape", [(1,), (2,), (37,), (64,), (3000, 1), (3000, 11), (3000, 0)])
def test_search(shape):
    torch.set_num_threads(2)
    lists, values = torch.randint(30, shape).sort().values, torch.randint(-1, 31, (3000, 5))
    assert torch.equal(
        count_at_most(Noise(np.ones(2), 1), lists, values), torch.searchsorted(lists, values, right=True)
    )
