"""The model folder: weights, a tokenizer and a description. None of them is a pickle."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from firth.core.atomic import atomic_folder
from firth.core.errors import FirthError
from firth.core.formats import check_stamp, read_json, stamp, write_json
from firth.core.settings import construct
from firth.corpus.tokenizer import Tokenizer

if TYPE_CHECKING:
    from firth.training.learner import Learner

DESCRIPTION_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"


def save(model: "Learner", path: str | Path) -> None:
    """Write a trained model into a new folder, which `firth.load` opens."""
    from safetensors.torch import save_file

    if model.tokenizer is None:
        raise FirthError("This model has no tokenizer yet. Save it after trainer.fit(model, data).")
    model.check_finite()
    description = {"kind": model.kind, "model": model.describe(), "tokenizer": model.tokenizer.describe()}
    state, seen = {}, set[int]()
    for name, value in model.state_dict().items():  # safetensors refuses padded weights, and tied ones
        own = value.cpu().contiguous()
        shared = own.untyped_storage().nbytes() != own.nbytes or own.data_ptr() in seen
        state[name] = own.clone() if shared else own
        seen.add(own.data_ptr())
    with atomic_folder(Path(path)) as stage:
        try:
            save_file(state, stage / WEIGHTS_FILE)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        model.tokenizer.save(stage)
        write_json(stage / DESCRIPTION_FILE, stamp("firth-model") | description | model.provenance())
        shutil.copymode(stage / DESCRIPTION_FILE, stage / WEIGHTS_FILE)  # save_file ignores the umask


class ModelFolder:
    def __init__(self, path: Path, trust_code: bool = False) -> None:
        self.path = path
        self.trust_code = trust_code
        self.description = read_json(path / DESCRIPTION_FILE)
        check_stamp("firth-model", self.description, path / DESCRIPTION_FILE)
        self.kind = self.description.get("kind")

    def tokenizer(self) -> Tokenizer:
        tokenizer = construct("tokenizer", self.description.get("tokenizer"), self.trust_code)
        if not isinstance(tokenizer, Tokenizer):
            raise self.damaged("it names no tokenizer")
        tokenizer.load(self.path)
        return tokenizer

    def module(self, kind: type) -> Any:
        """The LightningModule, with its weights."""
        module = construct("model", self.description.get("model"), self.trust_code)
        if not isinstance(module, kind):
            raise self.damaged(f"it names no {kind.__name__}")
        try:
            return module.restore(self.weights("pt")).eval()  # type: ignore[attr-defined]
        except (KeyError, RuntimeError) as error:
            raise self.damaged("its weights do not match its description") from error

    def weights(self, framework: str, names: Iterable[str] | None = None) -> dict[str, Any]:
        """All the arrays or the named ones, for the framework "numpy" or "pt"."""
        try:
            with safe_open(self.path / WEIGHTS_FILE, framework) as file:
                return {name: file.get_tensor(name) for name in names or file.keys()}
        except (OSError, SafetensorError) as error:
            raise self.damaged(f"{WEIGHTS_FILE} cannot be read ({error})") from error

    def damaged(self, symptom: str) -> FirthError:
        return FirthError(f"The model in {self.path} is damaged: {symptom}. Restore it from a copy.")
