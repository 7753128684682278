"""Subword tokenizers, built on the `tokenizers` library.

The tokenizers that Firth trains are lossless. They normalise nothing, treat a space as an ordinary character, and
spell an unknown character in bytes. They have no special tokens, so `<mask>` in a corpus is plain text.
"""

import json
import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from firth.core import checks
from firth.core.errors import FirthError
from firth.corpus.ready import ReadyTokens
from firth.corpus.tokenizers.base import Tokenizer
from firth.io.atomic import write_text
from firth.io.formats import read_json

log = logging.getLogger(__name__)

TOKENIZER_FILE = "tokenizer.json"
_RESERVED = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]  # the library requires an unused <unk>
_RUNS = r"\s?[\p{L}\p{M}]+|\s?\p{N}+|\s?[^\s\p{L}\p{M}\p{N}]+|\s"  # no piece crosses from one to the next
_SAMPLE_CHARACTERS = 1 << 25
# GPT-2's tokenizer writes a byte as the character with that code, and an invisible byte as the next from 256 on.
_UNSEEN = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTE_OF_LETTER = {chr(256 + _UNSEEN.index(byte) if byte in _UNSEEN else byte): byte for byte in range(256)}


class SubwordTokenizer(Tokenizer):
    backend: tokenizers.Tokenizer
    _plain: tokenizers.Tokenizer | None = None
    _special_ids: Mapping[str, int] = MappingProxyType({})

    @property
    def size(self) -> int:
        return self.backend.get_vocab_size()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = (self._plain or self.backend).encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def encode_with_offsets(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        encodings = (self._plain or self.backend).encode_batch(texts, add_special_tokens=False)
        return [(encoding.ids, encoding.offsets) for encoding in encodings]

    def decode(self, ids: Sequence[int]) -> str:
        return self.backend.decode(ids, skip_special_tokens=False)

    def bytes_of(self, token: int) -> bytes | None:
        piece = self.backend.id_to_token(token) or ""
        if piece in _RESERVED[1:]:
            return bytes.fromhex(piece[3:5])
        if isinstance(self.backend.decoder, decoders.ByteLevel) and set(piece) <= _BYTE_OF_LETTER.keys():
            return bytes(map(_BYTE_OF_LETTER.__getitem__, piece))
        return None

    @property
    def unknown_id(self) -> int | None:
        return self.backend.token_to_id(getattr(self.backend.model, "unk_token", None) or "<unk>")

    def special_id(self, token: str) -> int | None:
        return self._special_ids.get(token)

    def check_suits(self, sample: Sequence[str]) -> None:
        if any(isinstance(text, ReadyTokens) for text in sample):
            log.warning(
                "Warning: this tokenizer joins a list of tokens with spaces, and cuts it again. "
                "To keep the tokens, use tokenizer=whitespace."
            )

    def save(self, folder: Path) -> None:
        write_text(folder / TOKENIZER_FILE, self.backend.to_str())

    def load(self, folder: Path) -> None:
        self._read(folder / TOKENIZER_FILE)

    def _read(self, path: Path) -> None:
        content = json.dumps(read_json(path))
        try:
            self.backend = tokenizers.Tokenizer.from_str(content)
        except Exception as error:  # the library raises nothing narrower
            raise FirthError(f"{path} is not a tokenizer of the `tokenizers` library: {error}.") from error
        self.backend.no_truncation()
        self.backend.no_padding()
        self.backend.encode_special_tokens = True  # special tokens in the input count as plain text
        added = self.backend.get_added_tokens_decoder().items()
        self._special_ids = {own.content: index for index, own in added if own.special}
        self._plain = _without_pieces(self.backend, set(self._special_ids)) if self._special_ids else None


class UnigramTokenizer(SubwordTokenizer):
    """The unigram language model of Kudo (2018).

    Args:
        vocab_size: The largest number of tokens, including the 256 bytes.
    """

    def __init__(self, vocab_size: int = 4000) -> None:
        self.vocab_size = checks.integer("tokenizer.vocab_size", vocab_size, low=300, high=1 << 22)

    def fit(self, texts: Iterable[str]) -> None:
        room = self.vocab_size - len(_RESERVED)
        sample = _without_rare_characters(even_sample(texts, _SAMPLE_CHARACTERS), room)
        draft = _with_runs(models.Unigram())
        draft.train_from_iterator(sample, trainers.UnigramTrainer(vocab_size=room, show_progress=False))
        # The trainer's scores, and so its ids, vary slightly between runs. Scores from integer counts do not.
        counts = Counter(dict.fromkeys(draft.get_vocab(), 1))
        for start in range(0, len(sample), 4096):
            for encoding in draft.encode_batch(sample[start : start + 4096]):
                counts.update(encoding.tokens)
        self.backend = _lossless(counts)


class BPETokenizer(SubwordTokenizer):
    """Byte-pair encoding (Sennrich et al. 2016), starting from characters.

    Args:
        vocab_size: The largest number of tokens, including the 256 bytes.
    """

    def __init__(self, vocab_size: int = 4000) -> None:
        self.vocab_size = checks.integer("tokenizer.vocab_size", vocab_size, low=300, high=1 << 22)

    def fit(self, texts: Iterable[str]) -> None:
        room, draft = self.vocab_size - len(_RESERVED), _with_runs(models.BPE())
        sample = _without_rare_characters(even_sample(texts, _SAMPLE_CHARACTERS), room)
        trainer = trainers.BpeTrainer(vocab_size=room, min_frequency=2, show_progress=False)
        draft.train_from_iterator(sample, trainer)
        learned = json.loads(draft.to_str())["model"]
        pieces = [*_RESERVED, *sorted(learned["vocab"], key=learned["vocab"].get)]
        ids, merges = {piece: i for i, piece in enumerate(pieces)}, list(map(tuple, learned["merges"]))
        self.backend = _with_bytes(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))


class CharTokenizer(SubwordTokenizer):
    """A tokenizer with one token for each character.

    Args:
        min_count: Characters that occur less often than this are spelled in bytes.
    """

    def __init__(self, min_count: int = 1) -> None:
        self.min_count = checks.integer("tokenizer.min_count", min_count)

    def fit(self, texts: Iterable[str]) -> None:
        counts: Counter[str] = Counter()
        for text in texts:
            counts.update(text)
        self.backend = _lossless(Counter({char: n for char, n in counts.items() if n >= self.min_count}))


class PretrainedTokenizer(SubwordTokenizer):
    """An existing tokenizer of the `tokenizers` library.

    Args:
        name: A tokenizer.json, a folder that holds one, or a model on the Hugging Face hub.
    """

    def __init__(self, name: str | Path) -> None:
        if not name:
            raise FirthError(
                "tokenizer=pretrained needs tokenizer.name: a tokenizer.json, a folder or a hub name."
            )
        path = Path(str(name)).expanduser()
        self.name = str(path.absolute() if path.exists() else name)

    def fingerprint(self) -> object:
        self.fit([])
        return self.backend.to_str()

    def fit(self, texts: Iterable[str]) -> None:
        if hasattr(self, "backend"):  # it has been read, perhaps from a checkpoint
            return
        path = Path(self.name)
        if not path.exists():
            from huggingface_hub import hf_hub_download

            try:
                repository, _, revision = self.name.removeprefix("hf://").partition("@")
                path = Path(hf_hub_download(repository, TOKENIZER_FILE, revision=revision or None))
            except Exception as error:  # the kinds of error differ between versions of the client
                cause = str(error).strip().partition("\n")[0]
                problem = f"is not a file, and the hub gave no {TOKENIZER_FILE} for it"
                raise FirthError(f"tokenizer.name={self.name} {problem}: {cause}") from error
        self._read(path / TOKENIZER_FILE if path.is_dir() else path)


def _without_pieces(backend: tokenizers.Tokenizer, special: set[str]) -> tokenizers.Tokenizer | None:
    """Return a copy of a unigram model that cannot match special tokens as pieces, or None for other models."""
    content = json.loads(backend.to_str())
    if content["model"].get("type") != "Unigram":
        return None
    hidden = special & {piece for piece, _ in content["model"]["vocab"]}
    for entry in content["model"]["vocab"]:
        if entry[0] in hidden:
            entry[0] = "\0" + entry[0]
    content["added_tokens"] = [token for token in content["added_tokens"] if token["content"] not in hidden]
    copy = tokenizers.Tokenizer.from_str(json.dumps(content))
    copy.encode_special_tokens = True
    return copy


def _by_count(counts: Counter[str]) -> list[str]:
    return sorted(counts, key=lambda piece: (-counts[piece], piece))


def _with_runs(model: models.Model) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.Split(tokenizers.Regex(_RUNS), "isolated")
    return backend


def _lossless(counts: Counter[str]) -> tokenizers.Tokenizer:
    total = counts.total() + 1
    pieces = [(piece, round(math.log(counts[piece] / total), 6)) for piece in _by_count(counts)]
    reserved = [(piece, round(-math.log(total), 6)) for piece in _RESERVED]
    return _with_bytes(models.Unigram(reserved + pieces, 0, byte_fallback=True))


def _with_bytes(model: models.Model) -> tokenizers.Tokenizer:
    backend = _with_runs(model)
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    return backend


def _without_rare_characters(sample: list[str], room: int) -> list[str]:
    """Blank out the rarest characters. A trainer keeps them all, and Chinese has more than may fit in `room`."""
    rare = _by_count(Counter("".join(sample)))[room * 3 // 4 :]
    gaps = dict.fromkeys(map(ord, rare), " ")
    return [text.translate(gaps) for text in sample] if rare else sample


def even_sample(texts: Iterable[str], characters: int) -> list[str]:
    """Return every n-th text, doubling n whenever the sample grows beyond `characters`."""
    sample: list[str] = []
    stride, size = 1, 0
    for index, text in enumerate(texts):
        if index % stride == 0:
            sample.append(text)
            size += len(text)
        if size > characters:
            sample, stride = sample[::2], 2 * stride
            size = sum(map(len, sample))
    return sample
