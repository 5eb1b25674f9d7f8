"""Exit codes, settings, discovery and suppressions."""

import os
import subprocess
import sys

import pytest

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
    project.write("broken.py", "def f(:\n")
    assert project.codes("--select", "MSK201") == ["MSK001"]
    assert project.codes("--ignore", "MSK001") == []


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('selct = ["MSK101"]', "did you mean 'select'?"),
        ("keras_version = '3'", "did you mean 'keras-version'?"),
        ('ignore = ["MSK1011"]', "did you mean MSK101?"),
        ('select = "MSK101"', "should be a list of strings"),
        ("keras-version = 3.16", "should be a quoted string"),
        ('keras-version = "four"', "should look like"),
        ("strict = ", "cannot read"),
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
