"""Reading a checkpoint without running code."""

import pickle
from pathlib import Path
from typing import Any

import torch

from firth.core.errors import FirthError
from firth.core.formats import check_stamp


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Lightning's checkpoint, with Firth's own part under the key "firth"."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise FirthError(f"Cannot read {path}: {error.strerror}.") from error
    except (RuntimeError, ValueError, KeyError, IndexError, EOFError, pickle.UnpicklingError) as error:
        raise FirthError(f"{path} is damaged, or holds more than tensors and plain values.") from error
    check_stamp("firth-checkpoint", checkpoint.get("firth") if isinstance(checkpoint, dict) else None, path)
    return checkpoint
