"""The formats for CI, and names and source that must stay text in every format."""

import json
import os
import pty
import subprocess
import sys
from urllib.parse import unquote

import pytest
import yaml

from masklint.report import FORMATS

ODD_NAME = '::a "b",%0A\n\x1b[31m|<i>.py'


def report(project, name, *arguments):
    return project.run("check", "--format", name, *arguments).out


def test_sarif(project):
    project.write("a b/loss.py", project.LOSS)
    (run,) = json.loads(report(project, "sarif"))["runs"]
    (rule,), (result,) = run["tool"]["driver"]["rules"], run["results"]
    assert all(rule[part]["text"] for part in ("shortDescription", "fullDescription", "help"))
    place = result["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "a%20b/loss.py"
    assert place["region"] == {"startLine": 5, "startColumn": 12, "endLine": 5, "endColumn": 40}
    assert result["relatedLocations"][0]["message"]["text"] == "the mask starts here"
    assert (
        result["fixes"][0]["artifactChanges"][0]["replacements"][0]["deletedRegion"]
        == place["region"]
    )


def test_a_notebook_finding_is_on_its_real_line_of_json(project):
    lines = project.notebook("train.ipynb", "x = 1", project.LOSS).read_text().splitlines()
    (issue,) = json.loads(report(project, "gitlab"))
    assert "reduce_mean" in lines[issue["location"]["lines"]["begin"] - 1]
    assert issue["description"].startswith("cell 2, line 5: ")


def test_gitlab_fingerprints_come_from_content_and_occurrence(project):
    def fingerprints():
        return [issue["fingerprint"] for issue in json.loads(report(project, "gitlab"))]

    project.write("loss.py", project.LOSS)
    (first,) = fingerprints()
    project.write("loss.py", "x = 1\n" + project.LOSS * 2)
    assert fingerprints()[0] == first != fingerprints()[1]


def test_ci_paths_start_at_the_repository(project, monkeypatch):
    project.write("app/loss.py", project.LOSS)
    monkeypatch.chdir("app")
    assert report(project, "github").startswith("::error file=app/loss.py,line=5,endLine=5,col=12,")


def test_github_gives_no_columns_on_several_lines_and_writes_the_summary(project, monkeypatch):
    summary = project.write("summary.md", "before\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    project.write(ODD_NAME, project.LOSS.replace("mean(", "mean(\n").encode())
    assert "col=" not in report(project, "github")
    row = summary.read_text().splitlines()[5]
    assert (summary.read_text()[:7], row.count("|"), "<i>" in row) == ("before\n", 5, False)


@pytest.mark.parametrize("name", FORMATS)
def test_odd_names_and_source_stay_text(project, name):
    project.write(
        ODD_NAME, project.LOSS.replace("mask)\n", "mask)  # \x1b[2J ::error::x\n").encode()
    )
    text = report(project, name)
    assert "\x1b" not in text
    assert sum(line.lstrip().startswith("::") for line in text.splitlines()) == (name == "github")
    if name == "github":
        assert 'file=%3A%3Aa "b"%2C%250A%0A' in text
    elif name == "sarif":
        place = json.loads(text)["runs"][0]["results"][0]["locations"][0]["physicalLocation"]
        assert unquote(place["artifactLocation"]["uri"]) == ODD_NAME
    elif name not in ("text", "concise"):
        assert json.dumps(ODD_NAME) in text


def test_output_file(project):
    project.write("loss.py", project.LOSS)
    result = project.run("check", "--format", "json", "--output-file", "out/report.json")
    assert (result.status, result.out) == (1, "")
    assert (project.root / "out/report.json").read_text() == report(project, "json")


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_asked_not_to(project, no_color, is_coloured):
    project.write("loss.py", project.LOSS)
    ours, theirs = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run([sys.executable, "-m", "masklint", "."], stdout=theirs, env=environment)
    assert (b"\x1b[" in os.read(ours, 10_000)) == is_coloured
    os.close(ours)
    os.close(theirs)


def test_the_hook_passes_when_every_file_is_excluded(project, repository):
    (hook,) = yaml.safe_load((repository / ".pre-commit-hooks.yaml").read_text())
    assert (hook["types_or"], hook["require_serial"]) == (["python", "jupyter"], True)
    project.write("old/loss.py", project.LOSS)
    command = hook["entry"].split()[1:]
    assert project.run(*command, "old/loss.py").status == 1
    project.write("pyproject.toml", '[tool.masklint]\nexclude = ["old"]\n')
    assert project.run(*command, "old/loss.py").status == 0


def test_concise_gives_one_line_that_an_editor_can_jump_to(project):
    project.write("loss.py", project.LOSS)
    lines = project.notebook("train.ipynb", project.LOSS).read_text().splitlines()
    in_file, in_notebook = report(project, "concise").splitlines()
    assert in_file.startswith("loss.py:5:12: error MSK201: this")
    assert "reduce_mean" in lines[int(in_notebook.split(":")[1]) - 1]
    assert ": error MSK201: cell 1, line 5: " in in_notebook


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    "options", [[], ["--diff", "--unsafe-fixes"], ["--output-file", "/dev/full"]]
)
def test_a_full_disk_is_one_line_and_exit_2(project, options):
    project.write("loss.py", project.LOSS)
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "masklint", "check", *options]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left" in done.stderr
