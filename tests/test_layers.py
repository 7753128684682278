"""The direction of imports, and the reading lists, as docs/architecture.md states them."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE, MANUAL = ROOT / "src" / "firth", (ROOT / "docs" / "architecture.md").read_text()
ROWS = re.findall(r"^\| (\d+) \| `(\w+)(?:/|\.py)` \|", MANUAL, re.MULTILINE)
LAYERS = {package: int(layer) for layer, package in ROWS}
# These files ask `fast` for a kernel inside a function. Validation also asks `inference` to score minimal pairs.
ASK_FOR_KERNELS = {
    "transformer/validation.py",
    "approximation/hierarchical.py",
    "corpus/counting.py",
    "evaluation/words.py",
    "training/callbacks/kernels.py",
    "word2vec/defaults.py",
}


def imports(node, in_functions=True):
    """Every name that the code imports when it runs."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import):
            yield from (alias.name for alias in child.names)
        elif isinstance(child, ast.ImportFrom):
            assert not child.level, "a relative import"
            yield from (f"{child.module}.{alias.name}" for alias in child.names)
        elif isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING":
            continue
        elif in_functions or not isinstance(child, ast.FunctionDef):
            yield from imports(child, in_functions)


def misplaced(file, source):
    """What `firth` itself exports comes from `inference`."""
    package, tree = re.match(r"\w+", file)[0], ast.parse(source)
    for name in imports(tree):
        top, other, *_ = *name.split("."), ""
        wanted = "inference" if file == "transformer/validation.py" else "fast"
        asks = other == wanted and file in ASK_FOR_KERNELS and name not in imports(tree, in_functions=False)
        is_above = other != package and LAYERS.get(other, LAYERS["inference"]) >= LAYERS[package]
        if top == "firth" and is_above and not asks:
            yield name
        homes = {"hydra": "config", "omegaconf": "config", "numba": "fast", "triton": "fast"}
        if package != (homes | {"transformers": "interop"}).get(top, package):
            yield name


def test_manual_lists_every_package():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} | {"api"} == set(LAYERS)


def test_imports_point_one_way():
    files = {str(path.relative_to(SOURCE)): path for path in [*SOURCE.glob("*/**/*.py"), SOURCE / "api.py"]}
    assert [(file, name) for file, path in files.items() for name in misplaced(file, path.read_text())] == []


def test_no_modules_import_each_other_in_a_circle():
    """Not even within a function, except to ask for a kernel. A package's `__init__` only gathers names."""
    graph = {}
    for path in SOURCE.rglob("[!_]*.py"):
        names = imports(ast.parse(path.read_text()), str(path.relative_to(SOURCE)) not in ASK_FOR_KERNELS)
        module = ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
        graph[module] = {found for name in names for found in (name, name.rpartition(".")[0])} - {module}
    assert "firth.core.errors" in graph["firth.corpus.tokenizers.words"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "source",
    [
        "from firth.transformer import XLNet",
        "from firth import runs",
        "import firth",
        "def f():\n    import firth.cli.main",
        "from firth.fast import rows",
        "import omegaconf",
        "import numba",
        "def f():\n    from transformers import AutoModel",
    ],
)
def test_misplaced_import_is_found(source):
    assert list(misplaced("word2vec/defaults.py", source))


@pytest.mark.parametrize(("model", "most_files", "most_lines"), [("XLNet", 14, 1800), ("skip-gram", 9, 1100)])
def test_reading_list_is_short_and_plain(model, most_files, most_lines):
    section = MANUAL.partition(f"### {model}\n")[2].partition("\n#")[0]
    names = re.findall(r"^\d+\. `(.+?)`", section, re.MULTILINE)
    texts = {
        name: (ROOT if name.startswith("conf/") else SOURCE).joinpath(name).read_text() for name in names
    }
    assert most_files // 2 < len(texts) <= most_files
    assert sum(text.count("\n") for text in texts.values()) <= most_lines
    for name, text in texts.items():
        imported = imports(ast.parse(text)) if name.endswith(".py") else []
        assert not [own for own in imported if re.search(r"^firth\.(fast|interop)\.|\.migrate\b", own)]
