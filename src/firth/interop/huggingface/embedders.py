"""Exports a Transformer as a sentence-transformers folder, which gives the vectors of `LanguageModel.embed`."""

import logging
from pathlib import Path

import tokenizers

from firth.corpus.tokenizers.subwords import TOKENIZER_FILE
from firth.interop.huggingface.language_models import export_language_model
from firth.interop.huggingface.sentence_pooling import SentencePooling
from firth.interop.huggingface.sentence_transformers import WITHOUT_START, write_steps
from firth.interop.huggingface.tokenizer import SETTINGS_FILE
from firth.interop.huggingface.xlnet import check_unused
from firth.io.atomic import atomic_folder
from firth.io.formats import read_json, write_json
from firth.transformer import Transformer
from firth.transformer.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_MEAN = {
    "modes": ["mean"],
    "include_prompt": True,
    "layers": [],
    "do_lower_case": False,
    "prompts": {},
    "default_prompt_name": None,
    "similarity_fn_name": "cosine",
    "truncate_dim": None,
}


def export_embedder(model: Transformer, path: Path) -> None:
    """Write the model for `transformers`, with its own sentence pooling or else with the mean over the tokens."""
    if model.backbone.traits.sentence:
        export_language_model(model, path)
        return
    check_unused(path)
    length = model.backbone.traits.max_length or model.seq_len
    with atomic_folder(path) as stage:
        export_language_model(model, stage)
        # Firth reads the spelling of a special token, such as <mask>, as ordinary text.
        write_json(stage / SETTINGS_FILE, read_json(stage / SETTINGS_FILE) | {"split_special_tokens": True})
        settings = _MEAN | {"max_seq_length": length}
        if model.vocabulary.start:
            _add_start(model.vocabulary, stage)
        write_steps(SentencePooling(model.dim, settings), model.dim, stage)
    log.warning(
        "Warning: sentence-transformers cuts a text at %d tokens, whereas Firth reads all of it.", length
    )
    if not model.vocabulary.tokenizer.keeps_line_breaks:
        log.warning("Warning: Firth reads a line break as the end of a document, and the export does not.")


def _add_start(vocabulary: Vocabulary, folder: Path) -> None:
    """Make the tokenizer put the start token before a text, and give that token no weight in the mean."""
    backend, (start,) = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER_FILE)), vocabulary.start
    token = {"id": "start", "ids": [start], "tokens": [backend.id_to_token(start)]}
    backend.post_processor = tokenizers.processors.TemplateProcessing("start $A", "start $A $B:1", [token])
    (folder / TOKENIZER_FILE).write_text(backend.to_str(), encoding="utf-8")
    settings = {k: v for k, v in read_json(folder / SETTINGS_FILE).items() if not k.startswith("add_")}
    settings["pad_token"] = settings.get("pad_token") or backend.id_to_token(vocabulary.pad)
    settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "padding_side": "right"}
    write_json(folder / SETTINGS_FILE, settings)
    weights = {"vocab": list(map(str, range(vocabulary.size))), "word_weights": {str(start): 0.0}}
    write_json(folder / WITHOUT_START / "config.json", weights | {"unknown_word_weight": 1.0})
