"""The checkpoint from which a run starts: one of its own, or the one that `ckpt_path` names."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from firth.core.errors import FirthError
from firth.core.instantiation import Trust, classes_in
from firth.core.settings import find_class, section
from firth.runs.config import Experiment
from firth.runs.folder import RunFolder
from firth.storage.checkpoint import read_checkpoint
from firth.storage.integrity import whole_checkpoints

log = logging.getLogger(__name__)

Given = tuple[Path, dict[str, Any]]  # a checkpoint's path and content
_KEPT_SECTIONS = (
    "data",
    "tokenizer",
    "permutation",
    "backbone",
    "model",
)  # that a checkpoint may give defaults


class Start(NamedTuple):
    path: Path
    step: int
    of_another_run: bool


def latest_checkpoint(experiment: Experiment, folder: RunFolder) -> Given | None:
    """Return the run's latest checkpoint, if it has any."""
    paths = [folder.last_checkpoint]
    if (experiment.trainer.get("accumulate_grad_batches") or 1) == 1:  # or the best may be from within a step
        paths.append(folder.best_checkpoint)
    if not (found := {path: read_checkpoint(path) for path in whole_checkpoints(paths)}):
        return None
    path = max(found, key=lambda path: found[path]["global_step"])
    return path, found[path]


def start_in_folder(experiment: Experiment, latest: Given) -> Start:
    """Give the model the weights of the run's own checkpoint."""
    path, checkpoint = latest
    try:
        experiment.model.restore(checkpoint["state_dict"])
    except (KeyError, RuntimeError) as error:
        raise FirthError(f"{path} does not fit the model in config.yaml. Undo any edit to it.") from error
    log.info("Resuming from step %s", f"{checkpoint['global_step']:,}")
    return Start(path, checkpoint["global_step"], of_another_run=False)


def read_ckpt_path(experiment: Experiment) -> Given | None:
    """`ckpt_path` is a checkpoint, or a run folder for its last one. The new run reads text by its rules."""
    if (name := experiment.config.get("ckpt_path")) is None:
        return None
    path = _checkpoint_in(name)
    if not path.exists():
        raise FirthError(
            f"ckpt_path: there is no {path}. To start from a model's weights alone, use init_from."
        )
    checkpoint = read_checkpoint(path)
    if "optimizer_states" not in checkpoint:
        raise FirthError(f"{path} holds only weights. Give it as init_from instead of ckpt_path.")
    experiment.keep_rules(checkpoint["firth"])
    experiment.model.defaults = checkpoint["firth"].get("defaults", 1)  # so its optimiser goes on
    return path, checkpoint


def with_defaults_of_checkpoint(
    config: dict[str, Any], chosen: set[str], trust_code: Trust
) -> dict[str, Any]:
    """A new run's config, with the defaults that the run in `ckpt_path` had. The user set the `chosen` keys."""
    config = config | {"ckpt_path": str(Path(str(config["ckpt_path"])).expanduser().absolute())}
    if not (path := _checkpoint_in(config["ckpt_path"])).exists():  # it may, by the time that the job starts
        return config
    kind: Any = find_class("model", section(config, "model"), trust_code)
    stored = read_checkpoint(path)["firth"]
    for name in _KEPT_SECTIONS:
        kept = stored.get("reading", {}).get(name, {})
        if classes_in(kept) or any(key.endswith(("path", "url", "name")) for key in kept):
            raise FirthError(f"{path} names a class or a file among its settings. Restore it from a copy.")
        if isinstance(node := config.get(name), dict):
            config[name] = node | {k: v for k, v in kept.items() if k in node and f"{name}.{k}" not in chosen}
    return kind.inheritance.earlier_defaults(config, stored.get("defaults", 1), chosen)


def _checkpoint_in(name: object) -> Path:
    path = Path(str(name)).expanduser()
    return RunFolder(path).last_checkpoint if path.is_dir() else path


def start_from(experiment: Experiment, given: Given | None) -> Start | None:
    """Gives the model the weights of the checkpoint that `ckpt_path` names."""
    if given is None:
        return None
    (path, checkpoint), model = given, experiment.model
    stored, advice = (
        checkpoint["firth"]["model"],
        "ckpt_path needs the model and the data settings of its run",
    )
    try:
        model.restore(checkpoint["state_dict"])
    except (KeyError, RuntimeError) as error:
        differences = ", ".join(_differences(stored, model.describe(), "model"))
        raise FirthError(f"{path} does not fit this model. It has {differences}: {advice}.") from error
    if checkpoint["firth"]["corpus"] != experiment.corpus.fingerprint():
        raise FirthError(
            f"{path} was trained on other data, or with another tokenizer: {advice}. "
            "To go on with new text, give it as init_from instead."
        )
    log.info("Going on from step %s of %s", f"{checkpoint['global_step']:,}", path)
    return Start(path, checkpoint["global_step"], of_another_run=True)


def _differences(stored: dict[str, Any], now: dict[str, Any], name: str) -> list[str]:
    """The stored settings that are not the present ones."""
    if stored["_target_"] != now["_target_"]:
        return [f"{name}={stored['_target_'].rpartition('.')[2]}"]
    found = []
    for key, value in stored.items():
        if isinstance(value, dict) and isinstance(now.get(key), dict) and "_target_" in value:
            found += _differences(value, now[key], key)
        elif now.get(key) not in (None, value):
            found.append(f"{name}.{key}={value}")
    return found
