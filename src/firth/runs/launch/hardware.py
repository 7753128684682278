"""The `hardware` section of a config. Torch is imported only when a device has to be inspected."""

import logging
import os
import warnings
from collections.abc import Mapping
from typing import Any

from firth.config.settings import Configurable, parameters, section
from firth.core import checks
from firth.core.errors import FirthError
from firth.core.workers import cores
from firth.runs.launch.placement import Placement

log = logging.getLogger(__name__)

_USE_CPU = "Use hardware=cpu or hardware=ddp_cpu, or with firth resume, add hardware.accelerator=cpu."


class Hardware(Configurable):
    """The devices and threads that a run uses. `conf/hardware/ddp.yaml` explains the arguments."""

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
        """PyTorch's name for the accelerator."""
        return {"gpu": "cuda"}.get(self.accelerator, self.accelerator)

    def ranks_here(self) -> int:
        """Return the number of ranks to start on this machine."""
        if self.accelerator == "gpu" and self.devices != 1:
            self._check_gpus(self.devices or 1)
            return self.devices or len(visible_gpus())
        return self.devices or 2

    def place(self, placement: Placement | None) -> None:
        """Set `devices` and `nodes` from the ranks that were started, and check that the machine has them."""
        import torch

        self.devices, self.nodes = (placement.devices, placement.nodes) if placement else (1, 1)
        if self.accelerator == "gpu":
            self._check_gpus(self.devices)
        alone = self.devices * self.nodes == 1
        if self.accelerator == "mps" and not (alone and torch.backends.mps.is_available()):
            raise FirthError(f"hardware=mps needs one process, on a computer with Apple's GPU. {_USE_CPU}")
        self.threads = self.threads or threads_for_each(self.devices)

    def choose_device(self, prefers_cpu: bool) -> None:
        """Replace `accelerator=auto` with a specific accelerator."""
        import torch

        if self.accelerator == "auto" and prefers_cpu:
            self.accelerator = "cpu"
            log.info("Using the CPU, because the fused kernel applies (hardware=gpu overrules this)")
        elif self.accelerator == "auto" and torch.cuda.is_available():
            self.accelerator = "gpu"
            self._check_gpus(self.devices or 1)
        elif self.accelerator == "auto":
            if fault := _gpu_fault():
                log.warning("Warning: training on the CPU. %s", fault)
            alone = (self.devices or 1) * self.nodes == 1
            self.accelerator = "mps" if alone and torch.backends.mps.is_available() else "cpu"

    def _check_gpus(self, wanted: int) -> None:
        if fault := _gpu_fault():
            raise FirthError(f"{fault} {_USE_CPU}")
        if not (found := len(visible_gpus())):
            raise FirthError(f"The hardware settings ask for a GPU, but PyTorch finds none. {_USE_CPU}")
        if wanted > found:
            raise FirthError(
                f"{wanted} GPUs were asked for, but PyTorch finds {found}. Lower hardware.devices."
            )


def _gpu_fault() -> str | None:
    """Return a message if PyTorch counts a GPU that it cannot use, since counting does not initialise CUDA."""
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
    """Return the names that CUDA_VISIBLE_DEVICES uses for the visible GPUs."""
    import torch

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(number) for number in range(count)]


def threads_for_each(processes: int) -> int:
    """Return OMP_NUM_THREADS if it is set, and otherwise an equal share of the available cores."""
    if (chosen := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(chosen):
        return int(chosen)
    return max(1, cores() // processes)
