"""The content of a report, which `templates/page.html` lays out."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from firth.runs.report.curves import chart, pen
from firth.runs.report.records import Group
from firth.runs.sweep.folder import incomparable

_HEADLINE = re.compile(
    r"(val|test)/((novel_)?(unigram_)?nll|(text|any_order|gap)_nll|gap_bits_per_character|accuracy|f1|exact_match"
    r"|pearson|spearman|minimal_pairs/accuracy|[^/]+/(spearman|3cosadd))|train_seconds"
)
_AXES = {"tokens": "tokens", "flops": "floating-point operations", "train_seconds": "seconds of training"}
_MOST_MODELS = 12  # each adds 200 kB


def sections(groups: Sequence[Group]) -> dict[str, Any]:
    records = [record for group in groups for record in group.records]
    metrics = list(dict.fromkeys(metric for record in records for metric in record.result))
    logged = dict.fromkeys(name for record in records for name in record.curves)
    scores = [name for name in logged if _HEADLINE.fullmatch(name) and "unigram" not in name and "/" in name]
    charted = ["train/loss", *scores, "train/lr", "train/grad_norm", "train/tokens_per_second"]
    caveats = (
        incomparable(metric, [record.folder for record in records if metric in record.result])
        for metric in ("val/nll", "val/text_nll", "val/gap_nll")
    )
    finished = [next((run for run in group.records if run.result), None) for group in groups[:_MOST_MODELS]]
    first = records[0].settings
    losses = ["train/loss", "val/text_nll" if "val/text_nll" in logged else "val/nll"]
    return {
        "groups": groups,
        "records": records,
        "trained": _trained(groups),
        "metrics": metrics,
        "headline": sorted(filter(_HEADLINE.fullmatch, metrics), key=lambda metric: "/" not in metric),
        "caveats": list(filter(None, caveats)),
        "charts": [drawn for metric in charted if (drawn := chart(metric, groups))],
        "by_work": {
            label: [drawn for metric in losses if (drawn := chart(metric, groups, axis))]
            for axis, label in _AXES.items()
        },
        "shared": {k: v for k, v in first.items() if all(run.settings.get(k) == v for run in records)},
        "models": {index: record for index, record in enumerate(finished) if record},
    }


def _trained(groups: Sequence[Group]) -> list[tuple[list[str], list[int]]]:
    """Return the rows of the table of models and corpora, each with the indices of the groups that it describes."""
    rows: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, group in enumerate(groups):
        for record in [run for run in group.records if run.started] or group.records:
            values = map(record.about.get, ("model", "parameters", "corpus", "size", "hardware"))
            rows[tuple(f"{own:,}" if isinstance(own, int) else _setting(own) for own in values)].append(index)
    return [(list(cells), sorted(set(indices))) for cells, indices in rows.items()]


def _number(value: float, like: float | None = None) -> str:
    """Format a number with as many decimals as suit its size, or the size of `like`."""
    size = abs(value if like is None else like)
    decimals = 0 if size >= 1000 else 1 if size >= 20 else 3
    return f"{value:.3g}" if 0 < size < 0.01 else f"{value:,.{decimals}f}"


def _setting(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)


def _targets_in_order(task: dict[str, Any]) -> list[int]:
    rows = [row for row, target in enumerate(task["targets"]) if target]
    return sorted(rows, key=lambda row: task["ranks"][row])


FILTERS = {"number": _number, "setting": _setting, "pen": pen, "targets_in_order": _targets_in_order}
