"""The LightningModule behind every model.

A constructor only checks its settings, so that a mistake shows before any work. The parameters are built once
the DataModule's corpus gives the vocabulary. Optimisation is Lightning's automatic kind. Logging, timing and
the divergence check are callbacks.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn

from firth.core import checks, random
from firth.core.defaults import DEFAULTS
from firth.core.devices import seed_generators
from firth.core.errors import FirthError
from firth.core.settings import Configurable
from firth.corpus.tokenizer import Tokenizer
from firth.evaluation.metrics import Ratio
from firth.storage.checkpoint import Checkpoint
from firth.storage.stored import shapes_of
from firth.training import optimizers
from firth.training.callbacks import add_standard_callbacks
from firth.training.callbacks.resumption import save_run_state
from firth.training.data import CorpusData, Padding, batches_done
from firth.training.inheritance import Inheritance
from firth.training.optimizers import Factory
from firth.training.ranks import Ranks
from firth.training.records import Setup, Showcase, Step
from firth.training.schedules import LinearSchedule
from firth.training.stopwatch import Stopwatch

Sums = dict[str, tuple[Tensor | float, Tensor | float]]


class Learner(Configurable, LightningModule, ABC):
    kind: ClassVar[str]
    """What its model folder holds."""
    token_name: ClassVar[str] = "tokens"
    inheritance: ClassVar[Inheritance] = Inheritance()
    keeps_best: ClassVar[bool] = False
    """Whether a run's model is that of its best validation, rather than its last."""

    prefers_cpu = False
    """Whether `hardware=auto` should pass over a GPU."""
    uses_autograd = True
    defaults = DEFAULTS
    """The version of the values that automatic settings take."""
    lr: Any
    warmup, lr_floor, weight_decay = 0.0, 0.0, 0.0
    warmup_steps = 0
    clip: float | None = None
    counts_V: Tensor

    def __init__(self, seed: int, optimizer: Any = None, scheduler: Factory | None = None) -> None:
        super().__init__()
        self.seed = checks.integer("seed", seed, low=0)
        self.optimizer, self.scheduler = optimizer, scheduler
        self.tokenizer: Tokenizer | None = None
        self.built_shapes: dict[str, tuple[int, ...]] = {}  # of the tensors that `build` made
        self.held_out = nn.ModuleDict()  # the sums of the validation that is under way
        # The callbacks keep these up to date.
        self.scores: dict[str, float] = {}  # the latest value of each metric
        self.validated_step, self.tokens_seen, self.stopwatch = -1, 0, Stopwatch()
        # Of the latest step, for the callbacks.
        self.last_step: Step | None = None
        self.step_metrics: dict[str, Tensor | float] = {}

    # What a model must provide.

    @abstractmethod
    def build(self, counts_V: np.ndarray, empty: bool) -> None:
        """Make the parameters from the count of each token id. If `empty`, their values will be loaded."""

    @abstractmethod
    def compute_loss(self, batch: Any) -> Step:
        """The loss of this rank's share of a training batch."""

    @abstractmethod
    def evaluate(self, batch: Any) -> Sums:
        """For each metric, its sum over a held-out batch and the count to divide by."""

    @abstractmethod
    def chance_loss(self) -> float:
        """The loss of a model that knows nothing."""

    @abstractmethod
    def trainer_defaults(self, steps_per_epoch: int, steps: int | None, device: str) -> dict[str, Any]:
        """Arguments for the Trainer. If the user has set no number of `steps`, they include a length."""

    # What it may provide.

    def resolve_defaults(self, data: Any, setup: Setup) -> None:
        """Choose the settings that are automatic, and refuse data or a setup that cannot work."""

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        """The scores of a validation, from the means of `evaluate`."""
        return means

    def outline(self) -> str:
        """A few words on the built model, for the start of a run."""
        return f"{sum(parameter.numel() for parameter in self.parameters()):,} parameters"

    def showcase(self, data: Any) -> Showcase:
        return Showcase([], [], np.empty((0, 0)), {})

    def provenance(self) -> dict[str, Any]:
        """What a stored model must record about its training data."""
        return {}

    def derived_tensors(self) -> dict[str, Tensor]:
        """What a model folder holds beside the weights, because it would be slow to compute from them."""
        return {}

    def set_tokenizer(self, tokenizer: Tokenizer, provenance: Mapping[str, Any]) -> bool:
        """Returns whether it fits the weights."""
        self.tokenizer = tokenizer
        return tokenizer.size == len(self.counts_V)

    # Building and loading.

    def prepare(self, data: CorpusData, setup: Setup, source: Any = None) -> None:
        """Build the model unless it is built, with the weights of any `source`, and resolve its settings."""
        data.check_suits(self, setup.ranks)
        counts_V = data.counts()
        self.tokenizer = getattr(data.corpus, "tokenizer", self.tokenizer)  # labelled data has none
        if not hasattr(self, "counts_V"):
            self.register_buffer("counts_V", torch.tensor(counts_V))
            with torch.random.fork_rng(devices=[]):  # a user's own layers start from the seed too
                torch.default_generator.manual_seed(random.key(self.seed, "build"))
                self.build(counts_V, empty=False)
            self.built_shapes = shapes_of(self)
            if source is not None:
                self.inheritance.weights(self, source)
        elif not np.array_equal(counts_V, self.counts_V.cpu().numpy()):
            raise FirthError(
                "This model was built for another corpus or tokenizer. Restore those, or make a new model."
            )
        self.resolve_defaults(data, setup)

    def restore(self, state: Mapping[str, Tensor], strict: bool = True) -> Self:
        """Build the model from a state dict."""
        self.register_buffer("counts_V", state["counts_V"].clone())
        self.build(self.counts_V.numpy(), empty=True)
        self.load_state_dict(state, strict)
        self.built_shapes = shapes_of(self)
        return self

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: Any = None,
        hparams_file: str | Path | None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        *,
        trust_code: bool = False,
        **settings: Any,
    ) -> Self:
        """As in Lightning, and with the tokenizer. Whatever `weights_only` says, no pickled code runs."""
        if isinstance(map_location, bool):  # trust_code may also come second
            trust_code, map_location = map_location, None
        checkpoint = Checkpoint(Path(checkpoint_path).expanduser(), trust_code)
        model = checkpoint.module_of(cls, hparams_file, strict is not False, settings)
        if not model.hparams:
            model.hparams.update({key: value for key, value in model.describe().items() if key != "_target_"})
        return model.to(map_location) if isinstance(map_location, str | torch.device) else model

    def describe(self) -> dict[str, Any]:
        """Without the optimiser and the scheduler: using a model should not require their code."""
        factories = [name for name in ("optimizer", "scheduler") if not isinstance(getattr(self, name), str)]
        return {key: value for key, value in super().describe().items() if key not in factories}

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Without the integer ones. Weight averaging would round counts and tree paths to other values."""
        return (buffer for buffer in super().buffers(recurse) if buffer.is_floating_point())

    @property
    def data(self) -> CorpusData:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, CorpusData):
            raise FirthError(
                f"{type(self).__name__} needs one of Firth's DataModules: trainer.fit(model, data)."
            )
        return data

    @property
    def ranks(self) -> Ranks:
        return Ranks.of(self._trainer)

    # Lightning's hooks.

    def setup(self, stage: str) -> None:
        self.prepare(self.data, Setup.of(self.trainer))
        add_standard_callbacks(self.trainer)

    def configure_model(self) -> None:
        """`WeightAveraging` calls this before `setup`, to get parameters that it can copy."""
        if self._trainer and not hasattr(self, "counts_V"):
            self.prepare(self.data, Setup.of(self.trainer))

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        seed_generators(
            self.device, random.key(self.seed, "dropout", batches_done(self.trainer), self.global_rank)
        )
        step = self.compute_loss(batch)
        loss_sum = self.ranks.sum(torch.as_tensor(step.loss_sum, device=self.device))
        self.last_step = Step(step.loss.detach(), loss_sum, step.predictions, step.tokens)
        return step.loss if self.ranks.size == 1 else step.loss * self.ranks.size  # DDP takes the mean

    def validation_step(self, batch: Any, *_: int) -> None:
        padding = isinstance(batch, Padding)
        for name, sums in self.evaluate(batch.batch if padding else batch).items():
            if name not in self.held_out:
                self.held_out[name] = Ratio().to(self.device)
            self.held_out[name].update(*((0, 0) if padding else sums))  # type: ignore[operator]

    def test_step(self, batch: Any, *_: int) -> None:
        self.validation_step(batch)

    def make_optimizer(self, lr_scales: Mapping[nn.Parameter, float] | None = None) -> torch.optim.Optimizer:
        given = optimizers.keywords_of(self.optimizer)
        lr, weight_decay = given.get("lr", self.lr), given.get("weight_decay", self.weight_decay)
        groups = optimizers.group_parameters(self, lr, weight_decay, lr_scales)
        factory = optimizers.BY_NAME.get(self.optimizer, self.optimizer)
        return optimizers.make_optimizer(factory, groups, lr, self.device)

    def configure_optimizers(self) -> Any:
        optimizer, steps = self.make_optimizer(), self.trainer.estimated_stepping_batches
        scheduler = optimizers.make_scheduler(
            self.scheduler or LinearSchedule,
            optimizer,
            steps,
            warmup=self.warmup,
            floor=self.lr_floor,
            warmup_steps=self.warmup_steps,
        )
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def configure_gradient_clipping(
        self,
        optimizer: Any,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """The Trainer's `gradient_clip_val` takes the place of the model's `clip`."""
        if (limit := self.clip if gradient_clip_val is None else gradient_clip_val) is not None:
            norm = optimizers.clip_gradients(self, optimizer, limit, gradient_clip_algorithm)
            self.step_metrics["grad_norm"] = norm

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        """A scheduler that watches a validation metric hears each value once."""
        config = next(config for config in self.trainer.lr_scheduler_configs if config.scheduler is scheduler)
        by_validation = config.interval == "step" and (config.monitor or "").startswith("val/")
        if metric is None or not by_validation or self.validated_step == self.global_step:
            super().lr_scheduler_step(scheduler, metric)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        save_run_state(self, checkpoint)
