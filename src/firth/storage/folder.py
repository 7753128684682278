"""The model folder: weights, a tokenizer and a description. None of them is a pickle."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from firth.core import checks
from firth.core.atomic import atomic_folder
from firth.core.errors import FirthError
from firth.core.formats import check_stamp, read_json, stamp, write_json
from firth.corpus.tokenizer import Tokenizer
from firth.storage.integrity import checksum
from firth.storage.stored import StoredModel, description_of, has_finite_weights

DESCRIPTION_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"


def save(model: Any, path: str | Path) -> None:
    """Write a trained LightningModule into a new folder, which `firth.load` opens."""
    from safetensors.torch import save_file

    checks.instance("The path of a model", path, (str, os.PathLike), '"models/mine"')
    if not hasattr(model, "compute_loss"):
        raise FirthError(
            f"firth.save takes one of Firth's LightningModules, and not a {type(model).__name__}."
        )
    if model.tokenizer is None:
        raise FirthError("This model has no tokenizer yet. Save it after trainer.fit(model, data).")
    if not has_finite_weights(model):
        raise FirthError("Training diverged: the weights are no longer finite. Lower the learning rate.")
    state, seen = {}, set[int]()
    for name, value in model.state_dict().items():  # safetensors refuses padded weights, and tied ones
        tensor = (value.float() if value.is_floating_point() else value).cpu().contiguous()
        shared = tensor.untyped_storage().nbytes() != tensor.nbytes or tensor.data_ptr() in seen
        state[name] = tensor.clone() if shared else tensor
        seen.add(tensor.data_ptr())
    with atomic_folder(Path(path)) as stage:
        try:
            save_file(state, stage / WEIGHTS_FILE)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        model.tokenizer.save(stage)
        checksums = {"sha256": {file.name: checksum(file) for file in sorted(stage.iterdir())}}
        write_json(stage / DESCRIPTION_FILE, stamp("firth-model") | description_of(model) | checksums)
        shutil.copymode(stage / DESCRIPTION_FILE, stage / WEIGHTS_FILE)  # save_file ignores the umask


class ModelFolder(StoredModel):
    def __init__(self, path: Path, trust_code: bool = False) -> None:
        description = read_json(path / DESCRIPTION_FILE)
        check_stamp("firth-model", description, path / DESCRIPTION_FILE)
        super().__init__(path, description, trust_code)
        for name, expected in description.get("sha256", {}).items():
            if name != Path(name).name or not (path / name).is_file():
                raise self.damaged(f"it has no {name}")
            if checksum(path / name) != expected:
                raise self.damaged(f"{name} does not have the checksum that {DESCRIPTION_FILE} records")

    def tokenizer(self) -> Tokenizer:
        return self.read_tokenizer(self.description.get("tokenizer"), self.path)

    def weights(self, framework: str, names: Iterable[str] | None = None) -> dict[str, Any]:
        try:
            with safe_open(self.path / WEIGHTS_FILE, framework) as file:
                return {name: file.get_tensor(name) for name in names or file.keys()}
        except (OSError, SafetensorError) as error:
            raise self.damaged(f"{WEIGHTS_FILE} cannot be read ({error})") from error
