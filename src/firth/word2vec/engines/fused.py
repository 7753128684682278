"""The fused engine on a CPU: plain SGD, by a kernel that updates the tables one position after another.

It leaves no gradient, so the optimiser's own step does nothing. The optimiser only supplies the learning rate.
"""

from typing import Any

import torch

from firth.core.errors import FirthError
from firth.kernels import compiling
from firth.training.records import Setup, Step
from firth.training.schedules import Schedule
from firth.word2vec.data import Stretches
from firth.word2vec.engines.agreement import disagreement, kernel_obstacle
from firth.word2vec.engines.base import Engine, trial_optimizer
from firth.word2vec.engines.hogwild import Hogwild, default_batch_size


class FusedEngine(Engine):
    name, uses_autograd, prefers_cpu = "fused", False, True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if not _is_plain_sgd(model.trainer.optimizers[0], model):
            raise FirthError(
                "The fused kernel is plain SGD, and the optimiser is not. Set model.engine=autograd."
            )
        self.hogwild = Hogwild(
            model.embedding.weight,
            model.approximation,
            model.sampler,
            model.kernel_inputs(),
            torch.get_num_threads(),
            model.deterministic,
            model.ranks,
            model.merge_every,
            model.embedding.word_rows(),
        )
        with compiling.announced():
            self.hogwild.compile(model.data.corpus.store.train)

    @classmethod
    def is_for(cls, model: Any, setup: Setup) -> bool:
        return setup.device != "cuda"

    @classmethod
    def obstacle(cls, model: Any, setup: Setup) -> str | None:
        if setup.device not in ("cpu", "auto"):
            return f"the fused engine runs on a CPU or with CUDA, and the device is {setup.device}"
        if reason := kernel_obstacle(model, setup):
            return reason
        if not _is_plain_sgd(trial_optimizer(model, "sgd"), model):
            return "the fused kernel is plain SGD on both tables, and the optimiser is not"
        return disagreement(model)

    @classmethod
    def default_optimizer(cls, model: Any, setup: Setup) -> str:
        return "sgd"

    @classmethod
    def default_batch_size(cls, model: Any, corpus_tokens: int, setup: Setup) -> int:
        return default_batch_size(
            corpus_tokens, setup.ranks * (torch.get_num_threads() if model.deterministic else 1)
        )

    def step(self, batch: Stretches) -> Step:
        if not self.trains_both_tables():
            raise FirthError(
                "A table was frozen, and the fused kernel trains both. Set model.engine=autograd."
            )
        loss_sum, predictions = self.hogwild.step(batch, *self.learning_rates())
        predictions = int(self.model.ranks.sum(torch.tensor(predictions)))
        if sizes := self.hogwild.merge_bytes:
            self.model.step_metrics |= {"merges": len(sizes), "bytes_per_merge": sum(sizes) / len(sizes)}
        constant = torch.tensor(loss_sum / max(predictions, 1), requires_grad=True)
        return Step(constant, torch.tensor(loss_sum, dtype=torch.double), predictions, batch.tokens)

    def learning_rates(self) -> tuple[float, float]:
        """At the start of the step and at its end. A step is long, so it follows Firth's schedules within it."""
        trainer = self.model.trainer
        lr = float(trainer.optimizers[0].param_groups[0]["lr"])
        for config in trainer.lr_scheduler_configs:
            schedule = config.scheduler
            if isinstance(schedule, Schedule) and (share := schedule.share_at(schedule.last_epoch)):
                return lr, lr * schedule.share_at(schedule.last_epoch + 1) / share
        return lr, lr

    def close(self) -> None:
        self.hogwild.close()


def _is_plain_sgd(optimizer: torch.optim.Optimizer | None, model: Any) -> bool:
    if type(optimizer) is not torch.optim.SGD:
        return False
    groups = optimizer.param_groups
    trained = {parameter for group in groups for parameter in group["params"] if parameter.requires_grad}
    return (
        trained == set(model.tables)
        and len({group["lr"] for group in groups}) == 1
        and not any(group[key] for group in groups for key in ("momentum", "weight_decay", "maximize"))
    )
