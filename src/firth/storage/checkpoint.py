"""Lightning checkpoints as stored models. The entry "firth" describes the model and holds its tokenizer."""

import pickle
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import yaml
from torch import Tensor

from firth.config.instantiation import find_target, instantiate
from firth.config.settings import public_name
from firth.config.trust import Trust
from firth.core.errors import FirthError
from firth.corpus.tokenizers.base import Tokenizer
from firth.io.formats import check_stamp, stamp
from firth.storage import migrate
from firth.storage.integrity import is_whole
from firth.storage.stored import StoredModel, arrays_of, description_of

if TYPE_CHECKING:
    from firth.training.module import BaseModule


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint without running any code in it, and migrate it to the current format."""
    if not is_whole(path):
        raise FirthError(f"{path} is damaged, or is not a checkpoint. Restore it from a copy.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise FirthError(f"Cannot read {path}: {error.strerror}.") from error
    except (RuntimeError, ValueError, KeyError, IndexError, EOFError, pickle.UnpicklingError) as error:
        raise FirthError(f"{path} is damaged, or holds more than tensors and plain values.") from error
    check_stamp("firth-checkpoint", checkpoint.get("firth") if isinstance(checkpoint, dict) else None, path)
    migrate.checkpoint(checkpoint)
    return checkpoint


def describe_checkpoint(model: "BaseModule", checkpoint: dict[str, Any]) -> None:
    """Add the entry "firth" to a checkpoint that Lightning is about to save."""
    corpus = model.data.corpus
    assert model.tokenizer is not None
    checkpoint["firth"] = stamp("firth-checkpoint") | description_of(model)
    checkpoint["firth"] |= {
        "tokenizer_files": tokenizer_files(model.tokenizer),
        "corpus": corpus.store.fingerprint,
        "reading": {
            name: {key: value for key, value in settings.items() if value is not None}
            for name, settings in corpus.reading().items()
        },
        "inherited": getattr(model.tokenizer, "inherited", ""),
        "ranks": model.ranks.size,
        "optimizers": [describe_optimizer(optimizer, model) for optimizer in model.trainer.optimizers],
    }
    if given := checkpoint.get("hyper_parameters"):  # other objects could not be loaded with weights_only
        plain = bool | int | float | str | None
        checkpoint["hyper_parameters"] = {key: given[key] for key in given if isinstance(given[key], plain)}


def describe_optimizer(optimizer: torch.optim.Optimizer, model: torch.nn.Module) -> dict[str, Any]:
    """Return an optimiser's class and parameter names, so that its state survives a regrouping of parameters."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    ordered = [names.get(parameter) for group in optimizer.param_groups for parameter in group["params"]]
    return {"kind": type(optimizer).__name__, "parameters": ordered}


def tokenizer_files(tokenizer: Tokenizer) -> dict[str, Tensor]:
    """Return the bytes of each file that a tokenizer saves."""
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save(Path(scratch))
        return {file.name: torch.from_numpy(np.fromfile(file, np.uint8)) for file in Path(scratch).iterdir()}


class Checkpoint(StoredModel):
    """A model in a checkpoint file. Pass `content` if `read_checkpoint` has already read the file."""

    def __init__(self, path: Path, trust_code: Trust = False, content: dict[str, Any] | None = None) -> None:
        checkpoint = content or read_checkpoint(path)
        self.step, self.state = checkpoint["global_step"], checkpoint["state_dict"]
        description, tokenizer = migrate.standalone_checkpoint(checkpoint, path, trust_code)
        if tokenizer is not None:
            description |= {"tokenizer": tokenizer.describe(), "tokenizer_files": tokenizer_files(tokenizer)}
        super().__init__(path, description, trust_code)

    def tokenizer(self) -> Tokenizer:
        if not self.holds_tokenizer:
            raise FirthError(
                f"{self.path} holds no tokenizer. Use it inside its run folder, with the run's corpus in place, "
                "or finish the run with firth resume."
            )
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in self.description["tokenizer_files"].items():
                if name != Path(name).name or name in ("", ".."):
                    raise self.damaged(f"its tokenizer has a file called {name!r}")
                content.numpy().tofile(Path(scratch, name))
            return self.read_tokenizer(self.description.get("tokenizer"), Path(scratch))

    @property
    def holds_tokenizer(self) -> bool:
        return "tokenizer_files" in self.description

    def tensors(self) -> dict[str, Any]:
        return self.state

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(array, order="C") for name, array in arrays_of(self.state).items()}

    def module_of(
        self, kind: type, hparams_file: str | Path | None, strict: bool, settings: Mapping[str, Any]
    ) -> Any:
        """Build the module for `kind.load_from_checkpoint`. The caller has imported `kind`, so it is trusted."""
        stored = dict(self.description["model"])
        if hparams_file is not None:
            stored |= yaml.safe_load(Path(hparams_file).read_bytes())
        if stored["_target_"] != public_name(kind):
            named = find_target("model", stored, self.trust_code)
            kind = kind if issubclass(kind, named) else named
        module = instantiate("model", stored | dict(settings), self.trust_code, target=kind)
        if not module.hparams:
            module.hparams.update({k: v for k, v in module.describe().items() if k != "_target_"})
        optimizers = [] if "optimizer" in settings else self.description["optimizers"]
        if [optimizer["kind"] for optimizer in optimizers] == ["AdamW"]:
            module.optimizer = torch.optim.AdamW  # so that training can continue with the stored state
        return self.fill(module, self.tokenizer() if self.holds_tokenizer else None, strict)
