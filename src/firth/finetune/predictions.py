"""The results that fine-tuned models give. `cells` returns what the command line prints for one."""

from typing import Any, NamedTuple


class Prediction(NamedTuple):
    """The likeliest `label` of a text, its `probability`, and the `probabilities` of all the labels."""

    label: str
    probability: float
    probabilities: dict[str, float]

    def cells(self) -> list[str]:
        return [self.label, f"{self.probability:.3f}"]


class Labels(NamedTuple):
    labels: list[str]  # the labels with a probability over 0.5, the likeliest first
    probabilities: dict[str, float]

    def cells(self) -> list[str]:
        return self.labels


class Value(NamedTuple):
    value: float

    def cells(self) -> list[str]:
        return [f"{self.value:.6g}"]


class Tagged(NamedTuple):
    tokens: list[str]
    tags: list[str]
    probabilities: list[float]  # the probability of each predicted tag
    entities: list[dict[str, Any]]  # with BIO tags: each one's type, text, and start and end in tokens

    def cells(self) -> list[str]:
        return [" ".join(map("{}/{}".format, self.tokens, self.tags))]


class Span(NamedTuple):
    answer: str  # empty if the context has no answer
    probability: float
    start: int  # the offset in the context, in characters
    end: int

    def cells(self) -> list[str]:
        return [self.answer, f"{self.probability:.3f}"]
