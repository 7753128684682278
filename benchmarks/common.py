"""Helpers that the benchmarks share, for options, corpora, timing, tables and the record of results."""

import argparse
import compileall
import logging
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule, LightningModule, Trainer

import firth
from firth import WordVectors
from firth.corpus import Corpus, StateOfTheUnion, TextFiles, WhitespaceTokenizer, WordTokenizer
from firth.io.formats import read_json, write_json
from firth.training.callbacks import Throughput
from firth.word2vec import Word2Vec

RESULTS = Path("runs/benchmarks.json")
CPU_MATRIX_SIZE, GPU_MATRIX_SIZE = 2048, 8192  # `machine_flops` multiplies square matrices of these sizes
# A process inherits the peak memory of its parent, so each command is started from this small script.
_MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def parser_for(description: str | None, corpus: bool = True, **counts: int) -> argparse.ArgumentParser:
    """Return a parser with an integer option for each keyword, and with `--corpus` unless `corpus` is false."""
    parser = argparse.ArgumentParser(description=description)
    if corpus:
        parser.add_argument("--corpus", type=Path, help="a text file or folder; by default sotu")
    for name, default in counts.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=int, default=default, help=f"by default {default}"
        )
    return parser


@contextmanager
def words_of(corpus: Path | None) -> Iterator[Path]:
    """Yield a file that holds the corpus as lower-case words, so that every system reads the same tokens.

    The file is in a temporary folder. `FIRTH_CACHE` is set to an empty folder named `cache` beside it.
    """
    tokenizer = WordTokenizer()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FIRTH_CACHE"] = str(Path(folder, "cache"))
        with (path := Path(folder, "words.txt")).open("w", encoding="utf-8") as file:
            length = 0
            for passage in (TextFiles(corpus) if corpus else StateOfTheUnion()).passages():
                words = tokenizer.split(passage.text)
                # gensim reads at most 10,000 words of a line.
                if length and (passage.starts_document or length + len(words) > 10_000):
                    file.write("\n")
                    length = 0
                file.write(" " * bool(length) + " ".join(words))
                length += len(words)
            file.write("\n")
        yield path


def corpus_of(words: Path, max_words: int | None = None) -> Corpus:
    """Return the corpus of a file from `words_of`, with no text held out."""
    return Corpus(TextFiles(words), WhitespaceTokenizer(max_words=max_words), val_fraction=0)


def vectors_of(model: Word2Vec) -> WordVectors:
    """Return a copy of a trained model's word vectors."""
    return WordVectors(model.words, model.embedding.vectors().cpu().numpy().copy())


def python(*arguments: object) -> None:
    """Run Python in a new process. If it fails, exit with its error output."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def measured(*command: object) -> tuple[bytes, float]:
    """Run a command, and return its output and its peak memory in MB."""
    done = subprocess.run([sys.executable, "-c", _MEASURED, *map(str, command)], capture_output=True)
    if done.returncode:
        sys.exit(os.fsdecode(done.stderr))
    return done.stderr, int(done.stdout) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def compile_firth() -> None:
    """Write Firth's bytecode, as pip does for an installed package, so that no timed process compiles it."""
    compileall.compile_dir(Path(firth.__file__).parent, quiet=1)


def bare_trainer(**settings: Any) -> Trainer:
    """Return a Trainer that does no logging, checkpointing or validation."""
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"lightning\.")
    off = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    defaults: dict[str, Any] = dict.fromkeys(off, False)
    defaults |= {"accelerator": "cpu", "devices": 1, "limit_val_batches": 0}
    return Trainer(**defaults | settings)


def fit(model: LightningModule, data: LightningDataModule, **settings: Any) -> Throughput:
    """Train a model with a `bare_trainer`, and return the tokens and seconds of its training steps."""
    trainer = bare_trainer(**settings)
    trainer.fit(model, data)
    return Throughput.of(trainer)


def seconds(work: Callable[[], object], device: str = "cpu") -> float:
    """Return the time that a call takes, including any work that it queues on the device."""
    started = time.perf_counter()
    work()
    if device != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - started


def peak_mb_of(work: Callable[[], object]) -> float:
    """Return the peak memory, in MB, of the tensors that a call allocates."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    assert profile.kineto_results is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events)) / 1e6


def machine_flops(device: str = "cpu") -> float:
    """Measure the FLOP/s of a large float32 matrix product, which serves as the machine's limit."""
    size = CPU_MATRIX_SIZE if device == "cpu" else GPU_MATRIX_SIZE
    a, b, product = torch.randn(3, size, size, device=device)
    times = [seconds(lambda: torch.mm(a, b, out=product), device) for _ in range(4)]
    return 2 * size**3 / statistics.median(times[1:])


def processor(device: str = "cpu") -> str:
    """Return the name of the CPU, after that of the GPU if the device is CUDA."""
    if device == "cuda":
        return f"{torch.cuda.get_device_name()} and {processor()}"
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.processor() or platform.machine()


def spread(ratios: Sequence[float]) -> str:
    """Format the median of some ratios, with their range if there are several."""
    median = f"{statistics.median(ratios):.2f}x"
    return median if len(ratios) == 1 else f"{median} ({min(ratios):.2f} to {max(ratios):.2f})"


def record(
    work: str, peer: str, target: float | None, ratios: Sequence[float], limit: float | None = None
) -> str:
    """Add a row to the results that `benchmarks.summary` reads, and return the `spread` of its ratios.

    Each ratio is Firth's speed divided by the peer's, and `target` is the ratio that Firth aims for. `limit` is
    the share of the machine's limit that Firth reached.
    """
    rows = read_json(RESULTS) if RESULTS.exists() else {}
    rows[f"{work} / {peer}"] = {
        "work": work,
        "peer": peer,
        "target": target,
        "ratios": list(ratios),
        "limit": limit,
    }
    RESULTS.parent.mkdir(parents=True, exist_ok=True)
    write_json(RESULTS, rows)
    return spread(ratios)


def print_header(*columns: str) -> None:
    """Print the header of a Markdown table."""
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: str) -> None:
    """Print one row of a Markdown table."""
    print("| " + " | ".join(cells) + " |", flush=True)
