"""A new data set: lines such as `12 plus 7 is 19`, made up as they are read."""

import random
from collections.abc import Iterator

from firth.corpus import Passage, Source


class Sums(Source):
    name = "sums"

    def __init__(self, lines: int = 20_000) -> None:
        self.lines = lines

    def passages(self, split: str = "train") -> Iterator[Passage]:
        generator = random.Random(0)  # the text must be the same each time
        for _ in range(self.lines):
            a, b = generator.randrange(20), generator.randrange(20)
            yield Passage(f"{a} plus {b} is {a + b}", starts_document=True)

    def fingerprint(self) -> str:
        return (
            f"sums 1 {self.lines}"  # the tokens are cached under this, so it must change when the text does
        )
