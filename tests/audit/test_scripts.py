"""`masklint audit train.py`: where a script stops, and what is audited there."""

import json
import os
import subprocess
import sys
import textwrap
from argparse import Namespace

import keras
import pytest

from masklint.cli import main
from masklint.cli.audit import examine
from masklint.cli.audit_script import read_parts
from masklint.errors import UsageError
from masklint.runtime.subjects.loading.script import run_script

BACKEND = keras.backend.backend()
MODEL = """
import keras
import numpy as np
from keras import layers

x = np.array([[7, 3, 0, 0, 0, 0], [8, 4, 6, 3, 8, 0], [5, 9, 1, 2, 4, 6], [2, 2, 9, 0, 0, 0]])
y = np.array([1.0, 0.0, 1.0, 0.0], "float32")

def build(name="model", mask_zero=False):
    words = layers.Embedding(10, 4, mask_zero=mask_zero, name="words")
    model = keras.Sequential([words, layers.GlobalAveragePooling1D(), layers.Dense(1)], name=name)
    model.compile("adam", "mse")
    return model

model = build()
"""
OWN_LAYER = """class Total(layers.Layer):
    def call(self, x):
        return keras.ops.sum(x, 1)
"""


class Arrived(BaseException):
    pass


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("path", "argv"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    return tmp_path


def write(text, start=MODEL):
    with open("train.py", "w") as file:
        file.write(start + textwrap.dedent(text))


def notebook(*cells):
    listed = [{"cell_type": "markdown", "source": "# Title"}]
    listed += [{"cell_type": "code", "source": cell} for cell in cells]
    with open("train.ipynb", "w") as file:
        json.dump({"cells": listed, "nbformat": 4}, file)


def audited(stop):
    options = Namespace(pad_value=None, side=None, ignore=[], repair=None)
    return examine(stop, options, lambda _stage: None)[0]


def run(path="train.py", at=None):
    """The stop and its report. In this process, which spares an import of the backend."""

    def arrive(stop):
        raise Arrived(stop, audited(stop))

    try:
        first = run_script(path, read_parts(path), [], at, arrive)[0]
    except Arrived as arrived:
        return arrived.args
    return first, audited(first)


def codes(report):
    assert not report.skipped, report
    return [finding.code for finding in report.findings]


def test_nothing_after_the_fit_runs(project, capfd):
    start = "import atexit, os, sys\n"
    start += f"os.environ['KERAS_BACKEND'] = {BACKEND!r}\nassert 'keras' not in sys.modules\n"
    start += "from neighbour import save\n" + MODEL + OWN_LAYER
    (project / "neighbour.py").write_text("def save(): open('saved', 'w')\n")
    (project / "elsewhere").mkdir()
    write(
        """
        assert __name__ == "__main__" and sys.argv == ["train.py", "--strict", "--", "2"]
        print("noise")
        atexit.register(save)
        os.chdir("elsewhere")
        model = keras.Sequential([layers.Embedding(10, 4), Total(name="total")])
        model.compile("adam", "mse")
        try:
            model.fit(x, y, callbacks=[keras.callbacks.LambdaCallback(on_train_begin=save)])
        except BaseException:
            save()
        finally:
            save()
        """,
        start,
    )
    status = main(["audit", "train.py", "--format", "json", "--", "--strict", "--", "2"])
    out, error = capfd.readouterr()
    report = json.loads(out)
    assert (status, error, list(project.rglob("saved"))) == (1, "", [])
    assert [(f["layer"], f["path"]) for f in report["findings"]] == [("total", "train.py")]
    assert "the `fit` at " in report["inferred"][0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nrows = 1 / 0", "train.py raised ZeroDivisionError: division by zero (train.py:2)"),
        ("raise ValueError('\\x1b[1mbold\\x1b[0m')", "raised ValueError: bold (train.py:1)"),
        ("def (", "raised SyntaxError: invalid syntax (train.py:1)"),
        ("import argparse\np = argparse.ArgumentParser()\np.add_argument('size')\np.parse_args()",
         "arguments are required: size"),
        ("import os\nos._exit(0)", "ended with status 0 before any verdict"),
        ("raise SystemExit", "neither trained a model"),
    ],
)  # fmt: skip
def test_a_script_that_reaches_no_model(capsys, text, message):
    write(text, "")
    assert main(["audit", "train.py"]) == 2
    assert message in capsys.readouterr().err


def test_a_later_fit_and_no_save_on_the_way(project):
    (project / "best.keras").write_text("trained")
    write("""
        history = model.fit(x, y, epochs=3)
        print(history.history["val_loss"][-1], model.count_params())
        model.save("best.keras")
        keras.saving.save_model(model, "best.keras")
        model.load_weights("checkpoint.weights.h5")
        build("second", mask_zero=True).fit(x=x, y=y)
    """)
    assert run()[1].model == "model"
    _, report = run(at=("fit", 2))
    assert report.ok and report.model == "second"
    assert (project / "best.keras").read_text() == "trained"
    with pytest.raises(UsageError, match="called `fit` only 2 times"):
        run(at=("fit", 3))


def test_training_comes_before_an_earlier_predict():
    write("assert model.predict(x).shape == (4, 1)\nbuild('trained').train_on_batch(x, y)")
    assert run()[1].model == "trained"
    assert run(at=("predict", 1))[1].model == "model"


def test_evaluate_serves_when_there_is_no_fit():
    write("""
        assert len(model.predict((x,) for _ in range(12))) == 48
        model.evaluate((x, y) for _ in range(2))
    """)
    stop, report = run()
    assert stop.kind == "`evaluate`" and codes(report) == ["MSK402"]


def test_a_script_may_audit_its_own_model_first():
    write("import masklint\nmasklint.audit(model, x, y)\nbuild('trained').fit(x, y)")
    assert run()[1].model == "trained"


def test_a_notebook_names_the_cell():
    fit = "model = keras.Sequential([layers.Embedding(10, 4), Total()])\nmodel.compile(loss='mse')"
    notebook(
        "!touch made\npip install keras\nget_ipython().system('touch made')",
        "%%bash\ntouch made",
        "%matplotlib inline\nfiles = !ls\ndisplay(files)" + MODEL,
        "# Pooling\n" + OWN_LAYER,
        fit + "\n%time model.fit(x, y)",
        "not even Python",
    )
    stop, report = run("train.ipynb")
    assert stop.place == "train.ipynb:cell 6:3" and not os.path.exists("made")
    assert "source:   train.ipynb:cell 5:3" in str(report)
    notebook("size = 0", "  half = 1\n  half / size")
    with pytest.raises(UsageError, match=r"ZeroDivisionError.*\(train.ipynb:cell 3:2\)"):
        run("train.ipynb")


def test_a_remark_in_a_code_cell_is_passed_over_but_broken_code_is_not():
    notebook("This notebook ran on Kaggle (twice), and isn't tidy.", MODEL + "model.fit(x, y)")
    assert run("train.ipynb")[1].findings[0].code == "MSK402"
    notebook(MODEL, "model = build(mask_zero=True", "model.fit(x, y)")
    with pytest.raises(UsageError, match=r"SyntaxError.*cell 3:1"):
        run("train.ipynb")


def test_a_live_notebook_names_the_cell():
    pytest.importorskip("IPython")
    cells = [
        "import numpy as np\nfrom masklint.runtime import audit_function",
        "# Mean\ndef pool(x):\n    return x.mean(1)",
        "print(audit_function(pool, np.array([[3.5, 2, 0, 0, 0], [1, 2, 3, 4, 0]])))",
    ]
    program = (
        "from IPython import InteractiveShell\n"
        f"for cell in {cells}: InteractiveShell.instance().run_cell(cell, store_history=True)"
    )
    environment = os.environ | {"IPYTHONDIR": os.getcwd()}
    shown = subprocess.check_output([sys.executable, "-c", program], text=True, env=environment)
    assert "source:   Cell In[2]:2" in shown


TAPE_LOOPS = {
    "in a tf.function": """
        @tf.function
        def train_step(batch):
            ids, labels = batch
            keep = tf.cast(labels > 0, "float32")
            size = SIZE
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(costs(labels, model(ids), from_logits=True) * keep) / size
            open("ran", "a").write("once")
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

        train_step((x, x))
    """,
    "at the top of the script": """
        for step in range(10):
            chosen = np.arange(4)
            ids = np.tile(x, (5, 1))[chosen]
            keep = (ids > 0).astype("float32")
            open("ran", "a").write("once")
            losses = {}
            with tf.GradientTape() as tape:
                each = costs(ids, model(ids), from_logits=True)
                losses["all"] = tf.reduce_sum(each * keep) / (SIZE)
            gradients = tape.gradient(losses["all"], model.trainable_weights)
    """,
}


@pytest.mark.skipif(BACKEND != "tensorflow", reason="needs tensorflow")
@pytest.mark.parametrize("loop", TAPE_LOOPS)
@pytest.mark.parametrize("size", ["tf.reduce_sum(keep)", "tf.cast(tf.size(keep), 'float32')"])
def test_a_loop_with_a_tape(project, loop, size):
    start = MODEL + textwrap.dedent("""
        import tensorflow as tf
        model = keras.Sequential([layers.Embedding(10, 4), layers.Dense(10)])
        optimizer, costs = keras.optimizers.Adam(), keras.losses.sparse_categorical_crossentropy
        with tf.GradientTape() as saliency:  # No training.
            saliency.watch(pixels := tf.ones(2))
            total = pixels * 2
        saliency.gradient(total, pixels)
    """)
    write(TAPE_LOOPS[loop].replace("SIZE", size), start)
    stop, report = run()
    assert stop.kind == "training loop" and codes(report) == ["MSK405"] * ("size" in size)
    assert (project / "ran").read_text() == "once"


@pytest.mark.skipif(BACKEND != "torch", reason="needs torch")
@pytest.mark.parametrize("ignored", [-100, 0])
def test_a_loop_with_backward(ignored):
    write(f"""
        import torch
        net = torch.nn.Embedding(10, 10)
        criterion = torch.nn.CrossEntropyLoss(ignore_index={ignored})
        for ids in torch.utils.data.DataLoader(x, batch_size=4):
            ids = ids.to("cpu")
            logits = net(ids)
            logits = logits.transpose(1, 2)
            loss = criterion(logits, ids)
            loss.backward()
    """)
    assert codes(run()[1]) == ["MSK405"] * bool(ignored)
