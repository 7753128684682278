import json
from pathlib import Path

import pytest


@pytest.mark.matrix
def test_word2vec_notebook_runs():
    notebook = json.loads((Path(__file__).parents[1] / "notebooks" / "word2vec.ipynb").read_text())
    names = {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert "her" in dict(names["vectors"].analogy("he", "his", "she"))
