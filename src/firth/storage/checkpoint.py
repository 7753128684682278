"""Lightning's checkpoint as a model. Firth's part, under the key "firth", describes it and holds its tokenizer."""

import pickle
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from torch import Tensor

from firth.core.errors import FirthError
from firth.core.formats import check_stamp
from firth.core.instantiation import Trust
from firth.core.settings import construct, find_class, public_name
from firth.corpus.tokenizer import Tokenizer
from firth.storage import migrate, version1
from firth.storage.integrity import is_whole
from firth.storage.stored import StoredModel, arrays_of


def read_checkpoint(path: Path) -> dict[str, Any]:
    """In the current version of the format. No code in the file runs."""
    if not is_whole(path):
        raise FirthError(f"{path} is damaged, or is not a checkpoint. Restore it from a copy.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise FirthError(f"Cannot read {path}: {error.strerror}.") from error
    except (RuntimeError, ValueError, KeyError, IndexError, EOFError, pickle.UnpicklingError) as error:
        raise FirthError(f"{path} is damaged, or holds more than tensors and plain values.") from error
    check_stamp("firth-checkpoint", checkpoint.get("firth") if isinstance(checkpoint, dict) else None, path)
    version1.migrate(checkpoint)
    migrate.checkpoint(checkpoint)
    return checkpoint


def tokenizer_files(tokenizer: Tokenizer) -> dict[str, Tensor]:
    """The bytes of each file that it saves."""
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save(Path(scratch))
        return {file.name: torch.from_numpy(np.fromfile(file, np.uint8)) for file in Path(scratch).iterdir()}


class Checkpoint(StoredModel):
    def __init__(self, path: Path, trust_code: Trust = False, content: dict[str, Any] | None = None) -> None:
        """`content` is that of the file, if it has been read already."""
        checkpoint = content or read_checkpoint(path)
        self.step, self.state = checkpoint["global_step"], checkpoint["state_dict"]
        description = checkpoint["firth"]
        if "tokenizer_files" not in description:
            description = version1.description(description, self.state, path)
        super().__init__(path, description, trust_code)

    def tokenizer(self) -> Tokenizer:
        if (tokenizer := self._find_tokenizer()) is None:
            raise FirthError(
                f"{self.path} is from an earlier Firth, whose checkpoints hold no tokenizer. Use it inside its "
                "run folder, with the run's corpus in place, or finish the run with firth resume."
            )
        return tokenizer

    @property
    def holds_tokenizer(self) -> bool:
        return "tokenizer_files" in self.description

    def tensors(self) -> dict[str, Any]:
        return self.state

    def arrays(self) -> dict[str, np.ndarray]:
        return arrays_of(self.state)

    def module_of(
        self, kind: type, hparams_file: str | Path | None, strict: bool, settings: Mapping[str, Any]
    ) -> Any:
        """For `kind.load_from_checkpoint`. The caller has imported that class, so it needs no trust."""
        stored = dict(self.description["model"])
        if hparams_file is not None:
            stored |= yaml.safe_load(Path(hparams_file).read_bytes())
        if stored["_target_"] != public_name(kind):
            named = find_class("model", stored, self.trust_code)
            kind = kind if issubclass(kind, named) else named
        module = construct("model", stored | dict(settings), self.trust_code, kind=kind)
        return self.fill(module, self._find_tokenizer(), strict)

    def _find_tokenizer(self) -> Tokenizer | None:
        if not self.holds_tokenizer:
            return version1.tokenizer(self)
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in self.description["tokenizer_files"].items():
                if name != Path(name).name or name in ("", ".."):
                    raise self.damaged(f"its tokenizer has a file called {name!r}")
                content.numpy().tofile(Path(scratch, name))
            return self.read_tokenizer(self.description.get("tokenizer"), Path(scratch))
