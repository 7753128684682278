"""Find and load the checkpoint from which a run starts: one of its own, or the one that `ckpt_path` names."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from firth.config.instantiation import find_target
from firth.config.settings import section
from firth.config.trust import Trust, classes_in
from firth.core.errors import FirthError
from firth.inference.loading import load_for
from firth.runs.builder import Experiment
from firth.runs.families import family_of
from firth.runs.folder import RunFolder
from firth.storage.checkpoint import read_checkpoint
from firth.storage.integrity import whole_checkpoints

log = logging.getLogger(__name__)

Loaded = tuple[Path, dict[str, Any]]  # a checkpoint's path and content


class Start(NamedTuple):
    path: Path
    step: int
    of_another_run: bool


def latest_checkpoint(experiment: Experiment, folder: RunFolder) -> Loaded | None:
    """Return the run's latest checkpoint, if it has any."""
    paths = [folder.last_checkpoint]
    if (experiment.trainer.get("accumulate_grad_batches") or 1) == 1:  # else the best may be from mid-step
        paths.append(folder.best_checkpoint)
    if not (found := {path: read_checkpoint(path) for path in whole_checkpoints(paths)}):
        return None
    path = max(found, key=lambda path: found[path]["global_step"])
    return path, found[path]


def start_in_folder(experiment: Experiment, latest: Loaded) -> Start:
    """Give the model the weights of the run's own checkpoint."""
    path, checkpoint = latest
    try:
        experiment.model.restore(checkpoint["state_dict"])
    except (KeyError, RuntimeError) as error:
        raise FirthError(f"{path} does not fit the model in config.yaml. Undo any edit to it.") from error
    log.info("Resuming from step %s", f"{checkpoint['global_step']:,}")
    return Start(path, checkpoint["global_step"], of_another_run=False)


def read_ckpt_path(experiment: Experiment) -> Loaded | None:
    """Read the checkpoint that `ckpt_path` names, if any. A run folder stands for its last checkpoint."""
    if (name := experiment.config.get("ckpt_path")) is None:
        return None
    path = _checkpoint_in(name)
    if not path.exists():
        raise FirthError(f"ckpt_path: there is no {path}. To start from weights alone, use init_from.")
    checkpoint = read_checkpoint(path)
    if "optimizer_states" not in checkpoint:
        raise FirthError(f"{path} holds only weights. Give it as init_from instead of ckpt_path.")
    return path, checkpoint


def defaults_of_checkpoint(config: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that a run keeps from the checkpoint in `ckpt_path`, as an option of `warm_start`."""
    if not (path := _checkpoint_in(config["ckpt_path"])).exists():  # it may exist by the time the job starts
        return {}
    kept = read_checkpoint(path)["firth"]["reading"]
    keys = [key for settings in kept.values() for key in settings]
    names_file = any(key.endswith(("path", "url", "name", "vectors")) for key in keys)
    if classes_in(kept) or "${" in str(kept) or names_file:
        raise FirthError(f"{path} names a class or a file among its settings. Restore it from a copy.")
    sections = ["data", "loader", "permutation", "model"]
    if config.get("init_from") is None:  # otherwise the tokenizer is inherited whole
        sections.append("tokenizer")
    node: dict[str, Any] = {
        name: {key: value for key, value in kept[name].items() if key in config[name]}
        for name in sections
        if name in kept and isinstance(config.get(name), dict)
    }
    return node | ({"defaults": [{"override /optimizer": "adamw"}]} if "optimizer" in kept else {})


def with_inherited_settings(config: dict[str, Any], trust_code: Trust) -> dict[str, Any]:
    """Return a new run's config, with its null values filled in from the model in `init_from`.

    A run that also has a `ckpt_path` takes them from that checkpoint, which it must match.
    """
    kind = find_target("model", section(config, "model"), trust_code)
    warm_start, source = family_of(kind).warm_start, config["init_from"]
    if config.get("ckpt_path") is not None and (path := _checkpoint_in(config["ckpt_path"])).exists():
        source = path
    return warm_start.fill_config(
        config, lambda: load_for(f"{kind.__name__}'s init_from", str(source), trust_code, *warm_start.accepts)
    )


def _checkpoint_in(name: object) -> Path:
    path = Path(str(name)).expanduser()
    return RunFolder(path).last_checkpoint if path.is_dir() else path


def start_from(experiment: Experiment, given: Loaded | None) -> Start | None:
    """Give the model the weights of the checkpoint that `ckpt_path` names."""
    if given is None:
        return None
    (path, checkpoint), model = given, experiment.model
    advice = "ckpt_path needs the model and the data settings of its run"
    try:
        model.restore(checkpoint["state_dict"])
    except (KeyError, RuntimeError) as error:
        differences = ", ".join(_differences(checkpoint["firth"]["model"], model.describe(), "model"))
        raise FirthError(f"{path} does not fit this model. It has {differences}: {advice}.") from error
    if checkpoint["firth"]["corpus"] not in (None, experiment.corpus.fingerprint()):
        raise FirthError(
            f"{path} was trained on other data, or with another tokenizer: {advice}. "
            "To go on with new text, give it as init_from instead."
        )
    log.info("Going on from step %s of %s", f"{checkpoint['global_step']:,}", path)
    return Start(path, checkpoint["global_step"], of_another_run=True)


def _differences(stored: dict[str, Any], now: dict[str, Any], name: str) -> list[str]:
    """Return the stored settings that differ from the current ones, as overrides."""
    if stored["_target_"] != now["_target_"]:
        return [f"{name}={stored['_target_'].rpartition('.')[2]}"]
    found = []
    for key, value in stored.items():
        if isinstance(value, dict) and isinstance(now.get(key), dict) and "_target_" in value:
            found += _differences(value, now[key], key)
        elif now.get(key) not in (None, value):
            found.append(f"{name}.{key}={value}")
    return found
