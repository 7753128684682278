"""From whatever a user calls MODEL to an object that answers queries."""

from pathlib import Path
from typing import TYPE_CHECKING

from firth.core.errors import FirthError
from firth.inference.folder import DESCRIPTION_FILE, ModelFolder
from firth.inference.vector_files import read_vectors
from firth.inference.word_vectors import WordVectors

if TYPE_CHECKING:
    from firth.inference.language_model import LanguageModel


def load(model: str | Path, *, trust_code: bool = False) -> "WordVectors | LanguageModel":
    """Open a run folder, a model folder or a vector file.

    A folder may name classes from outside Firth. They are imported only with `trust_code`.
    """
    path = Path(model).expanduser()
    if not path.exists():
        raise FirthError(f"{path} does not exist. Give a run folder, a model folder or a vector file.")
    if not path.is_dir():
        return WordVectors(*read_vectors(path))
    folder = ModelFolder(_model_folder(path), trust_code)
    if folder.kind == "word-vectors":
        return WordVectors._from_folder(folder)
    if folder.kind == "language-model":
        from firth.inference.language_model import LanguageModel  # imports torch

        return LanguageModel(folder)
    raise FirthError(f"{folder.path} holds a model of an unknown kind, {folder.kind!r}. Upgrade Firth.")


def load_vectors(model: str | Path, trust_code: bool) -> WordVectors:
    if not isinstance(vectors := load(model, trust_code=trust_code), WordVectors):
        raise FirthError(
            f"{model} is a Transformer, and this needs word vectors. Train model=skipgram or model=cbow."
        )
    return vectors


def _model_folder(path: Path) -> Path:
    for candidate in (path, path / "model"):
        if (candidate / DESCRIPTION_FILE).exists():
            return candidate
    if (path / "run.json").exists():
        raise FirthError(
            f"The run in {path} has not finished, so it has no model. If it was stopped, firth resume continues it."
        )
    raise FirthError(
        f"{path} holds no {DESCRIPTION_FILE}. Give a run folder, a model folder or a vector file."
    )
