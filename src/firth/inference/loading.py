"""From whatever a user calls MODEL to an object that answers queries."""

import logging
import re
from pathlib import Path
from typing import Any

from firth.core import checks
from firth.core.errors import FirthError
from firth.inference.gensim_objects import from_gensim, is_gensim
from firth.inference.vector_files import read_vectors
from firth.inference.word_vectors import WordVectors
from firth.storage.folder import DESCRIPTION_FILE, ModelFolder
from firth.storage.integrity import whole_checkpoints
from firth.storage.stored import StoredModel

log = logging.getLogger(__name__)

CHECKPOINT_SUFFIX = ".ckpt"
_NAMES = {"WordVectors": "word vectors", "LanguageModel": "a Transformer", "TextClassifier": "a classifier"}
_HUB_NAME = re.compile(
    r"xlnet-(base|large)-cased|(?!(runs|outputs|models)/)[\w-]+/[\w-]*xlnet[\w-]*", re.IGNORECASE
)
_ADVICE = (
    "Give a run folder, a model folder, a checkpoint, a vector file, or a Hugging Face XLNet folder or name."
)


def load(model: Any, *, trust_code: bool = False) -> Any:
    """Open a model as `WordVectors`, a `LanguageModel` or a `TextClassifier`. It may be an object of gensim's.

    A stored model may name classes from outside Firth. They are imported only with `trust_code`.
    """
    if is_gensim(model):
        return WordVectors._from_tables(from_gensim(model))
    checks.path("A model's name", model)
    path = locate(model)
    stored: StoredModel
    if path.suffix == CHECKPOINT_SUFFIX and not path.is_dir():
        from firth.storage.checkpoint import Checkpoint  # imports torch

        stored = Checkpoint(path, trust_code)
        if path != Path(model).expanduser():
            log.warning("The run in %s has not finished. Using its checkpoint of step %d", model, stored.step)
    elif not path.is_dir():
        return WordVectors._from_tables(read_vectors(path))
    elif (path / DESCRIPTION_FILE).exists():
        stored = ModelFolder(path, trust_code)
    else:
        from firth.inference.huggingface import import_folder

        return _language_model(import_folder(path, trust_code))
    if stored.kind == "word-vectors":
        return WordVectors._from_stored(stored)
    if stored.kind == "language-model":
        return _language_model(stored.module())
    if stored.kind != "classifier":
        raise FirthError(f"{stored.path} holds a model of an unknown kind, {stored.kind!r}. Upgrade Firth.")
    return stored.module().trained()  # it belongs to a higher layer


def _language_model(module: Any) -> Any:
    from firth.inference.language_model import LanguageModel  # imports torch

    return LanguageModel(module)


def load_for(use: str, model: str | Path, trust_code: bool, *kinds: str) -> Any:
    """Refuses a model whose class is not among the `kinds`."""
    loaded = load(model, trust_code=trust_code)
    if (kind := type(loaded).__name__) not in kinds:
        raise FirthError(
            f"{model} holds {_NAMES[kind]}, and {use} needs {' or '.join(_NAMES[k] for k in kinds)}."
        )
    return loaded


def load_vectors(model: str | Path, trust_code: bool) -> WordVectors:
    return load_for("this", model, trust_code, "WordVectors")


def locate(model: str | Path) -> Path:
    """A vector file, a checkpoint, or the folder that holds model.json or config.json."""
    path = Path(model).expanduser()
    if not path.exists():
        return _download(str(model))
    if not path.is_dir():
        return path
    for folder, name in ((path, DESCRIPTION_FILE), (path / "model", DESCRIPTION_FILE), (path, "config.json")):
        if (folder / name).exists():
            return folder
    if (path / "run.json").exists():
        if found := whole_checkpoints(path / "checkpoints" / name for name in ("last.ckpt", "best.ckpt")):
            return found[0]
        raise FirthError(
            f"The run in {path} has not finished, and has no checkpoint yet. firth resume continues it."
        )
    raise FirthError(f"{path} holds no {DESCRIPTION_FILE}. {_ADVICE}")


def _download(name: str) -> Path:
    """A mistyped path should not become a download, so a name that is not plainly an XLNet's needs hf://."""
    mistyped = not _HUB_NAME.fullmatch(name) or ("/" in name and Path(name).parent.exists())
    if mistyped and not name.startswith("hf://"):
        raise FirthError(f"{name} does not exist. {_ADVICE}")
    from huggingface_hub import snapshot_download

    def fetch(*patterns: str) -> Path:
        return Path(snapshot_download(name.removeprefix("hf://"), allow_patterns=list(patterns)))

    try:
        path = fetch("config.json", "tokenizer*.json", "spiece.model")
        usable = '"xlnet"' in (path / "config.json").read_text("utf-8")  # another is refused by its type
        if usable and not any(fetch("model*.safetensors").glob("*.safetensors")):
            fetch("pytorch_model*.bin")
    except Exception as error:  # each version of the client has its own kinds
        cause = str(error).strip().partition("\n")[0]
        raise FirthError(
            f"{name} does not exist here, and the Hugging Face hub did not give it: {cause}"
        ) from error
    return path
