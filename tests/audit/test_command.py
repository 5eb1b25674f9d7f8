"""`masklint audit`."""

import json
import os
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
from audit_cases.kit import average, classifier, embedding, ids_input, stack
from keras import layers
from padded_rows import frames, tokens

from masklint.cli import main

COMMAND = [sys.executable, "-m", "masklint", "audit"]
BUGGY = ["model.py:build", "--data", "model.py:sample"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, reviews_file):
    shutil.copy(reviews_file, tmp_path / "model.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def audit(capsys):
    def run(*arguments):
        status = main(["audit", *arguments])
        return status, *capsys.readouterr()

    return run


def test_output_is_the_report_and_nothing_else(project):
    with open("model.py", "a") as file:
        file.write("\nprint('loading')\n")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("TF_CPP")
    }
    done = subprocess.run(
        [*COMMAND, *BUGGY, "--format", "json", "--html", "out/page.html"],
        capture_output=True,
        text=True,
        env=environment,
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert json.loads(done.stdout)["findings"][0]["path"] == "model.py"
    assert "MSK401" in (project / "out" / "page.html").read_text()


def test_progress_and_colour_on_a_terminal():
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    with subprocess.Popen([*COMMAND, *BUGGY], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        while b"1 error" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert shown.startswith(b"\r\x1b[Kloading model.py:build")
    assert b"\r\x1b[K\x1b[1mreviews" in shown


def test_without_keras_it_says_what_to_install():
    hide = "import sys; sys.modules.update(keras=None, tf_keras=None, numpy=None)"
    script = f"{hide}; from masklint.cli import main; sys.exit(main(['audit', 'model.py:build']))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install keras tensorflow" in done.stderr and "Traceback" not in done.stderr


def test_exit_codes(audit):
    np.savez("full.npz", x=tokens(lengths=[9, 9]), y=[0, 1])
    assert audit("model.py:build_mended", "--data", "model.py:sample")[0] == 0
    assert audit("model:build")[0] == 1
    status, out, _ = audit("model.py:build", "--data", "full.npz")
    assert status == 3 and "found no padding" in out
    assert audit("model.py:build", "--data", "full.npz", "--format", "sarif")[2].startswith(
        "masklint: could not check"
    )


def test_strict_and_a_layer_held_in_a_variable(audit, project):
    (project / "lone.py").write_text("import keras\nlayer = keras.layers.Conv1D(2, 1)\n")
    np.savez("x.npz", tokens()[..., None].astype("float32"))
    assert audit("lone.py:layer", "--data", "x.npz")[0] == 0
    assert audit("lone.py:layer", "--data", "x.npz", "--strict")[0] == 1


def test_overrides(audit):
    np.savez("x.npz", x=tokens(1, side="left"))
    _, out, _ = audit(
        "model.py:build_mended", "--data", "x.npz", "--pad-value", "1", "--side", "left"
    )
    assert "padded on the left with 1" in out


def test_nan_or_a_vector_as_pad_value(audit, project):
    (project / "pool.py").write_text("def pool(x):\n    return x.mean(1)\n")
    for written, value, shown in [("nan", np.nan, "nan"), ("0,0,1", [0, 0, 1], "one vector")]:
        np.savez("x.npz", x=frames(np.array(value)))
        status, out, _ = audit("pool.py:pool", "--data", "x.npz", "--pad-value", written)
        assert status == 1 and f"padded on the right with {shown}" in out


def test_a_function_and_its_arguments_by_name(audit, project):
    (project / "pool.py").write_text(
        "def pool(x, mask):\n    return (x * mask[..., None]).sum(1)\n"
    )
    np.savez("x.npz", mask=tokens() > 0, x=frames(3.0))
    assert audit("pool.py:pool", "--data", "x.npz")[0] == 0
    assert "Pass one with --data" in audit("pool.py:pool")[2]


def test_repair(audit, project):
    compiled = stack(layers.GlobalMaxPooling1D(name="pool"))
    compiled.save("model.keras")
    before = (project / "model.keras").read_bytes()
    status, out, error = audit("model.keras", "--repair", "new/mended.keras")
    assert status == 0 and "MSK404 at pool" in out and "wrote the mended model" in error
    assert audit("new/mended.keras")[0] == 0 and (project / "model.keras").read_bytes() == before


def test_ignoring_here_and_in_the_settings(audit, project):
    (project / "pyproject.toml").write_text('[tool.masklint.audit]\nignore = ["MSK405:loss"]\n')
    status, out, _ = audit(*BUGGY, "--ignore", "MSK401:positions")
    assert status == 0 and "ignored MSK401 at positions" in out
    assert "`MSK405:loss` matches no finding" in out


@pytest.mark.parametrize("name", ["sarif", "github", "gitlab"])
def test_formats_for_ci(audit, project, name):
    assert audit(*BUGGY, "--format", name, "--output-file", "report")[:2] == (1, "")
    report = (project / "report").read_text()
    assert "MSK401" in report and "model.py" in report


def test_saved_model_with_a_custom_layer(audit, reviews):
    reviews["build"]().save("model.keras")
    x, y = reviews["sample"]()
    np.savez("batch.npz", x=x, y=y)
    status, _, error = audit("model.keras", "--data", "batch.npz")
    assert status == 2 and "'Positions'" in error and "--custom-objects" in error
    status, out, _ = audit("model.keras", "--data", "batch.npz", "--custom-objects", "model.py")
    assert status == 1 and "source:   model.py:" in out


@pytest.mark.parametrize("names", [("x.0", "x.1"), ("x.left", "x.right"), ("left", "right")])
def test_several_inputs_from_npz(audit, names):
    inputs, words = [ids_input(name="left"), ids_input(name="right")], embedding()
    pooled = layers.Concatenate()([layers.GlobalAveragePooling1D()(words(ids)) for ids in inputs])
    classifier(inputs, pooled).save("pair.keras")
    np.savez("pair.npz", y=[0, 1, 2, 0], **dict.fromkeys(names, tokens()))
    assert audit("pair.keras", "--data", "pair.npz")[0] == 0


def test_saved_lambda_is_refused(audit):
    double = layers.Lambda(lambda x: x * 2, output_shape=(None, 8))
    keras.Sequential([ids_input(), embedding(), double, average()]).save("lambda.keras")
    status, _, error = audit("lambda.keras")
    assert status == 2 and "safe mode" in error


def test_pickled_data_is_not_loaded(audit, project):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(project / "unpickled"),)

    np.savez("objects.npz", x=np.array([Maker()]))
    status, _, error = audit("model.py:build", "--data", "objects.npz")
    assert status == 2 and "pickles are not loaded" in error
    assert not (project / "unpickled").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py:build"], "no such file: absent.py"),
        (["absent.keras"], "no such file: absent.keras"),
        (["model"], "expected train.py, model.py:build or model.keras"),
        (["absent.py"], "no such file: absent.py"),
        (["model.py", "--data", "x.npz"], "as in model.py:build"),
        (["model.py:build", "--at", "fit"], "are for a script or a notebook"),
        (["model.py:build", "--ignore", "MSK101"], "cannot ignore 'MSK101'"),
        (["junk.keras", "--repair", "junk.keras"], "overwrites nothing"),
        (["junk.keras", "--repair", "mended.h5"], "writes a .keras file"),
        (["junk.ipynb"], "it is not valid JSON"),
        (["model.py:make"], "model.py defines no `make`"),
        (["model.py:sample"], "expected a Keras model"),
        (["model.h5"], "cannot be loaded safely"),
        (["junk.keras"], "is not a Keras model file"),
        (["broken.py:build"], "ZeroDivisionError: division by zero (broken.py:2)"),
        (["model.py:build", "--data", "absent.npz"], "no such file: absent.npz"),
        (["model.py:build", "--data", "junk.npz"], "is not an .npz file"),
        (["model.py:build", "--data", "only_y.npz"], "holds y. Expected x"),
    ],
)
def test_bad_arguments(audit, project, arguments, message):
    (project / "broken.py").write_text("def build():\n    return 1 / 0\n")
    for name in ("junk.keras", "junk.npz", "junk.ipynb"):
        (project / name).write_text("junk")
    np.savez("only_y.npz", y=[1])
    status, out, error = audit(*arguments)
    assert (status, out) == (2, "")
    assert message in error
