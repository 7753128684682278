"""Generating and filling beside Hugging Face's XLNet, on the same weights, in the shape of size=small.

The weights are random, which changes no cost. Both systems are greedy, and take turns.
Hugging Face generates with its own `generate` and its memory, and fills with a forward pass for each gap.
The generated tokens differ, because its `generate` lets the latest two tokens see each other, which no order does
in training. So only the fillings can be expected to agree.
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
from firth.inference.language_model import LanguageModel
from firth.transformer import TransformerXL, XLNet
from firth.transformer.vocabulary import Vocabulary

LENGTH, GAPS, PROMPT, NEW_TOKENS = 256, 32, 16, 128
LETTERS = [chr(0x4E00 + number) for number in range(7738)]  # with the bytes and special tokens, 8,000


def small_model() -> LanguageModel:
    tokenizer = CharTokenizer()
    tokenizer.fit(LETTERS)
    model = XLNet(layers=4, dim=256, heads=4, mem_len=128)
    model.tokenizer, model.vocabulary, model.seq_len = tokenizer, Vocabulary(tokenizer), LENGTH
    model.build(np.ones(model.vocabulary.size, np.int64), empty=False)
    assert isinstance(model.backbone, TransformerXL)
    model.backbone.initialise(0, std=0.1)  # large enough for the context to decide each token
    assert model.approximation.bias is not None
    model.approximation.bias.data[~model.vocabulary.writable_V] = -1e4
    return LanguageModel(model)


def fill_by_passes(model: Any, ids: torch.Tensor, gaps: list[int]) -> list[int]:
    ids, rank = ids.clone(), torch.zeros_like(ids)
    rank[0, gaps] = torch.arange(1, len(gaps) + 1, device=ids.device)
    hidden = ((rank[:, None] >= rank[:, :, None]) & (rank[:, None] > 0)).float()
    for place in gaps:
        target = torch.nn.functional.one_hot(ids.new_tensor([[place]]), LENGTH).float()
        ids[0, place] = model(ids, perm_mask=hidden, target_mapping=target, use_mems=False).logits.argmax()
    return ids[0, gaps].tolist()


def compare(
    name: str, target: float, ours: Callable[[], list[int]], theirs: Callable[[], list[int]], repeats: int
) -> None:
    seconds = np.zeros((repeats + 1, 2))
    for repeat in range(repeats + 1):  # the first warms up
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
def main() -> None:
    parser = parser_for(__doc__, corpus=False, threads=2, repeats=9)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    for name in ("firth", "transformers"):
        logging.getLogger(name).setLevel(logging.ERROR)

    ours = small_model().to(options.device)
    with tempfile.TemporaryDirectory() as folder:
        ours.export(folder)
        theirs: Any = XLNetLMHeadModel.from_pretrained(folder).to(options.device).eval()
    random = np.random.default_rng(0)
    letters = random.choice(LETTERS, LENGTH - 1).tolist()
    gaps = sorted(random.choice(range(1, LENGTH), GAPS, replace=False).tolist())
    ids = torch.tensor(
        [[ours.vocabulary.eod, *ours.tokenizer.encode(["".join(letters)])[0]]], device=options.device
    )
    gapped = "".join("[BLANK]" if place in gaps else letter for place, letter in enumerate(letters, 1))
    length = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}

    print(f"{processor()}, {options.threads} threads.\n")
    print_header("Work", "ms: Firth / Hugging Face", "Speed-up", "Equal tokens")
    compare(
        f"Generate {NEW_TOKENS} tokens",
        3,
        lambda: (
            ours.generate("".join(letters[: PROMPT - 1]), NEW_TOKENS, temperature=0, past_end=True)[0].ids
        ),
        lambda: theirs.generate(ids[:, :PROMPT], do_sample=False, use_mems=True, **length)[
            0, PROMPT:
        ].tolist(),
        options.repeats,
    )
    compare(
        f"Fill {GAPS} gaps in {LENGTH} tokens",
        10,
        lambda: [token for (token,) in ours.fill(gapped, method="greedy")[0].ids],
        lambda: fill_by_passes(theirs, ids, gaps),
        options.repeats,
    )
    print("\nThe generated tokens differ, since Hugging Face lets the latest two tokens see each other.")


if __name__ == "__main__":
    main()
