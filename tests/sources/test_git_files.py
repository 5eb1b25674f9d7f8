"""The files that are checked are those that git keeps."""

import os
import random
import shutil
import subprocess

import pytest

from masklint.sources.discovery import sources_in

FOLDERS = ["", "a/", "b/", "a/a/", "a/b/", "b/c d/", "a/b/a/"]
FILES = [f"{folder}{name}" for folder in FOLDERS for name in ("x.py", "y.py", "é.ipynb")]
PARTS = ["a", "b", "c d", "*", "**", "x.py", "*.py", "?.py", "[xz].py", "é*"]


def git(folder, *arguments):
    return subprocess.check_output(["git", "-C", folder, *arguments], text=True)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def listed(root, start=""):
    return sorted(os.path.relpath(path, root) for path in sources_in(str(root / start)))


def random_pattern(draw):
    path = "/".join(draw.choices(PARTS, k=draw.randint(1, 3)))
    return (
        draw.choice(["", "", "!"]) + draw.choice(["", "", "/"]) + path + draw.choice(["", "", "/"])
    )


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    write(tmp_path, dict.fromkeys(FILES, ""))
    git(tmp_path, "init", "-q")
    return tmp_path


@pytest.mark.parametrize("has_git", [True, False])
def test_random_rules_keep_what_git_keeps(repository, monkeypatch, has_git):
    for seed in range(120):
        draw = random.Random(seed)
        for folder in ("", "a/", "a/b/"):
            lines = (random_pattern(draw) for _ in range(draw.randint(0, 3)))
            write(repository, {f"{folder}.gitignore": "\n".join(lines)})
        kept = git(repository, "ls-files", "-z", "--others", "--exclude-standard").split("\0")
        with monkeypatch.context() as patch:
            if not has_git:
                patch.setenv("PATH", "")
            assert listed(repository) == sorted(set(kept) & set(FILES)), seed


def test_a_tracked_file_is_checked_though_a_rule_names_it(repository):
    write(repository, {".gitignore": "a/\n*.ipynb\n", ".git/info/exclude": "y.py\n"})
    git(repository, "add", "--force", "a/b/x.py", "a/x.py")
    os.remove(repository / "a/x.py")
    assert listed(repository) == ["a/b/x.py", "b/c d/x.py", "b/x.py", "x.py"]


def test_a_clone_inside_the_project_follows_its_own_rules(repository):
    write(repository, {".gitignore": "/a\nx.py\n*.ipynb\n", "b/.gitignore": "y.py\n*.ipynb\n"})
    git(repository / "b", "init", "-q")
    assert listed(repository) == ["b/c d/x.py", "b/x.py", "y.py"]


def test_an_ignored_folder_is_checked_when_it_is_named(repository):
    write(repository, {".gitignore": "b/\n"})
    assert len(listed(repository, "b")) == 6


def test_the_variables_of_a_git_hook_do_not_mislead(repository, monkeypatch):
    write(repository, {".gitignore": "*.py\n*.ipynb\n"})
    git(repository, "add", "--force", "b/x.py")
    monkeypatch.setenv("GIT_DIR", ".git")
    assert listed(repository, "b") == ["b/x.py"]


def test_a_repository_cannot_have_git_run_a_program(repository):
    git(repository, "add", "x.py")
    git(repository, "config", "core.fsmonitor", f"{shutil.which('touch')} ran #")
    assert "x.py" in listed(repository)
    assert not (repository / "ran").exists()
