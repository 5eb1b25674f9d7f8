"""Each rule's page is run on real Keras: its wrong example gives a wrong number."""

import re
import runpy
import warnings

import numpy as np
import pytest

from masklint.catalogue import linter_codes, pages, rule_modules


def examples(code):
    """The page's wrong program, and that program with the page's diff applied."""
    wrong, diff = re.findall(r"(?s)```(?:python|diff)\n(.*?)```", pages()[code].body)
    lines, position = wrong.splitlines(), 0
    for change in diff.splitlines():
        if change[0] == "+":
            lines.insert(position, change[1:])
        else:
            position = lines.index(change[1:], position)
        if change[0] == "-":
            del lines[position]
        else:
            position += 1
    return wrong, "\n".join(lines) + "\n"


def printed_by(path):
    import keras

    values = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            runpy.run_path(str(path), {"print": values.append})
        except ValueError, TypeError, RuntimeError:
            return "raises"
    (value,) = values
    return round(float(np.ravel(keras.ops.convert_to_numpy(value))[0]), 4)


def promised_by(program):
    said = program.rpartition("# ")[2].strip()
    return said if said == "raises" else float(said)


@pytest.mark.parametrize("code", rule_modules())
def test_the_wrong_example_is_reported_and_the_right_one_is_not(code, project):
    wrong, right = examples(code)
    project.write("wrong.py", wrong)
    project.write("right.py", right)
    assert code in project.codes("wrong.py")
    assert project.codes("right.py") == []


@pytest.mark.parametrize("code", rule_modules())
def test_both_examples_print_what_the_page_says(code, project):
    wrong, right = examples(code)
    assert promised_by(wrong) != promised_by(right) != "raises"
    assert printed_by(project.write("wrong.py", wrong)) == promised_by(wrong)
    assert printed_by(project.write("right.py", right)) == promised_by(right)


@pytest.mark.parametrize(
    "code",
    [
        "MSK101",
        "MSK102",
        "MSK103",
        "MSK106",
        "MSK108",
        "MSK201",
        "MSK202",
        "MSK204",
        "MSK205",
        "MSK206",
        "MSK301",
        "MSK302",
    ],
)
def test_the_automatic_fix_gives_the_right_number(code, project):
    wrong, right = examples(code)
    path = project.write("example.py", wrong)
    assert project.run("check", "--fix", "--unsafe-fixes").status == 0
    assert printed_by(path) == promised_by(right)


def test_every_page_says_what_goes_wrong_how_to_fix_it_and_when_to_ignore_it():
    assert set(linter_codes()) < set(pages())
    for page in pages().values():
        assert page.summary.endswith(".")
        assert re.findall(r"(?m)^## (.*)", page.body) == [
            "What goes wrong",
            "Fix",
            "When to ignore",
        ]


def test_the_rule_command_lists_and_explains(project):
    assert [line[:6] for line in project.run("rule").out.splitlines()] == list(pages())
    assert project.run("rule", "msk201").out == pages()["MSK201"].markdown
    assert project.run("rule", "mean-counts-padding").out == pages()["MSK201"].markdown
    unknown = project.run("rule", "MSK2011")
    assert (unknown.status, "did you mean MSK201?" in unknown.err) == (2, True)
