"""Tiny models of each architecture, as `transformers` saves them."""

import functools
import json
import string
import tempfile
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import firth
from tests.support import TOPICS

BERTS = ["bert", "distilbert", "roberta", "xlm-roberta"]
ALL = [*BERTS, "gpt2"]
LLAMAS = ["llama", "qwen2", "qwen3"]
LIMIT = 32  # positions
WORDS = [*TOPICS, "the", "of", "is", "where", "what"]
SYMBOLS = string.ascii_lowercase + string.digits + ".,?中文河在哪里水果工具"
_ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
_folders = tempfile.TemporaryDirectory()


def tokenizer_of(kind):
    if kind in LLAMAS:
        (tokenizer := tokenizer_of("gpt2")).add_special_tokens({"additional_special_tokens": ["<|spare|>"]})
        return tokenizer
    if kind in ("bert", "distilbert"):
        pieces = [
            "[PAD]",
            "[UNK]",
            "[CLS]",
            "[SEP]",
            "[MASK]",
            *WORDS,
            *SYMBOLS,
            *(f"##{s}" for s in SYMBOLS),
        ]
        made = transformers.BertTokenizer if kind == "bert" else transformers.DistilBertTokenizer
        return made(vocab={piece: number for number, piece in enumerate(pieces)})
    if kind == "xlm-roberta":
        pieces = [*_ROBERTA_SPECIALS, "▁", *(f"▁{word}" for word in WORDS), *SYMBOLS]
        return transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])
    draft = Tokenizer(models.BPE())
    draft.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    specials = ["<|endoftext|>"] if kind == "gpt2" else _ROBERTA_SPECIALS
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=specials, initial_alphabet=alphabet, show_progress=False)
    draft.train_from_iterator([" " + " ".join(WORDS)], trainer)
    merges = [tuple(pair) for pair in json.loads(draft.to_str())["model"]["merges"]]
    made = transformers.GPT2Tokenizer if kind == "gpt2" else transformers.RobertaTokenizer
    return made(vocab=draft.get_vocab(), merges=merges)


@functools.cache
def saved(kind, head=None, std=0.3, **settings):
    """The folder. Large weights make a wrong term or a leak show."""
    folder, tokenizer = Path(tempfile.mkdtemp(dir=_folders.name)), tokenizer_of(kind)
    shape = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "vocab_size": len(tokenizer),
    }
    shape[{"distilbert": "hidden_dim", "gpt2": "n_inner"}.get(kind, "intermediate_size")] = 48
    shape["max_position_embeddings"] = LIMIT + 2 * ("roberta" in kind)
    shape |= {"bos_token_id": 0, "eos_token_id": 0} if kind in ("gpt2", *LLAMAS) else {}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2} if kind in LLAMAS else {}
    config = transformers.AutoConfig.for_model(kind, initializer_range=std, **shape | settings)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = library_class(kind, head).from_config(config)
        for name, parameter in model.named_parameters():
            if kind in LLAMAS and "norm" in name:
                torch.nn.init.normal_(parameter, 1, std)
            if name.endswith("bias"):
                torch.nn.init.normal_(parameter, std=std)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def library_class(kind, head=None):
    if head is None:
        head = "ForCausalLM" if kind in ("gpt2", *LLAMAS) else "ForMaskedLM"
    return getattr(transformers, f"AutoModel{head}")


def theirs(folder, kind, head=None):
    model = library_class(kind, head).from_pretrained(folder).eval().requires_grad_(False)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def converted(objective, kind="bert", **settings):
    """The same weights, under another objective."""
    source = firth.load(saved(kind)).module
    shape = {name: getattr(source, name) for name in ("layers", "dim", "heads", "inner_dim")}
    model = objective(backbone=source.backbone.unbuilt(), **shape, **settings).restore(source.state_dict())
    model.set_tokenizer(source.tokenizer, {"seq_len": 16})
    return firth.LanguageModel(model)
