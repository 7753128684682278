"""A package imports from lower layers only, as the table in the manual lists them."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ROWS = re.findall(r"^\| (\d) \| `(\w+)/` \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
LAYERS = {package: int(layer) for layer, package in ROWS}


def named_in(source):
    """Every module that it imports, in a function too, or that a string names in full."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"firth(\.\w+)+", str(node.value)):
            yield node.value


def upward(package, source):
    """What `firth` itself exports comes from `inference`."""
    for name in named_in(source):
        top, _, rest = name.partition(".")
        other = rest.partition(".")[0]
        if top == "firth" and other != package and LAYERS.get(other, LAYERS["inference"]) >= LAYERS[package]:
            yield name
        if top in ("hydra", "omegaconf") and package not in ("cli", "core"):
            yield name


def test_manual_lists_every_package():
    assert {path.parent.name for path in ROOT.glob("src/firth/*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_one_way(package):
    files = (ROOT / "src" / "firth" / package).rglob("*.py")
    assert [(file.name, name) for file in files for name in upward(package, file.read_text())] == []


def test_no_modules_import_each_other_in_a_circle():
    """Not even within a function, or for their types. A package's `__init__` only gathers names."""
    files = {
        ".".join(path.relative_to(ROOT / "src").with_suffix("").parts): path
        for path in ROOT.glob("src/firth/**/[!_]*.py")
    }
    graph = {
        module: {found for name in named_in(path.read_text()) for found in (name, name.rpartition(".")[0])}
        & (files.keys() - {module})
        for module, path in files.items()
    }
    assert "firth.core.errors" in graph["firth.corpus.words"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "source",
    [
        "from firth.transformer import XLNet",
        "from firth import runs",
        "import firth",
        "def f():\n    import firth.cli.main",
        "import_module('firth.finetune.trained')",
        "import omegaconf",
    ],
)
def test_import_from_the_same_layer_or_above_is_found(source):
    assert list(upward("word2vec", source))
