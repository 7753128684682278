"""What differs between the kinds of device."""

import torch


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Only CUDA is left to copy while the host goes on. Apple's GPUs could read a temporary after it is freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def seed_generators(device: torch.device, seed: int) -> None:
    """The host's and the device's. `torch.manual_seed` seeds every kind of device, which takes a millisecond."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type != "cpu":
        torch.manual_seed(seed)


def fast_precision(device: str) -> str | None:
    """For a Transformer. None is Lightning's default."""
    has_bf16 = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16-mixed" if has_bf16 else None


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} thread(s))" if device.type == "cpu" else str(device)
