"""Time generation and gap filling with Firth and with Hugging Face's XLNet, on the same weights.

The default shape is that of `size=small`. The weights are random, which does not change the cost. Both systems
decode greedily, and they take turns. Hugging Face generates with its own `generate` and its memory, and it fills
gaps with one forward pass for each gap.

Only the filled gaps are expected to agree. The generated tokens differ, because Hugging Face's `generate` lets
the latest two tokens attend to each other, which no factorisation order allows in training.
"""

import logging
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from transformers import XLNetLMHeadModel

from benchmarks.common import parser_for, print_header, print_row, processor, record
from firth.corpus import CharTokenizer
from firth.fast.swapping import accelerate
from firth.inference.language_model import LanguageModel
from firth.transformer import Span, XLNet
from firth.transformer.backbones.initialisation import initialise
from firth.transformer.vocabulary import Vocabulary

PROMPT = 16  # the number of tokens that generation starts from
# With the bytes and the special tokens, these letters make a vocabulary of 8,000.
LETTERS = [chr(0x4E00 + number) for number in range(7738)]


def random_model(layers: int, dim: int, length: int) -> LanguageModel:
    """Return an XLNet with random weights and a vocabulary of single characters."""
    tokenizer = CharTokenizer()
    tokenizer.fit(LETTERS)
    model = XLNet(permutation=Span(6, 0, 0), layers=layers, dim=dim, heads=4, mem_len=128)
    model.tokenizer, model.vocabulary, model.seq_len = tokenizer, Vocabulary(tokenizer), length
    model.build(np.ones(model.vocabulary.size, np.int64), empty=False)
    initialise(model.backbone, 0, std=0.1)  # large weights let the context decide each token
    assert model.approximation.bias is not None
    model.approximation.bias.data[~model.vocabulary.writable_V] = -1e4
    accelerate(model)
    return LanguageModel(model)


def fill_by_passes(model: Any, ids: torch.Tensor, gaps: list[int]) -> list[int]:
    """Fill the gaps from left to right with a Hugging Face model, using one forward pass for each gap."""
    ids, rank = ids.clone(), torch.zeros_like(ids)
    rank[0, gaps] = torch.arange(1, len(gaps) + 1, device=ids.device)
    hidden = ((rank[:, None] >= rank[:, :, None]) & (rank[:, None] > 0)).float()
    for place in gaps:
        target = torch.nn.functional.one_hot(ids.new_tensor([[place]]), ids.shape[1]).float()
        ids[0, place] = model(ids, perm_mask=hidden, target_mapping=target, use_mems=False).logits.argmax()
    return ids[0, gaps].tolist()


def compare(
    name: str, target: float, ours: Callable[[], list[int]], theirs: Callable[[], list[int]], repeats: int
) -> None:
    """Time two functions in turn, and print a row that also counts the tokens on which they agree."""
    seconds = np.zeros((repeats + 1, 2))
    for repeat in range(repeats + 1):  # the first round only warms up
        results = []
        for side, work in enumerate((ours, theirs)):
            started = time.perf_counter()
            results.append(work())
            seconds[repeat, side] = time.perf_counter() - started
    assert len(results[0]) == len(results[1])
    times = " / ".join(f"{1000 * own:,.0f}" for own in np.median(seconds[1:], 0))
    same = f"{sum(np.equal(results[0], results[1]))} of {len(results[0])}"
    print_row(
        name, times, record(name, "Hugging Face", target, (seconds[1:, 1] / seconds[1:, 0]).tolist()), same
    )


@torch.inference_mode()
def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(
        __doc__, corpus=False, threads=2, repeats=9, layers=4, dim=256, length=256, gaps=32, new_tokens=128
    )
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    length, new_tokens = options.length, options.new_tokens
    if length < PROMPT or not 0 < options.gaps < length:
        parser.error(
            f"--length must be at least {PROMPT}, and --gaps must be from 1 to one less than --length."
        )
    torch.set_num_threads(options.threads)
    for name in ("firth", "transformers"):
        logging.getLogger(name).setLevel(logging.ERROR)

    ours = random_model(options.layers, options.dim, length).to(options.device)
    with tempfile.TemporaryDirectory() as folder:
        ours.export(folder)
        theirs: Any = XLNetLMHeadModel.from_pretrained(folder).to(options.device).eval()
    random = np.random.default_rng(0)
    letters = random.choice(LETTERS, length - 1).tolist()
    gaps = sorted(random.choice(range(1, length), options.gaps, replace=False).tolist())
    ids = torch.tensor(
        [[ours.vocabulary.eod, *ours.tokenizer.encode(["".join(letters)])[0]]], device=options.device
    )
    gapped = "".join("[BLANK]" if place in gaps else letter for place, letter in enumerate(letters, 1))
    limits = {"min_new_tokens": new_tokens, "max_new_tokens": new_tokens}

    print(f"{processor()}, {options.threads} threads.\n")
    print_header("Work", "ms: Firth / Hugging Face", "Speed-up", "Equal tokens")
    compare(
        f"Generate {new_tokens} tokens",
        3,
        lambda: (
            ours.generate("".join(letters[: PROMPT - 1]), new_tokens, temperature=0, past_end=True)[0].ids
        ),
        lambda: theirs.generate(ids[:, :PROMPT], do_sample=False, use_mems=True, **limits)[
            0, PROMPT:
        ].tolist(),
        options.repeats,
    )
    compare(
        f"Fill {options.gaps} gaps in {length} tokens",
        10,
        lambda: [token for (token,) in ours.fill(gapped, method="greedy")[0].ids],
        lambda: fill_by_passes(theirs, ids, gaps),
        options.repeats,
    )
    print("\nThe generated tokens differ, since Hugging Face lets the latest two tokens see each other.")


if __name__ == "__main__":
    main()
