"""Downloads models by name from the Hugging Face hub."""

import re
import sys
from pathlib import Path

from firth.core.errors import FirthError
from firth.interop.huggingface.architectures import check_architecture
from firth.io.formats import read_json

_FAMILIES = r"[\w.-]*(xlnet|bert|gpt2|minilm|smollm|llama|qwen)[\w.-]*"
_WITH_NO_OWNER = (
    r"(xlnet|(distil|xlm-)?(ro)?berta?)-(base|large)(-[\w-]+)?|distilgpt2|gpt2(-(medium|large|xl))?"
)
_PLAINLY_A_NAME = re.compile(rf"{_WITH_NO_OWNER}|(?!(runs|outputs|models)/)[\w-]+/{_FAMILIES}", re.IGNORECASE)
_FILES = (  # the tokenizer, the sentence-transformers modules, and the weights
    *("tokenizer*.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "sentencepiece.bpe.model"),
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json", "[0-9]_*/*"),
    *("model*.safetensors", "model.safetensors.index.json"),
)


def is_hub_name(name: str) -> bool:
    """Return whether a name refers to the hub. Unfamiliar names need hf://, so that a typo starts no download."""
    plain = _PLAINLY_A_NAME.fullmatch(name) and not ("/" in name and Path(name).parent.exists())
    return name.startswith("hf://") or bool(plain)


def download(name: str) -> Path:
    """Download a model and return its folder, whose name is the commit. `name` may end with @REVISION.

    The model's config.json is checked before anything else is fetched.
    """
    check_architecture(read_json(_fetch(name, "config.json") / "config.json"), name)
    if any((path := _fetch(name, *_FILES)).glob("*.safetensors")):
        return path
    return _fetch(name, "pytorch_model*.bin", "pytorch_model*.json")


def _fetch(name: str, *patterns: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    quiet = not are_progress_bars_disabled() and not sys.stderr.isatty()
    try:
        if quiet:
            disable_progress_bars()
        repository, _, revision = name.removeprefix("hf://").partition("@")
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=list(patterns)))
    except Exception as error:  # each version of the client raises its own types
        cause = str(error).strip().partition("\n")[0]
        cause += " Check the revision after the @ too." if "@" in name else ""
        raise FirthError(
            f"{name} does not exist here, and the Hugging Face hub did not give it: {cause}"
        ) from error
    finally:
        if quiet:
            enable_progress_bars()
