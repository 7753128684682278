"""The LightningModule that every model derives from.

A constructor only checks its settings, so that a mistake shows before any work is done. The parameters are built
in `setup`, once the DataModule's corpus gives the vocabulary. Optimisation is Lightning's automatic kind. Logging,
timing, the divergence check and the kernels come with the standard callbacks.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firth.core import checks, random
from firth.core.devices import avoid_cudnn_attention, seed_generators
from firth.core.errors import FirthError
from firth.evaluation.metrics import Ratio
from firth.storage.checkpoint import describe_checkpoint
from firth.storage.stored import shapes_of
from firth.training import optimizers
from firth.training.by_source import OfSource
from firth.training.callbacks import MetricsLog, add_standard_callbacks
from firth.training.data import CorpusData, Padding, batches_done
from firth.training.optimizers import Factory
from firth.training.ranks import Ranks
from firth.training.records import Setup, Step, Sums
from firth.training.schedules import LinearSchedule
from firth.training.stored_module import StoredModule


class BaseModule(StoredModule):
    """The base class of the models. A subclass implements `build`, `compute_loss`, `evaluate` and `chance_loss`."""

    lr: Any
    warmup, warmup_steps, lr_floor, weight_decay = 0.0, 0, 0.0, 0.0
    clip: float | None = None

    def __init__(self, seed: int, fast: bool, optimizer: Any, scheduler: Factory | None) -> None:
        super().__init__()
        self.seed, self.fast = checks.integer("seed", seed, low=0), checks.flag("fast", fast)
        self.optimizer, self.scheduler = optimizer, scheduler
        self.held_out = nn.ModuleDict()  # the metrics of the current validation
        self.last_step: Step | None = None
        self.step_metrics: dict[str, Tensor | float] = {}  # these are logged as train/NAME

    @abstractmethod
    def compute_loss(self, batch: Any) -> Step:
        """Return the loss of this rank's share of a training batch."""

    @abstractmethod
    def evaluate(self, batch: Any) -> Sums:
        """Return each metric's sum over a held-out batch, with the count to divide it by."""

    @abstractmethod
    def chance_loss(self) -> float:
        """Return the loss of a model that has learned nothing."""

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        """Return the metrics of a validation, given the means of those from `evaluate`."""
        return means

    def prepare(self, data: CorpusData, setup: Setup) -> None:
        """Build the model for the data, unless it is built already. A subclass also fills in its defaults."""
        data.check_suits(self, setup.ranks)
        counts_V = data.counts()
        self.tokenizer = getattr(data.corpus, "tokenizer", self.tokenizer)  # labelled data has none
        if not hasattr(self, "counts_V"):
            self.register_buffer("counts_V", torch.tensor(counts_V))
            with torch.random.fork_rng(devices=[]):  # a user's own layers start from the seed too
                torch.default_generator.manual_seed(random.key(self.seed, "build"))
                self.build(counts_V, empty=False)
            self.built_shapes = shapes_of(self)
        elif not np.array_equal(counts_V, self.counts_V.cpu().numpy()):
            raise FirthError(
                "This model was built for another corpus or tokenizer. Restore those, or make a new model."
            )

    def setup(self, stage: str) -> None:
        avoid_cudnn_attention(self.trainer.strategy.root_device)
        self.prepare(self.data, Setup.of(self.trainer))
        add_standard_callbacks(self.trainer)

    def configure_model(self) -> None:
        """Build the model early for `WeightAveraging`, which copies it before `setup`."""
        if self._trainer and not hasattr(self, "counts_V"):
            self.prepare(self.data, Setup.of(self.trainer))

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        dropout_key = random.key(self.seed, "dropout", batches_done(self.trainer), self.global_rank)
        seed_generators(self.device, dropout_key)
        step = self.compute_loss(batch)
        loss_sum = self.ranks.sum(torch.as_tensor(step.loss_sum, device=self.device))
        self.last_step = step._replace(loss=step.loss.detach(), loss_sum=loss_sum)
        return step.loss if self.ranks.size == 1 else step.loss * self.ranks.size  # DDP takes the mean

    def validation_step(self, batch: Any, *_: int) -> None:
        padding = isinstance(batch, Padding)
        batch = batch.batch if padding else batch
        found = (
            batch.sums(self.evaluate(batch.batch)) if isinstance(batch, OfSource) else self.evaluate(batch)
        )
        for name, sums in found.items():
            if name not in self.held_out:
                self.held_out[name] = Ratio().to(self.device)
            self.held_out[name].update(*((0, 0) if padding else sums))  # type: ignore[operator]

    def test_step(self, batch: Any, *_: int) -> None:
        self.validation_step(batch)

    def make_optimizer(
        self, lr_scales: Mapping[nn.Parameter, float] | None = None, without: Sequence[Tensor] = ()
    ) -> torch.optim.Optimizer:
        """Return the configured optimiser, `without` some parameters. `lr_scales` multiplies a parameter's rate."""
        given = optimizers.keywords_of(self.optimizer)
        lr, weight_decay = given.get("lr", self.lr), given.get("weight_decay", self.weight_decay)
        groups = optimizers.group_parameters(self, lr, weight_decay, lr_scales, without)
        factory = optimizers.BY_NAME.get(self.optimizer, self.optimizer)
        return optimizers.make_optimizer(factory, groups, lr, self.device)

    def configure_optimizers(self) -> Any:
        optimizer, steps = self.make_optimizer(), self.trainer.estimated_stepping_batches
        shape = {"warmup": self.warmup, "floor": self.lr_floor, "warmup_steps": self.warmup_steps}
        scheduler = optimizers.make_scheduler(self.scheduler or LinearSchedule, optimizer, steps, **shape)
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def configure_gradient_clipping(
        self,
        optimizer: Any,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip to the Trainer's `gradient_clip_val` if it is set, and otherwise to the model's `clip`."""
        if (limit := self.clip if gradient_clip_val is None else gradient_clip_val) is not None:
            norm = optimizers.clip_gradients(self, optimizer, limit, gradient_clip_algorithm)
            self.step_metrics["grad_norm"] = norm

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        """Step a scheduler that monitors a validation metric only once for each validation."""
        config = next(config for config in self.trainer.lr_scheduler_configs if config.scheduler is scheduler)
        by_validation = config.interval == "step" and (config.monitor or "").startswith("val/")
        has_validated = MetricsLog.of(self.trainer).validated_step == self.global_step
        if metric is None or not by_validation or has_validated:
            super().lr_scheduler_step(scheduler, metric)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        describe_checkpoint(self, checkpoint)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Leave out the integer buffers, because weight averaging would round counts and tree paths."""
        return (buffer for buffer in super().buffers(recurse) if buffer.is_floating_point())

    @property
    def data(self) -> CorpusData:
        """The Trainer's DataModule."""
        if not isinstance(data := self.trainer.datamodule, CorpusData):  # type: ignore[attr-defined]
            raise FirthError(f"{type(self).__name__} needs a Firth DataModule: trainer.fit(model, data).")
        return data

    @property
    def ranks(self) -> Ranks:
        """This process's place among those that train the model."""
        return Ranks.of(self._trainer)

    @property
    def scores(self) -> dict[str, float]:
        """The latest value of each metric that Firth has logged."""
        return MetricsLog.of(self.trainer).scores
