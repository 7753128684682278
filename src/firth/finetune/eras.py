"""A labelled task that needs no download: in which half-century was this sentence of an address written?"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from firth.core import checks
from firth.corpus import StateOfTheUnion
from firth.finetune.data import Labelled
from firth.finetune.examples import Example
from firth.io.cache import short_hash

_ERAS = {1850: "1790-1849", 1900: "1850-1899", 1950: "1900-1949", 2000: "1950-1999", 3000: "2000-"}
_SPLITS = {3: "val", 6: "test", 9: "test"}  # by the last digit of the year
_SHARES = {"train": 1, "val": 1 / 6, "test": 1 / 2}
_SENTENCE_END = re.compile(r"(?<=[a-z]{3}[.?!]) (?=[A-Z])|\n")


class Eras(Labelled):
    """Sentences of the State of the Union addresses, each labelled with its half-century.

    Each sentence has 10 to 40 words and no digits. No address contributes to more than one split.

    Args:
        sentences: The training sentences for each era. Validation has a sixth as many, and the test half as many.
    """

    def __init__(self, sentences: int = 1200) -> None:
        super().__init__(StateOfTheUnion().files)
        self.sentences = checks.integer("data.sentences", sentences, low=6, high=1500)
        self.name = "the eras of the State of the Union addresses"

    @property
    def splits(self) -> list[str]:
        return list(_SHARES)

    def fingerprint(self) -> str:
        return short_hash(super().fingerprint(), self.sentences)

    def read(
        self,
        split: str,
        labels: Sequence[str] | None = None,
        labelled: bool = True,
        quoting: bool | None = True,
    ) -> Iterator[Example]:
        found: dict[str, set[str]] = defaultdict(set)
        for file in self.files:
            year = int(file.name[:4])
            if _SPLITS.get(year % 10, "train") == split:
                era = next(name for end, name in _ERAS.items() if year < end)
                sentences = map(str.strip, _SENTENCE_END.split(file.read_text("utf-8")))
                found[era] |= {s for s in sentences if 10 <= len(s.split()) <= 40 and not re.search(r"\d", s)}
        for era, distinct in found.items():
            for sentence in sorted(distinct, key=short_hash)[: round(self.sentences * _SHARES[split])]:
                yield Example((sentence,), era)
