"""One HTML page on a run, or comparing several. It needs no other file and no network."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from firth.core.atomic import atomic_file
from firth.core.errors import FirthError
from firth.runs.report.markup import Markup, tag
from firth.runs.report.records import read_runs
from firth.runs.report.sections import sections

REPORT = "report.html"
_START = b'<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="generator" content="Firth">\n'
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def write_report(paths: Sequence[Path], out: Path | None = None) -> Path:
    """It takes the place of an earlier report, and of no other file."""
    if not (groups := read_runs(*paths)):
        raise FirthError(f"The sweep in {paths[0]} has no jobs yet.")
    out = (out or (paths[0] / REPORT if len(paths) == 1 else Path(REPORT))).expanduser()
    if out.exists() and not (out.is_file() and _is_report(out)):
        raise FirthError(f"{out} exists, and is not one of Firth's reports. Name another file with --out.")
    title = ", ".join(path.resolve().name for path in paths)
    style, script = (
        Markup(files(__name__).joinpath(name).read_text("utf-8")) for name in ("style.css", "map.js")
    )
    page = [
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        tag("title", f"{title} · Firth"),
        tag("style", style),
        tag("main", tag("h1", title), *sections(groups)),
        tag("script", script),
    ]
    with atomic_file(out) as file:
        file.write(_START + "\n".join(page).encode(errors="replace"))
    return out


def _is_report(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _START.startswith(file.read(len(_START)))
    except OSError:
        return False
