"""Chart a metric against the step or the work done, as the mean and the range over each group's seeds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from firth.runs.report.records import Group

_PALETTE = "#2a6fb0 #e07b20 #3a9a5c #c83e4d #8661b5 #8c613c #d66fb3 #777 #a8a620 #22a7b8"
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 336, 8, 178
_MOST_POINTS = 250


def chart(metric: str, groups: Sequence[Group], axis: str = "step") -> dict[str, Any] | None:
    """Return the SVG coordinates of a metric's chart, or None if no group has two points."""
    lines = {index: line for index, group in enumerate(groups) if len(line := _line(metric, group, axis))}
    if not any(len(line) > 1 for line in lines.values()):
        return None
    every = np.concatenate(list(lines.values()))
    x_ticks, y_ticks = _ticks(0, every[:, 0].max()), _ticks(every[:, 2].min(), every[:, 3].max())

    def x_of(step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * step / x_ticks[-1], 1)

    def y_of(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 1)

    def points(line: np.ndarray, column: int) -> str:
        return " ".join(f"{x_of(row[0])},{y_of(row[column])}" for row in line)

    return {
        "metric": metric,
        "left": _LEFT,
        "right": _RIGHT,
        "bottom": _BOTTOM,
        "x_ticks": [(x_of(x), _label(x)) for x in x_ticks],
        "y_ticks": [(y_of(y), _label(y)) for y in y_ticks],
        "lines": [
            {
                "group": index,
                "mean": points(line, 1),
                "band": f"{points(line, 2)} {points(line[::-1], 3)}",
                "end": (x_of(line[-1, 0]), y_of(line[-1, 1])),
            }
            for index, line in lines.items()
        ],
    }


def _line(metric: str, group: Group, axis: str) -> np.ndarray:
    """Return rows of the place on the axis, mean, minimum and maximum."""
    curves = [record.curves.get(metric, {}) for record in group.records]
    work = [record.curves.get(axis, {}) for record in group.records]
    steps, rows = sorted(set().union(*curves)), []
    for step in steps[:: -math.ceil(len(steps) / _MOST_POINTS) or 1][::-1]:  # always keeps the last step
        values = [curve[step] for curve in curves if math.isfinite(curve.get(step, math.nan))]
        places = [step] if axis == "step" else [own[step] for own in work if step in own]
        if values and places:
            rows.append([np.mean(places), np.mean(values), min(values), max(values)])
    return np.array(rows)


def pen(index: int) -> dict[str, object]:
    """Return the SVG attributes of a group's line."""
    colours = _PALETTE.split()
    cycle, colour = divmod(index, len(colours))
    dashes = ("none", "6 3", "2 2")[cycle % 3]
    return {"stroke": colours[colour], "stroke-dasharray": dashes, "stroke-width": 1.8, "fill": "none"}


def _ticks(low: float, high: float) -> list[float]:
    """Return a few round numbers that enclose the range."""
    span = max(high - low, 1e-3 * abs(high)) or 1
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if span / (unit * factor) <= 5)
    first = math.floor(low / step)
    return [step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _label(value: float) -> str:
    units = [(1e18, "E"), (1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M")]
    size, letter = next(
        (unit for unit in units if abs(value) >= unit[0]), (1e3, "k") if abs(value) >= 1e4 else (1, "")
    )
    return f"{value / size:g}{letter}"
