"""`firth train`: the only place that knows Hydra. What leaves it is a plain dict."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import hydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import firth
from firth.core.errors import FirthError

_PATH_KEYS = ("run_dir", "data.path", "approximation.vectors", "model.similarity", "model.analogies")


def conf_folder() -> Path:
    """Inside the package when it came from a wheel, and beside `src` in a checkout."""
    package = Path(firth.__file__).parent
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


def train(arguments: list[str]) -> None:
    sweeping = bool({"-m", "--multirun"} & set(arguments))
    sys.argv = ["firth train", *(_quoted(argument, sweeping) for argument in arguments)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra would print errors itself, and exit with 1
    try:
        hydra.main(str(conf_folder()), "config", version_base="1.3")(_job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise FirthError(_explain(error)) from error


def _job(composed: DictConfig) -> None:
    config: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    config.pop("size", None)  # it only feeds other keys

    from firth.cli.summary import print_summary
    from firth.runs import run

    print_summary(run.train(config))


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


def _explain(error: Exception) -> str:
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
