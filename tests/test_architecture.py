"""Imports run one way."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHARED = {"finding", "errors", "terminal"}
MAY_IMPORT = {
    "masklint/sources": {"sources"},
    "masklint/analysis": {"analysis", "sources"},
    "rules": {"analysis", "sources"},
    "masklint/linter": {"linter", "analysis", "sources", "catalogue", "identity"},
    "masklint/report": {"report", "sources", "catalogue", "identity"},
    "masklint/runtime": {"runtime"},
    "masklint/losses": {"losses"},
}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_package_imports_only_what_lies_below_it(folder):
    code = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / folder).rglob("*.py"))
    imported = set(re.findall(r"(?m)^ *(?:from|import) masklint\.(\w+)", code))
    assert imported
    assert imported - SHARED <= MAY_IMPORT[folder]
