import json
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from masklint.cli import main

settings.register_profile(
    "linter",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


class Workspace:
    """A scratch project that is the working folder, with the command run in this process."""

    LOSS = (
        "import tensorflow as tf\n\n\n"
        "def masked_loss(costs, mask):\n"
        "    return tf.reduce_mean(costs * mask)\n"
    )
    LAYER = (
        "from base import Base\n\n\n"
        "class Double(Base):\n"
        "    def call(self, inputs, mask=None):\n"
        "        return inputs * 2\n"
    )
    BASE = "import keras\n\n\nclass Base(keras.layers.Layer):\n    pass\n"

    def __init__(self, root, capture):
        self.root, self._capture = root, capture

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
        return path

    def notebook(self, name, *cells, **metadata):
        listed = [
            cell
            if isinstance(cell, dict)
            else {
                "cell_type": "code",
                "metadata": {},
                "outputs": [],
                "source": cell.splitlines(True),
            }
            for cell in cells
        ]
        content = {"cells": listed, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
        return self.write(name, json.dumps(content, indent=1).encode())

    def run(self, *arguments):
        status = main([str(argument) for argument in arguments])
        out, err = self._capture.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    def findings(self, *arguments):
        return json.loads(self.run("check", "--format", "json", *arguments).out)

    def codes(self, *arguments):
        return [finding["code"] for finding in self.findings(*arguments)]


@pytest.fixture
def project(tmp_path, monkeypatch, capfd):
    root = tmp_path / "project"
    (root / ".git").mkdir(parents=True)
    monkeypatch.chdir(root)
    monkeypatch.setenv("MASKLINT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    return Workspace(root, capfd)


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parents[2]
