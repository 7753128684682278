"""What a model takes from the one that `init_from` names. Each family of models has a subclass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from firth.core.errors import FirthError
from firth.corpus import Tokenizer
from firth.storage.stored import StoredModel

Model = TypeVar("Model")


class WarmStart(ABC, Generic[Model]):
    """A run calls these methods in the order in which they are listed. `source` is what `firth.load` returns."""

    accepts: tuple[str, ...] = ("WordVectors", "LanguageModel")  # the classes that a source may have

    def fill_config(self, config: dict[str, Any], load: Callable[[], Any]) -> dict[str, Any]:
        """Return the config with its null values filled in from the source. No other value changes."""
        return config

    def tokenizer(self, source: Any, configured: Tokenizer) -> Tokenizer:
        """Return the tokenizer for the corpus."""
        return configured

    def design(self, model: Model, source: Any, data: Any) -> None:
        """Give the model whatever else it needs in order to be built."""

    @abstractmethod
    def copy_weights(self, model: Model, source: Any, data: Any) -> None:
        """Give the built model the source's weights."""

    @abstractmethod
    def restore(self, model: Model, checkpoint: StoredModel, data: Any) -> None:
        """On a resume, do the work of `tokenizer` and `design` from the run's own checkpoint."""


def filled(node: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a section of a config, with these values for the keys that are null in it."""
    return {key: values.get(key) if value is None else value for key, value in node.items()}


def inherited(node: Mapping[str, Any] | None, trained: Mapping[str, Any]) -> dict[str, Any]:
    """Return the description of a trained object with a node's stated values, unless that names another class."""
    if (node := node or {}).get("_target_") not in (None, trained["_target_"]):
        return dict(node)
    stated = {key: value for key, value in node.items() if value is not None}
    return {**(node if "_target_" in stated else {}), **trained, **stated}


def with_shape(settings: Mapping[str, Any], shape: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a model with the source's shape, and refuse any other that they state."""
    for key, value in shape.items():
        if settings.get(key) not in (None, value):
            raise FirthError(
                f"The model in init_from has model.{key}={value}, and not {settings[key]}. Leave it out, or null."
            )
    return {**settings, **shape}


def check_known(unknown: int, total: int) -> None:
    """Refuse training data in which most tokens are unknown to the model in `init_from`."""
    if 2 * unknown > total:
        raise FirthError(
            f"{unknown / total:.0%} of the tokens of the training data are unknown to the model in init_from. "
            "Start from a model that was trained on this language and kind of text."
        )
