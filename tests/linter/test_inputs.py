"""Files as people really save them, and files that cannot be checked."""

import os

import pytest

from masklint.sources.document import Document
from masklint.sources.source import Source


def places(project):
    return [(f["code"], f["cell"], f["line"], f["column"]) for f in project.findings()]


@pytest.mark.parametrize(
    ("save", "line", "column"),
    [
        (lambda code: code.encode("utf-8-sig"), 5, 12),
        (lambda code: code.replace("\n", "\r\n").encode(), 5, 12),
        (lambda code: code.replace("\n", "\r").encode(), 5, 12),
        (lambda code: code.replace("    ", "\t").encode(), 5, 9),
        (lambda code: code.replace("\n\n\ndef", "\n\f\n\n\fdef").encode(), 5, 12),
        (lambda code: code.rstrip().encode(), 5, 12),
        (lambda code: f"# coding: latin-1\n# déjà vu\n{code}".encode("latin-1"), 7, 12),
        (lambda code: code.replace("return", "损失 = '😀\u2028'; return").encode(), 5, 23),
    ],
    ids=["bom", "crlf", "cr", "tabs", "form feed", "no last newline", "latin-1", "any script"],
)
def test_a_file_gives_the_same_finding_and_fix_however_it_is_saved(project, save, line, column):
    path = project.write("loss.py", save(project.LOSS))
    assert places(project) == [("MSK201", None, line, column)]
    clean = project.write("clean.py", project.LOSS)
    project.run("check", "--fix", "--unsafe-fixes")
    assert "reduce_sum" in clean.read_text()
    assert path.read_bytes() == save(clean.read_text())


@pytest.mark.parametrize(
    "newer",
    [
        "type Pair[T] = tuple[\n    T, T\n]",
        "class Box[\n    T: int = int,\n]: ...",
        'name = f"{row["key"]} " \\\n    f"{\n1}"',
        "try: pass\nexcept* ValueError: pass",
        "try: pass\nexcept ValueError, TypeError: pass",
        'text = t"{name}"',
        "lazy import json\nlazy from os import path",
        "if typed: lazy import json; lazy from os import path",
        "flat = [\n    *row\n    for row in rows\n]",
        "flat = sum(*row for row in rows), {**part for part in parts}",
    ],
)
def test_the_latest_syntax_is_read(project, newer):
    project.write("loss.py", f"{newer}\n{project.LOSS.replace('loss(', 'loss[T](')}")
    assert places(project) == [("MSK201", None, newer.count("\n") + 6, 12)]


@pytest.mark.parametrize(("first", "codes"), [("", ["MSK303"]), ("*[*s for s in stems], ", [])])
def test_layers_from_a_comprehension_may_make_a_mask(project, first, codes):
    project.write(
        "train.py",
        "import keras\nfrom elsewhere import rows, stems, y\n"
        "x = keras.utils.pad_sequences(rows, padding='post')\n"
        f"model = keras.Sequential([{first}keras.layers.LSTM(3)])\nmodel.fit(x, y)\n",
    )
    assert project.codes() == codes


@pytest.mark.parametrize("lazy", ["", "lazy "])
def test_a_lazy_import_links_files_as_any_import_does(project, lazy):
    project.write("pkg/__init__.py", "")
    project.write(
        "pkg/net.py",
        f"""
        {lazy}from keras import Sequential, layers
        def build():
            return Sequential([layers.Embedding(9, 4), layers.LSTM(4), layers.Dense(1)])
        """,
    )
    project.write(
        "train.py",
        f"""
        {lazy}import keras
        {lazy}from pkg.net import build
        build().fit(keras.utils.pad_sequences(rows, padding="post"), labels)
        """,
    )
    assert places(project) == [("MSK303", None, 4, 24)]


def test_a_lazy_import_outlives_the_broken_cell_that_holds_it(project):
    model = "layers.GlobalMaxPooling1D()(layers.Embedding(9, 4, mask_zero=True)(ids))"
    project.notebook("a.ipynb", "lazy from keras import layers\nGo on", model)
    assert "MSK301" in project.codes()


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (b"x = 1\nprint 'hello'\nexec 'x'\n", 2, "Python 2"),
        (b"x = 1\n<<<<<<< HEAD\nx = 2\n=======\nx = 3\n>>>>>>> other\n", 2, "merge conflict"),
        (b"\x7fELF\x00\x01", 1, "null bytes"),
        (b"x = 1\n\nname = '\xe9'\n", 3, "cannot decode"),
        (b"# coding: klingon\n", 1, "unknown encoding"),
        (b"x = " + b"(" * 5000 + b")" * 5000, 1, "nested parentheses"),
        (b"def f(:\nx = " + b"-" * 100_000 + b"1\n", 1, "syntax error"),
        (b"#" * 5_000_001, 1, "limit of 5 MB"),
        (b"def loss(x, mask):\n return (x * mask).mean()" + b" + 1" * 50_000, 1, "nests"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_a_finding_and_the_others_are_checked(project, content, line, cause):
    project.write("bad.py", content + b"\nmask = ids != 0\n")
    project.write("loss.py", project.LOSS)
    bad, other = project.findings()
    assert (bad["code"], bad["severity"], bad["line"], other["code"]) == (
        "MSK001",
        "error",
        line,
        "MSK201",
    )
    assert cause in bad["message"]
    assert project.run("check").status == 1


def test_links_and_pipes_neither_hang_nor_repeat(project):
    project.write("loss.py", project.LOSS)
    for link, target in [
        ("same.py", "loss.py"),
        ("gone.py", "nowhere"),
        ("loop.py", "loop.py"),
        ("up", "."),
    ]:
        os.symlink(target, link)
    os.mkfifo("pipe.py")
    found = [(finding["path"], finding["code"]) for finding in project.findings()]
    assert found == [
        ("gone.py", "MSK001"),
        ("loop.py", "MSK001"),
        ("loss.py", "MSK201"),
        ("pipe.py", "MSK001"),
    ]


def test_a_notebook_is_reported_by_cell(project):
    project.notebook(
        "train.ipynb",
        {"cell_type": "markdown", "source": ["def broken(:"]},
        "%matplotlib inline\n!pip install \\\n  keras\nfiles = !ls\n"
        "import tensorflow as tf\ntf.cast?",
        "%%bash\nfor f in *; do echo $f; done",
        "pip install keras",
        "  rest = (7\n  % 2)\n  await fetch()",
        "def broken(:\n    return x * mask",
        "%%time\ndef masked_loss(costs, mask):\n    !echo\n    return tf.reduce_mean(costs * mask)",
        {"cell_type": "code", "metadata": {"vscode": {"languageId": "sql"}}, "source": "SELECT *;"},
    )
    assert places(project) == [("MSK001", 6, 1, 12), ("MSK201", 7, 4, 12)]
    assert "train.ipynb:cell 7:4:12: error MSK201" in project.run("check").out


@pytest.mark.parametrize(
    ("first", "second", "bad"),
    [
        ("x = (", "1)", [1, 2]),
        ("x = '''", "'''", [1, 2]),
        ("if x:\n    pass", "else:\n    pass", [2]),
        ("@cache", "def f(): pass", [1]),
    ],
)
def test_a_statement_cannot_run_on_into_the_next_cell(project, first, second, bad):
    source = Source(Document(str(project.notebook("train.ipynb", first, second))))
    assert [span.cell for _, span in source.bad_cells] == bad


def test_a_notebook_in_another_language_is_passed_over(project):
    project.notebook("r.ipynb", "x <- c(1, 2) %*% y", kernelspec={"language": "R"})
    assert project.codes() == []


@pytest.mark.parametrize(
    "shape",
    [b'{"cells": [%s', b"[%s]", b'{"worksheets": [%s]}', b"[" * 100_000 + b"%s"],
    ids=range(4),
)
def test_a_damaged_notebook_is_a_finding_if_it_holds_masks(project, shape):
    project.write("train.ipynb", shape % b'"y = x * mask[0]"')
    assert project.codes() == ["MSK001"]
    project.write("train.ipynb", shape % b'"y = x"')
    assert project.codes() == []


@pytest.mark.parametrize(
    ("code", "could_hide"),
    [
        ("print 'hello'", False),
        ("print 'loss', sum(losses), max(losses)", False),
        ("Now train the LSTM with a mask and look at the loss", False),
        ("# mask = ids != 0\nprint 'hello'", False),
        ("print 'go'\nmodel.add(LSTM(4))", False),
        ("Go on\nmodel.add(LSTM(4))", True),
        ("Go on\nreturn (costs * mask).mean()", True),
        ("def loss(costs, weights):\n    Go on", True),
    ],
)
def test_code_that_does_not_parse_fails_the_run_only_if_it_could_hide_a_finding(
    project, code, could_hide
):
    project.write("old.py", f"import keras\n{code}\n")
    project.notebook("train.ipynb", "import keras\nmask = keras.layers.Masking()", code)
    assert project.codes() == ["MSK001", "MSK001"] * could_hide
    assert project.run("check").status == could_hide


@pytest.mark.parametrize(
    "old", ["print 'go'", "print'a', 1,", "if x: print >>log, x", "if x:\n\ty = 1\n        z = 2"]
)
def test_python_2_is_reported_only_with_the_findings_that_it_hides(project, old):
    project.write("old.py", f"{project.LOSS}{old}\nprint 'done'\n".encode())
    (finding,) = project.findings()
    (hidden,) = finding["related"]
    assert (finding["code"], finding["severity"]) == ("MSK001", "error")
    assert (hidden["line"], hidden["message"][:6]) == (5, "MSK201")
    project.write("old.py", f"{project.LOSS.replace('mean', 'sum')}{old}\nprint 'done'\n".encode())
    assert project.codes() == []


def test_python_2_that_hides_only_a_warning_does_not_fail_the_run(project):
    project.write("base.py", project.BASE)
    project.write("old.py", project.LAYER.replace("mask=None", "mask") + "print 'done'\n")
    assert (project.codes(), project.run("check").status) == (["MSK001"], 0)


def test_a_cell_of_python_2_is_checked(project):
    project.notebook("old.ipynb", f"{project.LOSS}print 'done'")
    assert project.codes() == ["MSK201"]


def test_a_file_in_utf_16_is_not_taken_for_clean(project):
    project.write("loss.py", project.LOSS.encode("utf-16"))
    assert project.codes() == ["MSK001"]


def test_a_long_chain_of_branches_is_followed(project):
    branches = "".join(f"    elif kind == {n}:\n        costs = costs * {n}\n" for n in range(300))
    start = "def masked_loss(costs, mask, kind):\n    if kind is None:\n        pass\n"
    project.write("loss.py", f"{start}{branches}    return (costs * mask).mean()\n")
    assert project.codes() == ["MSK201"]


@pytest.mark.parametrize(
    ("first", "code"),
    [("from keras import *\nGo on", "MSK301"), ("from keras\u00a0import *", "MSK001")],
)
def test_a_broken_cell_of_imports_does_not_hide_the_findings_below_it(project, first, code):
    stack = "layers.Masking(), layers.Lambda(lambda x: x * 2), layers.GlobalAveragePooling1D()"
    project.notebook("a.ipynb", first, f"Sequential([{stack}])")
    assert project.codes() == [code]


@pytest.mark.parametrize(
    ("lines", "codes"),
    [
        ("!pip install keras\n%matplotlib inline\n", ["MSK201"]),
        ("if in_colab:\n    !zip a.zip b\n", ["MSK201"]),
        ("!pip install keras\nprint 'done'\n", ["MSK001"]),
    ],
)
def test_a_script_that_was_exported_with_its_shell_commands(project, lines, codes):
    project.write("train.py", lines + project.LOSS)
    assert project.codes() == codes
