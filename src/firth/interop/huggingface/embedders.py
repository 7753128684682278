"""Exports a Transformer as a sentence-transformers folder, which gives the vectors of `LanguageModel.embed`."""

import logging
from pathlib import Path

import tokenizers

from firth.corpus.tokenizers.subwords import TOKENIZER_FILE
from firth.interop.huggingface.language_models import export_language_model
from firth.interop.huggingface.sentence_pooling import SentencePooling
from firth.interop.huggingface.sentence_transformers import write_steps
from firth.interop.huggingface.tokenizer import SETTINGS_FILE
from firth.interop.huggingface.xlnet import check_unused
from firth.io.atomic import atomic_folder
from firth.io.formats import read_json, write_json
from firth.transformer import Transformer

log = logging.getLogger(__name__)


def export_embedder(model: Transformer, path: Path) -> None:
    """Write the model for `transformers`, with its own sentence pooling or else with the mean over the tokens."""
    if model.backbone.traits.sentence:
        export_language_model(model, path)
        return
    check_unused(path)
    length = model.backbone.traits.max_length or model.seq_len
    with atomic_folder(path) as stage:
        export_language_model(model, stage)
        prompts = {"start": _start_as_prompt(model, stage)} if model.vocabulary.start else {}
        settings = {
            "modes": ["mean"],
            "include_prompt": not prompts,
            "layers": [],
            "max_seq_length": length,
            "do_lower_case": False,
            "prompts": dict.fromkeys([*prompts, "query", "document"], prompts.get("start", "")),
            "default_prompt_name": next(iter(prompts), None),
            "similarity_fn_name": "cosine",
            "truncate_dim": None,
        }
        write_steps(SentencePooling(model.dim, settings), model.dim, stage)
    log.warning(
        "Warning: sentence-transformers cuts a text at %d tokens, whereas Firth reads all of it.", length
    )
    if not model.vocabulary.tokenizer.keeps_line_breaks:
        log.warning("Warning: Firth reads a line break as the end of a document, and the export does not.")


def _start_as_prompt(model: Transformer, folder: Path) -> str:
    """Stop the tokenizer from adding tokens, and return the one that starts a text.

    Firth puts that token before a text and leaves it out of the mean. The library does both only for a prompt.
    """
    backend = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER_FILE))
    backend.post_processor = tokenizers.processors.TemplateProcessing("$A", "$A $B:1")
    (folder / TOKENIZER_FILE).write_text(backend.to_str(), encoding="utf-8")
    settings = {k: v for k, v in read_json(folder / SETTINGS_FILE).items() if not k.startswith("add_")}
    settings["pad_token"] = settings.get("pad_token") or backend.id_to_token(model.vocabulary.pad)
    settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "padding_side": "right"}
    write_json(folder / SETTINGS_FILE, settings)
    return str(backend.id_to_token(model.vocabulary.start[0]))
