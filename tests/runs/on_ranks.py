"""Trains several models in one group of ranks, which spares each its own imports.

Each rank saves what the tests compare: the first gradient, the final weights and the scores.
"""

import json
import sys
from pathlib import Path

import torch
from lightning import Callback

from firth.cli.train import plan
from firth.runs.config import Experiment
from firth.runs.trainer import make_trainer


class Probe(Callback):
    gradient = None

    def on_before_optimizer_step(self, trainer, model, optimizer):
        if self.gradient is None:
            self.gradient = {
                name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None
            }


def observe(arguments):
    ((config, _),), *_ = plan(arguments)
    experiment, probe = Experiment(config, True), Probe()
    experiment.read_init_from()
    experiment.prepare()
    trainer, model = make_trainer(experiment, None), experiment.model
    trainer.callbacks = [] if model.prefers_cpu else [probe]  # the fused engine has no gradient
    trainer.validate(model, datamodule=experiment.data, verbose=False)
    before = dict(model.scores)
    trainer.fit(model, datamodule=experiment.data)
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    return {
        "threads": torch.get_num_threads(),
        "gradient": probe.gradient,
        "weights": weights,
        "before": before,
        "after": model.scores,
    }


if __name__ == "__main__":
    folder, cases = Path(sys.argv[1]), json.loads(sys.argv[2])
    seen = {name: observe(arguments) for name, arguments in cases.items()}
    torch.save(seen, folder / f"{torch.distributed.get_rank()}.pt")
