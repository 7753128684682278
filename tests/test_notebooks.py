"""Each notebook runs from top to bottom, with smaller values after its cell of parameters."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def cells_of(path):
    return [cell for cell in json.loads(path.read_text("utf-8"))["cells"] if cell["cell_type"] == "code"]


def run(name, **smaller):
    plt.switch_backend("agg")
    names = {}
    for cell in cells_of(NOTEBOOKS / f"{name}.ipynb"):
        exec("".join(cell["source"]), names)
        if "parameters" in cell["metadata"].get("tags", []):
            assert set(smaller) <= set(names)
            names |= smaller
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")
    return names


def test_word2vec_notebook_finds_real_pairs_cheaper():
    loss = run("word2vec", epochs=2)["loss"]
    assert loss("soviet", "union") < loss("soviet", "wheat")


@pytest.mark.matrix
def test_approximations_notebook_shows_the_bias_of_exclusion():
    names = run("approximations", steps=200)
    errors = [np.abs(shares - names["truth"]).max() for shares in names["learned"].values()]
    assert max(errors[:3]) < 0.01 < errors[3]
    assert sum(names["leaves"]) == pytest.approx(1)


@pytest.mark.matrix
def test_xlnet_notebook_shows_a_distribution_over_the_words_of_a_gap():
    names = run("xlnet", steps=30)
    assert 0.8 < names["total"] < 1
    assert len(names["jointly"]) == 5000


@pytest.mark.matrix
def test_sweep_notebook_groups_the_seeds():
    (group,) = run("sweep", overrides=["seed=0,1", "trainer.max_epochs=1"])["groups"]
    assert group.score("val/nll").runs == 2


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_is_stored_with_its_pictures_and_no_complaint(path):
    outputs = [output for cell in cells_of(path) for output in cell["outputs"]]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [own for own in outputs if own["output_type"] == "error"]
    notices = [line for own in outputs if own.get("name") == "stderr" for line in own["text"]]
    assert all(line.startswith("Training data repeats") for line in notices)  # which is true of the speeches
