"""Start-up and shutdown of the processes that Firth owns. Importing Firth as a library does none of this."""

import atexit
import gc
import importlib.util
import logging
import os
import sys
from contextlib import suppress

_OF_TORCHMETRICS = {  # the modules to import for each name, in order; the last one defines it
    "Metric": ["torchmetrics.utilities", "torchmetrics.metric"],
    "MetricCollection": ["torchmetrics.utilities", "torchmetrics.collections"],
    "__version__": ["torchmetrics.__about__"],
}


def in_notebook() -> bool:
    return "ipykernel" in sys.modules


def set_up_process() -> None:
    log = logging.getLogger("firth")
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.setLevel(logging.INFO)
    log.propagate = False
    # Garbage collection over torch's million objects takes seconds, both on import and at exit.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(_skip_last_collection)
    if "torchmetrics" not in sys.modules:
        _defer_torchmetrics()


def _defer_torchmetrics() -> None:
    """Put off the import of all of torchmetrics until some code asks for more than Lightning and Firth use.

    Its metrics import SciPy and transformers if those are installed, which takes as long as importing torch.
    """
    if not ((spec := importlib.util.find_spec("torchmetrics")) and (loader := spec.loader)):
        return
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)

    def find(name: str) -> object:
        if name in _OF_TORCHMETRICS:
            return getattr([*map(importlib.import_module, _OF_TORCHMETRICS[name])][-1], name)
        if name.startswith("__") and name != "__all__":  # some libraries probe every module for such names
            raise AttributeError(name)
        del package.__getattr__
        loader.exec_module(package)
        return getattr(package, name)

    vars(package).update(__getattr__=find, _logger=logging.getLogger(spec.name))


def _skip_last_collection() -> None:
    gc.freeze()
    if "triton" in sys.modules:  # its C++ bindings would report the frozen objects as leaks on stderr
        sys.stderr.flush()
        sys.stderr = os.fdopen(os.dup(2), "w")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def abandon_group(status: int) -> None:
    """Make a failed rank exit with `status`, without shutting down its process group.

    Under NCCL, Lightning's exit hook would wait for peers that are themselves waiting for this rank.
    """

    def leave() -> None:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)

    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        atexit.register(leave)  # the hook registered last runs first
