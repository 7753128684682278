"""Continued pretraining from a trained Transformer. `conf/warm_start/transformer.yaml` has its recipe."""

import copy
import logging
from collections.abc import Callable
from typing import Any

from firth.config.settings import Configurable, parameters, section
from firth.core.errors import FirthError
from firth.corpus import Tokenizer
from firth.storage.stored import StoredModel
from firth.training.warm_start import WarmStart, check_known, filled, inherited, with_shape
from firth.transformer import learning_rates
from firth.transformer.data import TransformerData
from firth.transformer.module import Transformer

log = logging.getLogger(__name__)

SHAPE = ("dim", "layers", "heads", "inner_dim")
_PAPERS_TARGETS = {"k": 6, "left_to_right": 0.0, "every_token": 0.0}  # for a source that has no such setting


class TransformerWarmStart(WarmStart[Transformer]):
    accepts = ("LanguageModel",)

    def fill_config(self, config: dict[str, Any], load: Callable[[], Any]) -> dict[str, Any]:
        source: Transformer = load().module
        parts = {key: getattr(source, key).describe() for key in ("tokenizer", "backbone", "approximation")}
        if (config.get("approximation") or {}).get("vectors"):  # the user wants a new tree
            parts["approximation"].pop("tree", None)
        config = config | {name: inherited(config.get(name), trained) for name, trained in parts.items()}
        if config["tokenizer"] != parts["tokenizer"]:
            raise FirthError(
                "The model in init_from brings its own tokenizer. Leave tokenizer out, or set tokenizer=inherited."
            )

        chooser = getattr(source, "permutation", source)
        targets = {key: getattr(chooser, key, papers) for key, papers in _PAPERS_TARGETS.items()}
        if isinstance(config.get("permutation"), dict):
            config["permutation"] = filled(config["permutation"], targets)
        muon = (config.get("optimizer") or {}).get("_target_") == "firth.training.Muon"
        settings = {"mem_len": source.mem_len, "dropout": source.dropout, "k": targets["k"]}
        settings["lr"] = learning_rates.continued(source.dim, muon)
        shape = {key: getattr(source, key) for key in SHAPE}
        config["model"] = with_shape(filled(section(config, "model"), settings), shape)

        loader = parameters(TransformerData) | {"seq_len": source.seq_len}
        loader |= {key: min(loader[key], most) for key, most in source.backbone.traits.loader.items()}
        return config | {"loader": filled(section(config, "loader"), loader)}

    def tokenizer(self, source: Any, configured: Tokenizer) -> Tokenizer:
        tokenizer = copy.copy(source.tokenizer)
        tokenizer.frozen = True
        return tokenizer

    def design(self, model: Transformer, source: Any, data: Any) -> None:
        layer = model.approximation
        layer.inherited = layer.describe() == source.module.approximation.describe()

    def restore(self, model: Transformer, checkpoint: StoredModel, data: Any) -> None:
        data.corpus.tokenizer = checkpoint.tokenizer()
        data.corpus.tokenizer.frozen = True

    def copy_weights(self, model: Transformer, source: Any, data: Any) -> None:
        """Copy the backbone, and the output layer if it is of the same kind."""
        vocabulary = model.vocabulary
        if vocabulary.mask == vocabulary.eod and not (model.reads_queries or model.true_likelihood):
            raise FirthError("The model in init_from has no token that can serve as a mask. Use model=xlnet.")
        if (unknown := source.tokenizer.unknown_id) is not None:
            check_known(int(model.counts_V[unknown]), int(model.counts_V.sum()))
        try:
            model.backbone.start_from(source.module.backbone)
        except RuntimeError as error:
            raise FirthError(
                "The model in init_from brings its own backbone, and this one has other weights. "
                "Leave backbone out."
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


def _named(layer: Configurable) -> str:
    return f"{type(layer).__name__}({', '.join(f'{key}={value}' for key, value in layer.settings().items())})"
