"""The `logger` section of a config: Firth's trackers, and any of Lightning's loggers.

The section may itself name a class, as `logger=wandb` does, and may hold any number of further ones by name.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning import Trainer
from lightning.pytorch.loggers import Logger

from firth.config.instantiation import accepted_by, check_keys, find_target, instantiate
from firth.config.settings import section
from firth.config.trust import Trust
from firth.core.errors import FirthError
from firth.runs.folder import RunFolder
from firth.runs.history import History
from firth.tracking import Findings, Tracker
from firth.tracking.shielding import shield


class Loggers:
    """Lightning's loggers are made only once the run has a folder, which is their default `save_dir`."""

    def __init__(self, config: Mapping[str, Any], trust_code: Trust) -> None:
        self.history, self.trust_code = History(), trust_code
        self.trackers: list[Tracker] = []
        self.nodes: dict[str, Mapping[str, Any]] = {}
        for name, node in logger_nodes(config, trust_code).items():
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
        """Only rank 0 logs. The user's loggers come first, so that `self.logger` is one of theirs."""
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

    def conclude(self, findings: Findings) -> None:
        for tracker in self.trackers:
            tracker.conclude(findings)

    def _make(self, name: str, node: Mapping[str, Any], folder: RunFolder) -> Logger:
        if "save_dir" in accepted_by(
            find_target(name, node, self.trust_code, any_class=True)
        ) and not node.get("save_dir"):
            node = {**node, "save_dir": str(folder.path)}
        return instantiate(name, node, self.trust_code, any_class=True)


def _keep_in_step(logger: Any) -> None:
    """Lightning numbers what `self.log` gives one step behind. As in metrics.csv, that joins the latest step."""
    log_metrics, latest = logger.log_metrics, 0

    def log_in_step(metrics: Mapping[str, float], step: int | None = None, **options: Any) -> None:
        nonlocal latest
        latest = max(step or 0, latest)
        log_metrics(metrics, latest, **options)

    logger.log_metrics = log_in_step


def logger_nodes(config: Mapping[str, Any], trust_code: Trust) -> dict[str, Mapping[str, Any]]:
    """By the names that errors call them."""
    if config["logger"] in (None, False):
        return {}
    node = section(config, "logger")
    if "_target_" not in node:
        node = {
            key: value for key, value in node.items() if (key, value) != ("name", "csv") and value is not None
        }
        return {f"logger.{key}": value for key, value in node.items()}
    arguments = accepted_by(find_target("logger", node, trust_code, any_class=True))
    named = {
        k: v for k, v in node.items() if isinstance(v, Mapping) and "_target_" in v and k not in arguments
    }
    itself = {key: value for key, value in node.items() if key not in named}
    return {"logger": itself} | {f"logger.{key}": value for key, value in named.items()}
