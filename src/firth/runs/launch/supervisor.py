"""Starts the ranks of one machine, and ends them all when one fails. It trains nothing, and joins no group.

The ranks (`rank.py`) read their task from a temporary folder and leave their news there, so that the user
gets one message however many of them meet the same error.
"""

import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from firth.core.errors import Failed, FirthError, Stopped
from firth.core.signals import StopRequest, child_environment
from firth.io.formats import read_json, write_json
from firth.runs.folder import RunFolder
from firth.runs.launch.placement import Placement

_SECONDS_TO_WIND_UP = 20  # for rank 0 to write the history after a failure


def supervise(task: dict[str, Any], first: Placement) -> RunFolder:
    """Run the task on the ranks from `first` on. The folder is known only on the node of rank 0."""
    with tempfile.TemporaryDirectory(prefix="firth-") as scratch, StopRequest() as stop:
        write_json(Path(scratch, "task"), task)
        command = [sys.executable, "-P", "-m", "firth.runs.launch.rank", scratch]
        ranks = {
            rank: subprocess.Popen(command, env=child_environment(**first._replace(rank=rank).variables()))
            for rank in range(first.rank, first.rank + first.devices)
        }
        try:
            failed = _wait(ranks, stop)
        finally:
            _end(ranks)
        news = {path.name: read_json(path) for path in Path(scratch).glob("[a-z]*")}

    folder = RunFolder(Path(news.get("folder", "")))
    killed = {rank: -status for rank, status in failed.items() if status < 0}
    if "stopped" in news:
        message, number = news["stopped"]
        raise Stopped(message, stop.signal or number)
    if killed and stop.signal:
        raise Stopped("Stopped before training began.", stop.signal)
    if "mistake" in news:
        raise FirthError(news["mistake"])
    if failed:
        rank, number = next(iter(killed.items()), (next(iter(failed)), 0))
        cause = f"Rank {rank} died: {signal.strsignal(number)}." if number else news.get("fault")
        advice = f"\n{folder.how_to_resume()}" if "folder" in news else ""
        raise Failed((cause or f"Rank {rank} ended with status {failed[rank]}.") + advice)
    return folder


def on_this_machine(devices: int) -> Placement:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return Placement(0, 0, devices, 1, *probe.getsockname())


def _wait(ranks: dict[int, subprocess.Popen[bytes]], stop: StopRequest) -> dict[int, int]:
    """Until all have ended well, or some badly. Returns the exit status of the latter."""
    passed_on = False
    while True:
        statuses = {rank: process.poll() for rank, process in ranks.items()}
        failed = {rank: status for rank, status in statuses.items() if status}
        if failed or None not in statuses.values():
            return failed
        if stop.signal and not passed_on:
            passed_on = True
            for process in ranks.values():
                process.terminate()
        time.sleep(0.05)


def _end(ranks: dict[int, subprocess.Popen[bytes]]) -> None:
    for rank in reversed(ranks):
        if rank == 0:
            ranks[0].terminate()
            with suppress(subprocess.TimeoutExpired):
                ranks[0].wait(_SECONDS_TO_WIND_UP)
        ranks[rank].kill()
        ranks[rank].wait()
