"""A tokenizer as the files that `AutoTokenizer` loads, so that it gives a model the tokens that Firth does."""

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
    """It pads on the `left` or on the right. If it is to be given words one by one, it puts a space before each."""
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
        settings["model_input_names"] = ["input_ids", *["token_type_ids"] * segments, "attention_mask"]
    settings |= {"padding_side": "left" if left else "right"} | (
        {"model_max_length": max_len} if max_len else {}
    )
    if by_word and tokenizer.encode(["a"]) != tokenizer.encode([" a"]):
        if json.loads(backend.to_str())["pre_tokenizer"].get("type") == "ByteLevel":
            backend.pre_tokenizer.add_prefix_space = settings["add_prefix_space"] = True
        else:
            backend.normalizer = normalizers.Sequence(
                [*filter(None, [backend.normalizer]), normalizers.Prepend(" ")]
            )
    (folder / TOKENIZER_FILE).write_text(backend.to_str(), encoding="utf-8")
    write_json(folder / SETTINGS_FILE, settings)


def _add_special_tokens(
    backend: tokenizers.Tokenizer, vocabulary: Vocabulary, templates: tuple[Template, Template]
) -> None:
    """The mask stands for a token, and so takes in the space that such a token would carry."""
    strips = vocabulary.carries_spaces
    backend.add_special_tokens(
        [AddedToken(token, lstrip=strips and token == "<mask>", normalized=False) for token in SPECIAL_TOKENS]
    )
    if [backend.token_to_id(token) for token in SPECIAL_TOKENS] != vocabulary.special_ids:
        raise no_form("its vocabulary has an ordinary token that is spelled like a special one")
    names = dict(zip(vocabulary.special_ids, SPECIAL_TOKENS, strict=True))
    single, pair = (
        [f"{(names | {FIRST: '$A', SECOND: '$B'})[token]}:{segment}" for token, segment in template]
        for template in templates
    )
    backend.post_processor = processors.TemplateProcessing(
        single, pair, [(name, i) for i, name in names.items()]
    )
