"""The files of a run folder."""

import csv
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from firth.config.settings import section
from firth.config.trust import needs_trust
from firth.core.errors import FirthError, in_one_line
from firth.io.atomic import write_text
from firth.io.formats import check_stamp, read_json
from firth.io.reading import open_lines
from firth.runs.inputs import find_inputs

_COMMAND_KEYS = ("setup", "teardown", "python", "srun_args", "additional_parameters")
_PLAIN = re.compile(r"[\w .,:@+=&|/\[\]-]*")  # such as the name of a partition, or a list of nodes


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
        self.report = path / "report.html"
        self.result = path / "result.json"

    def read_marker(self) -> dict[str, Any]:
        return read_marker(self.marker, "firth-run")

    def read_config(self, hardware: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return the stored config, with the values in `hardware` replacing those of its hardware section."""
        try:
            config = yaml.safe_load(self.config.read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise FirthError(f"Cannot read {self.config}: {in_one_line(error)}") from error
        if not isinstance(config, dict):
            raise FirthError(f"{self.config} is not a config. Restore it from a copy.")
        config = find_inputs(config, self.path)
        if not hardware:
            return config
        reset = {"threads": None} if "devices" in hardware else {}  # new ranks divide the cores again
        return config | {"hardware": section(config, "hardware") | reset | dict(hardware)}

    def read_metrics(self) -> dict[int, dict[str, float]]:
        """Return the rows of metrics.csv by step."""
        if not self.metrics.exists():
            return {}
        with open_lines(self.metrics) as lines:
            rows = csv.DictReader(lines)
            try:
                return {int(row["step"]): {k: _number(v) for k, v in row.items() if v} for row in rows}
            except (KeyError, TypeError, ValueError, AttributeError, csv.Error) as error:
                raise FirthError(
                    f"{self.metrics} is damaged at line {rows.line_num}: it needs numbers between commas, "
                    "under a header with step. Restore it, or move it away."
                ) from error

    def write_config(self, config: dict[str, Any]) -> None:
        write_text(self.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def needs_trust(self) -> bool:
        """Return whether the run's config names code from outside Firth."""
        config = self.read_config()
        return needs_trust(config) or commands_in(config.get("launcher") or {}) is not None

    def how_to_resume(self) -> str:
        trust = ["--trust-code"] if self.needs_trust() else []
        return f"To go on, run: {shlex.join(['firth', 'resume', str(self.path), *trust])}"


def commands_in(launcher: Mapping[str, Any]) -> str | None:
    """Return the key of a launcher's setting that could put a command into the job's script, if there is one."""
    for key, value in launcher.items():
        is_plain = isinstance(value, int | float) or (isinstance(value, str) and _PLAIN.fullmatch(value))
        if value and (not is_plain or key in _COMMAND_KEYS):
            return key
    return None


def read_marker(path: Path, format: str) -> dict[str, Any]:
    """Return the content of a run.json or sweep.json, after checking its format."""
    if not path.exists():
        raise FirthError(f"{path.parent} is not the folder of a run or a sweep: it has no {path.name}.")
    if not path.stat().st_size:
        raise FirthError(f"Nothing has begun in {path.parent}. Give the firth train command again.")
    check_stamp(format, marker := read_json(path), path)
    return marker


def _number(text: str) -> float:
    """Parse a number. Integers stay integers, so that a resume writes them back unchanged."""
    return int(text) if text.isdecimal() else float(text)
