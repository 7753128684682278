"""The part of every model that describes it for a checkpoint or a model folder, and restores it from one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor

from firth.config.settings import Configurable
from firth.core.errors import FirthError
from firth.corpus import Tokenizer
from firth.storage.checkpoint import Checkpoint
from firth.storage.stored import shapes_of


class StoredModule(Configurable, LightningModule, ABC):
    """A LightningModule that is stored as plain settings, tensors and a tokenizer, and never as a pickle."""

    kind: ClassVar[str]  # what its model folder holds
    counts_V: Tensor  # how often each token id occurs in training
    tokenizer: Tokenizer | None = None
    built_shapes: Mapping[str, tuple[int, ...]] = {}  # the shapes of the tensors that `build` made

    @abstractmethod
    def build(self, counts_V: np.ndarray, empty: bool) -> None:
        """Create the parameters from the count of each token id. If `empty`, their values will be loaded."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if next(self.parameters(), None) is None:
            raise FirthError("This model has no parameters yet. Fit it to a corpus first, or load one.")
        return super().__call__(*arguments, **keywords)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: Any = None,
        hparams_file: str | Path | None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        *,
        trust_code: bool = False,
        **settings: Any,
    ) -> Self:
        """Load a model with its tokenizer, as in Lightning. No pickled code runs, whatever `weights_only` says."""
        checkpoint = Checkpoint(Path(checkpoint_path).expanduser(), trust_code)
        model = checkpoint.module_of(cls, hparams_file, strict is not False, settings)
        return model.to(map_location) if isinstance(map_location, str | torch.device) else model

    def restore(self, state: Mapping[str, Tensor], strict: bool = True) -> Self:
        """Build the model from a state dict."""
        self.register_buffer("counts_V", state["counts_V"].clone())
        self.build(self.counts_V.numpy(), empty=True)
        self.load_state_dict(state, strict)
        self.built_shapes = shapes_of(self)
        return self

    def metadata(self) -> dict[str, Any]:
        """Return what a stored model records about its training data, which `set_tokenizer` gets back."""
        return {}

    def set_tokenizer(self, tokenizer: Tokenizer, metadata: Mapping[str, Any]) -> bool:
        """Give a restored model its tokenizer, and return whether that fits the weights."""
        self.tokenizer = tokenizer
        return tokenizer.size == len(self.counts_V)

    def describe(self) -> dict[str, Any]:
        """Return the settings without the optimiser and the scheduler, whose code a loaded model does not need."""
        factories = [name for name in ("optimizer", "scheduler") if not isinstance(getattr(self, name), str)]
        return {key: value for key, value in super().describe().items() if key not in factories}
