import shutil

import pytest

RECORD = ("check", "--write-baseline", "baseline.json")
WITH = ("--baseline", "baseline.json")
# What a released masklint wrote. It must keep working unchanged.
VERSION_1 = """{
  "version": 1,
  "findings": [
    {"path": "loss.py", "code": "MSK201", "scope": "masked_loss", \
"source": "tf.reduce_mean(costs * mask)"}
  ]
}
"""


@pytest.fixture
def parked(project):
    project.write("loss.py", project.LOSS)
    assert project.run(*RECORD).status == 0
    return project


def test_the_file_has_format_version_1(parked):
    assert (parked.root / "baseline.json").read_text() == VERSION_1


@pytest.mark.parametrize(
    "saved", [VERSION_1.encode(), VERSION_1.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_stored_baseline_parks_its_findings(project, saved):
    project.write("loss.py", project.LOSS)
    project.write("baseline.json", saved)
    assert project.codes(*WITH) == []


def test_a_baseline_from_0_1_0_parks_a_finding_of_each_of_its_rules(project, repository):
    shutil.copytree(repository / "fixtures" / "released_baseline", project.root, dirs_exist_ok=True)
    result = project.run("check", "--pedantic", *WITH)
    assert (result.status, result.err) == (0, "No findings in 3 files (20 more in the baseline).\n")


def test_it_survives_moved_lines_and_reformatting(parked):
    reformatted = "tf.reduce_mean(\n        (costs*mask),  # why\n    )"
    parked.write(
        "loss.py", "import os\n" + parked.LOSS.replace("tf.reduce_mean(costs * mask)", reformatted)
    )
    result = parked.run("check", *WITH)
    assert (result.status, result.err) == (0, "No findings in 1 file (1 more in the baseline).\n")


def test_a_second_copy_of_an_old_bug_is_new(parked):
    parked.write(
        "loss.py", parked.LOSS.replace("    return", "    tf.reduce_mean(costs * mask)\n    return")
    )
    parked.write("copy.py", parked.LOSS)
    assert [finding["path"] for finding in parked.findings(*WITH)] == ["copy.py", "loss.py"]


def test_the_setting_works_from_any_folder_and_on_a_few_files(parked, monkeypatch):
    parked.write("pyproject.toml", '[tool.masklint]\nbaseline = "baseline.json"\n')
    parked.write("app/other.py", "x = 1\n")
    monkeypatch.chdir("app")
    assert parked.codes("../loss.py") == []
    assert "stale" not in parked.run("check", "other.py").err


def test_stale_entries_are_named_and_cleared(parked):
    parked.write("loss.py", "x = 1\n")
    assert "1 stale entry" in parked.run("check", *WITH).err
    parked.run(*RECORD)
    assert "MSK201" not in (parked.root / "baseline.json").read_text()


def test_recording_part_of_a_project_keeps_the_rest(parked):
    parked.write("other.py", parked.LOSS)
    parked.run(*RECORD, "other.py")
    parked.run(*RECORD, "--select", "MSK101")
    assert parked.codes(*WITH) == []


def test_parked_findings_are_not_fixed(parked):
    parked.run("check", "--fix", "--unsafe-fixes", *WITH)
    assert (parked.root / "loss.py").read_text() == parked.LOSS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<<<<<<< HEAD", "cannot read"),
        ('{"version": 2, "findings": []}', "format version 2"),
        ("{}", "not a masklint"),
    ],
)
def test_a_file_that_is_no_baseline_is_neither_used_nor_overwritten(project, content, cause):
    path = project.write("baseline.json", content)
    for result in (project.run("check", *WITH), project.run(*RECORD)):
        assert (result.status, cause in result.err, path.read_text()) == (2, True, content)


def test_a_file_that_was_not_checked_is_never_parked(project):
    project.write("loss.py", project.LOSS + "print 'old'\n")
    recorded = project.run(*RECORD)
    assert (recorded.status, "MSK001" in recorded.out) == (1, True)
    assert "MSK001" not in (project.root / "baseline.json").read_text()
    entry = '{"path": "loss.py", "code": "MSK001", "scope": "", "source": ""}'
    project.write("baseline.json", f'{{"version": 1, "findings": [{entry}]}}')
    assert project.codes(*WITH) == ["MSK001"]


def test_the_order_of_paths_changes_nothing(project):
    project.write("a/pyproject.toml", "[tool.masklint]\nbaseline = 'baseline.json'\n")
    project.write("a/loss.py", project.LOSS)
    project.write("a/baseline.json", VERSION_1)
    project.write("b/pyproject.toml", "[tool.masklint]\nstrict = true\n")
    project.write("b/unused.py", "x = 1  # masklint: ignore[MSK201]\n")
    first, second = project.run("check", "a", "b"), project.run("check", "b", "a")
    assert first == second == project.run("check")
    assert (first.status, "MSK201:" in first.out, "MSK002" in first.out) == (1, False, True)
