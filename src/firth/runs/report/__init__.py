"""One HTML page on a run, or comparing several. It needs no other file and no network."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from firth.core.errors import FirthError
from firth.io.atomic import atomic_file
from firth.runs.report.records import Record, read_runs
from firth.runs.report.sections import FILTERS, sections

REPORT = "report.html"
_START = b'<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="generator" content="Firth">\n'


def write_report(paths: Sequence[Path], out: Path | None = None) -> Path:
    """It takes the place of an earlier report, and of no other file."""
    if not (groups := read_runs(*paths)):
        raise FirthError(f"The sweep in {paths[0]} has no jobs yet.")
    out = (out or (paths[0] / REPORT if len(paths) == 1 else Path(REPORT))).expanduser()
    if out.exists() and not (out.is_file() and _is_report(out)):
        raise FirthError(f"{out} exists, and is not one of Firth's reports. Name another file with --out.")
    title = ", ".join(path.resolve().name for path in paths)
    page = _template("page.html").render(title=title, exhibits=_exhibits, **sections(groups))
    with atomic_file(out) as file:
        file.write(_START + page.encode(errors="replace"))
    return out


@cache
def _template(name: str) -> Any:
    """Whatever it is given is escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters |= FILTERS
    return environment.get_template(name)


def _exhibits(record: Record) -> str:
    from jinja2 import UndefinedError

    try:
        return _template("exhibits.html").render(exhibits=record.exhibits).strip()
    except (UndefinedError, TypeError, ValueError, LookupError) as error:
        raise FirthError(f"{record.folder.exhibits} is damaged. Restore it, or move it away.") from error


def _is_report(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _START.startswith(file.read(len(_START)))
    except OSError:
        return False
