"""The ways to train word vectors. `base.py` has their interface, and a new one joins `ENGINES`."""

import logging
from typing import Any

from firth.core.errors import FirthError
from firth.training.records import Setup
from firth.word2vec.engines.autograd import AutogradEngine
from firth.word2vec.engines.base import Engine
from firth.word2vec.engines.cuda.engine import CudaEngine
from firth.word2vec.engines.fused import FusedEngine

log = logging.getLogger(__name__)

ENGINES: list[type[Engine]] = [FusedEngine, CudaEngine, AutogradEngine]  # the fastest first


def choose_engine(model: Any, setup: Setup) -> type[Engine]:
    """The first that computes what the built model defines, among those that `model.engine` allows."""
    obstacle = passed_over = None
    for engine in ENGINES:
        if model.engine in ("auto", engine.name) and engine.is_for(model, setup):
            if not (reason := engine.obstacle(model, setup)):
                if passed_over not in (None, engine.name):
                    log.warning("Using the %s engine, because %s", engine.name, obstacle)
                return engine
            obstacle, passed_over = reason, engine.name
    raise FirthError(
        f"model.engine={model.engine} does not apply, because {obstacle}. Use model.engine=auto."
    )
