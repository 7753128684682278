"""The entry point of a rank under `supervisor.py`. Its argument is the folder in which they exchange files."""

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
    def tell(kind: str, message: object) -> None:
        if scratch.exists() and not (scratch / kind).exists():  # later errors follow from the first
            write_json(scratch / kind, message)

    if hasattr(signal, "SIGUSR2"):  # the supervisor handles SLURM's timeout signal
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    stop_with_parent()
    set_up_process()
    try:
        from firth.runs import run

        def notify(folder: RunFolder) -> None:
            tell("folder", str(folder.path))

        task = read_json(scratch / "task")
        if "config" in task:
            run.train(task["config"], task["trust_code"], notify)
        else:
            run.resume(RunFolder(Path(task["folder"])), task["trust_code"], task["hardware"], notify)
    except Stopped as stop:
        if os.environ["LOCAL_RANK"] == "0":
            tell("stopped", [str(stop), stop.signal])
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    except Exception as error:
        if mistake := mistake_in(error):
            tell("mistake", mistake)
        else:
            tell("fault", f"Rank {os.environ['RANK']}: {traceback.format_exc()}")
        abandon_group(1)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
