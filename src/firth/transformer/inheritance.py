"""Going on from a trained Transformer."""

import copy
from collections.abc import Callable, Collection
from typing import Any

from firth.core.errors import FirthError
from firth.core.settings import section
from firth.corpus.tokenizer import Tokenizer
from firth.training.inheritance import Inheritance, with_shape

SHAPE = ("dim", "layers", "heads", "inner_dim")


class FromTransformer(Inheritance):
    accepts = ("LanguageModel",)

    def config(
        self, config: dict[str, Any], load: Callable[[], Any], chosen: Collection[str]
    ) -> dict[str, Any]:
        source, model = load().module, section(config, "model")
        if keys := sorted(key for key in chosen if key.startswith("tokenizer")):
            raise FirthError(f"The model in init_from brings its own tokenizer. Leave {keys[0]} out.")
        config = config | {"tokenizer": source.tokenizer.describe(), "model": model}

        def is_open(*keys: str) -> bool:
            return not any(key in chosen for key in keys)

        if is_open("model.mem_len", "size"):
            model["mem_len"] = source.mem_len
        if is_open("loader.seq_len", "size"):
            config["loader"] = section(config, "loader") | {"seq_len": source.seq_len}
        if is_open("model.lr", "size"):  # that of size=tiny would wreck a wide model
            model["lr"] = min(model["lr"], 2e-3 * (128 / source.dim) ** 2)
        if is_open("backbone"):
            changed = {k: v for k, v in config.get("backbone", {}).items() if not is_open(f"backbone.{k}")}
            config["backbone"] = source.backbone.describe() | changed
        layer, tree = config.get("approximation", {}), source.approximation.settings().get("tree")
        if tree and "tree" in layer and is_open("approximation.tree", "approximation.vectors"):
            config["approximation"] = layer | {"tree": tree}  # another kind of tree would start untrained
        return with_shape(config, {key: getattr(source, key) for key in SHAPE}, chosen)

    def tokenizer(self, source: Any, configured: Tokenizer) -> Tokenizer:
        tokenizer = copy.copy(source.tokenizer)
        tokenizer.frozen = True
        return tokenizer

    def weights(self, model: Any, source: Any) -> None:
        """The backbone, and the output layer if it is of the same kind."""
        try:
            model.backbone.load_state_dict(source.module.backbone.state_dict())
        except RuntimeError as error:
            raise FirthError(
                "The model in init_from has another shape or backbone. Use the same one."
            ) from error
        if model.approximation.describe() == source.module.approximation.describe():
            model.approximation.load_state_dict(source.module.approximation.state_dict())
