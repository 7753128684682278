"""Firth as users install it. The dependencies are borrowed from this environment, to save fetching torch."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import result_of

ROOT = Path(__file__).parents[1]


@pytest.mark.network
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_firth_trains_from_an_empty_folder(tmp_path, source):
    def run(*command, **options):
        return subprocess.run(
            command, check=True, stdout=subprocess.PIPE, text=True, **options
        ).stdout.strip()

    pip = [sys.executable, "-m", "pip"]
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
        (requirement,) = Path("dist").iterdir()
    python = tmp_path / "env" / "bin" / "python"
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(*pip, "--python", python, "install", "--no-deps", requirement)
    packages = Path(run(python, "-c", "import site; print(site.getsitepackages()[0])"))
    (packages / "borrowed.pth").write_text(os.linesep.join(site.getsitepackages()))

    (empty := tmp_path / "empty").mkdir()
    assert Path(run(python, "-c", "import firth; print(firth.__file__)", cwd=empty)).is_relative_to(packages)
    run(python.with_name("firth"), "train", "trainer.max_epochs=1", "run_dir=run", cwd=empty)
    assert result_of(empty / "run")["val/nll"] < result_of(empty / "run")["val/unigram_nll"]


@pytest.mark.network
def test_lowest_versions_that_the_ranges_allow_train_and_answer(tmp_path):
    """This installs PyTorch's CUDA build with its Triton, which takes several gigabytes."""
    uv, python = (
        [sys.executable, "-m", "uv", "--system-certs", "--quiet"],
        tmp_path / "env" / "bin" / "python",
    )
    extras = "dashboard,eval,huggingface,optuna,parquet,slurm,tensorboard"
    subprocess.run([*uv, "venv", "--python", sys.executable, "env"], check=True)
    install = [*uv, "pip", "install", "--no-cache", "--python", python]
    try:
        subprocess.run(
            [
                *install,
                "--resolution",
                "lowest-direct",
                "-r",
                ROOT / "pyproject.toml",
                *(f"--extra={name}" for name in extras.split(",")),
            ],
            check=True,
        )
        subprocess.run([*install, "--no-deps", "--editable", ROOT], check=True)
        subprocess.run(
            [python, Path(__file__).with_name("on_lowest_versions.py")],
            check=True,
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "numba")},
        )
    finally:
        shutil.rmtree("env")
