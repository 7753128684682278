"""The model folder, which holds weights, a tokenizer and a description. It contains no pickles."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from firth.config.trust import Trust
from firth.core import checks
from firth.core.errors import FirthError
from firth.corpus.tokenizers.base import Tokenizer
from firth.io.atomic import atomic_folder
from firth.io.formats import check_stamp, read_json, stamp, write_json
from firth.storage import migrate, stored
from firth.storage.integrity import checksum
from firth.storage.stored import DERIVED, Arrays, StoredModel

DESCRIPTION_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"
_TYPES = {f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "FIU" for bits in (8, 16, 32, 64)}
_TYPES["BOOL"] = "?"
_BYTES_AT_ONCE = 1 << 22


def save(model: Any, path: str | Path) -> None:
    """Save a model as a folder that `firth.load` can open.

    Args:
        model: A trained LightningModule of Firth's, or a model that `firth.load` returned.
        path: The folder to create. It must be absent or empty.
    """
    path = checks.path("The path of a model", path)
    if hasattr(model, "_as_stored"):
        source = model._as_stored()
        _write(path, source.description, source.tokenizer(), source.arrays())
        return
    if not hasattr(module := getattr(model, "module", model), "built_shapes"):
        raise FirthError(
            f"firth.save takes one of Firth's LightningModules or what firth.load returns, and not a "
            f"{type(model).__name__}. firth.load also converts gensim's models."
        )
    if module.tokenizer is None:
        raise FirthError("This model has no tokenizer yet. Save it after trainer.fit(model, data).")
    if not stored.has_finite_weights(module):
        raise FirthError("Training diverged: the weights are no longer finite. Lower the learning rate.")
    stored.check_layers(module)
    derived = {f"{DERIVED}vectors": module.embedding.vectors()} if "ngrams" in module.metadata() else {}
    arrays = stored.arrays_of(module.state_dict() | derived)
    _write(path, stored.description_of(module), module.tokenizer, arrays)


def _write(path: Path, description: dict[str, Any], tokenizer: Tokenizer, arrays: Arrays) -> None:
    with atomic_folder(path) as stage:
        _write_arrays(stage / WEIGHTS_FILE, arrays)
        tokenizer.save(stage)
        checksums = {"sha256": {file.name: checksum(file) for file in sorted(stage.iterdir())}}
        write_json(stage / DESCRIPTION_FILE, stamp("firth-model") | description | checksums)


def _write_arrays(path: Path, arrays: Arrays) -> None:
    """Write a safetensors file piece by piece. The library would need a whole copy of a table with padded rows."""
    header, end, names = {}, 0, {np.dtype(kind): name for name, kind in _TYPES.items() if name != "F8"}
    for name in sorted(arrays, key=lambda name: (-arrays[name].itemsize, name)):  # each one stays aligned
        array = arrays[name]
        offsets = [end, end := end + array.nbytes]
        header[name] = {"dtype": names[array.dtype], "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for array in (np.atleast_1d(arrays[name]) for name in header):
            for piece in np.array_split(array, 1 + array.nbytes // _BYTES_AT_ONCE):
                file.write(piece.tobytes())


class ModelFolder(StoredModel):
    def __init__(self, path: Path, trust_code: Trust = False) -> None:
        description = read_json(path / DESCRIPTION_FILE)
        check_stamp("firth-model", description, path / DESCRIPTION_FILE)
        super().__init__(path, migrate.model(description), trust_code)
        for name, expected in description.get("sha256", {}).items():
            if name != Path(name).name or not (path / name).is_file():
                raise self.damaged(f"it has no {name}")
            if checksum(path / name) != expected:
                raise self.damaged(f"{name} does not have the checksum that {DESCRIPTION_FILE} records")

    def tokenizer(self) -> Tokenizer:
        return self.read_tokenizer(self.description.get("tokenizer"), self.path)

    def tensors(self) -> dict[str, Any]:
        with self._open("pt") as file:
            names = [name for name in file.offset_keys() if not name.startswith(DERIVED)]
            return {name: file.get_tensor(name) for name in names}

    def arrays(self) -> Arrays:
        """Return the arrays as copy-on-write memory maps. They are stored back to back at the end of the file."""
        arrays, path = {}, self.path / WEIGHTS_FILE
        with self._open("numpy") as file:
            end = path.stat().st_size
            for name in reversed(file.offset_keys()):
                entry = file.get_slice(name)
                shape, kind = tuple(entry.get_shape()), _TYPES[entry.get_dtype()]
                end -= (size := math.prod(shape) * np.dtype(kind).itemsize)
                arrays[name] = np.memmap(path, kind, "c", end, shape) if size else np.empty(shape, kind)
        return arrays

    @contextmanager
    def _open(self, framework: str) -> Iterator[Any]:
        try:
            with safe_open(self.path / WEIGHTS_FILE, framework) as file:
                yield file
        except (OSError, KeyError, SafetensorError) as error:
            raise self.damaged(f"{WEIGHTS_FILE} cannot be read ({error})") from error
