"""Imports run one way, cycles and folders stay small, and every folder is installed."""

import ast
import tomllib
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LARGEST_CYCLE, LARGEST_FOLDER = 4, 15
SHARED = {"finding", "errors", "terminal"}
MAY_IMPORT = {
    "sources": set(),
    "analysis": {"sources"},
    "rules": {"analysis", "sources"},
    "linter": {"analysis", "sources", "catalogue", "identity"},
    "report": {"sources", "catalogue", "identity"},
    "server": {"linter", "report", "sources", "catalogue", "identity"},
    "losses": {"internals"},
    "layers": {"internals"},
    "runtime": {"layers", "losses"},
}


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(("masklint",) * (parts[0] == "rules") + parts).removesuffix(".__init__")


FILES = {
    module_name(path): path for top in ("masklint", "rules") for path in (ROOT / top).rglob("*.py")
}


def imported_by(path):
    """Our own modules, also those imported inside a function or for types alone."""
    found = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            full_names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in FILES else node.module for name in full_names}
    return found & FILES.keys()


IMPORTS = {name: imported_by(path) for name, path in FILES.items()}


def part_of(module):
    return [*module.split("."), ""][1]


def reached_from(module):
    reached, pending = set(), [module]
    while pending:
        new = IMPORTS[pending.pop()] - reached
        reached |= new
        pending += new
    return reached


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_what_lies_below_it(part):
    imported = {part_of(one) for name in FILES if part_of(name) == part for one in IMPORTS[name]}
    assert imported
    assert imported - SHARED - {part, ""} <= MAY_IMPORT[part]


def test_no_import_cycle_is_large():
    reached = {name: reached_from(name) for name in FILES}
    cycles = {tuple(sorted(b for b in reached[a] if a in reached[b])) for a in FILES}
    assert [cycle for cycle in cycles if len(cycle) > LARGEST_CYCLE] == []


def test_no_folder_is_large():
    modules = (path for path in FILES.values() if path.stem != "__init__")
    sizes = Counter(path.parent for path in modules if path.parent.name != "rules")
    assert {folder: size for folder, size in sizes.items() if size > LARGEST_FOLDER} == {}


def test_every_folder_is_installed():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    folders = {module_name(path.parent / "__init__.py") for path in FILES.values()}
    assert set(settings["tool"]["setuptools"]["packages"]) == folders
