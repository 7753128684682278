"""Trains several models in one group of ranks, which spares each its own imports.

Each rank saves what the tests compare: the first gradient, the final weights and the scores.
"""

import json
import os
import sys
from pathlib import Path

import torch
from lightning import Callback

from firth.runs.builder import Experiment
from firth.runs.launch.placement import Placement
from firth.runs.planning import plan
from firth.runs.trainer import make_trainer


class Probe(Callback):
    gradient = None

    def on_before_optimizer_step(self, trainer, model, optimizer):
        if self.gradient is None:
            self.gradient = {
                name: p.grad.to("cpu", copy=True)
                for name, p in model.named_parameters()
                if p.grad is not None
            }


def torchrun(ranks):
    return [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
        __file__,
    ]


def observe(arguments, gradient=True):
    """Reading the gradient changes how word2vec finds it, and the fused engine has none."""
    ((config, *_),), *_ = plan(arguments)
    experiment, probe = Experiment(config, True), Probe()
    experiment.read_init_from()
    experiment.prepare(Placement.current())
    trainer, model = make_trainer(experiment, None), experiment.model
    trainer.callbacks = [probe] if gradient and getattr(model, "engine", None) != "fused" else []
    trainer.validate(model, datamodule=experiment.data, verbose=False)
    before = dict(model.scores)
    trainer.fit(model, datamodule=experiment.data)
    weights = {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}
    return {
        "backend": torch.distributed.is_initialized() and str(torch.distributed.get_backend()),
        "threads": torch.get_num_threads(),
        "gradient": probe.gradient,
        "weights": weights,
        "before": before,
        "after": model.scores,
    }


if __name__ == "__main__":
    folder, cases = Path(sys.argv[1]), json.loads(sys.argv[2])
    seen = {name: observe(arguments, "--no-gradient" not in sys.argv) for name, arguments in cases.items()}
    torch.save(seen, folder / f"{os.environ['RANK']}.pt")
