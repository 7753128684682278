"""Loads a model, in any form that Firth accepts, as an object that answers queries."""

import logging
import pkgutil
from pathlib import Path
from typing import Any

from firth.config.trust import Trust
from firth.core import checks
from firth.core.errors import FirthError
from firth.inference.word_vectors import WordVectors
from firth.interop.gensim_objects import from_gensim, is_gensim
from firth.interop.huggingface.hub import download, is_hub_name
from firth.interop.vector_files import read_vectors
from firth.io.formats import read_json
from firth.storage.folder import DESCRIPTION_FILE, ModelFolder
from firth.storage.integrity import whole_checkpoints
from firth.storage.stored import StoredModel

log = logging.getLogger(__name__)

CHECKPOINT_SUFFIX = ".ckpt"
FINE_TUNED = {"classifier": "TextClassifier", "tagger": "TokenTagger", "qa": "QuestionAnswerer"}
_NAMES = {
    "WordVectors": "word vectors",
    "LanguageModel": "a Transformer",
    "TextClassifier": "a classifier",
    "TokenTagger": "a tagger",
    "QuestionAnswerer": "a model that answers questions",
}
_ADVICE = "Give a run or model folder, a checkpoint, a vector file, a Hugging Face folder, or hf://NAME."


def load(model: Any, *, trust_code: bool = False) -> Any:
    """Load a model as `WordVectors`, `LanguageModel`, `TextClassifier`, `TokenTagger` or `QuestionAnswerer`.

    Args:
        model: A run folder, model folder, checkpoint, vector file, Hugging Face folder, hf://NAME or gensim object.
        trust_code: Whether to import classes from outside Firth that a stored model names.
    """
    return _load(model, trust_code, tuple(_NAMES))


def _load(model: Any, trust_code: Trust, kinds: tuple[str, ...]) -> Any:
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
        return _load_pretrained(path, str(model), trust_code, kinds)
    if stored.kind == "word-vectors":
        return WordVectors._from_stored(stored)
    if stored.kind == "language-model":
        return _language_model(stored.module())
    if stored.kind not in FINE_TUNED:
        raise FirthError(f"{stored.path} holds a model of an unknown kind, {stored.kind!r}. Upgrade Firth.")
    # The wrappers are in a higher layer. A module makes its own, but a model folder may not need its module.
    target = stored.description["model"].get("_target_")
    if isinstance(stored, ModelFolder) and target == "firth.finetune.Classifier":
        return pkgutil.resolve_name("firth.finetune:TextClassifier")(stored)
    return stored.module().trained()


def _load_pretrained(path: Path, name: str, trust_code: Trust, kinds: tuple[str, ...]) -> Any:
    """Import a Hugging Face folder. A fine-tuned model loses its head if `kinds` allows only a language model."""
    from firth.interop.huggingface import architectures, language_models, llama, tasks, xlnet  # torch

    architectures.check_architecture(config := read_json(path / "config.json"), name)
    if config["model_type"] in architectures.ROTARY:
        return _language_model(llama.import_llama(config, path, name))
    kind = tasks.kind_of(config)
    if kind and (FINE_TUNED[kind] in kinds or "LanguageModel" not in kinds):
        return tasks.import_task_model(config, path, name, kind).trained()
    if config["model_type"] == "xlnet":
        return _language_model(xlnet.import_folder(config, path, trust_code))
    return _language_model(language_models.import_language_model(config, path, name, trust_code))


def _language_model(module: Any) -> Any:
    from firth.inference.language_model import LanguageModel  # imports torch

    return LanguageModel(module)


def load_for(use: str, model: str | Path, trust_code: Trust, *kinds: str) -> Any:
    """Load a model, and refuse it unless its class is named in `kinds`. `use` says in the error what needs it."""
    loaded = _load(model, trust_code, kinds)
    if (kind := type(loaded).__name__) not in kinds:
        wanted = " or ".join(_NAMES[name] for name in kinds)
        raise FirthError(f"{model} holds {_NAMES[kind]}, and {use} needs {wanted}.")
    return loaded


def load_vectors(model: str | Path, trust_code: Trust) -> WordVectors:
    return load_for("this", model, trust_code, "WordVectors")


def locate(model: str | Path) -> Path:
    """Return the model's vector file, its checkpoint, or the folder that holds its model.json or config.json."""
    path = Path(model).expanduser()
    if not path.exists():
        if not is_hub_name(str(model)):
            raise FirthError(f"{model} does not exist. {_ADVICE}")
        return download(str(model))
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
