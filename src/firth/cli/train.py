"""`firth train`: the only place that knows Hydra. What leaves it is a plain dict."""

import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import firth
from firth.cli.resume import run_sweep
from firth.cli.summary import print_summary
from firth.core.errors import FirthError
from firth.runs.sweep import Sweep

_PATH_KEYS = (
    "run_dir",
    "data.path",
    "tokenizer.name",
    "approximation.vectors",
    "model.similarity",
    "model.analogies",
)


def conf_folder() -> Path:
    """Inside the package when it came from a wheel, and beside `src` in a checkout."""
    package = Path(firth.__file__).parent
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


def train(arguments: list[str]) -> None:
    """Hydra only composes the configs. They run once it has returned, and it can add nothing to their errors."""
    flags = [argument for argument in arguments if argument in ("-m", "--multirun")]
    sys.argv = [
        "firth train",
        *flags,
        *(_quoted(item, bool(flags)) for item in arguments if item not in flags),
    ]
    jobs: list[tuple[dict[str, Any], list[str]]] = []
    sweep_dirs: set[str] = set()

    def collect(composed: DictConfig) -> None:
        state = HydraConfig.get()
        if state.mode == RunMode.MULTIRUN:
            sweep_dirs.add(state.sweep.dir)
            for plugin in (state.launcher, state.sweeper):
                if not plugin["_target_"].startswith("hydra._internal"):
                    raise _Refusal(f"Firth runs its sweeps itself, and cannot use {plugin['_target_']}.")
        try:
            config: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
        except OmegaConfBaseException as error:
            raise _Refusal(_explain(error)) from error
        if any(override.lstrip("+").startswith("size.") for override in state.overrides.task):
            raise _Refusal(
                "size has no settings of its own. Set model.KEY, loader.KEY or tokenizer.vocab_size."
            )
        config.pop("size", None)  # it only feeds other keys
        if not sweep_dirs and state.run.dir != ".":
            config["run_dir"] = config["run_dir"] or state.run.dir
        jobs.append((config, list(state.overrides.task)))

    with tempfile.TemporaryDirectory() as scratch:
        # Without the first, Hydra would print errors itself, and exit with 1.
        os.environ.update(HYDRA_FULL_ERROR="1", FIRTH_HYDRA_SCRATCH=scratch)
        try:
            hydra.main(str(conf_folder()), "config", version_base="1.3")(collect)()
        except (HydraException, OmegaConfBaseException, _Refusal) as error:
            raise FirthError(_explain(error)) from error
    if not jobs:  # as with --help
        return
    from firth.runs import run

    configs = [config for config, _ in jobs]
    rank_by, *_ = [config.pop("rank_by", None) for config in configs]  # a setting of the sweep, not of a run
    if sweep_dirs:
        run.check_any(configs)
        chosen = next(map(Path, sweep_dirs - {scratch}), None)
        run_sweep(Sweep.plan(jobs, chosen, rank_by), trust_code=True)
    elif rank_by:
        raise FirthError("rank_by applies to a sweep. Add -m, or leave it out.")
    else:
        print_summary(run.train(configs[0]))


class _Refusal(BaseException):
    """Hydra would catch an `Exception` in a job, and print a line of its own about it."""


def _quoted(argument: str, sweeping: bool) -> str:
    """A path means itself. Hydra's grammar would refuse `café.txt`, and read `007` as a number."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-") or value in ("", "null") or value[0] in "'\"" or "${" in value:
        return argument

    def quote(text: str) -> str:
        return QuotedString(text, Quote.single).with_quotes()

    if key.lstrip("+") not in _PATH_KEYS:
        return argument if value.isascii() else f"{key}={quote(value)}"
    if os.path.lexists(value):
        return f"{key}={quote(value)}"
    if listed := re.fullmatch(r"\[([^'\"\[\]]+)\]", value):
        return f"{key}=[{','.join(quote(item.strip()) for item in listed[1].split(','))}]"
    if value[0] == "[":
        return argument
    return f"{key}={','.join(map(quote, value.split(',') if sweeping else [value]))}"


def _explain(error: BaseException) -> str:
    message = str(error).strip() or str(error.__cause__)
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        return f"{group}={option} is not an option. Choose from: {', '.join(error.options)}."
    if unknown := re.match(r"Could not override '([^']+)'", message):
        return (
            f"{unknown[1]} is not a setting of the model, data and other options chosen. "
            "Add --help to the same options to list theirs."
        )
    return " ".join(re.split(r"\n\s*(?:full_key|See http|Config search path)", message)[0].split())
