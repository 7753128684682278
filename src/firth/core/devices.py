"""Operations that differ between CPUs, CUDA GPUs and other devices."""

import torch

from firth.core.errors import FirthError


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to a device, asynchronously only on CUDA, since MPS could read a tensor that has been freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def seed_generators(device: torch.device, seed: int) -> None:
    """Seed the CPU and one device. This is faster than `torch.manual_seed`, which seeds every device."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type != "cpu":
        torch.manual_seed(seed)


def fast_precision(device: str) -> str | None:
    """Return the precision at which to train a Transformer on this device, or None for Lightning's default."""
    has_bf16 = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16-mixed" if has_bf16 else None


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} thread(s))" if device.type == "cpu" else str(device)


def avoid_cudnn_attention(device: torch.device) -> None:
    """Keep attention on CUDA off cuDNN, which takes long to plan each new shape. Most batches here have one."""
    if device.type == "cuda":
        torch.backends.cuda.enable_cudnn_sdp(False)


def move(module: torch.nn.Module, device: str) -> None:
    try:
        module.to(device)
        avoid_cudnn_attention(torch.device(device))
    except (RuntimeError, AssertionError) as error:  # torch raises either
        raise FirthError(f"Cannot use the device {device}: {str(error).splitlines()[0]}") from error
