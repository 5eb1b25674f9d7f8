"""Fixes change what they should, and lose nothing."""

import errno
import json
import os
import subprocess

import pytest

from masklint.linter.fixes import Fixer

FIX = ("check", "--fix", "--unsafe-fixes")


def test_plain_fix_changes_no_number(project):
    loss = project.write("loss.py", project.LOSS)
    other = project.write(
        "other.py", "# masklint: ignore[MSK201]\nx = 1  # masklint: ignore -- why\n"
    )
    assert project.run("check", "--fix").status == 1
    assert (loss.read_text(), other.read_text()) == (project.LOSS, "x = 1\n")


@pytest.mark.parametrize("name", ["loss.py", "a b.py", 'q"\n.py'])
def test_diff_writes_nothing_and_is_the_patch_that_fix_applies(project, name):
    path = project.write(name, project.LOSS.rstrip().encode())
    shown = project.run("check", "--diff", "--unsafe-fixes")
    assert (shown.status, path.read_text()) == (1, project.LOSS.rstrip())
    subprocess.run(["git", "apply", "-"], input=shown.out.encode(), check=True)
    patched = path.read_text()
    path.write_text(project.LOSS.rstrip())
    assert project.run(*FIX).status == 0
    assert path.read_text() == patched != project.LOSS.rstrip()


def test_a_notebook_keeps_its_outputs_and_metadata(project):
    cell = {
        "cell_type": "code",
        "outputs": [{"text": "é 1.50"}],
        "source": project.LOSS.splitlines(True),
    }
    path = project.notebook("train.ipynb", cell, "x = 1", colab={"name": "train"})
    before = path.read_text().splitlines()
    assert project.run(*FIX).status == 0
    changed = [
        new for old, new in zip(before, path.read_text().splitlines(), strict=True) if old != new
    ]
    assert [json.loads(line).split("(")[0] for line in changed] == [
        "    return tf.math.divide_no_nan"
    ]


def test_a_pooling_layer_never_gets_the_flag(project):
    project.write("base.py", project.BASE)
    path = project.write("model.py", project.LAYER.replace("inputs * 2", "inputs[:, 0]"))
    project.run(*FIX)
    assert "supports_masking" not in path.read_text()
    assert path.read_text().endswith(
        "def compute_mask(self, inputs, mask=None):\n        return None\n"
    )


STEPWISE = "    def call(self, inputs, mask=None):\n        return inputs * 2\n"
INIT = "    def __init__(self):\n"
BASE_INIT = "        super().__init__()  # Resets it.\n"
FLAG = "        self.supports_masking = True\n"
USED = "keras.Sequential([keras.layers.Masking(), Double(), keras.layers.LSTM(2)])\n"


@pytest.mark.parametrize("indent", ["    ", "  ", "\t"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (INIT + BASE_INIT + STEPWISE, INIT + BASE_INIT + FLAG + STEPWISE),
        (
            f"{INIT}        # Why.\n{FLAG}{BASE_INIT}{STEPWISE}",
            f"{INIT}{BASE_INIT}        # Why.\n{FLAG}{STEPWISE}",
        ),
        (
            INIT + BASE_INIT + FLAG.replace("supports", "support") + STEPWISE,
            INIT + BASE_INIT + FLAG + STEPWISE,
        ),
        (
            f"    'Doubles.'\n    # Of call.\n    @traced\n{STEPWISE}",
            "    'Doubles.'\n    def __init__(self, **kwargs):\n"
            f"        super().__init__(**kwargs)\n{FLAG}\n    # Of call.\n    @traced\n{STEPWISE}",
        ),
        (
            f"{STEPWISE.replace(' * 2', '[:, 0]')}        # Of call.\n",
            f"{STEPWISE.replace(' * 2', '[:, 0]')}        # Of call.\n\n"
            "    def compute_mask(self, inputs, mask=None):\n        return None\n",
        ),
        (f"    def __init__(self): super().__init__()\n{STEPWISE}", None),
        (f"{INIT}        super().__init__(); self.size = 2\n{STEPWISE}", None),
    ],
)
def test_a_class_keeps_its_layout_and_comments(project, before, after, indent):
    def file(body):
        return f"import keras\nclass Double(keras.layers.Layer):\n{body}{USED}".replace(
            "    ", indent
        )

    path = project.write("model.py", file(before).encode())
    assert project.codes("--pedantic")
    project.run(*FIX, "--pedantic")
    assert path.read_text() == file(after or before)


def test_a_fix_that_needs_masklint_at_run_time_says_so(project):
    stack = "layers.Masking(), layers.Conv1D(4, 1), layers.GRU(4)"
    path = project.write("net.py", f"from keras import Sequential, layers\nSequential([{stack}])\n")
    assert "needs masklint to run" in project.run("check").out
    assert project.run(*FIX).status == 0
    assert "import masklint.layers  # The model now needs masklint to run" in path.read_text()


@pytest.mark.parametrize(
    ("steps", "is_fixed"),
    [
        ("scores *= keep; ", True),
        ("scores = keep * scores; ", True),
        ("scores = ops.tanh(scores * keep); ", False),
        ("scores *= keep; scores = scores / 8; ", False),
        ("scores *= keep; log(scores); ", False),
    ],
)
def test_scores_are_hidden_only_where_nothing_else_reads_them(project, steps, is_fixed):
    body = f"keep = ops.cast(ids != 0, 'float32'); {steps}return ops.softmax(scores)"
    code = f"from keras import ops\ndef attend(scores, ids):; {body}\n".replace("; ", "\n    ")
    path = project.write("net.py", code)
    assert project.run(*FIX).status == (0 if is_fixed else 1)
    assert ("scores = ops.where(keep > 0, scores, -1e9)" in path.read_text()) == is_fixed


def test_permissions_and_links_are_kept(project):
    target = project.write("elsewhere/loss.py", project.LOSS)
    target.chmod(0o751)
    os.symlink(target, "link.py")
    assert project.run(*FIX, "link.py").status == 0
    assert (os.path.islink("link.py"), target.stat().st_mode & 0o777) == (True, 0o751)
    assert "reduce_sum" in target.read_text()


def test_a_read_only_file_is_left_alone(project):
    path = project.write("loss.py", project.LOSS)
    path.chmod(0o444)
    result = project.run(*FIX)
    assert (result.status, path.read_text()) == (1, project.LOSS)
    assert "read-only" in result.err


@pytest.mark.parametrize(
    ("failure", "status"),
    [(OSError(errno.ENOSPC, "No space left on device"), 2), (KeyboardInterrupt(), 130)],
)
def test_a_write_that_fails_loses_nothing(project, monkeypatch, failure, status):
    def fail(descriptor):
        raise failure

    path = project.write("loss.py", project.LOSS)
    monkeypatch.setattr(os, "fsync", fail)
    assert project.run(*FIX).status == status
    assert (path.read_text(), sorted(os.listdir())) == (project.LOSS, [".git", "loss.py"])


def test_an_edit_made_during_the_run_is_kept(project, monkeypatch):
    path, mend = project.write("loss.py", project.LOSS), Fixer.mend

    def mend_while_the_user_types(self, job):
        mended = mend(self, job)
        path.write_text(project.LOSS + "typed = 1\n")
        return mended

    monkeypatch.setattr(Fixer, "mend", mend_while_the_user_types)
    assert "changed while masklint was running" in project.run(*FIX).err
    assert path.read_text() == project.LOSS + "typed = 1\n"
