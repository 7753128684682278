"""These tests need CUDA. With TRITON_INTERPRET=1 they rehearse on the CPU instead, and gloo stands in for NCCL."""

import os

import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def device():
    if os.environ.get("TRITON_INTERPRET") == "1":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        pytest.skip("There is no GPU.")
    os.environ.setdefault(
        "CUBLAS_WORKSPACE_CONFIG", ":4096:8"
    )  # deterministic=true needs it before any product
    return torch.device("cuda", 0)


@pytest.fixture(scope="session")
def hardware(device):
    return f"hardware={'gpu' if device.type == 'cuda' else 'cpu'}"
