"""Print a table and draw a chart of the latest results that the other benchmarks have recorded."""

import statistics
from pathlib import Path
from typing import Any

from benchmarks.charts import new_figure, save
from benchmarks.common import RESULTS, parser_for, print_header, print_row, spread
from firth.io.formats import read_json


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    """Draw the median and the range of each row that compares Firth with other software."""
    rows = [row for row in rows if row["peer"] in ("gensim", "fastText", "Hugging Face")]
    axes = (figure := new_figure(8.5, 1.1 + 0.29 * len(rows))).subplots()
    for place, row in enumerate(rows):
        median, most = statistics.median(row["ratios"]), max(row["ratios"])
        colour = {"gensim": "#2a6fb0", "fastText": "#5b9f6b", "Hugging Face": "#d98a2b"}[row["peer"]]
        axes.barh(place, median, 0.7, color=colour, label=f"against {row['peer']}")
        axes.hlines(place, min(row["ratios"]), most, "#222", linewidth=1, label="range")
        axes.annotate(f"{median:.1f}x", (most, place), (6, -3), textcoords="offset points")
    axes.set_yticks(range(len(rows)), [row["work"] for row in rows])
    axes.set(xlabel="Times as fast", ylim=(len(rows) - 0.4, -0.6), xmargin=0.1)
    handles = dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=len(handles), frameon=False)
    save(figure, path)


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, corpus=False)
    parser.add_argument("--chart", type=Path, default=RESULTS.with_suffix(".svg"))
    options = parser.parse_args(arguments)
    if not RESULTS.exists():
        parser.error(f"{RESULTS} does not exist. Run make bench, or one of the benchmarks.")
    rows = list(read_json(RESULTS).values())
    print_header("Work", "Against", "Measured", "Target", "Of the machine's limit")
    for row in rows:
        missed = ", missed" if statistics.median(row["ratios"]) < (row["target"] or 0) else ""
        target = f"{row['target']:g}x{missed}" if row["target"] else ""
        print_row(
            row["work"],
            row["peer"],
            spread(row["ratios"]),
            target,
            f"{row['limit']:.0%}" if row["limit"] else "",
        )
    draw(rows, options.chart)


if __name__ == "__main__":
    main()
