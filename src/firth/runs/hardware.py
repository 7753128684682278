"""Where a run trains."""

import logging
import os

import torch

from firth.core import checks
from firth.core.errors import FirthError
from firth.core.settings import Configurable

log = logging.getLogger(__name__)


class Hardware(Configurable):
    def __init__(self, accelerator: str = "auto", devices: int = 1, threads: int | None = None) -> None:
        self.accelerator = checks.choice("hardware.accelerator", accelerator, ("auto", "cpu", "gpu", "mps"))
        self.devices = checks.integer("hardware.devices", devices, high=1)
        self.threads = None if threads is None else checks.integer("hardware.threads", threads, high=4096)

    @property
    def device(self) -> str:
        """The accelerator, by torch's name for it."""
        return {"gpu": "cuda"}.get(self.accelerator, self.accelerator)

    def settle(self, prefers_cpu: bool) -> None:
        """Choose what was left open, and refuse what the machine lacks."""
        present = {"gpu": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        if self.accelerator == "auto" and prefers_cpu:
            self.accelerator = "cpu"
            log.info("Using the CPU, because the fused kernel applies (hardware=gpu overrules this)")
        elif self.accelerator == "auto":
            self.accelerator = next(name for name, found in present.items() if found)
        elif not present[self.accelerator]:
            raise FirthError(
                f"hardware={self.accelerator} was asked for, but PyTorch finds no such device. "
                "Use hardware=cpu, or to resume a run, set hardware.accelerator to cpu in its config.yaml."
            )
        self.threads = self.threads or _usable_cores()


def _usable_cores() -> int:
    if (chosen := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(chosen):
        return int(chosen)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
