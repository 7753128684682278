"""The fused engine on a CPU: plain SGD, by a kernel that updates the tables one position after another.

The kernel leaves no gradient, so the optimiser's step does nothing and it only supplies the learning rate.
"""

import torch

from firth.core.errors import FirthError
from firth.fast import native
from firth.fast.word2vec import kernel
from firth.fast.word2vec.hogwild import Hogwild, default_batch_size
from firth.fast.word2vec.support import kernel_inputs, optimizes_both_tables, unsupported_by_kernels
from firth.training.records import Setup, Step
from firth.training.schedules import Schedule
from firth.word2vec import Word2Vec
from firth.word2vec.data import SpanBatch
from firth.word2vec.engine import Engine, trial_optimizer


class FusedEngine(Engine):
    name, uses_autograd, prefers_cpu = "fused", False, True

    def __init__(self, model: Word2Vec) -> None:
        super().__init__(model)
        if not _is_plain_sgd(model.trainer.optimizers[0], model):
            raise FirthError(
                "The fused kernel is plain SGD, and the optimiser is not. Set model.engine=autograd."
            )
        self.hogwild = Hogwild(
            model.get_parameter("embedding.weight"),
            model.approximation,
            model.sampler,
            kernel_inputs(model),
            torch.get_num_threads(),
            model.deterministic,
            model.ranks,
            model.merge_every,
            model.embedding.word_rows(),
            model.share_noise,
        )
        with native.announced():
            self.hogwild.compile(model.data.corpus.store.train)

    @classmethod
    def is_for(cls, model: Word2Vec, setup: Setup) -> bool:
        return setup.device != "cuda"

    @classmethod
    def unsupported_reason(cls, model: Word2Vec, setup: Setup) -> str | None:
        if setup.device not in ("cpu", "auto"):
            return f"the fused engine runs on a CPU or with CUDA, and the device is {setup.device}"
        if reason := unsupported_by_kernels(model, setup):
            return reason
        if not _is_plain_sgd(trial_optimizer(model, "sgd"), model):
            return "the fused kernel is plain SGD on both tables, and the optimiser is not"
        return None

    @classmethod
    def default_optimizer(cls, model: Word2Vec, setup: Setup) -> str:
        return "sgd"

    @classmethod
    def default_batch_size(cls, model: Word2Vec, optimizer: object, tokens: int, setup: Setup) -> int:
        return default_batch_size(tokens, _replicas(model, setup))

    @classmethod
    def rate_factor(cls, model: Word2Vec, setup: Setup) -> float:
        """Make up for merges that scale down the changes on which many replicas agree. CBOW gains nothing."""
        if kernel_inputs(model) != kernel.EACH_WORD:
            return 1.0
        return min(max(_replicas(model, setup) / 8, 1) ** 0.2, 1.5)

    def step(self, batch: SpanBatch) -> Step:
        if not self.trains_both_tables():
            raise FirthError("A table was frozen, but the kernel trains both. Set model.engine=autograd.")
        loss_sum, predictions = self.hogwild.step(batch, *self.learning_rates())
        predictions = int(self.model.ranks.sum(torch.tensor(predictions)))
        if sizes := self.hogwild.merge_bytes:
            self.model.step_metrics |= {"merges": len(sizes), "bytes_per_merge": sum(sizes) / len(sizes)}
        constant = torch.tensor(loss_sum / max(predictions, 1), requires_grad=True)
        return Step(constant, torch.tensor(loss_sum, dtype=torch.double), predictions, batch.tokens)

    def learning_rates(self) -> tuple[float, float]:
        """Return the rates at the start and end of the step, which is long enough for the schedule to matter."""
        trainer = self.model.trainer
        lr = float(trainer.optimizers[0].param_groups[0]["lr"])
        for config in trainer.lr_scheduler_configs:
            schedule = config.scheduler
            if isinstance(schedule, Schedule) and (share := schedule.share_at(schedule.last_epoch)):
                return lr, lr * schedule.share_at(schedule.last_epoch + 1) / share
        return lr, lr

    def close(self) -> None:
        self.hogwild.close()


def _replicas(model: Word2Vec, setup: Setup) -> int:
    return setup.ranks * (torch.get_num_threads() if model.deterministic else 1)


def _is_plain_sgd(optimizer: torch.optim.Optimizer | None, model: Word2Vec) -> bool:
    if type(optimizer) is not torch.optim.SGD or not optimizes_both_tables(optimizer, model):
        return False
    groups = optimizer.param_groups
    has_options = any(group[key] for group in groups for key in ("momentum", "weight_decay", "maximize"))
    return len({group["lr"] for group in groups}) == 1 and not has_options
