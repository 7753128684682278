"""A sweep: run folders that are all planned first, and then run one by one, each in a fresh process.

So nothing leaks from one job to the next, a failure ends only its own job, and the folder alone is enough to go on.
"""

import logging
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from firth.core.errors import FirthError, Stopped
from firth.core.formats import check_stamp, read_json, stamp, write_json
from firth.runs.folder import RunFolder, check_free, claim, new_run

log = logging.getLogger(__name__)

MARKER = "sweep.json"
_LOWER_IS_BETTER = ("nll", "loss", "perplexity", "bits_per_character", "train_seconds")


class Job(NamedTuple):
    name: str  # the overrides that set it apart
    folder: RunFolder

    def result(self) -> dict[str, Any]:
        """Empty until the job has finished."""
        return read_json(self.folder.result) if self.folder.result.exists() else {}


class Sweep:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.marker = read_json(path / MARKER)
        check_stamp("firth-sweep", self.marker, path / MARKER)
        self.jobs = [Job(job["name"], RunFolder(path / job["folder"])) for job in self.marker["jobs"]]

    @classmethod
    def plan(
        cls, jobs: list[tuple[dict[str, Any], list[str]]], hydra_dir: Path | None, rank_by: str | None
    ) -> "Sweep":
        """From each job's config and overrides. A `run_dir` that the jobs share is the sweep's own folder."""
        named = [None if c["run_dir"] is None else Path(str(c["run_dir"])).expanduser() for c, _ in jobs]
        shared = len(set(named)) == 1
        if not shared and len(set(filter(None, named))) < len(jobs):
            raise FirthError("run_dir must be the same for all the jobs of a sweep, or different for each.")
        for folder in filter(None, named):
            check_free(folder)
        if hydra_dir and not (shared and named[0]):  # Hydra has already put its own files there
            path = hydra_dir
            if (path / MARKER).exists():
                raise FirthError(f"{path} already holds a sweep. Choose another folder, or use firth resume.")
        else:
            path = claim(named[0] if shared else None, "sweep", MARKER)

        common = set.intersection(*(set(overrides) for _, overrides in jobs))
        entries = []
        for number, (config, overrides) in enumerate(jobs):
            run = new_run(path / str(number) if shared else named[number], "job", config)
            name = " ".join(override for override in overrides if override not in common)
            entries.append({"name": name, "folder": os.path.relpath(run.path.resolve(), path.resolve())})
        # Paths in a job's config are as the user gave them, until it first runs.
        content = {"rank_by": rank_by, "started_in": str(Path.cwd()), "jobs": entries}
        write_json(path / MARKER, stamp("firth-sweep") | content)
        return cls(path)

    def run(self, trust_code: bool) -> None:
        """The jobs that have not finished. Their output is progress, so it goes to standard error."""
        started_in = self.marker["started_in"] if Path(self.marker["started_in"]).is_dir() else None
        for number, job in enumerate(self.jobs, 1):
            if not job.result():
                log.info("\nJob %d of %d: %s", number, len(self.jobs), job.name)
                command = [sys.executable, "-P", "-m", "firth", "resume", str(job.folder.path.absolute())]
                self._wait(
                    subprocess.Popen(command + ["--trust-code"] * trust_code, stdout=2, cwd=started_in)
                )

    def _wait(self, process: "subprocess.Popen[bytes]") -> None:
        received = []

        def pass_on(number: int, _: object) -> None:
            received.append(number)
            process.terminate()  # a job saves on either signal, and a terminal sends it Ctrl-C itself

        handlers = {number: signal.signal(number, pass_on) for number in (signal.SIGTERM, signal.SIGINT)}
        process.wait()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            raise Stopped(
                f"The sweep has stopped. To go on, run: firth resume {shlex.quote(str(self.path))}",
                received[0],
            )

    def metric(self) -> str:
        all_have_gaps = all("val/gap_nll" in result for job in self.jobs if (result := job.result()))
        return self.marker["rank_by"] or ("val/gap_nll" if all_have_gaps else "val/nll")

    def ranking(self) -> list[tuple[Job, float | None]]:
        """The best first, and last those without the metric."""
        metric = self.metric()
        sign = 1 if metric.endswith(_LOWER_IS_BETTER) else -1
        scored = [(job, job.result().get(metric)) for job in self.jobs]
        return sorted(scored, key=lambda pair: (pair[1] is None, sign * (pair[1] or 0)))

    def caveat(self) -> str | None:
        """Why the ranking may mislead."""
        metric, done = self.metric(), [job for job in self.jobs if job.result()]
        if done and not any(metric in job.result() for job in done):
            return f"No job measured {metric}. Each job's result.json lists what rank_by can name."
        if not metric.endswith(("nll", "perplexity", "accuracy")):
            return None
        if len({job.folder.read_marker()["corpus"] for job in done}) > 1:
            return f"The jobs have different texts or vocabularies, so their {metric} is not comparable."
        baselines = [job.result().get("val/unigram_nll", 0) for job in done]
        if "gap" not in metric and done and max(baselines) - min(baselines) > 1e-4:
            return f"The jobs predict different targets, so their {metric} is not comparable."
        return None
