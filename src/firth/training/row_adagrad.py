"""Row-wise Adagrad, for tables of which a step touches few rows. With g the gradient of a row:

    a += mean(g ** 2),    row -= lr g / sqrt(a)

There is one a for each row, which starts above zero. A row with no gradient stays as it is, and so costs nothing
if the gradient is sparse.

Shapes: a table of R rows of width D, of which U are touched.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from firth.core import checks
from firth.core.errors import FirthError

ADAGRAD_RATE = 0.6


class RowAdagrad(torch.optim.Optimizer):
    """Adagrad with one accumulator for each row, that is, for each index of a parameter's first dimension.

    Args:
        params, lr: As for any optimiser.
        initial_accumulator_value: The value at which each row's a starts.
    """

    def __init__(
        self, params: ParamsT, lr: float = ADAGRAD_RATE, initial_accumulator_value: float = 10.0
    ) -> None:
        checks.number("optimizer.initial_accumulator_value", initial_accumulator_value, positive=True)
        super().__init__(params, {"lr": lr, "initial_accumulator_value": initial_accumulator_value})
        if any(group.get("weight_decay") for group in self.param_groups):
            raise FirthError("Row-wise Adagrad has no weight decay. Set model.weight_decay=0.")

    def sums(self, parameter: Tensor, group: dict[str, Any]) -> Tensor:
        """Return the accumulator a of each row."""
        state = self.state[parameter]
        if "sum" not in state:
            state["sum"] = parameter.new_full([len(_rows(parameter))], group["initial_accumulator_value"])
        return state["sum"]

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self.update(_rows(parameter), parameter.grad, self.sums(parameter, group), group["lr"])
        return loss

    def update(self, table_RD: Tensor, gradient: Tensor, sum_R: Tensor, lr: float) -> None:
        """Apply the equation above to a table, in place. The gradient may be sparse."""
        rows: Any = slice(None)
        if gradient.is_sparse:
            gradient = gradient.coalesce()
            rows, gradient = gradient.indices()[0], gradient.values()
        g_UD = _rows(gradient)
        sum_R[rows] = sum_U = sum_R[rows] + torch.linalg.vector_norm(g_UD, dim=1).square() / g_UD.shape[1]
        if isinstance(rows, slice):
            table_RD.addcmul_(g_UD, -lr * sum_U.rsqrt()[:, None])
        else:
            self.add_rows(table_RD, rows, g_UD, -lr * sum_U.rsqrt())

    def add_rows(self, table_RD: Tensor, row_U: Tensor, value_UD: Tensor, scale_U: Tensor) -> None:
        """Add a multiple of each value to its row of the table."""
        table_RD.index_add_(0, row_U, value_UD * scale_U[:, None])


def _rows(tensor: Tensor) -> Tensor:
    return tensor.flatten(1) if tensor.ndim > 1 else tensor.view(-1, 1)
