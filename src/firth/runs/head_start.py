"""Tokenises a run's corpus in another process, while the run's own process imports PyTorch and Lightning.

The two meet in the cache: the run waits for the lock of the corpus, and then finds the corpus there. If the other
process fails, the run tokenises the corpus itself, and reports the error.
"""

import logging
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

from firth.config.instantiation import instantiate
from firth.core.workers import cores, in_background
from firth.corpus import Corpus
from firth.runs.launch.placement import Placement

_SOURCES = ("firth.corpus.TextFiles", "firth.corpus.StateOfTheUnion")
_PROGRESS_LOGS = ("firth.corpus.preparation", "firth.core.progress")


def head_start(config: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Return a context in which the corpus is tokenised, if it depends on no other model and on no user's code."""
    data, tokenizer = (config.get(name) for name in ("data", "tokenizer"))
    is_plain = (
        isinstance(data, Mapping)
        and isinstance(tokenizer, Mapping)
        and data.get("_target_") in _SOURCES
        and str(tokenizer.get("_target_")).startswith("firth.corpus.")
        and not (config.get("init_from") or config.get("ckpt_path") or Placement.current())
    )
    if is_plain and cores() > 1 and data and data.get("workers") != 1 and "torch" not in sys.modules:
        return in_background(partial(_tokenise, config))
    return nullcontext()


def _tokenise(config: Mapping[str, Any]) -> None:
    for handler in logging.getLogger("firth").handlers:  # the run itself gives any warning about the text
        handler.addFilter(lambda record: record.name in _PROGRESS_LOGS)
    with suppress(Exception):
        tokenizer = instantiate("tokenizer", config["tokenizer"], False)
        corpus = Corpus.described_by(config["data"], tokenizer, False)
        corpus.fast = config.get("fast") is not False
        _ = corpus.store
