"""Time the preparation of a corpus against gensim's vocabulary scan, and again on ten copies of the corpus.

Each measurement runs in a new process. Its time excludes starting Python and importing Firth or gensim, but it
includes loading Numba. Private memory is the peak of RssAnon, which omits mapped files and which only Linux
reports. A whole run is `firth train` with an empty cache, by default for 20 steps of up to a million words each.
"""

import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import parser_for, print_header, print_row, processor, record, words_of

TIMED = "import sys, time; {}; started = time.perf_counter(); {}; print(time.perf_counter() - started)"
FIRTH = TIMED.format("from firth.corpus import *", "Corpus(TextFiles(sys.argv[1]), WordTokenizer()).store")
GENSIM = TIMED.format("from gensim.models import Word2Vec", "Word2Vec().scan_vocab(corpus_file=sys.argv[1])")


def measure(*arguments: object) -> tuple[str, float]:
    """Run Python in a new process, and return its output and its peak private memory in MB."""
    with tempfile.TemporaryFile("w+") as output:
        process, peak = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output), 0
        status = Path(f"/proc/{process.pid}/status")
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", status.read_text()) if status.exists() else None
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.05)
        if process.returncode:
            sys.exit(process.returncode)
        output.seek(0)
        return output.read(), peak / 1024


def main(arguments: list[str] | None = None) -> None:
    options = parser_for(__doc__, repeats=3, copies=10, steps=20).parse_args(arguments)
    with words_of(options.corpus) as words:
        folder, cache = words.parent, words.with_name("cache")
        measure("-c", FIRTH, words)  # this keeps Numba's compilation out of the times
        rounds = []
        for _ in range(options.repeats):
            shutil.rmtree(cache)
            rounds.append([float(measure("-c", code, words)[0]) for code in (FIRTH, FIRTH, GENSIM)])
        first, second, scan = map(statistics.median, zip(*rounds, strict=True))
        speed_up = record("Preparing a corpus", "gensim", 1, [own[2] / own[0] for own in rounds])
        print(f"{processor()}.\n")
        print_header("Preparing, s", "Again, s", "gensim's scan, s", "Speed-up")
        print_row(f"{first:.1f}", f"{second:.2f}", f"{scan:.1f}", speed_up)

        print()
        print_header(
            f"{options.copies} copies",
            "Preparing, s",
            "Against one copy",
            "Private MB",
            "Private MB of a whole run",
        )
        text = words.read_bytes()
        for name, copy in (("In lines", text), ("As one line", text.replace(b"\n", b" "))):
            shutil.rmtree(cache)
            with (large := Path(folder, "large.txt")).open("wb") as file:
                file.writelines([copy] * options.copies)
            seconds, preparing = measure("-c", FIRTH, large)
            settings = ["data=text", f"data.path={large}", f"run_dir={folder}/{name}"]
            settings.append(f"trainer.max_steps={options.steps}")
            shutil.rmtree(cache)
            _, training = measure("-m", "firth", "train", *settings)
            print_row(
                name,
                f"{float(seconds):.0f}",
                f"{float(seconds) / first:.1f}x",
                f"{preparing:.0f}",
                f"{training:.0f}",
            )


if __name__ == "__main__":
    main()
