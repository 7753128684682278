"""Writes a tokenizer as the files that `AutoTokenizer` loads, so that both give a model the same tokens."""

import json
from pathlib import Path

import tokenizers
from tokenizers import AddedToken, normalizers, processors

from firth.core.errors import FirthError
from firth.corpus.tokenizers.subwords import TOKENIZER_FILE, SubwordTokenizer
from firth.interop.huggingface.tokenizer import FIRST, SECOND, SETTINGS_FILE, PublishedTokenizer, Template
from firth.io.formats import write_json
from firth.transformer.vocabulary import SPECIAL_TOKENS, Vocabulary


def no_form(reason: str) -> FirthError:
    """Return the error for a model that cannot be exported to Hugging Face."""
    return FirthError(f"This model has no form that Hugging Face loads: {reason}.")


def write_tokenizer(
    vocabulary: Vocabulary,
    folder: Path,
    templates: tuple[Template, Template],
    segments: bool,
    left: bool,
    by_word: bool = False,
    max_len: int | None = None,
) -> None:
    """Write the files. `left` pads on the left, and `by_word` adds a space before each word of pre-split input."""
    if not isinstance(tokenizer := vocabulary.tokenizer, SubwordTokenizer):
        raise no_form("its tokenizer is not from the `tokenizers` library. Pretrain with tokenizer=unigram")
    backend = tokenizers.Tokenizer.from_str(tokenizer.backend.to_str())
    if isinstance(tokenizer, PublishedTokenizer):
        settings = dict(tokenizer.library_settings)
        settings["pad_token"] = settings.get("pad_token") or backend.id_to_token(vocabulary.pad)
    else:
        _add_special_tokens(backend, vocabulary, templates)
        # XLNetTokenizer would strip accents, and turn the spelling in bytes off.
        settings = {"tokenizer_class": "PreTrainedTokenizerFast"}
        roles = zip(("eos", "sep", "cls", "pad", "mask"), SPECIAL_TOKENS, strict=True)
        settings |= {f"{role}_token": token for role, token in roles}
        segment_ids = ["token_type_ids"] if segments else []
        settings["model_input_names"] = ["input_ids", *segment_ids, "attention_mask"]
    settings["padding_side"] = "left" if left else "right"
    if max_len:
        settings["model_max_length"] = max_len
    if by_word and tokenizer.encode(["a"]) != tokenizer.encode([" a"]):
        if json.loads(backend.to_str())["pre_tokenizer"].get("type") == "ByteLevel":
            backend.pre_tokenizer.add_prefix_space = settings["add_prefix_space"] = True
        else:
            steps = [backend.normalizer] if backend.normalizer else []
            backend.normalizer = normalizers.Sequence([*steps, normalizers.Prepend(" ")])
    (folder / TOKENIZER_FILE).write_text(backend.to_str(), encoding="utf-8")
    write_json(folder / SETTINGS_FILE, settings)


def _add_special_tokens(
    backend: tokenizers.Tokenizer, vocabulary: Vocabulary, templates: tuple[Template, Template]
) -> None:
    """Add Firth's special tokens and templates. The mask absorbs a leading space, as the token it hides would."""
    strips = vocabulary.carries_spaces
    backend.add_special_tokens(
        [AddedToken(token, lstrip=strips and token == "<mask>", normalized=False) for token in SPECIAL_TOKENS]
    )
    if [backend.token_to_id(token) for token in SPECIAL_TOKENS] != vocabulary.special_ids:
        raise no_form("its vocabulary has an ordinary token that is spelled like a special one")
    special = list(zip(SPECIAL_TOKENS, vocabulary.special_ids, strict=True))
    names = {index: token for token, index in special} | {FIRST: "$A", SECOND: "$B"}
    single, pair = ([f"{names[token]}:{segment}" for token, segment in template] for template in templates)
    backend.post_processor = processors.TemplateProcessing(single, pair, special)
