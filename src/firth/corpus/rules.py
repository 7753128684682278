"""The version of the rules by which files become tokens and labels.

A run and a model record theirs, and keep to it, so that a correction never changes the tokens of a stopped run.

1. Prose with a header-like first line may be taken for a table. A cell is always text. A repeated header is a row.
   Each spelling of a label is a class. An invisible character splits a word.
2. None of those.
"""

from collections.abc import Mapping
from typing import Any

from firth.core.errors import FirthError

RULES = 2


def recorded_rules(record: Mapping[str, Any], key: str = "text_rules") -> int:
    if (rules := record.get(key, 1)) not in range(1, RULES + 1):
        raise FirthError(f"This Firth does not know version {rules} of the rules for text. Upgrade it.")
    return rules
