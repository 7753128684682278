"""Start the ranks of one machine, and end them all if one fails. The supervisor joins no process group.

The ranks (`rank.py`) read their task from a temporary folder and write their outcome there, so that the user
sees one message even if many ranks meet the same error.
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

_GRACE_SECONDS = 20  # the time that rank 0 gets to write metrics.csv after a failure


def supervise(task: dict[str, Any], first: Placement) -> RunFolder:
    """Run a task on this node's ranks, from `first` on. Return the run folder, which only rank 0's node knows."""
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
        messages = {path.name: read_json(path) for path in Path(scratch).glob("[a-z]*")}

    folder = RunFolder(Path(messages.get("folder", "")))
    killed = {rank: -status for rank, status in failed.items() if status < 0}
    if "stopped" in messages:
        message, number = messages["stopped"]
        raise Stopped(message, stop.signal or number)
    if killed and stop.signal:
        raise Stopped("Stopped before training began.", stop.signal)
    if "mistake" in messages:
        raise FirthError(messages["mistake"])
    if failed:
        rank, number = next(iter(killed.items()), (next(iter(failed)), 0))
        cause = f"Rank {rank} died: {signal.strsignal(number)}." if number else messages.get("fault")
        advice = f"\n{folder.how_to_resume()}" if "folder" in messages else ""
        raise Failed((cause or f"Rank {rank} ended with status {failed[rank]}.") + advice)
    return folder


def on_this_machine(devices: int) -> Placement:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return Placement(0, 0, devices, 1, *probe.getsockname())


def _wait(ranks: dict[int, subprocess.Popen[bytes]], stop: StopRequest) -> dict[int, int]:
    """Wait until all the ranks succeed or any fails, and return the exit status of each failed rank."""
    forwarded = False
    while True:
        statuses = {rank: process.poll() for rank, process in ranks.items()}
        failed = {rank: status for rank, status in statuses.items() if status}
        if failed or None not in statuses.values():
            return failed
        if stop.signal and not forwarded:
            forwarded = True
            for process in ranks.values():
                process.terminate()
        time.sleep(0.05)


def _end(ranks: dict[int, subprocess.Popen[bytes]]) -> None:
    for rank in reversed(ranks):
        if rank == 0:
            ranks[0].terminate()
            with suppress(subprocess.TimeoutExpired):
                ranks[0].wait(_GRACE_SECONDS)
        ranks[rank].kill()
        ranks[rank].wait()
