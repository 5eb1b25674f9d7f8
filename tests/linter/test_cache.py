"""The cache gives what `--no-cache` gives."""

import os
import subprocess
import sys

import pytest

from masklint.linter import cache, workers


@pytest.fixture
def cached(project):
    project.write("base.py", project.BASE)
    project.write("app/model.py", project.LAYER)
    assert project.codes("app") == ["MSK101"]
    return project


def cache_files(project):
    return list((project.root.parent / "cache").iterdir())


def test_an_unchanged_project_is_not_analysed_again(cached, monkeypatch):
    fresh = cached.run("check", "--no-cache", "app")
    monkeypatch.setattr(workers, "check_all", None)
    assert cached.run("check", "app") == fresh
    assert sorted(os.listdir()) == [".git", "app", "base.py"]


@pytest.mark.parametrize(
    "change",
    [
        lambda project: project.write("base.py", project.BASE.replace("Layer)", "Dense)")),
        lambda project: os.remove("base.py"),
        lambda project: project.write("app/base.py", "class Base: ...\n"),
        lambda project: project.write("pyproject.toml", '[tool.masklint]\nignore = ["MSK101"]\n'),
    ],
    ids=["same size and time", "deleted", "shadowed by a new file", "settings"],
)
def test_a_change_elsewhere_is_seen(cached, change):
    before = os.stat("base.py")
    change(cached)
    if os.path.exists("base.py"):
        os.utime("base.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cached.codes("app") == cached.codes("--no-cache", "app") == []


def test_a_base_class_in_a_folder_that_did_not_exist_is_seen(project):
    project.write("model.py", project.LAYER.replace("from base", "from lib.deep.base"))
    before = project.findings("model.py")
    project.write("lib/deep/base.py", project.BASE)
    assert before != project.findings("model.py") == project.findings("--no-cache", "model.py")


def test_another_version_of_masklint_starts_afresh(cached, monkeypatch):
    (file,) = cache_files(cached)
    before = file.read_bytes()
    monkeypatch.setattr(cache, "__version__", "99")
    assert cached.codes("app") == ["MSK101"]
    assert file.read_bytes() != before


@pytest.mark.parametrize(
    "damage",
    [lambda raw: raw[:-9], lambda raw: raw.replace(b"MSK101", b"MSK999"), lambda raw: b"\x80\x04."],
)
def test_a_damaged_cache_is_not_believed(cached, damage):
    (file,) = cache_files(cached)
    file.write_bytes(damage(file.read_bytes()))
    assert cached.codes("app") == ["MSK101"]


def test_a_cache_folder_that_cannot_be_written_changes_nothing(cached, monkeypatch):
    monkeypatch.setenv("MASKLINT_CACHE_DIR", str(cached.root / "base.py" / "cache"))
    assert cached.codes("app") == ["MSK101"]


def test_runs_at_once_agree(cached):
    command = [sys.executable, "-m", "masklint", "check", "--format", "json"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    reports = {run.communicate()[0] for run in runs}
    assert reports == {cached.run("check", "--format", "json", "--no-cache").out}


def test_running_out_of_memory_is_not_remembered(project, monkeypatch):
    def fail(*arguments):
        raise MemoryError

    project.write("loss.py", project.LOSS)
    with monkeypatch.context() as patch:
        patch.setattr("masklint.linter.engine.Triage.is_worth_following", fail)
        assert set(project.codes()) == {"MSK001"}
    assert project.codes() == ["MSK201"]


def test_a_change_to_our_own_code_in_a_nested_folder_is_seen(project, monkeypatch):
    monkeypatch.setattr(cache, "PACKAGE_FOLDER", str(project.root))
    project.write("analysis/facts/axes.py", "a = 1")
    before = cache._program_digest()
    project.write("analysis/facts/axes.py", "a = 2")
    assert cache._program_digest() != before
