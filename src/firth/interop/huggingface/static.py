"""Writes word vectors as a static embedding model, which sentence-transformers and model2vec both load.

Both libraries average a row for each token. Firth leaves an unknown word out of that mean, so the tokenizer must
give no token for one. A BPE model does that if it has no merges, no unknown token and no single characters.
Each word therefore has a mark before it.
"""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from firth.core.errors import FirthError
from firth.corpus.tokenizers.segmentation import needs_segmenting
from firth.corpus.tokenizers.words import (
    SYMBOL,
    SymbolTokenizer,
    WhitespaceTokenizer,
    WordLevelTokenizer,
    WordTokenizer,
)
from firth.interop.fasttext_files import Tables
from firth.io.atomic import atomic_folder
from firth.io.formats import write_json

log = logging.getLogger(__name__)

_CONFIG = {
    "model_type": "model2vec",
    "architectures": ["StaticModel"],
    "normalize": False,
    "max_length": None,
}
_MARK = " "  # no word holds it
_RUN = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}\x{200c}\x{200d}]*"  # as in `WordTokenizer`, in Oniguruma's syntax
_INVISIBLE = r"[\p{Cf}&&\p{Default_Ignorable_Code_Point}&&[^\x{200c}\x{200d}]]"
_FINAL_SIGMA = r"(?<=\p{Cased})\x{3a3}(?!\p{Cased})"  # the library lowers each character without its context


def export_static(path: Path, tables: Tables, tokenizer: WordLevelTokenizer, weight_V: np.ndarray) -> None:
    """Write a new folder, with each vector multiplied by its weight, and log what does not carry over."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise FirthError(f"{path} exists, and an export never replaces a folder. Choose another name.")
    rows: dict[str, int] = {}
    for row, word in enumerate(tables.words):
        rows.setdefault(word, row)
    rows.pop("", None)
    backend = _backend(tokenizer, list(rows))
    vectors_VD = (tables.vectors * weight_V[:, None])[list(rows.values())]
    with atomic_folder(path) as stage:
        (stage / "model.safetensors").write_bytes(save({"embeddings": np.asarray(vectors_VD, np.float32)}))
        (stage / "tokenizer.json").write_text(backend.to_str(), encoding="utf-8")
        write_json(stage / "config.json", _CONFIG | {"hidden_dim": vectors_VD.shape[1]})
        module = {"idx": 0, "name": "0", "path": ".", "type": "sentence_transformers.models.StaticEmbedding"}
        write_json(stage / "modules.json", [module])
    if tables.subwords:
        log.warning(
            "Warning: subwords do not carry over. The export ignores a word that is not in its vocabulary."
        )
    if tokenizer.pairs:
        log.warning(
            "Warning: phrases such as %s_%s do not carry over. The export reads their words apart.",
            *min(tokenizer.pairs),
        )
    if getattr(tokenizer, "segment", False) is not False and any(map(needs_segmenting, rows)):
        log.warning(
            "Warning: the segmentation of scripts such as Chinese and Thai does not carry over. Give the export "
            "such text with spaces between its words, as `tokens` splits it."
        )


def _backend(tokenizer: WordLevelTokenizer, words: list[str]) -> Tokenizer:
    if not isinstance(tokenizer, WordTokenizer | WhitespaceTokenizer) or not tokenizer.splits_at_spaces:
        raise FirthError(f"{type(tokenizer).__name__} has no form that sentence-transformers loads.")
    backend = Tokenizer(
        models.BPE({_MARK + word: row for row, word in enumerate(words)}, [], ignore_merges=True)
    )
    steps: list[Any] = [normalizers.NFC()]
    split: Any = pre_tokenizers.WhitespaceSplit()
    if tokenizer.lowercase:
        steps += [
            normalizers.Replace(Regex(_FINAL_SIGMA), "\N{GREEK SMALL LETTER FINAL SIGMA}"),
            normalizers.Lowercase(),
        ]
    if isinstance(tokenizer, WordTokenizer):
        if not tokenizer.keep_invisible:
            steps.append(normalizers.Replace(Regex(_INVISIBLE), ""))
        steps.append(normalizers.Replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
        symbols = f"|{SYMBOL}" if isinstance(tokenizer, SymbolTokenizer) else ""
        split = pre_tokenizers.Split(Regex(f"{_RUN}(?:'{_RUN})*{symbols}"), "removed", invert=True)
    backend.normalizer = normalizers.Sequence(steps)
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [split, pre_tokenizers.Metaspace(_MARK, "always", split=False)]
    )
    return backend
