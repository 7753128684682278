"""Firth as users install it. The dependencies are borrowed from this environment, to save fetching torch."""

import os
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
