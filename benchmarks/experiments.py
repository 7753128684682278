"""The table and the chart of an experiment, from the folder of its sweep.

A cell is the mean and the standard deviation over the seeds. In the chart, each seed is a dot.
"""

import argparse
import re
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.charts import new_figure, save
from benchmarks.common import print_header, print_row
from firth.runs import read_runs

Result = dict[str, float]
Row = tuple[str, list[Result]]


class Column(NamedTuple):
    title: str
    digits: int
    value: Callable[[Result], float]
    drawn: bool = True


def metric(title: str, name: str, digits: int = 3, scale: float = 1) -> Column:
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
    "conversion": [*GAPS, SECONDS._replace(drawn=False)],
}
MODELS = ["skipgram", "cbow", "causal"]
# What the overrides of a job are called in its row.
WORDS = {
    r"tokenizer\.max_words=\d+|loader\.batch_size=\d+|model\.(sequential|spans)=True|model\.lr=\S+": "",
    r"optimizer=adamw": "",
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


def label(overrides: str) -> str:
    for pattern, word in WORDS.items():
        overrides = re.sub(pattern, word, overrides)
    return ", ".join(overrides.split()).replace("_", " ")


def rows_of(sweep: Path) -> Iterator[Row]:
    """A probe's scores join those of its model. A masked model's gaps in turn get a row of their own."""
    groups = {group.name: [record.result for record in group.records] for group in read_runs(sweep)}
    for name, results in groups.items():
        if name.endswith(" probe"):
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
    for result in results:
        try:
            yield column.value(result)
        except KeyError:  # this model has no such score, or the job has not finished
            continue


def cell(column: Column, results: list[Result]) -> str:
    if not (own := list(values(column, results))):
        return ""
    parts = [statistics.fmean(own), *([statistics.stdev(own)] if own[1:] else [])]
    return " ± ".join(f"{part:.{column.digits}f}" for part in parts)


def summarise(experiment: str, sweep: Path, chart: Path) -> None:
    rows, columns = list(rows_of(sweep)), COLUMNS[experiment]
    if experiment == "approximations":  # each model's rows together, and within them each engine's
        rows.sort(key=lambda row: (MODELS.index(row[0].split(",")[0]), row[0].endswith("fused")))
    print_header("", *(column.title for column in columns))
    for name, results in rows:
        print_row(name, *(cell(column, results) for column in columns))

    drawn, models = [column for column in columns if column.drawn], [name.split(",")[0] for name, _ in rows]
    figure = new_figure(10, 1 + 0.26 * len(rows))
    for column, axes in zip(drawn, figure.subplots(1, len(drawn), sharey=True), strict=True):
        for place, (_, results) in enumerate(rows):
            own = list(values(column, results))
            colour = 0 if len(set(models)) == len(rows) else list(dict.fromkeys(models)).index(models[place])
            axes.plot(own, [place] * len(own), "o", color=f"C{colour}", alpha=0.6)
        axes.set(title=column.title, ylim=(len(rows) - 0.5, -0.5), xmargin=0.12)
        axes.set_yticks(range(len(rows)), [name for name, _ in rows])
        axes.grid(axis="y", color="#e4e4e4")
    save(figure, chart)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=COLUMNS)
    parser.add_argument("sweep", type=Path, help="its folder")
    parser.add_argument("--chart", type=Path, help="by default chart.svg in that folder")
    options = parser.parse_args()
    summarise(options.experiment, options.sweep, options.chart or options.sweep / "chart.svg")


if __name__ == "__main__":
    main()
