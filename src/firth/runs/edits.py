"""Check that a resumed run keeps the settings that it began with, so that config.yaml stays accurate."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from firth.config.trust import Trust
from firth.core.errors import FirthError
from firth.runs.folder import RunFolder
from firth.storage import migrate

# A resume may change paths, logging, and the settings that fit the run to the hardware.
_OPEN_TO_CHANGE = re.compile(
    r"(hardware|launcher|logger)(\..*)?|fast|run_dir|init_from|checkpoint\.every_.*|.*(path|_dir)"
    r"|data\.(url|workers)|tokenizer\.name|approximation\.vectors|trainer\.(precision|enable_.*|strategy.*)"
    r"|model\.(micro_batch_size|activation_checkpointing|compile)"
)


def fixed_settings(config: Mapping[str, Any]) -> dict[str, str]:
    """Return the non-null settings that a resume must not change, as JSON under keys such as `model.dim`."""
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
    changes = []
    for key in began | now:
        old, new = began.get(key, "null"), now.get(key, "null")
        if old != new and json.loads(old) != json.loads(new):
            changes.append(f"{key} was {old} and is {new}")
    if changes:
        raise FirthError(
            f"{folder.config} has changed since the run began: {', '.join(changes)}. Undo that to resume. "
            f"To go on under other settings, start a new run with ckpt_path={folder.last_checkpoint}."
        )


def _flat(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
