"""The automatic learning rates, and the way back from the defaults of `size=tiny` and `small` to the paper's."""

import logging
from collections.abc import Collection
from typing import Any

log = logging.getLogger(__name__)

MUON = "firth.training.Muon"
_TINY_WIDTH = 128  # at which the rates were tuned
# Under size=tiny and small, and in the paper.
_TARGETS: dict[str, dict[str, tuple[float, float]]] = {
    "permutation": {"k": (2, 6), "left_to_right": (0.75, 0.0), "every_token": (0.5, 0.0)},
    "model": {"k": (3, 6)},
}
_PAPERS_STEPS = {1050: 2000, 5000: 10_000}


def adamw_lr(dim: int) -> float:
    """It also serves any other optimiser but Muon."""
    return 2e-3 * min(1, _TINY_WIDTH / dim)


def muon_lr(dim: int) -> float:
    return round(0.015 * min(1, _TINY_WIDTH / dim) ** 0.5, 4)


def lr_to_go_on(dim: int, muon: bool) -> float:
    """The highest rate for a trained model. That of size=tiny would wreck a wide one."""
    return (muon_lr if muon else adamw_lr)(_TINY_WIDTH) * min(1, _TINY_WIDTH / dim) ** 2


def warn_if_too_low_for_muon(lr: float, dim: int) -> None:
    if lr < min(muon_lr(dim) / 4, lr_to_go_on(dim, muon=True)):
        log.warning(
            "Warning: a rate of %g is low for Muon, whose default at this width is %g. "
            "If you meant it for AdamW, add optimizer=adamw.",
            lr,
            muon_lr(dim),
        )


def with_papers_method(
    config: dict[str, Any], chosen: Collection[str], source: object = None
) -> dict[str, Any]:
    """As under `experiment=paper`, but with the targets of any `source` model. The user's `chosen` keys stay."""
    chooser, config = getattr(source, "permutation", source), dict(config)
    for name, node in config.items():
        target = str(node.get("_target_")) if isinstance(node, dict) else ""
        if target == MUON and name not in chosen and f"{name}._target_" not in chosen:
            config[name] = node | {"_target_": "torch.optim.AdamW"}
        elif target.startswith("firth.transformer."):
            config[name] = node | {
                key: getattr(chooser, key, papers)
                for key, (quick, papers) in _TARGETS.get(name, {}).items()
                if node.get(key) == quick and f"{name}.{key}" not in chosen
            }
    steps = config["model"].get("default_steps")
    if steps in _PAPERS_STEPS and "model.default_steps" not in chosen:
        config["model"] = config["model"] | {"default_steps": _PAPERS_STEPS[steps]}
    return config
