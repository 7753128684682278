"""Checks the file name and the format of an export."""

from pathlib import Path

from firth.core import checks
from firth.core.errors import FirthError
from firth.io.unpacking import suffix_of

SENTENCE_TRANSFORMERS = "sentence-transformers"
# These suffixes imply formats that Firth does not write.
_RUNTIMES = (".onnx", ".gguf", ".ggml", ".tflite", ".pb", ".mlmodel", ".mlpackage", ".engine", ".ftz")
_WEIGHTS = (".pt", ".pth", ".pt2", ".ckpt", ".safetensors", ".h5", ".keras", ".npy", ".npz", ".kv", ".model")
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx")
_OTHER_FORMATS = (*_RUNTIMES, *_WEIGHTS, *_TABLES, ".pkl", ".pickle", ".joblib", ".zip", ".tar", ".tgz")
_VECTOR_FILES = (".bin", ".txt", ".vec")


def vector_format(path: Path, format: str | None, subwords: bool) -> str:
    """Return the format of a vector file: the one that is given, or else the one that its name suggests."""
    if format is not None:
        return format
    _refuse_name(path, _OTHER_FORMATS, "word vectors as word2vec's text (.txt, .vec) or binary (.bin) file")
    if suffix_of(path.name) != ".bin":
        return "word2vec-text"
    return "fasttext" if subwords else "word2vec-binary"  # only the first can hold subwords


def folder_to_export(
    path: str | Path, format: str | None, model: str, formats: tuple[str, ...] = ("huggingface",)
) -> Path:
    """Check the name and the format of a Transformer's export, which is a folder. `model` is for messages."""
    folder = checks.path("The path of an export", path)
    if format is None:
        _refuse_name(folder, (*_OTHER_FORMATS, *_VECTOR_FILES), "this model as a folder for transformers")
    elif format not in formats:
        raise FirthError(f"{model} has no {format} form. Use the format {' or '.join(formats)}.")
    return folder


def _refuse_name(path: Path, suffixes: tuple[str, ...], offer: str) -> None:
    if (suffix := suffix_of(path.name)) in suffixes:
        raise FirthError(
            f"Firth does not write {suffix} files of this model. It exports {offer}. "
            "Choose another name, or state the format to keep this one."
        )
