"""Our own parsers answer any input with a result or a clear error."""

import json
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from masklint.catalogue import linter_codes
from masklint.errors import SourceError, UsageError
from masklint.finding import Edit, Span
from masklint.linter.baseline import Baseline
from masklint.linter.suppressing import without_suppressed
from masklint.sources.dependencies.requirements import declared_releases
from masklint.sources.document import Document
from masklint.sources.releases import ALL_VERSIONS, versions_of
from masklint.sources.settings import SettingsFinder
from masklint.sources.source import Source

seeded = settings(settings.get_profile("linter"), max_examples=300)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=14).map("".join)


def json_with(*keys):
    leaves = st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([*keys, "code", ""])
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(keys), inner),
    )


CELLS = st.lists(
    made_of("%", "%%", "time", "!", "?", "\n", "\r\n", "  ", "\\", "x = ", "(", ")", '"""', "\f"),
    max_size=4,
)


def notebook_of(cells, **options):
    listed = [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]
    return json.dumps({"cells": listed}, **options).encode()


@seeded
@given(
    made_of(
        "#", " masklint:", " ignore", "-file", "[", "]", "MSK201", ",", " noqa:", " -- ", "\n# "
    )
)
def test_deleting_unused_suppressions_leaves_the_code(comment):
    try:
        source = Source(Document("a.py", f"x = 1  #{comment}\n".encode()))
    except SourceError:
        return
    for finding in without_suppressed([], source, linter_codes(), is_complete=True):
        assert finding.code == "MSK002"
        assert source.document.excerpt(finding.span).startswith("#")
        if finding.fix:
            assert Source(source.document.edited(finding.fix.edits)).code.startswith("x = 1")


@seeded
@given(CELLS)
def test_every_cell_keeps_its_lines(cells):
    source = Source(Document("a.ipynb", notebook_of([*cells, "last = 1"])))
    assert source.span_of(source.tree.body[-1]) == Span(1, 1, 1, 9, len(cells) + 1)


@seeded
@given(CELLS)
def test_a_cell_is_bad_or_not_whatever_stands_beside_it(cells):
    def bad(*cells):
        source = Source(Document("a.ipynb", notebook_of(cells)))
        return [span.cell for _, span in source.bad_cells]

    assert bad(*cells, "(") == [*bad(*cells), len(cells) + 1]


@seeded
@given(CELLS, st.sampled_from([None, 1, "\t"]), st.booleans())
def test_editing_a_cell_rewrites_nothing_else(cells, indent, ensure_ascii):
    def saved(last):
        return notebook_of([*cells, last, "é"], indent=indent, ensure_ascii=ensure_ascii)

    edit = Edit(Span(1, 6, 1, 6, len(cells) + 1), "\nb = 2")
    assert Document("a.ipynb", saved("a = 1\nc = 3")).edited([edit]).raw == saved(
        "a = 1\nb = 2\nc = 3"
    )


@seeded
@given(json_with("cells", "cell_type", "source", "metadata", "kernelspec", "language"))
def test_any_json_is_a_notebook_or_a_clear_error(content):
    try:
        assert Source(Document("a.ipynb", json.dumps(content).encode())).tree is not None
    except SourceError as error:
        assert "notebook" in str(error)


@seeded
@given(json_with("version", "findings", "path", "code", "scope", "source"))
def test_any_json_is_a_baseline_or_a_clear_error(content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "b.json").write_text(json.dumps(content))
        try:
            assert Baseline(f"{folder}/b.json").new([]) == []
        except UsageError as error:
            assert "baseline" in str(error)


@seeded
@given(
    made_of(
        "select", "strict", "keras-version", " = ", "[", "]", '"MSK1"', "true", "\n", "{", "}", "3"
    )
)
def test_any_text_is_settings_or_a_clear_error(text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pyproject.toml").write_bytes(f"[tool.masklint]\n{text}".encode())
        try:
            assert SettingsFinder(linter_codes(), {})(folder).folder == folder
        except UsageError as error:
            assert "pyproject.toml" in str(error) or "version" in str(error)


@seeded
@given(
    made_of(
        "keras", "tensorflow", ">=", "==", "<", "~", "^", "3", "2", ".", "16", "*", ",", "\n", " "
    )
)
def test_any_requirements_leave_some_version_possible(text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "requirements.txt").write_bytes(text.encode())
        assert set() < set(versions_of(declared_releases(folder))) <= set(ALL_VERSIONS)
