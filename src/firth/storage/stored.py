"""The base class of model folders and checkpoints, and helpers that prepare a module for storage."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from firth.config.instantiation import instantiate
from firth.config.trust import Trust
from firth.core.errors import FirthError, in_one_line
from firth.corpus.tokenizers.base import Tokenizer

if TYPE_CHECKING:
    from firth.training.stored_module import StoredModule

DERIVED = "derived."  # the prefix of stored arrays that are not in the state dict
Arrays = dict[str, np.ndarray]


class StoredModel(ABC):
    """A model's description, tokenizer and weights. Classes from outside Firth need `trust_code`."""

    def __init__(self, path: Path, description: dict[str, Any], trust_code: Trust) -> None:
        self.path, self.description, self.trust_code = path, description, trust_code
        self.kind: Any = description.get("kind")

    @abstractmethod
    def tokenizer(self) -> Tokenizer: ...

    @abstractmethod
    def tensors(self) -> dict[str, Any]:
        """Return the state dict."""

    @abstractmethod
    def arrays(self) -> Arrays:
        """Return the state dict as NumPy arrays, together with any derived arrays."""

    def module(self) -> Any:
        """Return the LightningModule in evaluation mode, with its weights and its tokenizer."""
        module = instantiate("model", self.description.get("model"), self.trust_code)
        if getattr(module, "kind", None) != self.kind:
            raise self.damaged(f"it names no model of the kind {self.kind}")
        return self.fill(module, self.tokenizer()).eval()

    def fill(self, module: "StoredModule", tokenizer: Tokenizer | None, strict: bool = True) -> Any:
        """Load the weights and the tokenizer into a newly constructed module, and return the module."""
        try:
            module.restore(self.tensors(), strict)
        except (KeyError, RuntimeError) as error:
            raise self.damaged(
                f"its weights do not match, unless the code has changed ({in_one_line(error)[:300]})"
            ) from error
        if tokenizer is not None and not module.set_tokenizer(tokenizer, self.description):
            raise self.damaged("its tokenizer does not match its weights")
        return module

    def read_tokenizer(self, description: Mapping[str, Any] | None, folder: Path) -> Tokenizer:
        tokenizer = instantiate("tokenizer", description, self.trust_code)
        if not isinstance(tokenizer, Tokenizer):
            raise self.damaged("it names no tokenizer")
        tokenizer.layout = frozenset(self.description.get("tokenizer_layout", ()))
        tokenizer.load(folder)
        return tokenizer

    def damaged(self, symptom: str) -> FirthError:
        return FirthError(f"The model in {self.path} is damaged: {symptom}. Restore it from a copy.")


def description_of(model: "StoredModule") -> dict[str, Any]:
    """Return everything that a stored model records, except its weights and its tokenizer's files."""
    assert model.tokenizer is not None
    described = {"kind": model.kind, "model": model.describe(), "tokenizer": model.tokenizer.describe()}
    return described | {"tokenizer_layout": sorted(model.tokenizer.layout)} | model.metadata()


def shapes_of(model: "StoredModule") -> dict[str, tuple[int, ...]]:
    """Return the shape of each tensor that a stored model would hold."""
    return {name: tuple(getattr(tensor, "shape", ())) for name, tensor in model.state_dict().items()}


def check_layers(model: "StoredModule") -> None:
    """Refuse a model whose weights are no longer those that its settings build, since it would not load."""
    built, now = dict(model.built_shapes), shapes_of(model)
    names = built if model.kind == "word-vectors" else built | now  # word vectors load without their module
    if built and (changed := [name for name in names if built.get(name) != now.get(name)]):
        change = "added" if changed[0] not in built else "removed" if changed[0] not in now else "resized"
        raise FirthError(
            f"This model could not be loaded once it is saved: {changed[0]} was {change} after the model was "
            "built, as a callback that adds LoRA layers does. Loading builds a model from its settings, so make "
            "such changes in the build method of a subclass of the model or its backbone."
        )


def has_finite_weights(model: "StoredModule") -> bool:
    """Return whether all weights are finite. Chunks and `x * 0` need less temporary memory than `isfinite`."""
    pieces = (piece for p in model.parameters() for piece in (p.split(1 << 14) if p.ndim else [p]))
    return all((piece.detach() * 0).sum() == 0 for piece in pieces)


def arrays_of(tensors: Mapping[str, Any]) -> Arrays:
    """Return tensors as NumPy arrays, with floating-point values as float32."""
    plain = {k: v.detach().float() if v.is_floating_point() else v for k, v in tensors.items()}
    return {name: tensor.cpu().numpy() for name, tensor in plain.items()}


class InMemory(StoredModel):
    """A stored model that is held in memory. `firth.save` can write it to a folder."""

    def __init__(
        self, description: dict[str, Any], tokenizer: Tokenizer, arrays: Arrays, trust_code: Trust = False
    ) -> None:
        super().__init__(Path("memory"), description, trust_code)
        self._tokenizer, self._arrays = tokenizer, dict(arrays)

    def tokenizer(self) -> Tokenizer:
        return self._tokenizer

    def arrays(self) -> Arrays:
        return dict(self._arrays)

    def tensors(self) -> dict[str, Any]:
        import torch

        return {k: torch.tensor(v) for k, v in self._arrays.items() if not k.startswith(DERIVED)}
