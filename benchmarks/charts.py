"""Helpers that draw the charts in the docs. The same data always gives the same SVG file."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure, whose size is given in inches."""
    return Figure((width, height), layout="constrained")


def save(figure: Figure, path: Path) -> None:
    """Write the figure to a file without a date or random ids, and print its path."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "firth"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
    print(f"\nThe chart is in {path}.")
