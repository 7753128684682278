"""Learning-rate schedules. Each rises linearly over the share `warmup` of the run, and then follows its `decay`."""

import math
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from firth.core import checks
from firth.core.errors import FirthError


class Schedule(LRScheduler):
    """The base class of the schedules. A subclass implements `decay`.

    The rate is a function of the step alone, so a run can continue at any step, even with a new length or peak.

    Args:
        optimizer, total_steps: The optimiser, whose rates are the peaks, and the length of the run.
        warmup, warmup_steps: The warm-up as a share of the run and as a number of steps. The longer one applies.
        floor: The share of the peak below which the rate never falls.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        warmup: float = 0.0,
        floor: float = 0.0,
        warmup_steps: int = 0,
    ) -> None:
        if not math.isfinite(total_steps):
            raise FirthError("The learning rate follows the whole run, so it needs max_epochs or max_steps.")
        self.total_steps = total_steps
        self.warmup_steps = max(
            round(checks.number("scheduler.warmup", warmup, below=1) * total_steps),
            checks.integer("scheduler.warmup_steps", warmup_steps, low=0),
        )
        self.floor = checks.number("scheduler.floor", floor, below=1)
        super().__init__(optimizer)

    def decay(self, progress: float) -> float:
        """Return the share of the peak rate, as `progress` goes from 0 after the warm-up to 1 at the end."""
        raise NotImplementedError

    def share_at(self, step: int) -> float:
        if step < self.warmup_steps:
            return (step + 1) / (self.warmup_steps + 1)
        progress = (step - self.warmup_steps) / max(self.total_steps - self.warmup_steps, 1)
        return max(self.decay(min(progress, 1)), self.floor)

    def get_lr(self) -> list[float | Tensor]:
        return [peak * self.share_at(self.last_epoch) for peak in self.base_lrs]

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_epoch = state_dict["last_epoch"]
        self._last_lr = self.get_lr()
        for group, lr in zip(self.optimizer.param_groups, self._last_lr, strict=False):
            group["lr"] = lr

    def step(self, epoch: int | None = None) -> None:
        # A callback may add a group during the run, as it unfreezes a layer.
        added = self.optimizer.param_groups[len(self.base_lrs) :]
        self.base_lrs += [group.setdefault("initial_lr", group["lr"]) for group in added]
        super().step(epoch)


class LinearSchedule(Schedule):
    """A schedule that falls linearly to zero."""

    def decay(self, progress: float) -> float:
        return 1 - progress


class CosineSchedule(Schedule):
    """A schedule that falls to zero along half a period of a cosine."""

    def decay(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


class ConstantSchedule(Schedule):
    """A schedule that stays at the peak."""

    def decay(self, progress: float) -> float:
        return 1.0


class WSDSchedule(Schedule):
    """Warm-up, stable, decay: the rate stays at the peak, and falls linearly over the last share `cooldown`."""

    def __init__(
        self,
        optimizer: Optimizer,
        total_steps: int,
        warmup: float = 0.0,
        floor: float = 0.0,
        cooldown: float = 0.5,
        warmup_steps: int = 0,
    ) -> None:
        self.cooldown = checks.number("scheduler.cooldown", cooldown, positive=True, below=1)
        super().__init__(optimizer, total_steps, warmup, floor, warmup_steps)

    def decay(self, progress: float) -> float:
        return min((1 - progress) / self.cooldown, 1)
