"""Muon (Jordan et al. 2024). A hidden matrix W of R rows and C columns, with the gradient g, moves by

    m = momentum m + g,    W -= lr sqrt(max(1, R / C)) orthogonalise(g + momentum m)

Embeddings, output layers, biases and norms take AdamW's step instead. Unlike `torch.optim.Muon`, this class
steps both kinds, so that a model has one optimiser, and on a CPU it iterates in float32.

AdamW's defaults suit an embedding. A rare token's row has a large gradient now and then, and a tiny one from the
softmax in between. With a short memory of the squares, such as 0.95, those tiny gradients would take whole steps.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from firth.core import checks
from firth.core.errors import FirthError

_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # the authors' coefficients, which trade exactness for speed


def orthogonalise(matrix: Tensor, steps: int = 5) -> Tensor:
    """Return a matrix with the same singular vectors, and with singular values that are all near 1."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix).to(torch.bfloat16 if matrix.is_cuda else torch.float32)
    x = x / x.norm().clamp(min=1e-7)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(steps):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.T if tall else x).to(matrix.dtype)


class Muon(torch.optim.Optimizer):
    """Muon for the hidden matrices of a network, and AdamW for its other parameters.

    Args:
        params: The parameters, their groups, or `model.named_parameters()`.
        lr, momentum: The learning rate and the Nesterov momentum of the matrices.
        weight_decay: The decoupled weight decay.
        adamw_lr_ratio: The learning rate of the other parameters, as a multiple of `lr`.
        betas, eps: As for `torch.optim.AdamW`.
        exclude: A matrix whose name contains one of these takes AdamW's step. A group gives its names as `names`.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        weight_decay: float = 0.0,
        momentum: float = 0.95,
        adamw_lr_ratio: float = 1.0,
        betas: Sequence[float] = (0.5, 0.999),
        eps: float = 1e-5,
        exclude: Sequence[str] = ("embed", "approximation", "head", "bias", "wte", "wpe"),
    ) -> None:
        self.adamw_lr_ratio = checks.number("optimizer.adamw_lr_ratio", adamw_lr_ratio, positive=True)
        self.exclude = [exclude] if isinstance(exclude, str) else list(exclude)
        checks.number("optimizer.momentum", momentum, below=1)
        checks.number("optimizer.eps", eps)
        if not isinstance(betas, Sequence) or len(betas) != 2:
            raise FirthError(f"optimizer.betas must be two numbers, as in [0.9,0.999], and not {betas}.")
        for beta in betas:
            checks.number("Each of optimizer.betas", beta, below=1)
        settings = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "eps": eps}
        super().__init__(params, settings | {"betas": tuple(betas)})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add the parameters as two groups: the hidden matrices, and the rest."""
        entries = list(param_group["params"])
        if entries and isinstance(entries[0], tuple):
            named = entries
        else:
            named = list(zip(param_group.get("names", [""] * len(entries)), entries, strict=True))
        lr = param_group.get("lr", self.defaults["lr"])
        for muon, group_lr in ((True, lr), (False, lr * self.adamw_lr_ratio)):
            if chosen := [pair for pair in named if self._is_hidden_matrix(*pair) == muon]:
                names, parameters = map(list, zip(*chosen, strict=True))
                changes = {"params": parameters, "names": names, "muon": muon, "lr": group_lr}
                super().add_param_group(param_group | changes)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            trained = [parameter for parameter in group["params"] if parameter.grad is not None]
            (self._muon_step if group["muon"] else self._adamw_step)(trained, group)
        return loss

    def _is_hidden_matrix(self, name: str, parameter: Tensor) -> bool:
        return parameter.ndim == 2 and not any(word in name for word in self.exclude)

    def _muon_step(self, matrices: list[Any], group: dict[str, Any]) -> None:
        for matrix in matrices:
            state, (rows, columns) = self.state[matrix], matrix.shape
            if not state:
                state["momentum_buffer"] = torch.zeros_like(matrix)
            velocity = state["momentum_buffer"].mul_(group["momentum"]).add_(matrix.grad)
            update = orthogonalise(matrix.grad.add(velocity, alpha=group["momentum"]))
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(update, alpha=group["lr"] * max(1, rows / columns) ** 0.5)

    def _adamw_step(self, parameters: list[Any], group: dict[str, Any]) -> None:
        for parameter in parameters:
            if not self.state[parameter]:
                moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
                self.state[parameter] = moments | {"step": torch.zeros(())}
        means, squares, steps = (
            [self.state[parameter][name] for parameter in parameters]
            for name in ("exp_avg", "exp_avg_sq", "step")
        )
        options = {key: group[key] for key in ("lr", "weight_decay", "eps")}
        options |= {
            "beta1": group["betas"][0],
            "beta2": group["betas"][1],
            "amsgrad": False,
            "maximize": False,
        }
        adamw(parameters, [parameter.grad for parameter in parameters], means, squares, [], steps, **options)
