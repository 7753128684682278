import logging
import os
from unittest import mock

import pytest
import torch
from hypothesis import settings

from tests.support import firth_command, write_clusters

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    os.environ["FIRTH_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    home = tmp_path_factory.mktemp("wandb")
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        del os.environ[name]
    os.environ.update({f"WANDB_{kind}_DIR": str(home) for kind in ("CONFIG", "CACHE", "DATA")})
    os.environ["OMP_NUM_THREADS"] = "1"  # test workers share the cores, and waiting threads would spin
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", NETRC=str(home / "netrc"))


@pytest.fixture(autouse=True)
def _fresh_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(False)
    monkeypatch.setenv("FIRTH_TEST", str(tmp_path))  # marks the processes that this test starts
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def clusters(tmp_path_factory):
    return write_clusters(tmp_path_factory.mktemp("corpus") / "clusters.txt")


@pytest.fixture(scope="session")
def vectors_run(clusters, tmp_path_factory):
    """A finished skip-gram run. Tests only read it."""
    folder = tmp_path_factory.mktemp("runs") / "skipgram"
    firth_command("train", "data=text", f"data.path={clusters}", "model.dim=16", f"run_dir={folder}").ok()
    return folder


@pytest.fixture(scope="session")
def xlnet_run(clusters, tmp_path_factory):
    """A finished XLNet run that has learned the topics. Tests only read it."""
    folder = tmp_path_factory.mktemp("runs") / "xlnet"
    settings = "model=xlnet tokenizer=word model.dim=32 model.lr=0.01 loader.seq_len=16 trainer.max_steps=150"
    firth_command("train", "data=text", f"data.path={clusters}", *settings.split(), f"run_dir={folder}").ok()
    return folder


@pytest.fixture
def caplog(caplog, monkeypatch):
    """A command in this process leaves Firth's log with a handler of its own."""
    monkeypatch.setattr(logging.getLogger("firth"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("firth"), "propagate", False)
    caplog.set_level(logging.INFO, "firth")
    return caplog
