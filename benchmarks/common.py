"""What the benchmarks share: the corpus, a bare Trainer, and the way that figures are printed."""

import logging
import platform
import re
import statistics
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning import Trainer

from firth.corpus import StateOfTheUnion, TextFiles, WordTokenizer


def write_words(corpus: Path | None, path: Path) -> None:
    """The corpus as lower-case words between spaces, so that every system reads the same tokens."""
    tokenizer = WordTokenizer()
    with path.open("w", encoding="utf-8") as file:
        length = 0
        for passage in (TextFiles(corpus) if corpus else StateOfTheUnion()).passages():
            words = tokenizer.split(passage.text)
            if length and (passage.starts_document or length + len(words) > 10_000):  # gensim's limit
                file.write("\n")
                length = 0
            file.write(" " * bool(length) + " ".join(words))
            length += len(words)
        file.write("\n")


def bare_trainer(**settings: Any) -> Trainer:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"lightning\.")
    off = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    defaults: dict[str, Any] = dict.fromkeys(off, False)
    defaults |= {"accelerator": "cpu", "devices": 1, "limit_val_batches": 0}
    return Trainer(**defaults | settings)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.processor() or platform.machine()


def spread(ratios: Sequence[float]) -> str:
    """The median, with the range when there are several."""
    median = f"{statistics.median(ratios):.2f}x"
    return median if len(ratios) == 1 else f"{median} ({min(ratios):.2f} to {max(ratios):.2f})"


def print_header(*columns: str) -> None:
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
