"""A run that has trained must go on under the settings that it began with, or config.yaml would misdescribe it."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from firth.config.trust import Trust
from firth.core.errors import FirthError
from firth.runs.folder import RunFolder
from firth.storage import migrate

# Where things are, where the run is watched, and how it fits the hardware.
_OPEN_TO_CHANGE = re.compile(
    r"(hardware|launcher|logger)(\..*)?|fast|run_dir|init_from|checkpoint\.every_.*|.*(path|_dir)"
    r"|data\.url|tokenizer\.name|approximation\.vectors|trainer\.(precision|enable_.*|strategy.*)"
    r"|model\.(micro_batch_size|activation_checkpointing|compile)"
)


def fixed_settings(config: Mapping[str, Any]) -> dict[str, str]:
    """Each value as JSON, by keys such as `model.dim`. A setting that is null counts as absent."""
    return {
        key: json.dumps(value, ensure_ascii=False, default=str)
        for key, value in _flat(config)
        if value is not None and not _OPEN_TO_CHANGE.fullmatch(key)
    }


def up_to_date(
    folder: RunFolder, trust_code: Trust, hardware: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a stored run's config and marker in the current format, with any new values for `hardware`."""
    marker = folder.read_marker()  # first, because rank 0 writes a migrated config before its marker
    config = folder.read_config(hardware)
    added = migrate.run_settings(config, marker, trust_code)
    marker = migrate.run_marker(config, marker)
    if "settings" in marker:
        marker["settings"] = marker["settings"] | fixed_settings(added)
    return migrate.with_settings(config, added), marker


def refuse_edits(
    folder: RunFolder, config: Mapping[str, Any], marker: Mapping[str, Any], checkpoint: Mapping[str, Any]
) -> None:
    """Refuse a config that differs from the one that its run began with."""
    now = fixed_settings(config)
    began = marker.get("settings") or fixed_settings(migrate.first_config(config, checkpoint))
    if edited := [key for key in began | now if not _same(began.get(key, "null"), now.get(key, "null"))]:
        changes = ", ".join(
            f"{key} was {began.get(key, 'null')} and is {now.get(key, 'null')}" for key in edited
        )
        raise FirthError(
            f"{folder.config} has changed since the run began: {changes}. Undo that to resume. To go on under "
            f"other settings, start a new run with ckpt_path={folder.last_checkpoint}."
        )


def _same(first: str, second: str) -> bool:
    return first == second or json.loads(first) == json.loads(second)


def _flat(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
