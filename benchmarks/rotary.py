"""Compare the rotary backbone with Transformer-XL, with itself on long rows, and with Hugging Face's Llama.

    gaps      XLNet's gap NLL and training time on each backbone, with `size=tiny`
    memory    the peak of the tensors in an XLNet step, for long rows and for short ones with as many tokens in all
    step      a causal training step with AdamW, from the same weights as a Llama
    diffusion a step of masked diffusion, against that causal step
    generate  greedy decoding with a pretrained model, which both systems run in float32

The two sides of each row take turns in one process. `--device` applies to the last three rows.
"""

import argparse
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

import firth
from benchmarks.common import (
    bare_trainer,
    fit,
    parser_for,
    peak_mb_of,
    print_header,
    print_row,
    processor,
    record,
    seconds,
)
from benchmarks.xlnet import firth_loss, take_step
from firth.corpus import Corpus, StateOfTheUnion, TextFiles, UnigramTokenizer
from firth.fast.native import keep_freed_memory
from firth.fast.swapping import accelerate
from firth.interop.huggingface.llama import their_name
from firth.transformer import Causal, Diffusion, Rotary, Transformer, TransformerData, TransformerXL, XLNet
from firth.transformer.text import Task, Text

# Each shape gives the layers, the width, the tokens in a row, the rows in a batch and the vocabulary size.
SHAPES = [(2, 128, 64, 32, 4000), (4, 256, 128, 16, 8000)]


def gaps(options: argparse.Namespace) -> None:
    corpus = Corpus(TextFiles(options.corpus) if options.corpus else StateOfTheUnion(), UnigramTokenizer())
    nlls: tuple[list[float], ...] = [], []
    ratios = []
    for seed in range(options.seeds):
        times = []
        for backbone, own in zip((Rotary(), TransformerXL()), nlls, strict=True):
            model, data = XLNet(backbone=backbone, seed=seed), TransformerData(corpus, seed=seed)
            times.append(fit(model, data, max_steps=options.steps).seconds)
            own.append(
                bare_trainer(limit_val_batches=1.0).validate(model, data, verbose=False)[0]["val/gap_nll"]
            )
        ratios.append(times[1] / times[0])
    work, found = (
        f"Rotary XLNet, {options.steps} steps",
        " / ".join(f"{statistics.fmean(own):.3f}" for own in nlls),
    )
    print_row(work, "Transformer-XL", f"{found} nats", record(work, "Transformer-XL", 1, ratios))


def built(model: Transformer, size: int) -> Any:
    model.build(np.ones(size, np.int64), empty=False)
    accelerate(model)
    return model.train()


def memory(options: argparse.Namespace) -> None:
    model, random = built(XLNet(backbone=Rotary()), 4000), np.random.default_rng(0)
    model.permutation.every_token, peaks = 1.0, []  # so that both batches have the most queries that they can

    def backward(text: Text, task: Task) -> None:
        firth_loss(model)(text, task).backward()

    for rows in (1, 8):
        text = Text.of(random.integers(4000, size=(rows, options.length // rows)))
        peaks.append(peak_mb_of(partial(backward, text, model.make_task(text, random))))
        model.zero_grad()
    work, peer = f"Memory of an XLNet step, rows of {options.length:,}", f"rows of {options.length // 8:,}"
    print_row(work, peer, f"{peaks[0]:,.0f} / {peaks[1]:,.0f} MB", f"{peaks[0] / peaks[1]:.2f}x")


def compare(
    work: str,
    target: float | None,
    tokens: int,
    ours: Callable[[], object],
    theirs: Callable[[], object],
    repeats: int,
    device: str,
    peer: str = "Hugging Face",
) -> None:
    rounds = [(seconds(ours, device), seconds(theirs, device)) for _ in range(1 + repeats)][1:]
    speeds = " / ".join(f"{tokens / statistics.median(side):,.1f}" for side in zip(*rounds, strict=True))
    print_row(
        work,
        peer,
        f"{speeds} tokens/s",
        record(work, peer, target, [b / a for a, b in rounds]),
    )


def step(options: argparse.Namespace) -> None:
    keep_freed_memory()  # for both sides
    for shape in options.shape or SHAPES:
        _step(shape, 5 * options.repeats, options.device)


def _step(shape: Sequence[int], repeats: int, device: str) -> None:
    layers, dim, length, rows, size = shape
    model = built(Causal(backbone=Rotary(kv_heads=2), layers=layers, dim=dim, init="paper"), size).to(device)
    config = LlamaConfig(
        vocab_size=size,
        hidden_size=dim,
        intermediate_size=model.inner_dim,
        num_hidden_layers=layers,
        num_attention_heads=model.heads,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        use_cache=False,
    )
    llama = LlamaForCausalLM(config).train().to(device)
    llama.load_state_dict(
        {their_name(key): own for key, own in model.backbone.state_dict().items()}, strict=False
    )
    text = Text.of(np.random.default_rng(0).integers(size, size=(rows, length)))
    inputs, labels = (torch.tensor(ids, device=device) for ids in (text.previous_BT, text.ids_BT))
    losses: list[Callable[[], torch.Tensor]] = [
        partial(firth_loss(model), text, model.make_task(text, None)),
        lambda: llama(inputs, labels=labels, shift_labels=labels).loss,
    ]
    torch.testing.assert_close(losses[0](), losses[1](), rtol=1e-4, atol=0)

    compare(
        f"Causal rotary step, {layers} × {dim}",
        1.3,
        rows * length,
        stepper(model, losses[0]),
        stepper(llama, losses[1]),
        repeats,
        device,
    )


def stepper(module: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(module.parameters(), 1e-4, fused=True)
    return lambda: take_step(loss(), module, optimizer)


def diffusion(options: argparse.Namespace) -> None:
    layers, dim, length, rows, size = (options.shape or SHAPES)[-1]
    random, steps = np.random.default_rng(0), []
    text = Text.of(random.integers(size, size=(rows, length)))
    for kind in (Diffusion, Causal):
        model = built(kind(backbone=Rotary(kv_heads=2), layers=layers, dim=dim), size).to(options.device)
        model.vocabulary = SimpleNamespace(mask=0)
        steps.append(stepper(model, partial(firth_loss(model), text, model.make_task(text, random))))
    work, repeats = f"Diffusion step, {layers} × {dim}", 5 * options.repeats
    compare(work, None, rows * length, steps[0], steps[1], repeats, options.device, "A causal step")


def generate(options: argparse.Namespace) -> None:
    model = firth.load(options.model if Path(options.model).exists() else f"hf://{options.model}")
    llama = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(options.device)
    model.to(options.device)
    prompt, count = "The state of the Union is strong, and in the coming year we will", options.new_tokens
    ids = torch.tensor([model.score(prompt)[0].ids], device=options.device)
    settings = {"do_sample": False, "min_new_tokens": count, "max_new_tokens": count, "pad_token_id": 0}
    ours = partial(model.generate, prompt, count, temperature=0, past_end=True)
    theirs = partial(llama.generate, ids, attention_mask=torch.ones_like(ids), **settings)
    compare(
        f"Generating with {Path(options.model).name}",
        1.5,
        count,
        ours,
        theirs,
        options.repeats,
        options.device,
    )


ROWS = {"gaps": gaps, "memory": memory, "step": step, "diffusion": diffusion, "generate": generate}


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, threads=2, seeds=3, steps=400, length=4096, repeats=5, new_tokens=64)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M", help="a name on the hub, or a folder"
    )
    parser.add_argument(
        "--shape",
        type=int,
        nargs=5,
        action="append",
        metavar=("LAYERS", "WIDTH", "LENGTH", "BATCH", "VOCABULARY"),
    )
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    options = parser.parse_args(arguments)
    torch.set_num_threads(options.threads)
    print(
        f"{processor(options.device)}, {options.threads} threads. A ratio of speeds is Firth's over the peer's.\n"
    )
    print_header("Work", "Against", "Measured", "Ratio")
    for name in options.rows:
        ROWS[name](options)


if __name__ == "__main__":
    main()
