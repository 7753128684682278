"""Records which code a run used, so that a result can be traced to it."""

import hashlib
import logging
import platform
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from firth.config.trust import conf_folder

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("firth", "torch", "lightning", "hydra-core", "numpy", "numba", "tokenizers", "transformers")


def current_code() -> dict[str, Any]:
    """Return the versions of Firth and its libraries, a digest of its source, and the state of its checkout."""
    code: dict[str, Any] = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            code[name] = metadata.version(name)
    digest = hashlib.sha256()
    for file in sorted(_PACKAGE.rglob("*.py")):
        digest.update(file.read_bytes())
    code |= {"source": digest.hexdigest()[:16], "commit": None, "dirty": None}
    with suppress(OSError, subprocess.SubprocessError):  # there is no git, or no checkout
        _git(
            "ls-files", "--error-unmatch", "__init__.py"
        )  # an installed copy may lie in another project's checkout
        changes = _git("status", "--porcelain", "--untracked-files=no") or _git(
            "status", "--porcelain", ".", conf_folder()
        )
        code |= {"commit": _git("rev-parse", "HEAD"), "dirty": bool(changes)}
    return code


def code_record(marker: Mapping[str, Any], resumed: bool) -> dict[str, Any]:
    """Return the entries for run.json. A resume under other code warns, and is added to `resumed_with`."""
    now = current_code()
    if not resumed:
        return {"code": now}
    later = marker.get("resumed_with", [])
    before = later[-1] if later else marker.get("code")
    if before is None:
        change = "it did not record its code"
    else:
        changed = [key for key in now if key not in ("commit", "dirty") and now[key] != before.get(key)]
        if not changed:
            return {}
        change = ", ".join(f"{key} was {before.get(key)} and is {now[key]}" for key in changed)
    log.warning(
        "Warning: the code has changed since this run stopped (%s), so the result may differ.", change
    )
    return {"resumed_with": [*later, now]}


def _git(*arguments: str | Path) -> str:
    command = ["git", "--no-optional-locks", "-C", _PACKAGE, *arguments]
    return (
        subprocess.run(command, capture_output=True, check=True, timeout=30)
        .stdout.decode(errors="replace")
        .strip()
    )
