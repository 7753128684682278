"""The tokenizer of a pretrained model, with the special tokens that the model was trained to see."""

import tempfile
from collections.abc import Iterable
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from firth.core.errors import FirthError, in_one_line
from firth.corpus.tokenizers.subwords import TOKENIZER_FILE, PretrainedTokenizer
from firth.interop.huggingface.architectures import library
from firth.io.formats import read_json, write_json

SETTINGS_FILE = "tokenizer_config.json"
VOCABULARY_FILES = (TOKENIZER_FILE, "vocab.txt", "vocab.json", "sentencepiece.bpe.model", "spiece.model")
FIRST, SECOND = -1, -2  # where the texts go in a template

Template = list[tuple[int, int]]  # ids, each with its segment


class PublishedTokenizer(PretrainedTokenizer):
    """The tokenizer that comes with a pretrained Hugging Face model. It cannot be fitted.

    Args:
        name: The name or the folder of the model.
        rows: The number of rows in the model's embedding, which may exceed the number of tokens.
    """

    exported_from = "firth.corpus"
    frozen = has_special_tokens = keeps_line_breaks = True

    def __init__(self, name: str | Path, rows: int = 0) -> None:
        super().__init__(name)
        self.rows = rows
        self.library_settings: dict[str, Any] = {}

    @classmethod
    def from_folder(cls, folder: Path, name: str, rows: int) -> "PublishedTokenizer":
        """Read a tokenizer with `transformers`, in whichever format it was saved."""
        transformers = library()
        if not any((folder / file).exists() for file in VOCABULARY_FILES):
            raise FirthError(f"{name} has no tokenizer. Save the model's own there with save_pretrained.")
        tokenizer = cls(name, rows)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                theirs = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
                theirs.save_pretrained(scratch)
            except Exception as error:  # the library raises many types
                raise FirthError(f"Cannot read the tokenizer of {name}: {in_one_line(error)}") from error
            settings = read_json(Path(scratch, SETTINGS_FILE))
            settings["model_input_names"] = theirs.model_input_names
            settings |= {k: str(token) for k, token in theirs.special_tokens_map.items() if k[-1] != "s"}
            for key in ("auto_map", "name_or_path", "is_local", "local_files_only", "tokenizer_file"):
                settings.pop(key, None)
            write_json(Path(scratch, SETTINGS_FILE), settings)
            tokenizer.load(Path(scratch))
        if tokenizer.size > rows:
            raise FirthError(
                f"The tokenizer in {name} does not match the model: it has {tokenizer.size:,} tokens, "
                f"and the model {rows:,}. Put the model's own tokenizer there."
            )
        return tokenizer

    @property
    def size(self) -> int:
        return max(super().size, self.rows)

    @property
    def unknown_id(self) -> int | None:
        """The id of the unknown token. GPT-2 has none, although it gives that role to its end-of-text token."""
        unknown = self._id_of("unk")
        return None if unknown == self._id_of("eos") else unknown

    @property
    def mask_token(self) -> str | None:
        return self.library_settings.get("mask_token")

    @property
    def gives_segments(self) -> bool:
        return "token_type_ids" in self.library_settings.get("model_input_names", ())

    def special_id(self, token: str) -> int | None:
        """Return a special token's id. The separator ends a document, and replaces any missing special token."""
        if token not in ("<eod>", "<sep>", "<cls>", "<pad>", "<mask>"):
            return super().special_id(token)
        if token == "<mask>" and not self.mask_token and self._spare_id is not None:
            return self._spare_id
        known = map(self._id_of, (token[1:-1], "sep", "eos", "pad", "unk"))
        return next((index for index in known if index is not None), 0)

    @cached_property
    def _spare_id(self) -> int | None:
        """An id that no text uses, which can serve a causal model as a mask: an unused row, or a special token."""
        if self.rows > self.backend.get_vocab_size():
            return self.rows - 1
        taken = {self._id_of(role) for role in ("bos", "eos", "pad", "sep", "cls")}
        added = self.backend.get_added_tokens_decoder()
        return max(
            (index for index, token in added.items() if token.special and index not in taken), default=None
        )

    @cached_property
    def start(self) -> int | None:  # type: ignore[override]
        ids = [token for token, _ in self.template(pair=False)]
        return ids[0] if ids[1:] == [FIRST] else None

    @cached_property
    def frame(self) -> tuple[int, ...]:  # type: ignore[override]
        ids = [token for token, _ in self.template(pair=False)]
        return (ids[0], ids[2]) if len(ids) == 3 and ids[1] == FIRST else ()

    def template(self, pair: bool) -> Template:
        """Return where `transformers` puts the special tokens around a text, or around a `pair` of texts."""
        probe = self.backend.encode("a", "a" if pair else None)
        found: Template = []
        tokens = zip(probe.sequence_ids, probe.ids, probe.type_ids, strict=True)
        for text, run in groupby(tokens, lambda token: token[0]):
            own = [(token, segment) for _, token, segment in run]
            found += own if text is None else [((FIRST, SECOND)[text], own[0][1])]
        return found

    def fit(self, texts: Iterable[str]) -> None:
        raise FirthError(f"This tokenizer comes with its model. Add init_from={self.name}.")

    def save(self, folder: Path) -> None:
        super().save(folder)
        write_json(folder / SETTINGS_FILE, self.library_settings)

    def load(self, folder: Path) -> None:
        super().load(folder)
        self.library_settings = read_json(folder / SETTINGS_FILE)

    def _id_of(self, role: str) -> int | None:
        token = self.library_settings.get(f"{role}_token")
        return self.backend.token_to_id(token) if isinstance(token, str) else None
