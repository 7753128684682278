"""Adapts overrides to Hydra's grammar, and rewords Hydra's error messages."""

import os
import re
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException

from firth.config.hints import hint
from firth.core.extras import how_to_install

_PATH_KEY = re.compile(
    r"run_dir|init_from|ckpt_path|data\.(path|val_path|test_path|url)|tokenizer\.name"
    r"|approximation\.vectors|model\.(similarity|analogies)"
)
# These sections hold the arguments of any class, so a key need not be in conf/ already.
_OPEN_KEY = re.compile(
    r"\+{0,2}((?:trainer|callbacks|optimizer|scheduler)\.[^=]+=.*|logger\.(?:\w+\.[^=]+|_target_)=.*)", re.S
)


def key_of(override: str) -> str:
    """Return the key of an override, without its prefix."""
    return override.partition("=")[0].lstrip("+~")


def added_or_set(argument: str) -> str:
    """Prefix an override with Hydra's `++` (add or set) if its section accepts any key."""
    return f"++{found[1]}" if (found := _OPEN_KEY.fullmatch(argument)) else argument


def as_typed(override: str) -> str:
    """Remove the prefix that `added_or_set` adds."""
    return found[1] if (found := _OPEN_KEY.fullmatch(override)) else override


def first_choice(argument: str) -> str | None:
    """Return the override for the first job if the argument is a sweep, and otherwise None."""
    try:
        (override,) = OverridesParser.create().parse_overrides([argument])
        if override.is_sweep_override():
            return f"{override.get_key_element()}={next(iter(override.sweep_string_iterator()))}"
    except (HydraException, StopIteration):  # a flag, a glob, or a mistake that Hydra will explain
        pass
    return None


def quoted(argument: str, sweeping: bool) -> str:
    """Quote paths and non-ASCII values. Hydra's grammar would refuse `café.txt`, and read `007` as a number."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-") or value in ("", "null") or value[0] in "'\"" or "${" in value:
        return argument

    def quote(text: str) -> str:
        return QuotedString(text, Quote.single).with_quotes()

    if not _PATH_KEY.fullmatch(key.lstrip("+")):
        return argument if value.isascii() else f"{key}={quote(value)}"
    if os.path.lexists(value):
        return f"{key}={quote(value)}"
    if listed := re.fullmatch(r"\[([^'\"\[\]]+)\]", value):
        return f"{key}=[{','.join(quote(item.strip()) for item in listed[1].split(','))}]"
    if value[0] == "[":
        return argument
    return f"{key}={','.join(map(quote, value.split(',') if sweeping else [value]))}"


def explain(error: BaseException, conf: Path) -> str:
    message = str(error).strip() or str(error.__cause__)
    if isinstance(error, MissingConfigException) and "submitit" in str(error.missing_cfg_file):
        return f"hardware=slurm needs Hydra's submitit launcher. {how_to_install('slurm')}"
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        return f"{group}={option} is not an option. Choose from: {', '.join(error.options)}."
    if unknown := re.match(r"Could not override '([^']+)'", message):
        return f"{unknown[1]} is not a setting of the options chosen. {hint(unknown[1], conf)}"
    if isinstance(error, OverrideParseException) and "=" not in error.override:
        is_file = os.path.lexists(error.override)
        advice = "To train on a file: data=text data.path=FILE" if is_file else "See --help"
        return f"{error.override!r} is not of the form KEY=VALUE. {advice}."
    return " ".join(re.split(r"\n\s*(?:full_key|See http|Config search path)", message)[0].split())
