"""What can be shown of the CUDA engine without a GPU."""

import os
from pathlib import Path

import pytest
import torch

from firth.training import RowAdagrad
from firth.training.records import Setup
from firth.word2vec import SkipGram, Word2VecData
from firth.word2vec.data import SpanBatch
from tests.gpu.test_kernels import SPANS, STREAM, built, fitted, step
from tests.support import corpus_of, python_process

triton = pytest.importorskip("triton")
GPU_TESTS = Path(__file__).parents[1] / "gpu"
QUICK = "(test_step_is and not extremes) or (test_windows and 0.02)"


@pytest.mark.parametrize(
    ("file", "chosen"),
    [
        ("test_kernels.py", QUICK),
        pytest.param("test_kernels.py", f"not ({QUICK})", marks=pytest.mark.matrix),
        pytest.param("test_runs.py", "", marks=pytest.mark.matrix),
    ],
)
def test_gpu_tests_pass_under_the_interpreter(file, chosen):
    arguments = "-m", "pytest", "-q", GPU_TESTS / file, "-k", chosen
    done = python_process(*arguments, timeout=1500, env=os.environ | {"TRITON_INTERPRET": "1"})
    assert done.status == 0, done.out
    assert " passed" in done.out


@pytest.mark.parametrize(
    ("capability", "settings"),
    [
        (80, {"name": "skipgram", "dim": 100, "subwords": True, "deterministic": True}),
        pytest.param(90, {"name": "cbow, divided", "dim": 13, "subwords": True}, marks=pytest.mark.matrix),
        pytest.param(90, {"name": "skipgram", "dim": 300, "subwords": True}, marks=pytest.mark.matrix),
        pytest.param(90, {"name": "cbow", "subwords": True, "deterministic": True}, marks=pytest.mark.matrix),
        pytest.param(80, {"name": "cbow", "dim": 4096, "subwords": True}, marks=pytest.mark.matrix),
    ],
)
def test_kernels_compile_for_real_gpus(monkeypatch, tmp_path, capability, settings):
    """Each launch of a step compiles its kernel, for the arguments that it was given, and runs nothing."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    compiled = {}

    def compile_only(function, *arguments, grid, warmup, enable_fp_fusion, **constants):
        signature = {
            parameter.name: parameter.annotation_type or triton.runtime.jit.mangle_type(value)
            for parameter, value in zip(function.params, arguments, strict=False)
        }
        source = triton.compiler.ASTSource(
            function, signature | dict.fromkeys(constants, "constexpr"), constants
        )
        target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
        compiled[function.__name__] = triton.compile(
            source, target, {"enable_fp_fusion": enable_fp_fusion}
        ).asm

    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    model = built("cpu", **settings)
    step.KernelStep(model)(SpanBatch(STREAM, SPANS, 0), 0, RowAdagrad(model.tables))
    assert set(compiled) == {"cut_windows", "average", "sum_gradients", "spread", "adagrad"}
    assert all(f".target sm_{capability}" in asm["ptx"] and asm["cubin"] for asm in compiled.values())


@pytest.mark.parametrize(
    ("device", "settings", "expected"),
    [
        ("cuda", {}, ("CudaEngine", "adagrad", False)),
        ("cuda", {"optimizer": "adam"}, ("AcceleratedAutogradEngine", "adam", False)),
        ("cuda", {"dim": 5000}, ("AcceleratedAutogradEngine", "adagrad", False)),
        ("auto", {}, ("FusedEngine", "sgd", True)),
        ("auto", {"optimizer": "adagrad"}, ("CudaEngine", "adagrad", False)),
        ("cpu", {"optimizer": "adagrad"}, ("AcceleratedAutogradEngine", "adagrad", False)),
        ("mps", {}, ("AcceleratedAutogradEngine", "adagrad", False)),
    ],
)
def test_choice_of_engine_on_a_machine_with_a_gpu(clusters, monkeypatch, device, settings, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    model = SkipGram(**{"dim": 16, "similarity": [], "analogies": []} | settings)
    if device == "cuda" and not settings:
        monkeypatch.setattr("firth.fast.word2vec.engines.log", None)  # there is nothing to warn of
    model.prepare(Word2VecData(corpus_of(clusters)), Setup(device))
    assert (model.plan.engine.__name__, model.optimizer, model.plan.engine.prefers_cpu) == expected


def test_command_that_has_loaded_triton_exits_in_silence():
    program = "from firth.core.process import set_up_process; set_up_process(); import triton"
    assert python_process("-c", program).ok().err == ""


def test_run_that_leaves_its_gpu_goes_on_with_the_same_step(clusters, caplog):
    model, expected = (fitted(clusters, torch.device("cpu"), engine) for engine in ("fused", "autograd"))
    assert "need CUDA" in caplog.text
    torch.testing.assert_close(model.tables, expected.tables, rtol=0, atol=0)
