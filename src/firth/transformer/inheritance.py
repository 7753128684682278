"""Going on from a trained Transformer."""

import copy
import logging
import math
from collections.abc import Callable, Collection
from typing import Any

from firth.core.errors import FirthError
from firth.core.settings import section
from firth.corpus.tokenizer import Tokenizer
from firth.storage.stored import StoredModel
from firth.training.inheritance import Inheritance, check_known, with_shape
from firth.transformer import recipe
from firth.transformer.backbones.huggingface import EXTRAS

log = logging.getLogger(__name__)

SHAPE = ("dim", "layers", "heads", "inner_dim")


class FromTransformer(Inheritance):
    accepts = ("LanguageModel",)

    def config(
        self, config: dict[str, Any], load: Callable[[], Any], chosen: Collection[str]
    ) -> dict[str, Any]:
        source = load().module
        if keys := sorted(key for key in chosen if key.startswith("tokenizer")):
            raise FirthError(f"The model in init_from brings its own tokenizer. Leave {keys[0]} out.")
        # Muon and a higher share of targets are for learning from scratch.
        config = recipe.with_papers_method(config, chosen, source)
        model = section(config, "model")
        config |= {"tokenizer": source.tokenizer.describe(), "model": model}

        def is_open(*keys: str) -> bool:
            return not any(key in chosen for key in keys)

        if is_open("model.mem_len", "size"):
            model["mem_len"] = source.mem_len
        loader = {"seq_len": source.seq_len}
        if source.backbone.published:  # many times the size of `tiny`
            loader = {"seq_len": min(source.seq_len, 128), "batch_size": 8, "val_tokens": 8192}
            if is_open("model.dropout", "size"):
                model["dropout"] = source.dropout
        config["loader"] = section(config, "loader") | {
            key: value for key, value in loader.items() if is_open(f"loader.{key}", "size")
        }
        if is_open("model.lr", "size"):
            muon = (config.get("optimizer") or {}).get("_target_") == recipe.MUON
            model["lr"] = min(model["lr"] or math.inf, recipe.lr_to_go_on(source.dim, muon))
        published = config.get("backbone", {}).get("_target_") == "firth.transformer.HuggingFace"
        if published != source.backbone.published and not is_open("backbone"):
            raise FirthError("The model in init_from brings its own backbone. Leave backbone out.")
        if published or is_open("backbone"):
            changed = {k: v for k, v in config.get("backbone", {}).items() if not is_open(f"backbone.{k}")}
            config["backbone"] = source.backbone.describe() | changed
        layer, trained = config.get("approximation", {}), source.approximation.describe()
        if layer.get("_target_") == trained["_target_"]:
            unset = [key for key in trained if layer.get(key) is None or key == "tree"]
            if is_open("approximation.vectors"):  # or else the user wants a new tree
                config["approximation"] = layer | {
                    k: trained[k] for k in unset if is_open(f"approximation.{k}")
                }
        elif (
            is_open("approximation") and layer.get("_target_") == "firth.approximation.Softmax"
        ):  # the default
            config["approximation"] = trained | {key: layer[key] for key in layer.keys() - {"_target_"}}
        return with_shape(config, {key: getattr(source, key) for key in SHAPE}, chosen)

    def earlier_defaults(
        self, config: dict[str, Any], version: int, chosen: Collection[str]
    ) -> dict[str, Any]:
        return recipe.with_papers_method(config, chosen) if version < 3 else config

    def tokenizer(self, source: Any, configured: Tokenizer) -> Tokenizer:
        tokenizer = copy.copy(source.tokenizer)
        tokenizer.frozen = True
        return tokenizer

    def design(self, model: Any, source: Any, data: Any) -> None:
        model.approximation.inherited = (
            model.approximation.describe() == source.module.approximation.describe()
        )

    def restore(self, model: Any, checkpoint: StoredModel, data: Any) -> None:
        data.corpus.tokenizer = checkpoint.tokenizer()
        data.corpus.tokenizer.frozen = True

    def weights(self, model: Any, source: Any) -> None:
        """The backbone, and the output layer if it is of the same kind."""
        if (unknown := source.tokenizer.unknown_id) is not None:
            check_known(int(model.counts_V[unknown]), int(model.counts_V.sum()))
        state, own = source.module.backbone.state_dict(), model.backbone.state_dict()
        try:
            model.backbone.load_state_dict(
                {k: v for k, v in state.items() if k in own or not k.startswith(EXTRAS)}
            )
        except RuntimeError as error:
            raise FirthError(
                "The model in init_from has another shape or backbone. Use the same one."
            ) from error
        trained = source.module.approximation
        if not source.module.predicts:
            log.warning("Warning: the model in init_from has no output layer, so this one starts untrained.")
        elif model.approximation.describe() == trained.describe():
            model.approximation.load_state_dict(trained.state_dict())
        else:
            log.warning(
                "Warning: the output layer of the model in init_from, %s, is left behind. The new one, %s, starts "
                "untrained. To keep it, leave the approximation's settings out.",
                *map(_named, (trained, model.approximation)),
            )


def _named(layer: Any) -> str:
    return f"{type(layer).__name__}({', '.join(f'{key}={value}' for key, value in layer.settings().items())})"
