"""The docs' examples run, their links lead somewhere, and the rule pages are in step.

`UPDATE_REPORTS=1 pytest tests/test_docs.py` writes docs/rules/ again.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from masklint.catalogue import linter_codes, pages
from masklint.sources.settings import SettingsFinder

ROOT = Path(__file__).parents[1]
GUIDES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"))


def having(language):
    found = [page for page in GUIDES if blocks(page, language)]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


def test_the_rule_pages_are_those_that_the_command_prints():
    rows = (f"| [{p.code}]({p.code}.md) | {p.name} | {p.summary} |\n" for p in pages().values())
    index = (
        "# Rules\n\n`masklint rule CODE` prints the same pages. MSK4 codes are the audit's.\n\n"
        f"| Code | Name | Reports |\n| --- | --- | --- |\n{''.join(rows)}"
    )
    wanted = {"README.md": index} | {f"{p.code}.md": p.markdown for p in pages().values()}
    folder = ROOT / "docs" / "rules"
    if os.environ.get("UPDATE_REPORTS"):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name, text in wanted.items():
            (folder / name).write_text(text, encoding="utf-8")
    assert {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()} == wanted


@pytest.mark.slow
@having("python")
def test_python_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@having("console")
def test_commands_run(page, tmp_path):
    for folder in ("demo", "audit"):
        shutil.copytree(ROOT / "fixtures" / folder, tmp_path / "fixtures" / folder)
    environment = os.environ | {"MASKLINT_CACHE_DIR": str(tmp_path / "cache")}
    commands = re.findall(
        r"(?m)^\$ (masklint .*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console"))
    )
    assert commands
    for command, shown in commands:
        words = [sys.executable, "-m", *shlex.split(command, comments=True)]
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode in (0, 1), done.stderr
        assert "Traceback" not in done.stderr
        # Sizes and names vary with the backend, but the last line is the verdict.
        for line in shown.splitlines()[-1:]:
            assert line in done.stdout + done.stderr


@having("toml")
def test_settings_examples_are_valid(page, tmp_path):
    for block in blocks(page, "toml"):
        (tmp_path / "pyproject.toml").write_text(block)
        assert SettingsFinder(linter_codes(), {})(str(tmp_path)).folder == str(tmp_path)


@having("yaml")
def test_yaml_examples_parse(page):
    assert all(isinstance(yaml.safe_load(block), dict) for block in blocks(page, "yaml"))


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
