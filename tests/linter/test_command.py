"""Exit codes, settings, discovery and suppressions."""

import io
import os
import subprocess
import sys

import pytest

from masklint.catalogue import linter_codes
from masklint.linter.sieve import Sieve
from masklint.sources.settings import SettingsFinder

WARNING = (
    "def pool(states, attention_mask):\n    return (states * attention_mask[..., None]).mean(1)\n"
)


def paths(project, *arguments):
    return [finding["path"] for finding in project.findings(*arguments)]


def test_exit_codes(project):
    assert project.run("check", "--format", "json").out == "[]\n"
    project.write("pool.py", WARNING)
    assert project.run("check").status == 0
    assert project.run("check", "--strict").status == 1
    project.write("loss.py", project.LOSS)
    assert project.run("loss.py").status == 1
    missing = project.run("check", "nowhere.py")
    assert (missing.status, missing.err) == (2, "masklint: no such file or folder: nowhere.py\n")


def test_json_has_the_documented_fields(project):
    project.write("a/loss.py", project.LOSS)
    (finding,) = project.findings("./a")
    place = {"path": "a/loss.py", "cell": None, "line": 5, "column": 12}
    assert finding | place | {"code": "MSK201", "severity": "error"} == finding


def test_select_and_ignore(project):
    project.write("loss.py", project.LOSS)
    project.write("base.py", project.BASE)
    project.write("model.py", project.LAYER)
    assert project.codes("--select", "MSK1") == project.codes("--ignore", "MSK201") == ["MSK101"]
    assert project.codes("--select", "MSK201,MSK1", "--ignore", "MSK2") == ["MSK201", "MSK101"]
    project.write("pyproject.toml", '[tool.masklint]\nignore = ["MSK201"]\n')
    assert project.codes("--ignore", "MSK101") == []
    assert project.codes("--select", "MSK201") == ["MSK201"]


def test_selecting_a_rule_does_not_hide_a_file_that_was_not_checked(project):
    project.write("broken.py", "def loss(costs, mask:\n")
    assert project.codes("--select", "MSK201") == ["MSK001"]
    assert project.codes("--ignore", "MSK001") == []


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('selct = ["MSK101"]', "did you mean 'select'?"),
        ("keras_version = '3'", "did you mean 'keras-version'?"),
        ('ignore = ["MSK2011"]', "did you mean MSK201?"),
        ('select = "MSK101"', "should be a list of strings"),
        ("keras-version = 3.16", "should be a quoted string"),
        ('keras-version = "four"', "should look like"),
        ("strict = ", "cannot read"),
        ("audit = true", "tool.masklint.audit should be a table"),
        ("audit.ignor = []", "[tool.masklint.audit] has no setting 'ignor'"),
    ],
)
def test_a_wrong_setting_exits_2_and_says_why(project, setting, message):
    project.write("pyproject.toml", f"[tool.masklint]\n{setting}\n")
    result = project.run("check")
    assert result.status == 2
    assert message in result.err


def test_settings_saved_on_windows_are_read(project):
    project.write("pyproject.toml", b"\xef\xbb\xbf[tool.masklint]\r\nstrict = true\r\n")
    project.write("pool.py", WARNING)
    assert project.run("check").status == 1


def test_each_folder_follows_its_nearest_settings(project):
    project.write("old/pyproject.toml", '[tool.masklint]\nignore = ["MSK201"]\n')
    project.write("old/loss.py", project.LOSS)
    project.write("new/loss.py", project.LOSS)
    assert paths(project) == ["new/loss.py"]


def test_ignored_files_and_environments_are_passed_over(project):
    for name in ("out/a.py", "a/made.py", "a/b/x.py", "a/b/kept.py", "env/lib/a.py", "made.py"):
        project.write(name, project.LOSS)
    project.write(".gitignore", "out/\n[\n")
    project.write("a/.gitignore", "made.py\nb/*\n!b/kept.py\n")
    project.write("env/pyvenv.cfg", "")
    assert paths(project) == ["a/b/kept.py", "made.py"]
    assert paths(project, "a/b") == ["a/b/kept.py"]
    assert paths(project, "out", "a/made.py") == ["a/made.py", "out/a.py"]


def test_a_named_file_is_excluded_only_by_force(project):
    project.write("pyproject.toml", '[tool.masklint]\nexclude = ["old"]\n')
    project.write("old/loss.py", project.LOSS)
    project.write("loss_test.py", project.LOSS)
    assert paths(project, "--exclude", "*_test.py") == []
    assert paths(project, "old/loss.py") == paths(project, "old") == ["old/loss.py"]
    assert project.run("check", "--force-exclude", "old/loss.py").status == 0


@pytest.mark.parametrize(
    ("comment", "codes"),
    [
        ("# masklint: ignore[MSK201] -- the divisor is meant", []),
        ("# masklint: ignore", []),
        ("# noqa: E501, MSK201", []),
        ("# type: ignore # masklint:ignore[MSK201]", []),
        ("# noqa", ["MSK201"]),
        ("# masklint: ignore[MSK101]", ["MSK201", "MSK002"]),
        ("# masklint: ignore[MSK201, MSK101]", ["MSK002"]),
        ("# masklint: ignore[MKS201]", ["MSK201", "MSK002"]),
        ("; '# masklint: ignore[MSK201]'", ["MSK201"]),
    ],
)
def test_suppressions_at_the_end_of_a_line(project, comment, codes):
    project.write("loss.py", f"{project.LOSS.rstrip()}  {comment}\n")
    assert project.codes() == codes


def test_suppressions_above_a_line_and_for_a_file(project):
    project.write(
        "a.py", project.LOSS.replace("    return", "    # masklint: ignore[MSK201]\n    return")
    )
    project.write("b.py", "# masklint: ignore-file[MSK201]\n" + project.LOSS)
    assert project.codes() == []


def test_a_suppression_of_a_rule_that_is_off_is_not_called_unused(project):
    project.write("a.py", "x = 1  # masklint: ignore[MSK201]\n")
    assert project.codes("--ignore", "MSK201") == []
    assert project.codes() == ["MSK002"]


def test_nothing_heavy_is_imported_for_a_file_without_masks(project):
    project.write("plain.py", "print('hello')\n")
    script = (
        "import sys, masklint.cli; masklint.cli.main(['plain.py']); "
        "print(sorted({'libcst', 'keras', 'tensorflow', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_closed_pipe_is_no_traceback(project):
    project.write("loss.py", project.LOSS)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "masklint", "."], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_the_audit_has_a_table_of_its_own(project):
    project.write("pyproject.toml", '[tool.masklint.audit]\nignore = ["MSK404:pool"]\n')
    settings = SettingsFinder(linter_codes(), {})(str(project.root))
    assert (settings.audit_ignore, settings.ignore) == (("MSK404:pool",), ())


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = 1  # masklint: ignore[MSK201] -- see issue #12 for why", "x = 1"),
        ("x = 1  # masklint: ignore[MSK201] -- why  # noqa: E501", "x = 1  # noqa: E501"),
        ("x = 1  # masklint: ignore[MSK201]  # the answer", "x = 1  # the answer"),
        ("x = 1  # type: ignore  # masklint: ignore[MSK201]", "x = 1  # type: ignore"),
        ("# Write `# masklint: ignore[MSK201]` to silence it\nx = 1", None),
        ("# Write # masklint: ignore[MSK201] to silence it\nx = 1", None),
        ("# masklint: ignore[MSK201] -- a reason that\n# takes two lines\nx = 1", None),
    ],
)
def test_deleting_a_suppression_leaves_comments_whole(project, before, after):
    path = project.write("a.py", f"{before}\n")
    project.run("check", "--fix")
    assert path.read_text() == f"{after or before}\n"


def test_harmless_findings_are_counted_and_shown_only_when_pedantic(project, monkeypatch):
    def check(self, job, check=Sieve.check):
        findings, files = check(self, job)
        return [finding._replace(harmless=True) for finding in findings], files

    monkeypatch.setattr(Sieve, "check", check)
    project.write("base.py", project.BASE)
    path = project.write("model.py", project.LAYER)
    quiet = project.run("check", "--strict", "--fix", "--unsafe-fixes")
    assert (quiet.status, quiet.out, path.read_text()) == (0, "", project.LAYER)
    assert "Not shown: 1 layer" in quiet.err
    assert project.codes("--pedantic") == ["MSK101"]
    project.run("check", "--pedantic", "--write-baseline", "b.json")
    assert "stale" not in project.run("check", "--baseline", "b.json").err
    project.write("pyproject.toml", "[tool.masklint]\npedantic = true\n")
    assert project.codes() == ["MSK101"]


@pytest.mark.parametrize("is_saved", [True, False])
def test_standard_input_stands_in_for_a_file(project, monkeypatch, is_saved):
    def check(*options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(project.LAYER.encode())))
        return project.run("check", "--stdin-filename", "app/model.py", *options, "-")

    project.write("base.py", project.BASE)
    if is_saved:
        project.write("app/model.py", "x = 1\n")
    report = check().out
    assert report.startswith("app/model.py:")
    assert "MSK101" in report
    assert "def call(self, inputs, mask=None)" in report
    assert project.codes() == []
    assert check("--exclude", "app", "--force-exclude").out == ""
    assert (check("--fix").status, check("base.py").status) == (2, 2)
