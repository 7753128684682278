"""A stored model that is held in memory. `firth.save` can write it to a folder."""

from pathlib import Path
from typing import Any

from firth.config.trust import Trust
from firth.corpus.tokenizers.base import Tokenizer
from firth.storage.stored import DERIVED, Arrays, StoredModel


class InMemory(StoredModel):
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
