"""The check that lets a kernel replace a definition only if that definition is unchanged.

`definitions.json` has a digest of the code of each function that a kernel replaces, with the helper functions
and constants that it names. Comments, docstrings, annotations and formatting do not count. An edit, an override
in a subclass and a patch at run time all change the digest, and the definition then runs instead of the kernel.

The tests compare each kernel with its definition. If you change both and those tests pass, record the new digests:

    python -m firth.fast.guard
"""

import ast
import hashlib
import inspect
import pkgutil
import textwrap
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from firth.io.formats import read_json, write_json

RECORD = Path(__file__).with_name("definitions.json")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_NOT_CODE = ("annotation", "returns", "ctx", "kind", "type_comment")


class Swapped(partial[object]):
    """A kernel that replaces a method of one object."""


def changed(owner: object, *names: str) -> str | None:
    """Return the first of these functions of an object, a class or a module that differs from its record."""
    for name in names:
        found = inspect.getattr_static(owner, name, None)
        if isinstance(found, Swapped):
            found = inspect.getattr_static(type(owner), name)
        function = getattr(found, "__func__", found)  # a classmethod wraps its function
        if not (isinstance(function, FunctionType) and _is_recorded(function, name)):
            has_name = isinstance(owner, type | ModuleType)
            return f"{(owner if has_name else type(owner)).__name__}.{name}"  # type: ignore[attr-defined]
    return None


def has_hooks(module: object) -> bool:
    """Return whether a module has hooks, which a kernel would bypass."""
    return any(getattr(module, name, None) for name in _HOOKS)


def digest(function: FunctionType) -> str:
    """Return a digest of a function's code, with that of the functions and constants that it names."""
    return hashlib.sha256(repr(list(_parts(function, set()))).encode()).hexdigest()[:16]


def current_digests() -> dict[str, str]:
    """Return the present digest of each function in the record."""
    functions = {name: pkgutil.resolve_name(name) for name in read_json(RECORD)}
    return {name: digest(getattr(found, "__func__", found)) for name, found in functions.items()}


def _is_recorded(function: FunctionType, name: str) -> bool:
    module, code = function.__globals__.get("__name__", ""), function.__code__  # `wraps` changes neither
    if code.co_name != name:
        return False
    if module.startswith(("torch.", "lightning.")):  # an inherited method, such as that of nn.Embedding
        return True
    name = f"{module}:{code.co_qualname}"
    return name in _recorded() and _recorded()[name] == digest(function)


def _parts(function: FunctionType, seen: set[FunctionType]) -> Iterator[object]:
    seen.add(function)
    text, names = _parsed(function.__code__)
    yield text
    for value in map(function.__globals__.get, names):
        if isinstance(value, int | float | str):
            yield value
        elif isinstance(value, FunctionType) and value not in seen:
            in_firth = value.__globals__.get("__name__", "").startswith("firth.")
            yield from _parts(value, seen) if in_firth else [value.__code__.co_name]


@cache
def _recorded() -> dict[str, str]:
    return read_json(RECORD)


@cache
def _parsed(code: CodeType) -> tuple[object, list[str]]:
    """Return the syntax tree as plain values, and the names in it. Without the source, nothing matches."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):
        return None, []
    return _plain(tree), sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)})


def _plain(node: object) -> object:
    """Convert a syntax tree to lists. Unlike `ast.dump`, this gives the same result in every version of Python."""
    if isinstance(node, list):
        return [_plain(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, value) for name, value in ast.iter_fields(node) if name not in _NOT_CODE]
    children = [[name, _plain(value)] for name, value in fields if value not in (None, [])]
    return [type(node).__name__, *children]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


if __name__ == "__main__":
    write_json(RECORD, current_digests())
