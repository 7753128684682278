"""The clock behind `train_seconds`. Each step starts it, and whatever is not training stops it."""

import time

import torch


class Stopwatch:
    def __init__(self) -> None:
        self.device = torch.device("cpu")
        self.banked = 0.0
        self._started: float | None = None

    @property
    def seconds(self) -> float:
        return self.banked + (0 if self._started is None else time.perf_counter() - self._started)

    def start(self) -> None:
        if self._started is None:
            self._started = time.perf_counter()

    def stop(self) -> None:
        if self.device.type != "cpu":  # its queue may still hold steps
            torch.accelerator.synchronize(self.device)
        self.banked, self._started = self.seconds, None
