"""The run folder."""

import csv
import itertools
import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from firth.core.atomic import write_text
from firth.core.errors import FirthError, in_one_line
from firth.core.formats import check_stamp, read_json, stamp, write_json
from firth.core.reading import open_lines
from firth.core.settings import section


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
        self.exhibits = path / "exhibits.json"
        self.result = path / "result.json"

    @classmethod
    def elsewhere(cls) -> "RunFolder":
        """For a rank that writes nothing, and so is never told the folder of a new run."""
        return cls(Path())

    def read_marker(self) -> dict[str, Any]:
        if not self.marker.exists():
            raise FirthError(
                f"{self.path} is not the folder of a run or a sweep: it has no {self.marker.name}."
            )
        marker = read_json(self.marker)
        check_stamp("firth-run", marker, self.marker)
        return marker

    def read_config(self, hardware: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """With any new values for the keys of `hardware`."""
        try:
            config = yaml.safe_load(self.config.read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise FirthError(f"Cannot read {self.config}: {in_one_line(error)}") from error
        if not isinstance(config, dict):
            raise FirthError(f"{self.config} is not a config. Restore it from a copy.")
        if not hardware:
            return config
        shared_anew = {"threads": None} if "devices" in hardware else {}
        return config | {"hardware": {**section(config, "hardware"), **shared_anew, **hardware}}

    def read_metrics(self) -> dict[int, dict[str, float]]:
        """What each step logged."""
        if not self.metrics.exists():
            return {}
        with open_lines(self.metrics) as lines:
            rows = csv.DictReader(lines)
            try:
                return {
                    int(row["step"]): {name: _number(text) for name, text in row.items() if text}
                    for row in rows
                }
            except (KeyError, TypeError, ValueError, AttributeError, csv.Error) as error:
                raise FirthError(
                    f"{self.metrics} is damaged at line {rows.line_num}: it needs numbers between commas, "
                    "under a header with step. Restore it, or move it away."
                ) from error

    def write_config(self, config: dict[str, Any]) -> None:
        write_text(self.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def how_to_resume(self) -> str:
        return f"To go on, run: {shlex.join(['firth', 'resume', str(self.path)])}"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system releases the lock when its process ends, however that happens."""
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise FirthError(f"The run in {folder} is still going, in another process.") from error
    except OSError as error:
        raise _unusable(folder, error) from error
    with held:
        yield


def check_free(path: Path) -> None:
    try:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise FirthError(
                f"run_dir {path} is in use, and Firth never overwrites. Choose a new or empty folder."
            )
    except OSError as error:
        raise _unusable(path, error) from error


def claim(path: Path | None, name: str, marker: str = "run.json") -> Path:
    """Take a folder by making its marker file. Of two runs that want the same one, exactly one gets it."""
    stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}"
    for attempt in itertools.count(1):
        folder = path or Path("runs", f"{stem}_{attempt}" if attempt > 1 else stem)
        if path:
            check_free(path)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                (folder / marker).touch(exist_ok=False)
                break
        except OSError as error:
            raise _unusable(folder, error) from error
    return folder


def new_run(path: Path | None, name: str, config: dict[str, Any]) -> RunFolder:
    """A folder from which the run can start, or go on."""
    folder = RunFolder(claim(path, name))
    folder.write_config(config | {"run_dir": str(folder.path)})
    write_json(folder.marker, stamp("firth-run"))
    return folder


def _number(text: str) -> float:
    """A whole number stays one, so that a resume writes it back as it was."""
    return int(text) if text.isdecimal() else float(text)


def _unusable(path: Path, error: OSError) -> FirthError:
    return FirthError(f"Cannot use {path} as the run folder: {error.strerror}. Set run_dir to another place.")
