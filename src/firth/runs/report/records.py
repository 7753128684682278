"""Read the results of runs back from their folders, and group the runs that differ only in their seed."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from firth.core import checks
from firth.core.errors import FirthError
from firth.io.formats import read_json
from firth.runs.folder import RunFolder
from firth.runs.sweep.folder import MARKER, Sweep

# Runs that differ only in the settings with these prefixes belong to the same group.
_INCIDENTAL = ("seed", "run_dir", "logger.", "launcher.", "checkpoint.every_")


class Score(NamedTuple):
    mean: float
    deviation: float | None  # the standard deviation, or None for a single run
    runs: int


class Record:
    """One run. `settings` has keys such as `model.dim`, and `result` is empty until the run has finished.

    Args:
        folder: The folder of the run.
        name: The overrides that distinguish the run within its sweep, if any.
    """

    def __init__(self, folder: RunFolder, name: str = "") -> None:
        marker = folder.read_marker()
        self.started, self._about = "corpus" in marker, marker.get("about")
        self.folder, self.name = folder, name
        self.settings = dict(_flat(folder.read_config()))
        self.result: dict[str, float] = _read_mapping(folder.result)
        if not all(isinstance(value, int | float) for value in self.result.values()):
            raise _damaged(folder.result)

    @property
    def about(self) -> dict[str, Any]:
        """A description of the model and the corpus, taken from the settings if the run has not recorded one."""
        if isinstance(self._about, dict):
            return self._about
        corpus = self.settings.get("data.path") or self.settings.get("data")
        return {"model": self.settings.get("model"), "corpus": corpus}

    @cached_property
    def curves(self) -> dict[str, dict[int, float]]:
        """Each metric's values, by step."""
        curves: dict[str, dict[int, float]] = defaultdict(dict)
        for step, row in self.folder.read_metrics().items():
            for name, value in row.items():
                curves[name][step] = float(value)
        return {name: curve for name, curve in curves.items() if name != "step"}

    @cached_property
    def exhibits(self) -> dict[str, Any]:
        return _read_mapping(self.folder.exhibits)


class Group(NamedTuple):
    """Runs that differ only in their seed.

    Args:
        name: The label of the group in a report.
        settings: This group's values for the settings in which the groups differ.
        records: The runs.
    """

    name: str
    settings: dict[str, Any]
    records: list[Record]

    def score(self, metric: str) -> Score | None:
        """Return the mean and standard deviation of a metric such as `val/nll`, or None if no run has it."""
        values = [record.result[metric] for record in self.records if metric in record.result]
        if not values:
            return None
        return Score(statistics.fmean(values), statistics.stdev(values) if values[1:] else None, len(values))


def read_runs(*paths: str | Path) -> list[Group]:
    """Read runs from their folders, and group those that differ only in their seed.

    Args:
        paths: The folders of runs or sweeps.
    """
    alike: dict[str, list[Record]] = defaultdict(list)
    for record in {record.folder.path.resolve(): record for record in _records(paths)}.values():
        shared = {key: value for key, value in record.settings.items() if not key.startswith(_INCIDENTAL)}
        alike[json.dumps(shared, sort_keys=True, default=str)].append(record)
    settings = [json.loads(key) for key in alike]
    keys = dict.fromkeys(key for records in alike.values() for key in records[0].settings)
    varying = [key for key in keys if any(other.get(key) != settings[0].get(key) for other in settings)]
    differences = [{key: group.get(key) for key in varying} for group in settings]
    names = [_name(records[0], apart) for records, apart in zip(alike.values(), differences, strict=True)]
    return [
        Group(name if names.count(name) == 1 else f"{name} ({records[0].folder.path})", apart, records)
        for name, apart, records in zip(names, differences, alike.values(), strict=True)
    ]


def _records(paths: Iterable[str | Path]) -> Iterator[Record]:
    for path in (checks.path("A run's folder", path) for path in paths):
        if (path / MARKER).exists():
            yield from _jobs(Sweep(path))
        else:
            yield Record(RunFolder(path))


def _jobs(sweep: Sweep) -> Iterator[Record]:
    records = [Record(job.folder, job.name) for job in sweep.jobs]
    twins = {_without_incidental(record.name): record for record in records if record.started}
    for job, record in zip(sweep.jobs, records, strict=True):
        if not record.started and (twin := twins.get(_without_incidental(job.name))):
            # A waiting job's automatic settings will take the values that they took with another seed.
            record.settings = twin.settings | {k: v for k, v in record.settings.items() if k in _INCIDENTAL}
        if job.after is not None:  # each seed's probe starts from another folder
            source = f"{sweep.path} {_without_incidental(sweep.jobs[job.after].name)}"
            record.settings["init_from"] = source.strip()
        yield record


def _name(record: Record, differences: Mapping[str, Any]) -> str:
    """Name a group by its job's overrides, or else by the few settings that set it apart, or else by its folder."""
    if overrides := _without_incidental(record.name):
        return overrides
    if 0 < len(differences) <= 2:
        return " ".join(f"{key}={value}" for key, value in differences.items())
    if differences:
        return record.folder.path.resolve().name
    return str(record.settings.get("model"))


def _without_incidental(overrides: str) -> str:
    return " ".join(part for part in overrides.split(" ") if part and not part.startswith(_INCIDENTAL))


def _flat(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif key == "_target_":
            yield prefix.rstrip("."), str(value).rpartition(".")[2]
        elif key != "_partial_":
            yield f"{prefix}{key}", value


def _read_mapping(path: Path) -> dict[str, Any]:
    if not isinstance(content := read_json(path) if path.exists() else {}, dict):
        raise _damaged(path)
    return content


def _damaged(path: Path) -> FirthError:
    return FirthError(f"{path} is damaged. Restore it from a copy.")
