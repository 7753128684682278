"""Functions that hold out validation or test examples. The choice depends on the texts, and not on the seed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

from firth.finetune.examples import Example
from firth.io.cache import short_hash

KeptAndHeld = tuple[list[Example], list[Example]]


def hold_out_by_label(rows: list[Example], fraction: float, split: str) -> KeptAndHeld:
    """Hold out the same share of each label. Each label keeps a training example, and duplicates stay together."""
    room = {label: min(round(n * fraction), n - 1) for label, n in Counter(row.label for row in rows).items()}
    held = set()
    for row, copies in sorted(Counter(rows).items(), key=lambda item: short_hash(split, item[0].texts)):
        if room[row.label] >= copies:
            room[row.label] -= copies
            held.add(row)
    return [row for row in rows if row not in held], [row for row in rows if row in held]


def hold_out_groups(
    rows: list[Example],
    groups: Sequence[Hashable],
    fraction: float,
    split: str,
    label_counts: Callable[[Sequence[Example]], Counter[str]],
) -> KeptAndHeld:
    """Hold out whole groups of rows. Each label keeps a training example."""
    members = defaultdict(list)
    for row, group in zip(rows, groups, strict=True):
        members[group].append(row)
    room, left, held = min(round(len(rows) * fraction), len(rows) - 1), label_counts(rows), set()
    for group in sorted(members, key=lambda group: short_hash(split, group)):
        counts = label_counts(members[group])
        if len(members[group]) <= room and all(left[label] > count for label, count in counts.items()):
            room -= len(members[group])
            left.subtract(counts)
            held.add(group)
    sides = [(row, group in held) for row, group in zip(rows, groups, strict=True)]
    return [row for row, out in sides if not out], [row for row, out in sides if out]
