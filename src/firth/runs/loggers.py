"""The `logger` section of a config, which holds Firth's trackers and any of Lightning's loggers.

The section may name a class itself, as `logger=wandb` does, and may hold further loggers under their own keys.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

from lightning import Trainer
from lightning.pytorch.loggers import Logger

from firth.config.instantiation import accepted_by, check_keys, find_target, instantiate
from firth.config.settings import section
from firth.config.trust import Trust
from firth.core.errors import FirthError, in_one_line
from firth.runs.folder import RunFolder
from firth.runs.history import History
from firth.tracking import Tracker

log = logging.getLogger(__name__)

_METHODS = (
    "open log conclude close log_hyperparams log_graph log_metrics save flush after_save_checkpoint finalize"
)


class Loggers:
    """The loggers of a run. Lightning's are made only once the run folder, their default `save_dir`, exists."""

    def __init__(self, config: Mapping[str, Any], trust_code: Trust) -> None:
        self.history, self.trust_code = History(), trust_code
        self.trackers: list[Tracker] = []
        self.nodes: dict[str, Mapping[str, Any]] = {}
        for name, node in _logger_nodes(config, trust_code).items():
            kind = find_target(name, node, trust_code, any_class=True)
            if isinstance(kind, type) and issubclass(kind, Tracker):
                self.trackers.append(instantiate(name, node, trust_code))
            elif isinstance(kind, type) and not issubclass(kind, Logger):
                raise FirthError(
                    f"{name} is a {node['_target_']}, which is neither a Lightning logger nor a Tracker."
                )
            else:
                check_keys(name, node, kind)
                self.nodes[name] = node

    @contextmanager
    def opened(
        self, trainer: Trainer, folder: RunFolder, run_id: str, config: dict[str, Any], step: int
    ) -> Iterator[None]:
        """Attach the loggers to rank 0's Trainer. The user's come first, so that `self.logger` is one of them."""
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            self.trackers, self.nodes = [], {}
        self.history.open(folder, step, self.trackers)
        others = [self._make(name, node, folder) for name, node in self.nodes.items()]
        for logger in others:
            shield(logger)
            logger.log_hyperparams(config)
        with ExitStack() as closing:
            for tracker in self.trackers:
                failures = shield(tracker)
                tracker.open(folder.path, run_id, config, step)
                closing.callback(lambda opened: opened.close(finished=folder.result.exists()), tracker)
                if tracker.logger:
                    shield(tracker.logger, failures, type(tracker).__name__)
                    others.append(tracker.logger)
            for logger in others:
                _keep_in_step(logger)
            trainer.loggers = [*others, self.history]
            yield

    def _make(self, name: str, node: Mapping[str, Any], folder: RunFolder) -> Logger:
        kind = find_target(name, node, self.trust_code, any_class=True)
        if "save_dir" in accepted_by(kind) and not node.get("save_dir"):
            node = {**node, "save_dir": str(folder.path)}
        return instantiate(name, node, self.trust_code, any_class=True)


def _keep_in_step(logger: Any) -> None:
    """Make a logger use the same steps as metrics.csv. See `History.log_metrics`."""
    log_metrics, latest = logger.log_metrics, 0

    def log_in_step(metrics: Mapping[str, float], step: int | None = None, **options: Any) -> None:
        nonlocal latest
        latest = max(step or 0, latest)
        log_metrics(metrics, latest, **options)

    logger.log_metrics = log_in_step


def _logger_nodes(config: Mapping[str, Any], trust_code: Trust) -> dict[str, Mapping[str, Any]]:
    """Return the config of each logger, under the name that error messages use for it."""
    if config["logger"] in (None, False):
        return {}
    node = section(config, "logger")
    if "_target_" not in node:
        return {f"logger.{k}": v for k, v in node.items() if v is not None}
    arguments = accepted_by(find_target("logger", node, trust_code, any_class=True))
    nested = [k for k, v in node.items() if isinstance(v, Mapping) and "_target_" in v and k not in arguments]
    others = {f"logger.{key}": node.pop(key) for key in nested}
    return {"logger": node} | others


def shield(tracker: object, failures: list[Exception] | None = None, name: str = "") -> list[Exception]:
    """Wrap the methods of a tracker or logger in place. Return the list that will receive its first error."""
    failures = [] if failures is None else failures

    def shielded(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                return method(*arguments, **keywords)
            except Exception as error:
                if not failures:
                    log.warning(
                        "Warning: %s failed (%s). The run goes on, and metrics.csv has all its metrics.",
                        name or type(tracker).__name__,
                        f"{type(error).__name__}: {in_one_line(error)}",
                    )
                    failures.append(error)
                return None

        return call

    for method in _METHODS.split():
        if callable(getattr(tracker, method, None)):
            setattr(tracker, method, shielded(getattr(tracker, method)))
    return failures
