"""A self-contained HTML page that describes one run or compares several."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from firth.core.errors import FirthError
from firth.io.atomic import atomic_file
from firth.runs.report.records import Record, read_runs
from firth.runs.report.sections import FILTERS, sections

if TYPE_CHECKING:
    from jinja2 import Template

REPORT = "report.html"
_START = b'<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="generator" content="Firth">\n'


def write_report(paths: Sequence[Path], out: Path | None = None) -> Path:
    """Write the report on these runs or sweeps, and return its path. Only an earlier report is overwritten."""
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
def _template(name: str) -> "Template":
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
