"""The run folder."""

import itertools
import time
from pathlib import Path
from typing import Any

import yaml

from firth.core.atomic import write_text
from firth.core.errors import FirthError
from firth.core.formats import stamp, write_json


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.marker = path / "run.json"
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.csv"
        self.last_checkpoint = path / "checkpoints" / "last.ckpt"
        self.best_checkpoint = path / "checkpoints" / "best.ckpt"
        self.model = path / "model"
        self.examples = path / "examples.json"
        self.result = path / "result.json"

    def write_config(self, config: dict[str, Any]) -> None:
        write_text(self.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def check_free(path: Path) -> None:
    try:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise FirthError(
                f"run_dir {path} is in use, and Firth never overwrites. Choose a new or empty folder."
            )
    except OSError as error:
        raise _unusable(path, error) from error


def claim(path: Path | None, name: str) -> RunFolder:
    """Make a folder this run's own. Of two runs that want the same one, exactly one gets it."""
    stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}"
    for attempt in itertools.count(1):
        folder = RunFolder(path or Path("runs", stem + f"_{attempt}" * (attempt > 1)))
        if path:
            check_free(path)
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise _unusable(folder.path, error) from error
        try:
            folder.marker.touch(exist_ok=False)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise _unusable(folder.path, error) from error
    write_json(folder.marker, stamp("firth-run"))
    return folder


def _unusable(path: Path, error: OSError) -> FirthError:
    return FirthError(f"Cannot use {path} as the run folder: {error.strerror}. Set run_dir to another place.")
