"""What a model takes from the one that `init_from` or `ckpt_path` names. Each family of models has a subclass."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from firth.core.errors import FirthError
from firth.corpus.tokenizer import Tokenizer
from firth.storage.stored import StoredModel


class Inheritance:
    """The steps come in the order in which a run takes them. `source` is what `firth.load` returns."""

    accepts: tuple[str, ...] = ("WordVectors", "LanguageModel")
    """The classes that a source may have."""

    def config(
        self, config: dict[str, Any], load: Callable[[], Any], chosen: Collection[str]
    ) -> dict[str, Any]:
        """A new run's config, with the source's settings as its defaults. The user set the `chosen` keys."""
        return config

    def earlier_defaults(
        self, config: dict[str, Any], version: int, chosen: Collection[str]
    ) -> dict[str, Any]:
        """For a run that goes on from a checkpoint: its config, under that `version` of the defaults."""
        return config

    def tokenizer(self, source: Any, configured: Tokenizer) -> Tokenizer:
        """A new tokenizer for the corpus."""
        return configured

    def design(self, model: Any, source: Any, data: Any) -> None:
        """Give the model whatever else it needs in order to be built."""

    def restore(self, model: Any, checkpoint: StoredModel, data: Any) -> None:
        """On a resume, do what `tokenizer` and `design` did, from the run's own checkpoint."""

    def weights(self, model: Any, source: Any) -> None:
        """Give the built model the source's weights."""
        raise FirthError(f"{type(model).__name__} cannot start from another model. Leave init_from out.")


def with_shape(config: dict[str, Any], shape: Mapping[str, int], chosen: Collection[str]) -> dict[str, Any]:
    """The source's shape is not open to choice."""
    model = config["model"]
    for key, value in shape.items():
        if f"model.{key}" in chosen and model[key] != value:
            raise FirthError(
                f"The model in init_from has model.{key}={value}, and not {model[key]}. Leave it out."
            )
    return config | {"model": model | dict(shape)}


def check_known(unknown: int, total: int) -> None:
    """Refuse training data in which most tokens are unknown to the model in `init_from`."""
    if 2 * unknown > total:
        raise FirthError(
            f"{unknown / total:.0%} of the tokens of the training data are unknown to the model in init_from. "
            "Start from a model that was trained on this language and kind of text."
        )
