"""Reads the weights in a Hugging Face folder, without running any code from it."""

import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from firth.core.errors import FirthError


def weight_files(path: Path, name: str | Path) -> list[Path]:
    """Return a folder's weight files, preferring safetensors. Refuse a folder that has none."""
    if files := sorted(path.glob("model*.safetensors")) or sorted(path.glob("pytorch_model*.bin")):
        return files
    raise FirthError(f"{name} has no model.safetensors. Save the model there with save_pretrained.")


def read_weights(path: Path, containing: str = "") -> dict[str, Tensor]:
    """Return the weights in a folder whose names contain a given string, as float32."""
    weights: dict[str, Tensor] = {}
    for file in weight_files(path, path):
        try:
            safe = file.suffix == ".safetensors"
            weights |= load_file(file) if safe else torch.load(file, "cpu", weights_only=True)
        except (OSError, SafetensorError, RuntimeError, EOFError, TypeError, pickle.UnpicklingError) as error:
            raise FirthError(f"{file} is damaged, or holds more than tensors. Download it again.") from error
    return {name: weight.float() for name, weight in weights.items() if containing in name}
