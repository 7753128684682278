"""HTML in which everything is escaped, unless it was itself made here."""

from collections.abc import Iterable, Sequence
from html import escape


class Markup(str):
    __slots__ = ()


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An attribute such as `class_` or `stroke_width` is written as `class` or `stroke-width`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items()
    )
    inner = "".join(child if isinstance(child, Markup) else escape(str(child)) for child in children)
    return Markup(f"<{name}{written}>" if name == "input" else f"<{name}{written}>{inner}</{name}>")


def table(header: Sequence[object], rows: Iterable[Sequence[object]], kind: str = "") -> Markup:
    lines = [tag("tr", *(tag("th", cell) for cell in header))]
    lines += [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    return tag("div", tag("table", *lines, class_=kind), class_="wide")


def folded(summary: str, *children: object) -> Markup:
    return tag("details", tag("summary", summary), *children)


def number(value: float, like: float | None = None) -> str:
    """With as many decimals as suit the size of `like`."""
    size = abs(value if like is None else like)
    return (
        f"{value:.3g}" if 0 < size < 0.01 else f"{value:,.{0 if size >= 1000 else 1 if size >= 20 else 3}f}"
    )
