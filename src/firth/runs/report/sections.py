"""The parts of the page, from the top down."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from firth.core.errors import FirthError
from firth.runs.report.curves import chart, swatch
from firth.runs.report.markup import Markup, folded, number, table, tag
from firth.runs.report.records import Group, Record
from firth.runs.sweep.folder import incomparable

_HEADLINE = re.compile(
    r"(val|test)/(nll|unigram_nll|gap_nll|accuracy|f1|[^/]+/(spearman|3cosadd))|train_seconds"
)
_MOST_MODELS = 12  # each adds 200 kB


def sections(groups: Sequence[Group]) -> Iterator[Markup]:
    yield from _scores(groups)
    yield from _curves(groups)
    yield from _settings(groups)
    finished = [next((run for run in group.records if run.result), None) for group in groups[:_MOST_MODELS]]
    models = {index: parts for index, record in enumerate(finished) if record and (parts := _model(record))}
    if models:
        yield tag("h2", "Inside the models" if len(groups) > 1 else "Inside the model")
    for index, parts in models.items():
        yield from [folded(_labelled(index, groups[index]), *parts)] if len(groups) > 1 else parts


def _scores(groups: Sequence[Group]) -> Iterator[Markup]:
    records = [record for group in groups for record in group.records]
    metrics = list(dict.fromkeys(metric for record in records for metric in record.result))
    headline = sorted(filter(_HEADLINE.fullmatch, metrics), key=lambda metric: "/" not in metric)
    yield tag("h2", "Scores")
    yield table(
        ["", "Runs", *(metric.replace("/", "/\N{ZERO WIDTH SPACE}") for metric in headline)],
        (
            [_labelled(index, group), _finished(group), *(_score(group, metric) for metric in headline)]
            for index, group in enumerate(groups)
        ),
        "numbers",
    )
    notes = []
    if len(records) > len(groups):
        notes.append("Runs that differ only in their seed give a mean ± a standard deviation.")
    if "val/unigram_nll" in metrics:
        notes.append("An NLL is in nats for each predicted token, and unigram_nll is what counts alone give.")
    yield tag("p", " ".join(notes), class_="note")
    for metric in ("val/nll", "val/gap_nll"):
        if caveat := incomparable(metric, [record.folder for record in records if metric in record.result]):
            yield tag("p", caveat, class_="warning")
    rows = ([metric, *(_score(group, metric) for group in groups)] for metric in metrics)
    yield folded("All the scores", table(["", *(group.name for group in groups)], rows, "numbers"))


def _labelled(index: int, group: Group) -> Markup:
    return tag("span", swatch(index), group.name)


def _finished(group: Group) -> str:
    done = sum(bool(record.result) for record in group.records)
    return str(done) if done == len(group.records) else f"{done} of {len(group.records)} finished"


def _score(group: Group, metric: str) -> object:
    if not (score := group.score(metric)):
        return ""
    spread = [] if score.deviation is None else [tag("small", f" ± {number(score.deviation, score.mean)}")]
    return tag("span", number(score.mean), *spread)


def _curves(groups: Sequence[Group]) -> Iterator[Markup]:
    logged = dict.fromkeys(name for group in groups for record in group.records for name in record.curves)
    metrics = [
        "train/loss",
        *(name for name in logged if _HEADLINE.fullmatch(name) and "unigram" not in name),
    ]
    metrics += ["train/lr", "train/grad_norm", "train/tokens_per_second"]
    if charts := [drawn for metric in metrics if (drawn := chart(metric, groups))]:
        yield tag("h2", "Curves, by step")
        yield tag("p", *(_labelled(*pair) for pair in enumerate(groups) if len(groups) > 1), class_="legend")
        yield tag("div", *charts, class_="charts")


def _settings(groups: Sequence[Group]) -> Iterator[Markup]:
    first, varying = groups[0].records[0], groups[0].settings
    yield tag("h2", "Settings")
    if varying:
        rows = (
            [_labelled(index, group), *map(_value, group.settings.values())]
            for index, group in enumerate(groups)
        )
        yield table(["", *varying], rows)
    records = [record for group in groups for record in group.records]
    shared = [
        [key, _value(value)]
        for key, value in first.settings.items()
        if all(run.settings.get(key) == value for run in records)
    ]
    yield folded(
        "The settings that all share" if records[1:] else "All the settings", table(["Key", "Value"], shared)
    )
    if records[1:]:
        folders = (
            [group.name, run.settings.get("seed"), run.folder.path]
            for group in groups
            for run in group.records
        )
        yield folded("The runs", table(["", "Seed", "Folder"], folders))


def _value(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)


def _model(record: Record) -> list[Markup]:
    kinds: dict[str, Any] = {"map": _map, "masks": _masks, "fillings": _fillings}
    try:
        return [
            part for kind, draw in kinds.items() if (data := record.exhibits.get(kind)) for part in draw(data)
        ]
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise FirthError(f"{record.folder.exhibits} is damaged. Restore it, or move it away.") from error


def _map(exhibit: dict[str, Any]) -> Iterator[Markup]:
    yield tag("h3", "Map of the embeddings")
    note = f"The {len(exhibit['tokens']):,} most frequent tokens, laid out by t-SNE on their neighbours."
    yield tag("p", note, " Click a token, drag to move, and scroll to zoom.", class_="note")
    search = tag("input", type="search", placeholder="Find neighbours of…", aria_label="Token")
    data = Markup(json.dumps(exhibit, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c"))
    parts = tag("canvas"), tag("aside", search, tag("ol")), tag("script", data, type="application/json")
    yield tag("div", *parts, class_="map")


def _masks(exhibit: dict[str, Any]) -> Iterator[Markup]:
    tokens, ranks, targets = (exhibit[key] for key in ("tokens", "ranks", "targets"))

    def mask(title: str, rows: list[int], sees_equal: bool) -> Markup:
        lines = [tag("tr", tag("td"), *(tag("th", tag("span", token), class_="key") for token in tokens))]
        for row in rows:
            cells = (tag("td", class_="seen" * (rank < ranks[row] + sees_equal)) for rank in ranks)
            lines.append(tag("tr", tag("th", tag("mark" if targets[row] else "span", tokens[row])), *cells))
        return tag("figure", tag("figcaption", title), tag("table", *lines, class_="mask"))

    masks = [mask("Content stream", list(range(len(tokens))), sees_equal=True)]
    if exhibit["queries"]:
        order = sorted((row for row in range(len(tokens)) if targets[row]), key=ranks.__getitem__)
        masks.append(mask("Query stream, in the order of prediction", order, sees_equal=False))
    yield tag("h3", "Attention masks")
    yield tag(
        "p",
        "One training task. A row sees its filled columns, and a marked row makes a prediction.",
        class_="note",
    )
    yield tag("div", *masks, class_="masks")


def _fillings(exhibit: list[dict[str, Any]]) -> Iterator[Markup]:
    rows = (
        [
            tag("span", "…", item["before"], tag("mark", item["truth"]), item["after"], "…"),
            tag(
                "span",
                *(tag("div", guess, tag("small", f" {chance:.1%}")) for guess, chance in item["guesses"]),
            ),
        ]
        for item in exhibit
    )
    yield tag("h3", "Fillings")
    yield table(["Held-out text, with two tokens hidden", "The likeliest pairs"], rows, "fillings")
