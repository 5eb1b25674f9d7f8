"""A cell that IPython accepts is read, and its Python stays where it stood."""

import ast
import json
import random
import textwrap
import warnings

import pytest
from IPython.core.inputtransformer2 import TransformerManager

from masklint.sources.document import Document
from masklint.sources.source import Source

STATEMENTS = [
    "keep()",
    "y = (\n    time - keep()\n)",
    "y = (keep()\n  % 2)",
    "y = [1\n, keep()\n]",
    "y = (1\n!= keep())",
    "y = 1 \\\n  / keep()",
    "y = '''\n%d (\n!a\nwhy?\n'''; keep()",
    "keep(a='%s', b='(')  # why? (",
    "time -= keep()",
    "ls [keep()]",
    "%matplotlib inline",
    "% cd x",
    "%timeit -n 1 f(",
    "%time it's",
    "!pip install 'a' \\\n  b",
    "!echo it's (",
    "!!ls",
    "info['gpu'] = !nvidia-smi",
    "a, b = %env X",
    "f(a=1).b=!ls \\\n -l",
    "keras.ops?",
    "a[0].b??",
    "?keras",
    "*ops*?",
    "%time?",
    ",print a b",
    ";print a b",
    "/print a",
    "",
    "# a comment",
]


def read(cell):
    notebook = {"cells": [{"cell_type": "code", "source": cell}]}
    return Source(Document("a.ipynb", json.dumps(notebook).encode()))


def calls(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == "keep"]


def random_cell(draw):
    parts = draw.choices(STATEMENTS, k=draw.randint(1, 4))
    parts = [
        f"if a:\n    pass\n{textwrap.indent(p, '    ')}" if draw.random() < 0.2 else p
        for p in parts
    ]
    cell = "\n".join(parts)
    first, rest = draw.choice(
        [("", "")] * 4 + [("  ", "  "), (">>> ", "... "), (">>> ", ""), ("In [1]: ", "   ...: ")]
    )
    return draw.choice(["", "\n"]) + first + cell.replace("\n", f"\n{rest}")


def test_random_cells_are_read_as_ipython_reads_them():
    accepted = 0
    for seed in range(1500):
        cell = random_cell(random.Random(seed))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                theirs = ast.parse(TransformerManager().transform_cell(cell))
        except SyntaxError:
            continue
        source, accepted = read(cell), accepted + 1
        assert source.bad_cells == [], cell
        found = [source.document.excerpt(source.span_of(call)) for call in calls(source.tree)]
        assert found == ["keep"] * cell.count("keep"), cell
        assert len(found) >= len(calls(theirs))
    assert accepted > 1000


@pytest.mark.parametrize(
    ("cell", "kept"),
    [
        ("%%time\nkeep()", 1),
        ("# note\n%%capture out\n!ls\nkeep()", 1),
        ("%%bash\nkeep()", 0),
        ("%time history = keep()", 1),
        ("for a in b:\n    %time keep()", 1),
        ("pip install keras\nkeep()", 1),
        ("  keep()\nkeep()", 2),
    ],
)
def test_python_inside_magics_is_read(cell, kept):
    source = read(cell)
    found = [source.document.excerpt(source.span_of(call)) for call in calls(source.tree)]
    assert (source.bad_cells, found) == ([], ["keep"] * kept)
