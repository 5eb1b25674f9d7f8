"""Every code's name and page, read as text so that no rule and no Keras is imported.

A rule's page is its docstring, and its file name gives its code and name.
"""

import os
import re
from functools import cache
from importlib import import_module
from typing import NamedTuple

PACKAGE_FOLDER = os.path.dirname(__file__)
RULES_FOLDER: str = import_module("masklint.rules").__path__[0]


class Page(NamedTuple):
    code: str
    name: str
    summary: str
    body: str  # Markdown

    @property
    def markdown(self) -> str:
        return f"# {self.code} {self.name}\n\n{self.summary}\n\n{self.body}\n"


@cache
def rule_modules() -> dict[str, str]:
    """The module of each rule, by code."""
    names = (name for name in os.listdir(RULES_FOLDER) if re.fullmatch(r"msk\d+_\w+\.py", name))
    return {name.partition("_")[0].upper(): name[:-3] for name in sorted(names)}


@cache
def linter_codes() -> list[str]:
    return [*(page.code for page in _pages_of("linter")), *rule_modules()]


@cache
def pages() -> dict[str, Page]:
    found = _pages_of("linter") + _pages_of("runtime")
    for code, module in rule_modules().items():
        docstring = _read(RULES_FOLDER, f"{module}.py").split('"""')[1]
        found.append(_page(code, module.partition("_")[2].replace("_", "-"), docstring))
    return {page.code: page for page in sorted(found)}


def _pages_of(package: str) -> list[Page]:
    parts = re.split(r"(?m)^# (MSK\d+) (\S+)\n", _read(PACKAGE_FOLDER, package, "codes.md"))
    return [_page(*parts[start : start + 3]) for start in range(1, len(parts), 3)]


def _page(code: str, name: str, text: str) -> Page:
    summary, _, body = text.strip().partition("\n\n")
    return Page(code, name, " ".join(summary.split()), body)


def _read(*path: str) -> str:
    with open(os.path.join(*path), encoding="utf-8") as file:
        return file.read()
