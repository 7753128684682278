"""Print the table and draw the chart of an experiment that `firth train` has run.

Give the name of an experiment and the folder of its sweep, or either one alone. Some of Firth's experiments have
a layout of their own. Any other experiment, and a folder without a name, gets a generic layout, which has a row
for each set of overrides and a column for each of the main metrics.

A cell gives the mean and the standard deviation over the seeds. In the chart, each seed is a dot.
"""

import argparse
import re
import shlex
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.charts import new_figure, save
from benchmarks.common import print_header, print_row
from firth.config.trust import conf_folder
from firth.core.errors import FirthError
from firth.runs import read_runs
from firth.runs.sweep.folder import MARKER, Sweep, incomparable

Result = dict[str, float]
Row = tuple[str, list[Result]]


class Column(NamedTuple):
    """A column of the table. It also gets a panel in the chart, unless `drawn` is false."""

    title: str
    digits: int
    value: Callable[[Result], float]
    drawn: bool = True


def metric(title: str, name: str, digits: int = 3, scale: float = 1) -> Column:
    """Return the column of one key of result.json."""
    return Column(title, digits, lambda result: scale * result[name])


NLL, WS353 = metric("NLL", "val/nll"), metric("WS-353", "val/wordsim353/spearman")
SECONDS = metric("Seconds", "train_seconds", 1)
ANALOGIES = metric("Analogies %", "val/google/3cosadd", 1, 100)
MARGIN = Column("Under unigram", 2, lambda result: result["val/unigram_nll"] - result["val/nll"], drawn=False)
GAPS = [
    metric("All gaps", "val/gap_nll"),
    metric("One token", "val/short_gap_nll"),
    metric("Longer", "val/long_gap_nll"),
]
COLUMNS = {
    "approximations": [NLL, MARGIN, WS353, ANALOGIES._replace(drawn=False), SECONDS],
    "trees": [NLL, WS353, ANALOGIES, metric("Path length", "val/path_length", 2), SECONDS],
    "objectives": [*GAPS, MARGIN, metric("Probe %", "probe/test/accuracy", 1, 100)],
    "ablations": [*GAPS, MARGIN],
    "likelihoods": [
        metric("text_nll", "val/text_nll"),
        metric("any_order_nll", "val/any_order_nll"),
        metric("Gap NLL", "val/gap_nll"),
        metric("Minimal pairs %", "val/minimal_pairs/accuracy", 1, 100),
        metric("Steps", "steps", 0)._replace(drawn=False),
        metric("TFLOP", "flops", 2, 1e-12)._replace(drawn=False),
    ],
    "conversion": [*GAPS, SECONDS._replace(drawn=False)],
}
# The generic layout has a column for each of these metrics that some run has measured.
GENERIC_METRICS = [
    "val/nll",
    "val/text_nll",
    "val/any_order_nll",
    "val/gap_nll",
    "val/minimal_pairs/accuracy",
    "val/wordsim353/spearman",
    "val/google/3cosadd",
    *(
        f"{split}/{name}"
        for split in ("val", "test", "probe/val", "probe/test")
        for name in ("accuracy", "f1", "spearman")
    ),
    "test/nll",
    "train_seconds",
]
MODELS = ["skipgram", "cbow", "causal"]
# The layouts in COLUMNS shorten a job's overrides with these substitutions, to make the name of its row.
WORDS = {
    r"tokenizer\.max_words=\d+|loader\.batch_size=\d+|model\.(sequential|spans)=True|model\.lr=\S+": "",
    r"optimizer=adamw|backbone=rotary": "",
    r"approximation=negative_sampling approximation\.exclude=none": "sampling",
    r"approximation=negative_sampling approximation\.exclude=\w+": "sampling,_excluding",
    r"approximation=hierarchical_softmax approximation\.tree=huffman": "tree",
    r"permutation\.k=": "K=",
    r"permutation\.left_to_right=0": "uniform_order",
    r"permutation=uniform": "uniform_targets",
    r"model\.mem_len=": "memory_of_",
    r"loader\.bidirectional=True": "bidirectional_data",
    r"model\.context=ordered": "ordered_context",
    r"\b[a-z.]+=": "",
}


def short_label(overrides: str) -> str:
    """Return a short name for a job of one of Firth's own experiments."""
    for pattern, word in WORDS.items():
        overrides = re.sub(pattern, word, overrides)
    return ", ".join(overrides.split()).replace("_", " ")


def rows_of(sweep: Path, label: Callable[[str], str] = str) -> Iterator[Row]:
    """Yield a row for each group of runs that differ only in their seed, named by `label` from its overrides.

    A probe's metrics join those of its model, with the prefix `probe/`. A masked model that also predicted its
    gaps one token after another gets a second row for those metrics.
    """
    groups = {group.name: [record.result for record in group.records] for group in read_runs(sweep)}
    for name, results in groups.items():
        if name.endswith(" probe") and name.removesuffix(" probe") in groups:
            continue
        probes = groups.get(f"{name} probe", [{}] * len(results))
        yield (
            label(name),
            [r | {f"probe/{k}": v for k, v in p.items()} for r, p in zip(results, probes, strict=True)],
        )
        in_turn = [
            {k.replace("sequential_", ""): v for k, v in r.items() if "sequential_" in k} for r in results
        ]
        if any(in_turn):
            yield f"{label(name)}, in turn", in_turn


def values(column: Column, results: list[Result]) -> Iterator[float]:
    """Yield the column's value for each result that has one."""
    for result in results:
        try:
            yield column.value(result)
        except KeyError:  # this model has no such score, or the job has not finished
            continue


def cell(column: Column, results: list[Result]) -> str:
    """Format the mean of a column over the seeds, with the standard deviation if there are several."""
    if not (own := list(values(column, results))):
        return ""
    parts = [statistics.fmean(own), *([statistics.stdev(own)] if own[1:] else [])]
    return " ± ".join(f"{part:.{column.digits}f}" for part in parts)


def generic_columns(sweep: Path, rows: list[Row], metrics: Sequence[str]) -> list[Column]:
    """Return a column for each of `metrics`, or by default for the sweep's ranking metric and the usual ones."""
    measured = {name for _, results in rows for result in results for name in result}
    if missing := [name for name in metrics if name not in measured]:
        raise FirthError(f"No run measured {missing[0]}. The metrics are {', '.join(sorted(measured))}.")
    ranking = [Sweep(sweep).metric()] if (sweep / MARKER).exists() else []
    names = dict.fromkeys(metrics or [*ranking, *GENERIC_METRICS])
    return [metric(name, name, 1 if name.endswith("_seconds") else 3) for name in names if name in measured]


def caveats(sweep: Sweep, columns: list[Column]) -> list[str]:
    """Return the reasons why the generic columns may not be comparable between the sweep's jobs."""
    finished = [job.folder for job in sweep.jobs if job.after is None and job.result()]
    reasons = [incomparable(own.title, finished) for own in columns if not own.title.startswith("probe/")]
    return list(dict.fromkeys(filter(None, [sweep.caveat(), *reasons])))


def special_layout(experiment: str | None, sweep: Path) -> tuple[list[Row], list[Column]] | None:
    """Return the rows and columns of one of Firth's own experiments, or None if no layout suits these runs."""
    name = (experiment or "").removesuffix("_quick")
    if name not in COLUMNS:
        return None
    rows, columns = list(rows_of(sweep, short_label)), COLUMNS[name]
    if len(dict(rows)) < len(rows) or not any(cell(columns[0], results) for _, results in rows):
        return None  # the experiment has been edited to vary or to measure something else
    if name == "approximations" and all(row.split(",")[0] in MODELS for row, _ in rows):
        rows.sort(key=lambda row: (MODELS.index(row[0].split(",")[0]), row[0].endswith("fused")))
    return rows, columns


def draw(rows: list[Row], columns: list[Column], chart: Path, width: float) -> None:
    """Draw a panel for each column, with a dot for each seed. Rows of the same model share a colour."""
    models = [name.split(",")[0] for name, _ in rows]
    figure = new_figure(width, 1 + 0.26 * len(rows))
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for column, axes in zip(columns, panels, strict=True):
        for place, (_, results) in enumerate(rows):
            own = list(values(column, results))
            colour = 0 if len(set(models)) == len(rows) else list(dict.fromkeys(models)).index(models[place])
            axes.plot(own, [place] * len(own), "o", color=f"C{colour}", alpha=0.6)
        axes.set(title=column.title, ylim=(len(rows) - 0.5, -0.5), xmargin=0.12)
        axes.set_yticks(range(len(rows)), [name for name, _ in rows], parse_math=False)
        axes.grid(axis="y", color="#e4e4e4")
    save(figure, chart)


def summarise(experiment: str | None, sweep: Path, chart: Path, metrics: Sequence[str] = ()) -> None:
    """Print the table of a sweep or a run, and draw its chart.

    Args:
        experiment: The name of the experiment. Any name that is not in `COLUMNS` gets the generic layout.
        sweep: The folder of the sweep or the run.
        chart: The file to draw the chart in.
        metrics: The metrics to show. If there are any, the layout is the generic one.
    """
    rows, notes = list(rows_of(sweep)), list[str]()
    if not any(result for _, results in rows for result in results):
        raise FirthError(f"No run in {sweep} has finished. Run: firth resume {shlex.quote(str(sweep))}")
    if not metrics and (layout := special_layout(experiment, sweep)):
        (rows, columns), width = layout, 10.0
    else:
        columns = generic_columns(sweep, rows, metrics)
        width = 0.5 + 0.085 * max(len(name) for name, _ in rows) + 2.3 * len(columns)
        notes = caveats(Sweep(sweep), columns) if (sweep / MARKER).exists() else []
    print_header("", *(column.title for column in columns))
    for name, results in rows:
        print_row(name, *(cell(column, results) for column in columns))
    for note in notes:
        print(f"\n{note}")
    draw(rows, [column for column in columns if column.drawn], chart, width)


def experiment_names(config_dir: Path | None) -> list[str]:
    """Return the names that `experiment=` accepts, from conf/ and from the user's own config folder."""
    groups = [folder / "experiment" for folder in (conf_folder(), config_dir) if folder]
    paths = (path.relative_to(group) for group in groups for path in group.rglob("*.yaml"))
    return sorted({path.with_suffix("").as_posix() for path in paths})


def locate(first: str, second: Path | None, config_dir: Path | None) -> tuple[str | None, Path]:
    """Return the experiment and the folder that the positional arguments name."""
    if config_dir and not config_dir.is_dir():
        raise FirthError(f"The config directory {config_dir} does not exist.")
    names = experiment_names(config_dir)
    if second is None and Path(first).is_dir():
        return None, Path(first)
    if first not in names:
        what = "not an experiment" if second else "neither a folder nor an experiment"
        raise FirthError(
            f"{first} is {what}. The experiments are {', '.join(names)}. "
            "For one in another folder, add --config-dir, or give only the folder of its sweep."
        )
    folder = second or Path("runs", first)
    if not folder.is_dir():
        command = ["firth", "train", "-m", f"experiment={first}", f"run_dir={folder}"]
        if config_dir:
            command.append(f"--config-dir={config_dir}")
        raise FirthError(f"{folder} does not exist. Run: {shlex.join(command)}")
    return first, folder


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", help="the name of an experiment, or the folder of a sweep or a run")
    parser.add_argument(
        "sweep", type=Path, nargs="?", help="the experiment's folder; by default runs/EXPERIMENT"
    )
    parser.add_argument("--config-dir", type=Path, help="your own config folder, as for firth train")
    parser.add_argument("--metrics", nargs="+", default=[], help="the keys of result.json to show")
    parser.add_argument("--chart", type=Path, help="by default chart.svg in the folder of the sweep")
    options = parser.parse_intermixed_args(arguments)
    try:
        experiment, sweep = locate(options.experiment, options.sweep, options.config_dir)
        summarise(experiment, sweep, options.chart or sweep / "chart.svg", options.metrics)
    except FirthError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
