"""The input and the output of the commands that give one result for each row of a file or line of a pipe."""

import io
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from firth.core.errors import FirthError
from firth.core.progress import with_progress

ROWS_AT_ONCE = 1024
_CHARACTERS_AT_ONCE = 1 << 20

Row = tuple[Any, Any]  # what the model reads, and the whole record


class Rows(NamedTuple):
    read: Callable[[], Iterable[Row]]  # reads a file from its start
    files: Any = None  # the `Files` that it reads


def check_files(options: Namespace, suffixes: Iterable[str] | None) -> None:
    """Refuse a FILE that is a sentence, and an --out that exists or lacks one of the suffixes."""
    file, out = options.file, options.out
    if file and " " in file and "*" not in file and "/" not in file and not Path(file).exists():
        raise FirthError(f"There is no file {file[:60]!r}. Give texts on standard input, one on each line.")
    if out and suffixes is not None and out.suffix.lower() not in suffixes:
        raise FirthError(f"The name of --out chooses its format. End it in one of {', '.join(suffixes)}.")
    if out and out.exists() and not options.overwrite:
        raise FirthError(f"{out} exists. Choose another name, or add --overwrite.")


def lines() -> Iterator[str]:
    """Yield the lines of standard input. Blank lines are kept, so that the output lines up."""
    if sys.stdin.isatty():
        print("Type a text on each line. Ctrl-D ends.", file=sys.stderr)
    return (line.rstrip("\n") for line in io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "surrogateescape"))


def text_rows(options: Namespace, trim: Callable[[str], str]) -> Rows:
    """Return a reader of the texts in FILE, which is a table or has a text on each line, or on standard input."""
    if not options.file:
        return Rows(lambda: ((trim(line), {"text": line}) for line in lines()))
    from firth.corpus.sources import Files
    from firth.io.tables import TEXT_NAMES, Column

    files = Files(options.file, options.encoding)

    def read() -> Iterator[Row]:
        for table in files.contents("train", [Column("data.column", options.column, TEXT_NAMES)]):
            table.whole = True
            if table.format == "text":
                own = (line.removesuffix("\n") for line in table.text.read(by_line=True))
                yield from ((trim(line), {"text": line}) for line in own)
                continue
            for _, (cell, record) in table.rows("rows", quoting_of(options)):
                yield trim(" ".join(cell) if isinstance(cell, list) else cell or ""), record

    return Rows(read, files)


def quoting_of(options: Namespace) -> bool | None:
    return None if options.quoting is None else options.quoting == "true"


def batches(options: Namespace, rows: Iterable[Row], size: int = ROWS_AT_ONCE) -> Iterator[list[Row]]:
    """Yield batches of bounded length and memory, or single rows if someone is typing them."""
    size = 1 if not options.file and sys.stdin.isatty() else size
    batch, characters = [], 0
    for row in rows:
        batch.append(row)
        characters += len(row[0]) if isinstance(row[0], str) else sum(len(text) for text in row[0])
        if len(batch) == size or characters >= _CHARACTERS_AT_ONCE:
            yield batch
            sys.stdout.flush()
            batch, characters = [], 0
    if batch:
        yield batch


def write_table(
    options: Namespace,
    source: Rows,
    columns: Mapping[str, Any],
    compute: Callable[[list[Any]], Iterable[Sequence[Any]]],
    size: int = ROWS_AT_ONCE,
) -> None:
    """Write each record to --out, with the values that `compute` gives for it. `columns` has an example of each.

    A file is read twice. The first pass finds its columns and its faults before the model does any work.
    """
    from firth.io.writing import TableWriter

    writer, total, rows = TableWriter(options.out, columns), 0, iter(source.read())
    if options.file:
        for batch in batches(options, rows):
            writer.survey([record for _, record in batch])
            total += len(batch)
        if not total:
            writer.survey([dict.fromkeys(source.files.header)])
        rows = with_progress(source.read(), total, "rows")
    else:
        writer.survey([{"text": ""}])
    written = 0
    with writer.opened() as write:
        for batch in batches(options, rows, size):
            write([record for _, record in batch], list(compute([texts for texts, _ in batch])))
            written += len(batch)
    print(f"Wrote {written:,} rows to {options.out}", file=sys.stderr)
