"""The manual's examples of classes from outside the package."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import firth
from firth.training.callbacks.checkpoints import Checkpoints
from tests.support import assert_same_run, firth_command, result_of

EXAMPLE = Path(__file__).parents[1] / "examples" / "extending"


@pytest.fixture(autouse=True)
def _on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)


def test_example_trains_resumes_loads_and_scores(clusters, monkeypatch):
    settings = (
        "model=prefix approximation=classes approximation.classes=7 tokenizer=word model.dim=32 model.lr=0.01"
    )
    command = [
        "train",
        "--config-dir",
        EXAMPLE / "conf",
        "data=text",
        f"data.path={clusters}",
        *settings.split(),
    ]
    command += ["loader.seq_len=16", "trainer.max_steps=120"]
    firth_command(*command, "run_dir=whole").ok()
    assert result_of(Path("whole"))["val/nll"] < result_of(Path("whole"))["val/unigram_nll"] - 0.4

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "_vote", lambda self, step, model: [15 * (step == 50), False])
        assert firth_command(*command, "run_dir=stopped").status == 143
    assert "--trust-code" in firth_command("resume", "stopped").refusal()
    assert "Resuming from step 50" in firth_command("resume", "stopped", "--trust-code").ok().err
    assert_same_run("whole", "stopped")

    shutil.move("stopped/model", "moved")
    with pytest.raises(firth.FirthError, match="--trust-code"):
        firth.load("moved")
    texts = "fruit1 fruit2 fruit3 fruit4\nfruit1 metal2 river3 tool4\n"
    lines = firth_command("score", "moved", "--trust-code", "--json", stdin=texts).ok().out.splitlines()
    one_topic, four_topics = (json.loads(line)["log_prob"] for line in lines)
    assert one_topic > four_topics + 3


def test_example_approximation_is_normalised_and_its_loss_is_its_likelihood():
    from classes import Classes

    (layer := Classes(4)).build(np.ones(10), 3)
    layer.tie(layer.weight, torch.randn(10))
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    hidden, targets = torch.randn(5, 2, 3), torch.arange(10).expand(5, -1)
    log_probs = layer.log_probs(hidden.flatten(0, 1)).view(5, 2, 10)
    torch.testing.assert_close(log_probs.exp().sum(2), torch.ones(5, 2))
    torch.testing.assert_close(layer.loss(hidden, targets), -log_probs)


GUIDE = (EXAMPLE.parents[1] / "docs" / "extending.md").read_text("utf-8")
COMMANDS = [line for line in GUIDE.splitlines() if line.startswith("firth train")]


@pytest.mark.parametrize(
    "line",
    [pytest.param(line, marks=[] if "--config-dir" in line else pytest.mark.matrix) for line in COMMANDS],
)
def test_command_of_the_guide_gives_a_model(clusters, line):
    words = shlex.split(line.replace("examples/extending", shlex.quote(str(EXAMPLE))))[1:]
    data = [] if "data=" in line else ["data=text", f"data.path={clusters}"]
    smaller = [*data, "trainer.max_steps=4", "model.dim=16", "loader.val_tokens=128", "run_dir=run"]
    firth_command(*words, *smaller).ok()
    assert result_of(Path("run"))["steps"] == 4
    assert ("val/weight_norm" in result_of(Path("run"))) == ("weight_norm" in line)
    assert firth.load("run", trust_code=True).embed("fruit1 plus 1").any()
