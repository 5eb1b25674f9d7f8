"""Each rule on its fixtures. `UPDATE_REPORTS=1 pytest` rewrites the expected reports."""

import os
import re
import shutil

import pytest

from masklint.catalogue import rule_modules

pytestmark = pytest.mark.parametrize("code", rule_modules())


@pytest.fixture
def folder(code, project, repository):
    source = repository / "fixtures" / "rules" / code
    shutil.copytree(source, project.root, dirs_exist_ok=True)
    return source


def test_correct_look_alikes_get_no_finding_from_any_rule(folder, project):
    assert project.run("check", "right.py").out == ""


def test_the_marked_lines_are_reported_at_the_marked_severity(code, folder, project):
    lines = enumerate((folder / "wrong.py").read_text().splitlines(), 1)
    marks = [(n, mark[1]) for n, line in lines if (mark := re.search(r"# (error|warning)", line))]
    found = project.findings("--select", code, "wrong.py")
    assert marks
    assert [(finding["line"], finding["severity"]) for finding in found] == marks


def test_the_report_reads_as_expected(code, folder, project):
    report = project.run("check", "--select", code, "wrong.py").out
    if os.environ.get("UPDATE_REPORTS"):
        (folder / "report.txt").write_text(report)
    assert report == (folder / "report.txt").read_text()


def test_fixes_parse_settle_and_add_no_finding(folder, project):
    before = project.codes("wrong.py")
    project.run("check", "--fix", "--unsafe-fixes", "wrong.py")
    mended = (project.root / "wrong.py").read_bytes()
    after = project.findings("wrong.py")
    project.run("check", "--fix", "--unsafe-fixes", "wrong.py")
    assert (project.root / "wrong.py").read_bytes() == mended
    assert not [finding for finding in after if finding["fix"]]
    assert all(
        before.count(f["code"]) >= [g["code"] for g in after].count(f["code"]) for f in after
    )
