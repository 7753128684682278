"""The program of one rank under `supervisor.py`. Its argument is the folder through which the two talk."""

import os
import signal
import sys
import traceback
from pathlib import Path

from firth.core.errors import Stopped, mistake_in
from firth.core.process import abandon_group, set_up_process
from firth.core.signals import stop_with_parent
from firth.io.formats import read_json, write_json
from firth.runs.folder import RunFolder


def main(scratch: Path) -> int:
    def tell(kind: str, news: object) -> None:
        if scratch.exists() and not (scratch / kind).exists():  # later errors only follow from the first
            write_json(scratch / kind, news)

    if hasattr(signal, "SIGUSR2"):  # SLURM's notice, on which the supervisor acts
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    stop_with_parent()
    set_up_process()
    try:
        from firth.runs import run

        def announce(folder: RunFolder) -> None:
            tell("folder", str(folder.path))

        task = read_json(scratch / "task")
        if "config" in task:
            run.train(task["config"], task["trust_code"], announce)
        else:
            run.resume(RunFolder(Path(task["folder"])), task["trust_code"], task["hardware"], announce)
    except Stopped as stop:
        if os.environ["LOCAL_RANK"] == "0":
            tell("stopped", [str(stop), stop.signal])
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    except Exception as error:
        mistake = mistake_in(error)
        tell(
            "mistake" if mistake else "fault",
            mistake or f"Rank {os.environ['RANK']}: {traceback.format_exc()}",
        )
        abandon_group(1)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
