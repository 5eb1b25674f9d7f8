"""The language server, through a real client."""

import gc
import random
import shutil
import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path

import pytest
from lsprotocol import types as lsp

from masklint.server.protocol import Server

pytestmark = pytest.mark.asyncio
LOSS = (
    "import tensorflow as tf\n"
    "def masked_loss(costs, mask):\n    return tf.reduce_mean(costs * mask)\n"
)
BASE = "import keras\nclass Base(keras.layers.Layer):\n    pass\n"
MENDED_BASE = BASE.replace("pass", "def compute_mask(self, inputs, mask=None): return mask")
LAYER = (
    "from base import Base\n"
    "class Double(Base):\n    def call(self, inputs, mask=None):\n        return inputs * 2\n"
)


def codes(diagnostics):
    return [diagnostic.code for diagnostic in diagnostics]


def ends(place):
    return place.start.line, place.start.character, place.end.line, place.end.character


async def test_a_finding_has_its_origin_its_page_and_two_ways_out(editor):
    (found,) = await editor.open("loss.py", LOSS)
    assert (found.code, found.severity, ends(found.range)) == ("MSK201", 1, (2, 11, 2, 39))
    assert ends(found.related_information[0].location.range) == (1, 23, 1, 27)
    assert (await editor.hover("loss.py", 2, 12)).contents.value.startswith("# MSK201")
    assert await editor.hover("loss.py", 0, 3) is None
    fix, ignore = await editor.actions("loss.py", found)
    assert fix.title.endswith("(changes results)")
    for action in (fix, ignore):
        assert codes(await editor.type("loss.py", LOSS)) == ["MSK201"]
        assert await editor.apply(action) == []
    assert list(editor.root.glob("*.py")) == []
    assert codes(await editor.open("untitled:Untitled-1", LOSS)) == ["MSK201"]
    editor.close("untitled:Untitled-1")
    await editor.until("untitled:Untitled-1", [])


async def test_positions_count_utf_16_and_lines_end_as_the_protocol_says(editor):
    text = "# \f \u2028\n" + LOSS.replace("return", "损失 = '😀😀'; return")
    (found,) = await editor.open("loss.py", text.replace("\n", "\r\n"))
    assert ends(found.range) == (3, 24, 3, 52)
    (found,) = await editor.type("loss.py", "😀", (3, 12))
    assert ends(found.range) == (3, 26, 3, 54)
    assert await editor.apply((await editor.actions("loss.py", found))[0]) == []
    await editor.open("latin.py", "# coding: latin-1\n")
    (found,) = await editor.type("latin.py", LOSS.replace("return", "'é'; return"), (1, 0))
    assert ends(found.range) == (3, 16, 3, 44)


async def test_a_suppression_goes_where_a_comment_can_stand(editor):
    (found,) = await editor.open("loss.py", LOSS.replace("costs * mask", "costs * \\\n mask"))
    assert await editor.apply((await editor.actions("loss.py", found))[-1]) == []


async def test_half_typed_code_keeps_its_findings_in_place(editor):
    await editor.open("loss.py", LOSS)
    (found,) = await editor.type("loss.py", "x = (\n\n", (0, 0))
    assert (found.code, found.range.start.line) == ("MSK201", 4)
    assert not await editor.actions("loss.py", found)
    assert codes(await editor.save("loss.py", "x = (\n\n" + LOSS)) == ["MSK001"]
    draw, text = random.Random(0), LOSS + BASE + LAYER
    for _ in range(150):
        start = draw.randrange(len(text))
        typed = (
            text[:start]
            + draw.choice(["", "(", "'", "\n", "\0", "\\"])
            + text[start + draw.randrange(9) :]
        )
        found = codes(await editor.type("loss.py", typed))
        assert len(found) <= 3 and "MSK003" not in found
    assert editor.client.messages == []


async def test_a_change_to_a_base_class_reaches_the_files_that_use_it(editor):
    editor.write("base.py", BASE)
    assert codes(await editor.open("model.py", LAYER)) == ["MSK101"]
    await editor.open("base.py", BASE)
    await editor.type("base.py", MENDED_BASE)
    await editor.until("model.py", [])
    await editor.type("base.py", BASE)
    await editor.type("base.py", BASE + "def half(")
    assert codes(await editor.diagnostics("model.py")) == ["MSK101"]
    await editor.type("base.py", MENDED_BASE)
    await editor.until("model.py", [])
    editor.close("base.py")  # Without saving.
    await editor.until("model.py", ["MSK101"])
    editor.write("base.py", MENDED_BASE)  # By another program, of which the editor says nothing.
    await editor.until("model.py", [])


async def test_a_change_of_settings_is_seen_and_a_bad_one_is_said_once(editor):
    await editor.open("loss.py", LOSS)
    await editor.save("pyproject.toml", "[tool.masklint]\nignore = ['MSK2']\n")
    await editor.until("loss.py", [])
    await editor.save("pyproject.toml", "[tool.masklint]\nignor = []\n")
    await editor.type("loss.py", LOSS + "\n")
    await editor.type("loss.py", LOSS)
    assert ["did you mean 'ignore'" in said.message for said in editor.client.messages] == [True]
    editor.write("pyproject.toml", "")
    await editor.until("loss.py", ["MSK201"])


async def test_a_notebook_is_one_module(editor):
    client, uri = editor.client, editor.uri("train.ipynb")
    first, second, third = (f"cell:train#{number}" for number in range(3))
    head, _, body = LOSS.partition("\n")
    kinds = [lsp.NotebookCellKind.Markup, *[lsp.NotebookCellKind.Code] * 2]
    cells = list(map(lsp.NotebookCell, kinds, (first, second, third), strict=False))
    items = [
        editor.item(first, LOSS, "markdown"),
        editor.item(second, f"!ls\n{head}"),
        editor.item(third, body),
    ]
    notebook = lsp.NotebookDocument(uri, "jupyter-notebook", 1, cells)
    client.notebook_document_did_open(lsp.DidOpenNotebookDocumentParams(notebook, items))

    def change(**changes):
        event = lsp.NotebookDocumentChangeEvent(cells=lsp.NotebookDocumentCellChanges(**changes))
        document = lsp.VersionedNotebookDocumentIdentifier(2, uri)
        client.notebook_document_did_change(lsp.DidChangeNotebookDocumentParams(document, event))

    def type_in(cell, text, place):
        edits = lsp.NotebookDocumentCellContentChanges(
            editor.versioned(cell), [editor.change(text, place)]
        )
        change(text_content=[edits])

    (found,) = await editor.diagnostics(third)
    assert (ends(found.range), found.related_information[0].location.uri) == ((1, 11, 1, 39), third)
    assert [list(action.edit.changes) for action in await editor.actions(third, found)] == [
        [third]
    ] * 2
    type_in(second, "(", (1, 0))
    assert (await editor.diagnostics(second), await editor.diagnostics(third)) == ([], [found])
    type_in(third, "costs", (1, 11, 1, 39))
    assert await editor.diagnostics(third) == []
    type_in(third, "tf.reduce_mean(costs * mask)", (1, 11, 1, 16))
    await editor.until(third, ["MSK201"])
    removal = lsp.NotebookCellArrayChange(2, 1)
    change(
        structure=lsp.NotebookDocumentCellChangeStructure(
            removal, did_close=[lsp.TextDocumentIdentifier(third)]
        )
    )
    await editor.until(third, [])


async def test_the_server_and_the_command_agree(editor):
    shutil.copytree(Path(__file__).parents[2] / "fixtures" / "rules", editor.root / "rules")
    editor.write("parked.py", LOSS)
    editor.write("old/loss.py", LOSS)
    editor.write("broken.py", LOSS + "print 'old'\n")
    record = [
        sys.executable,
        "-m",
        "masklint",
        "parked.py",
        "--no-cache",
        "--write-baseline",
        "b.json",
    ]
    subprocess.run(record, cwd=editor.root, check=True)
    settings = "baseline = 'b.json'\nexclude = ['old']\nignore = ['MSK105']"
    editor.write("pyproject.toml", f"[tool.masklint]\n{settings}\n")
    shown = []
    for path in sorted(editor.root.rglob("*.py")):
        name = path.relative_to(editor.root).as_posix()
        for found in await editor.open(name, path.read_text(encoding="utf-8")):
            shown.append(
                (name, found.code, found.range.start.line + 1, found.message.split("\n")[0])
            )
    reported = [(f["path"], f["code"], f["line"], f["message"]) for f in editor.check()]
    assert sorted(shown) == sorted(reported)
    assert len(shown) > 30


async def test_an_edit_leaves_nothing_behind(tmp_path):
    protocol, uri = Server().protocol, (tmp_path / "notes.txt").as_uri()

    def futures_after(edits):
        for version in range(edits):
            document = lsp.VersionedTextDocumentIdentifier(version, uri)
            protocol.handle_message(
                lsp.DidChangeTextDocumentNotification(lsp.DidChangeTextDocumentParams(document, []))
            )
        gc.collect()
        return sum(type(one) is Future for one in gc.get_objects())

    protocol.handle_message(
        lsp.InitializeRequest(0, lsp.InitializeParams(lsp.ClientCapabilities()))
    )
    assert futures_after(1) == futures_after(20)
