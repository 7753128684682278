import os

import pytest
import torch
from hypothesis import settings

from tests.support import firth_command, write_clusters

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    os.environ["FIRTH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _fresh_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def clusters(tmp_path_factory):
    return write_clusters(tmp_path_factory.mktemp("corpus") / "clusters.txt")


@pytest.fixture(scope="session")
def vectors_run(clusters, tmp_path_factory):
    """A finished skip-gram run. Tests only read it."""
    folder = tmp_path_factory.mktemp("runs") / "skipgram"
    firth_command("train", "data=text", f"data.path={clusters}", "model.dim=16", f"run_dir={folder}").ok()
    return folder
