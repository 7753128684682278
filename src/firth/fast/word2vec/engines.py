"""The engines that train word vectors with kernels. `word2vec/engine.py` has their interface."""

import logging

from firth.core.errors import FirthError
from firth.fast.word2vec.autograd import AcceleratedAutogradEngine
from firth.fast.word2vec.cuda.engine import CudaEngine
from firth.fast.word2vec.fused import FusedEngine
from firth.training.records import Setup
from firth.word2vec import Word2Vec
from firth.word2vec.engine import Engine

log = logging.getLogger(__name__)

ENGINES: list[type[Engine]] = [FusedEngine, CudaEngine, AcceleratedAutogradEngine]  # the fastest first


def choose_engine(model: Word2Vec, setup: Setup) -> type[Engine]:
    """Return the fastest engine that `model.engine` allows and that computes what the built model defines."""
    why = passed_over = None
    for engine in ENGINES:
        if model.engine in ("auto", engine.name) and engine.is_for(model, setup):
            if not (reason := engine.unsupported_reason(model, setup)):
                if passed_over not in (None, engine.name):
                    log.warning("Using the %s engine, because %s", engine.name, why)
                return engine
            why, passed_over = reason, engine.name
    raise FirthError(f"model.engine={model.engine} does not apply, because {why}. Use model.engine=auto.")
