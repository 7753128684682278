"""Tokenises the corpus of a job ahead of training, on this machine or as a SLURM array."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from firth.config.trust import Trust
from firth.core.errors import Failed, FirthError, Stopped
from firth.core.signals import StopRequest
from firth.corpus import Corpus, TokenFiles
from firth.corpus.preparation import Preparation
from firth.io.cache import cache_lock
from firth.runs.builder import Experiment
from firth.runs.launch.slurm import executor_for

log = logging.getLogger(__name__)


def prepare(config: Mapping[str, Any], trust_code: Trust) -> Corpus:
    """Do whatever a run would do to its corpus before the first step, and return the corpus."""
    experiment = _with_tokenizer(config, trust_code)
    if (corpus := experiment.corpus).source.private_folder:
        raise FirthError("Piped text is never cached, so it cannot be prepared ahead. Save it as a file.")
    for number, entry in enumerate(corpus.entries()):
        if not isinstance(entry, Preparation):
            continue
        if config.get("launcher") and not entry.open():
            _run_array(_Task(config, trust_code, number), entry, experiment.hardware.nodes)
    _ = corpus.store
    for source, _ in corpus.texts:
        if isinstance(source, TokenFiles):
            source.check(corpus.tokenizer)
    return corpus


def _with_tokenizer(config: Mapping[str, Any], trust_code: Trust) -> Experiment:
    experiment = Experiment(config, trust_code)
    if not isinstance(experiment.corpus, Corpus):
        raise FirthError(
            "Labelled examples are read when a run starts, and need no preparing. Use firth train."
        )
    experiment.read_init_from()
    experiment.source = None  # only its tokenizer is needed
    return experiment


def _run_array(task: "_Task", entry: Preparation, nodes: int) -> None:
    """Fit the tokenizer here, and then wait for an array of up to `nodes` jobs to write the unfinished shards."""
    with cache_lock(entry.folder.with_suffix(".lock")):
        entry.fit()
        if not (numbers := entry.unfinished()):
            return
        logs, count = entry.work_folder / "slurm", min(nodes, len(numbers))
        try:
            executor = executor_for(task.config["launcher"], logs, nodes=1)
            jobs = executor.map_array(task, [numbers[first::count] for first in range(count)])
        except (RuntimeError, ValueError, NameError, OSError) as error:
            raise FirthError(f"Cannot submit the shards of {entry.name}: {error}") from error
        log.info(
            "Submitted %s shard(s) as %d job(s). Their output goes to %s", f"{len(numbers):,}", count, logs
        )
        with StopRequest() as stop:
            while not (stop.signal or all(job.done() for job in jobs)):
                time.sleep(0.5)
        advice = "The same command goes on from the finished shards."
        if stop.signal:
            for job in jobs:
                job.cancel(check=False)
            raise Stopped(f"The jobs are cancelled. {advice}", stop.signal)
        if left := entry.unfinished():  # the shards show how the jobs ended, so no pickle is loaded
            ending = "\n".join((jobs[numbers.index(left[0]) % count].stderr() or "").splitlines()[-5:])
            raise Failed(
                f"{len(left):,} shard(s) are unfinished. {advice} The output in {logs} ends:\n{ending}"
            )


class _Task:
    """The work of one job in the array. If SLURM requeues the job, it skips the shards that it had finished."""

    def __init__(self, config: Mapping[str, Any], trust_code: Trust, entry: int) -> None:
        self.config, self.trust_code, self.entry = dict(config), trust_code, entry

    def __call__(self, numbers: list[int]) -> None:
        corpus = _with_tokenizer(self.config, self.trust_code).corpus
        (entry := corpus.entries()[self.entry]).fit()
        entry.write_shards(sorted(set(numbers) & set(entry.unfinished())), corpus.workers)

    def checkpoint(self, numbers: list[int]) -> Any:
        import submitit

        return submitit.helpers.DelayedSubmission(self, numbers)
