"""The folder of a sweep, which holds its jobs as run folders and everything needed to resume and rank them."""

import os
import secrets
from collections.abc import Iterator, Sequence
from itertools import product
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from firth.core import checks
from firth.core.errors import FirthError
from firth.evaluation.ranking import lower_is_better
from firth.io.formats import read_json, stamp, write_json
from firth.runs.claiming import check_free, claim, new_run
from firth.runs.folder import RunFolder, read_marker
from firth.runs.inputs import keep_init_from, keep_inputs
from firth.runs.sweep.search import Search
from firth.storage import migrate

if TYPE_CHECKING:
    from firth.config.compose import Planned

MARKER, _NOVEL = "sweep.json", "val/novel_nll"
_SPOILED = (
    "val/nll and val/novel_nll put the jobs in different orders. Go by the second: "
    "the first also counts the probability that a model spends on its own input words."
)
# A probe is a classifier trained on a job's model. It takes these sections of its config from that job.
PROBES_SHARE = ("seed", "deterministic", "hardware", "launcher", "logger", "checkpoint")
_Json = dict[str, Any]


class Job(NamedTuple):
    name: str  # the overrides that set it apart
    folder: RunFolder
    after: int | None = None  # for a probe, the number of the job whose model it starts from

    @property
    def log(self) -> Path:
        """The file that receives the job's output when several jobs run at once."""
        return self.folder.path / "log.txt"

    def result(self) -> dict[str, Any]:
        """Return the content of result.json, or an empty dict if the job has not finished."""
        return read_json(self.folder.result) if self.folder.result.exists() else {}


class Sweep:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.marker = read_marker(path / MARKER, "firth-sweep")
        self.jobs = [
            Job(job["name"], RunFolder(path / job["folder"]), job.get("after")) for job in self.marker["jobs"]
        ]
        self.jobs_at_once: int = self.marker.get("jobs_at_once", 1)
        self.search = Search(**self.marker["search"]) if self.marker.get("search") else None
        self.length = self.search.trials if self.search else len(self.jobs)

    @classmethod
    def plan(
        cls,
        jobs: Sequence["Planned"],
        hydra_dir: Path | None,
        rank_by: str | None,
        jobs_at_once: int | None = None,
        search: dict[str, Any] | None = None,
        probes: Sequence["Planned"] = (),
    ) -> "Sweep":
        """Create a sweep, in the jobs' `run_dir` if they share one. Each of the `probes` runs after each job."""
        first = jobs[0].config
        if jobs_at_once is None:  # a search learns nothing from the jobs that run beside a trial
            jobs_at_once = 1 if search else (first.get("launcher") or {}).get("array_parallelism", 1)
        checks.integer("jobs_at_once", jobs_at_once, high=10_000)
        if search:
            if len(jobs) > 1:
                raise FirthError("A search cannot also be a grid. Put the values in search.space instead.")
            search = {"settings": search, "config": first, "fixed": jobs[0].keys}
            Search(**search)  # checks the settings

        named = [None if c["run_dir"] is None else Path(str(c["run_dir"])).expanduser() for c, *_ in jobs]
        shared = len(set(named)) == 1
        if not shared and len(set(filter(None, named))) < len(jobs):
            raise FirthError("run_dir must be the same for all the jobs of a sweep, or different for each.")
        for folder in filter(None, named):
            check_free(folder)
        with claim((named[0] if shared else None) or hydra_dir, "sweep", MARKER) as path:
            group = f"{path.resolve().name[:100]}-{secrets.token_hex(2)}"
            places = [path / str(number) if shared else own for number, own in enumerate(named)]
            jobs = [job._replace(config=keep_inputs(job.config, path)) for job in jobs]
            for job in jobs:
                keep_init_from(job.config, path)
            if search:
                search["config"] = jobs[0].config
            entries = [] if search else _add_jobs(path, places, jobs, probes, group)
            # A job's config keeps the user's relative paths until the job first runs.
            marker = stamp("firth-sweep") | {"rank_by": rank_by, "started_in": str(Path.cwd())}
            marker |= {"jobs_at_once": jobs_at_once, "group": group, "search": search, "jobs": entries}
            write_json(path / MARKER, marker)
        return cls(path)

    def unfinished(self) -> Iterator[Job]:
        """Yield the unfinished jobs. A search proposes each trial on demand, from the results so far."""
        yield from [job for job in self.jobs if not job.result()]
        while self.search and (number := len(self.jobs)) < self.length:
            entries, metric = self.marker["jobs"], self.metric()
            past = [
                (entry["values"], _sign(metric) * job.result()[metric])
                for entry, job in zip(entries, self.jobs, strict=True)
                if metric in job.result()
            ]
            values = self.search.propose(number, past)
            name = " ".join(f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in values.items())
            while (self.path / str(number)).exists():  # a killed sweep may have left this folder unlisted
                number += 1
            config = self.search.config_with(values)
            place, marker = self.path / str(number), migrate.job_marker(self.marker)
            entries.append(_add_job(self.path, place, name, config, self.marker["group"], marker))
            entries[-1]["values"] = values
            write_json(self.path / MARKER, self.marker)
            self.jobs.append(Job(name, RunFolder(place)))
            yield self.jobs[-1]

    def metric(self, probes: bool = False) -> str:
        """Return the metric that ranks the jobs, or the probes. `rank_by` applies to whichever measured it."""
        results = [result for job in self._jobs(probes) if (result := job.result())]
        chosen: str | None = self.marker["rank_by"]
        if chosen and (not self._jobs(probes=True) or any(chosen in result for result in results)):
            return chosen
        if probes:
            return "val/accuracy"
        if results and all("val/text_nll" in result for result in results):
            objectives = {job.folder.read_config()["model"].get("_target_") for job in self._jobs(probes)}
            if len(objectives) > 1:
                return "val/text_nll"
        if all("val/gap_nll" in result for result in results):
            return "val/gap_nll"
        return _NOVEL if _nll_misleads(results) else "val/nll"

    def ranking(self, probes: bool = False) -> list[tuple[Job, float | None]]:
        """Return the jobs with their scores, best first. Jobs without the metric come last."""
        metric = self.metric(probes)
        scored = [(job, job.result().get(metric)) for job in self._jobs(probes)]
        return sorted(scored, key=lambda pair: (pair[1] is None, _sign(metric) * (pair[1] or 0)))

    def caveat(self) -> str | None:
        """Return the reason why the ranking may mislead, if there is one."""
        asked, results = self.marker["rank_by"] or self.metric(), [job.result() for job in self.jobs]
        if any(results) and not any(asked in result for result in results):
            return f"No job measured {asked}. Each job's result.json lists what rank_by can name."
        finished = [job.folder for job, score in self.ranking() if score is not None]
        if (reason := incomparable(self.metric(), finished)) or asked not in ("val/nll", _NOVEL):
            return reason
        misleads = self.marker["rank_by"] != _NOVEL and _nll_misleads(list(filter(None, results)))
        return _SPOILED if misleads else None

    def _jobs(self, probes: bool) -> list[Job]:
        return [job for job in self.jobs if (job.after is not None) == probes]


def incomparable(metric: str, finished: list[RunFolder]) -> str | None:
    """Return the reason why these runs cannot be compared on a metric, if there is one."""
    if "minimal_pairs" in metric or not metric.endswith(("nll", "perplexity", "accuracy")):
        return None
    if len({folder.read_marker().get("corpus") for folder in finished}) > 1:
        reason = f"The jobs have different texts or vocabularies, so their {metric} is not comparable."
        if all("val/gap_bits_per_character" in read_json(folder.result) for folder in finished):
            return f"{reason} On one text, val/gap_bits_per_character is."
        return reason
    if metric.endswith(("text_nll", "any_order_nll")):
        if len({folder.read_config()["loader"].get("seq_len") for folder in finished}) > 1:
            return f"The jobs read windows of different lengths, which changes their {metric} too."
        if (
            metric.endswith("text_nll")
            and len({read_json(own.result).get(f"{metric}_exact") for own in finished}) > 1
        ):
            return f"{metric} is an upper bound for masked and diffusion models, and exact for the others."
        return None
    baselines = [read_json(folder.result).get("val/unigram_nll", 0) for folder in finished]
    if "gap" not in metric and finished and max(baselines) - min(baselines) > 1e-4:
        return f"The jobs predict different targets, so their {metric} is not comparable."
    return None


def _nll_misleads(results: list[dict[str, Any]]) -> bool:
    """Return whether val/nll ranks word vectors differently from val/novel_nll, which noise cannot distort."""
    if not all(_NOVEL in result and "val/nll" in result for result in results):
        return False
    return sorted(results, key=itemgetter("val/nll")) != sorted(results, key=itemgetter(_NOVEL))


def _names(jobs: Sequence["Planned"]) -> list[str]:
    """Return the overrides that set each job apart."""
    common = set(jobs[0].overrides).intersection(*(job.overrides for job in jobs)) if jobs else set()
    return [" ".join(override for override in job.overrides if override not in common) for job in jobs]


def _sign(metric: str) -> int:
    """Return 1 if lower values of the metric are better, and otherwise -1."""
    return 1 if lower_is_better(metric) else -1


def _add_jobs(
    sweep: Path, places: list[Path | None], jobs: Sequence["Planned"], probes: Sequence["Planned"], group: str
) -> list[_Json]:
    entries = [
        _add_job(sweep, place, name, job.config, group)
        for place, name, job in zip(places, _names(jobs), jobs, strict=True)
    ]
    for number, (probe, label) in product(range(len(entries)), zip(probes, _names(probes), strict=True)):
        config = probe.config | {k: v for k, v in jobs[number].config.items() if k in PROBES_SHARE}
        own = {key: probe.config["checkpoint"][key] for key in ("monitor", "mode")}  # its metrics differ
        config["checkpoint"] = config["checkpoint"] | own
        config["init_from"] = str((sweep / entries[number]["folder"]).resolve())
        name = " ".join(filter(None, [entries[number]["name"], "probe", label]))
        entries.append(_add_job(sweep, sweep / str(len(entries)), name, config, group) | {"after": number})
    return entries


def _add_job(
    sweep: Path, folder: Path | None, name: str, config: _Json, group: str, marker: _Json | None = None
) -> _Json:
    """Create a job's run folder, and return its entry for sweep.json."""
    if "group" in (logger := config.get("logger") or {}):
        labels = {"group": logger["group"] or group, "name": logger.get("name") or name or None}
        config = config | {"logger": logger | labels}
    run = new_run(folder, "job", config, marker)
    return {"name": name, "folder": os.path.relpath(run.path.resolve(), sweep.resolve())}
