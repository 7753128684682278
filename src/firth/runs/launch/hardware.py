"""Where a run trains. Only the questions about GPUs import torch."""

import logging
import os
import warnings
from collections.abc import Mapping
from typing import Any

from firth.config.settings import Configurable, parameters, section
from firth.core import checks
from firth.core.errors import FirthError
from firth.runs.launch.placement import Placement

log = logging.getLogger(__name__)


class Hardware(Configurable):
    """The settings are explained in `conf/hardware/ddp.yaml`."""

    def __init__(
        self,
        accelerator: str = "auto",
        devices: int | None = 1,
        threads: int | None = None,
        nodes: int = 1,
        timeout: float = 1800,
    ) -> None:
        self.accelerator = checks.choice("hardware.accelerator", accelerator, ("auto", "cpu", "gpu", "mps"))
        self.devices = None if devices is None else checks.integer("hardware.devices", devices, high=1024)
        self.threads = None if threads is None else checks.integer("hardware.threads", threads, high=4096)
        self.nodes = checks.integer("hardware.nodes", nodes)
        self.timeout = checks.number("hardware.timeout", timeout, positive=True)

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Hardware":
        return cls(**section(config, "hardware", parameters(cls)))

    @property
    def device(self) -> str:
        """The accelerator, by torch's name for it."""
        return {"gpu": "cuda"}.get(self.accelerator, self.accelerator)

    def ranks_here(self) -> int:
        """How many ranks to start on this machine."""
        if self.accelerator == "gpu" and self.devices != 1:
            self._check_gpus(self.devices or 1)
            return self.devices or len(visible_gpus())
        return self.devices or 2

    def place(self, placement: Placement | None) -> None:
        """Take the numbers of ranks from those that were started, and refuse what the machine lacks."""
        import torch

        self.devices, self.nodes = (placement.devices, placement.nodes) if placement else (1, 1)
        if self.accelerator == "gpu":
            self._check_gpus(self.devices)
        if self.accelerator == "mps" and not (
            torch.backends.mps.is_available() and self.devices * self.nodes == 1
        ):
            raise FirthError(
                f"hardware=mps needs one process, on a computer with Apple's GPU. {_USE_THE_CPU}"
            )
        self.threads = self.threads or threads_for_each(self.devices)

    def choose_device(self, prefers_cpu: bool) -> None:
        """For `accelerator=auto`."""
        import torch

        if self.accelerator == "auto" and prefers_cpu:
            self.accelerator = "cpu"
            log.info("Using the CPU, because the fused kernel applies (hardware=gpu overrules this)")
        elif self.accelerator == "auto" and torch.cuda.is_available():
            self.accelerator = "gpu"
            self._check_gpus(self.devices or 1)
        elif self.accelerator == "auto":
            if fault := _unusable_gpu():
                log.warning("Warning: training on the CPU. %s", fault)
            alone = (self.devices or 1) * self.nodes == 1
            self.accelerator = "mps" if alone and torch.backends.mps.is_available() else "cpu"

    def _check_gpus(self, wanted: int) -> None:
        if fault := _unusable_gpu():
            raise FirthError(f"{fault} {_USE_THE_CPU}")
        if not (found := len(visible_gpus())):
            raise FirthError(f"The hardware settings ask for a GPU, but PyTorch finds none. {_USE_THE_CPU}")
        if wanted > found:
            raise FirthError(
                f"{wanted} GPUs were asked for, but PyTorch finds {found}. Lower hardware.devices."
            )


_USE_THE_CPU = "Use hardware=cpu or hardware=ddp_cpu, or with firth resume, add hardware.accelerator=cpu."


def _unusable_gpu() -> str | None:
    """PyTorch counts GPUs without starting CUDA, so it also counts those that it cannot use."""
    import torch

    if not torch.cuda.device_count():
        return None
    with warnings.catch_warnings(action="ignore"):
        if torch.cuda.is_available():
            return None
    return (
        f"PyTorch {torch.__version__} finds a GPU and cannot use it, most likely because the driver is too old for "
        f"CUDA {torch.version.cuda}. Update the driver, or install another build, as docs/scaling.md shows."
    )


def visible_gpus() -> list[str]:
    """By their names in CUDA_VISIBLE_DEVICES."""
    import torch

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(number) for number in range(count)]


def threads_for_each(processes: int) -> int:
    """OMP_NUM_THREADS, or else an equal share of the cores that this process may use."""
    if (chosen := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(chosen):
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // processes)
