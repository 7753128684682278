"""Subsampling and windows on the device, with the same random draws as `word2vec/windows.py`.

Every position of a batch gets a row, so that no shape depends on the draws. If a position is not the centre of a
window, its row has no word present.

Shapes: B positions, each with W places for the words around it.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from firth.fast.word2vec.cuda.tokens import Placed
from firth.word2vec.windows import PaddedWindows

POSITIONS = 128
OPTIONS = {"enable_fp_fusion": True}  # for every launch, since Triton warns that its default will change


def cut(placed: Placed, thresholds: Tensor, window: int, key: int, noise_key: int) -> PaddedWindows:
    device = thresholds.device
    centre_B = torch.zeros(len(placed.span_S3) * placed.longest, dtype=torch.long, device=device)
    context_BW = torch.full((len(centre_B), 2 * window), -1, device=device)
    programs = triton.cdiv(len(centre_B), POSITIONS)
    cut_windows[(programs,)](
        *placed, thresholds, centre_B, context_BW, len(centre_B), window, key, BLOCK=POSITIONS, **OPTIONS
    )
    present_BW = context_BW >= 0
    key_B = (noise_key >> 1) - 1 + present_BW.any(1).cumsum(0)
    return PaddedWindows(centre_B, context_BW.where(present_BW, centre_B[:, None]), present_BW, key_B)


@triton.jit(do_not_specialize=["longest", "positions", "window", "key"])
def cut_windows(
    tokens: tl.tensor,
    stretches: tl.tensor,
    longest: tl.int64,
    thresholds: tl.tensor,
    centres: tl.tensor,
    contexts: tl.tensor,
    positions: tl.int64,
    window: tl.int64,
    key: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    place = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real = place < positions
    stretch = stretches + 3 * (place // longest)
    position = tl.load(stretch, real, 0) + place % longest
    inside, shift = position < tl.load(stretch + 1, real, 0), tl.load(stretch + 2, real, 0)
    token = tl.load(tokens + position + shift, inside, 0)
    word, kept, size = _draw(token, position, thresholds, key)
    kept &= inside
    tl.store(centres + place, word, kept)
    reach = 1 + (size * window >> 32)

    for step in tl.static_range(-1, 2, 2):  # to the left, and then to the right
        at, found = position, tl.zeros_like(reach)
        going = kept & (token >= 0) if step < 0 else kept
        while tl.max(going.to(tl.int32), 0) > 0:
            at += step
            other = tl.load(tokens + at + shift, going, 0)
            neighbour, stays, _ = _draw(other, at, thresholds, key)
            stays &= going & (other >= 0) if step > 0 else going
            column = window + found if step > 0 else window - 1 - found
            tl.store(contexts + place * 2 * window + column, neighbour, stays)
            found += stays.to(tl.int64)
            going &= (other >= 0) & (found < reach)


@triton.jit
def _draw(
    token: tl.tensor, position: tl.tensor, thresholds: tl.tensor, key: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return a token's word, whether it is kept, and 32 random bits for its reach, as `random_pair` draws them."""
    z = key.to(tl.uint64) + position.to(tl.uint64) * 0x9E3779B97F4A7C15
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    z ^= z >> 31
    word = tl.where(token < 0, -1 - token, token).to(tl.int64)
    return word, (z >> 32).to(tl.int64) < tl.load(thresholds + word), (z & 0xFFFFFFFF).to(tl.int64)
