"""The report as text, JSON, a page and a failed assertion."""

import json
import re
import shutil
from html.parser import HTMLParser
from importlib.resources import files

import keras
import pytest
from audit_cases import CASES
from audit_cases.kit import average, embedding, ids_input
from keras import layers
from padded_rows import WIDTH, tokens

import masklint
from masklint.terminal import paragraph
from masklint.testing import assert_padding_invariant

HOSTILE = "<img src=x onerror=\"document.title='run'\">&amp;\x1b[31m"


def case(name):
    return next(case for case in CASES if case.name == name).build()


@pytest.fixture(scope="module")
def report(reviews):
    keras.utils.set_random_seed(0)
    return masklint.audit(reviews["build"](), *reviews["sample"]())


@pytest.fixture(scope="module")
def hostile():
    model = keras.Sequential([ids_input(), embedding(), layers.Conv1D(2, 1), average()])
    report = masklint.audit(model, tokens())
    # TensorFlow refuses such names, but the other backends take them.
    report.model = HOSTILE
    report.layers[1] = type(report.layers[1])(
        **{**vars(report.layers[1]), "name": HOSTILE, "path": HOSTILE, "kind": HOSTILE}
    )
    report.inferred.append(HOSTILE)
    fields = dict.fromkeys(["layer", "message", "path", "effect", "advice"], HOSTILE)
    report.causes[0].finding = report.findings[0]._replace(**fields)
    return report


def test_text(report, reviews_file):
    text = re.sub(r"\d[\d.]*%", "N%", str(report)).replace(report.framework, "Keras")
    text = re.sub(r"source: +\S*reviews.py", "source:   reviews.py", text)
    text = text.replace(", graph mode", "")  # Not a check on torch.
    assert text + "\n" == reviews_file.with_suffix(".txt").read_text()


def test_code_is_not_wrapped():
    code = "`" + " + ".join(["mask"] * 12) + "`"
    assert code in paragraph("fix", f"{'word ' * 10}{code}")


def test_finding_points_at_the_layers_call(report, reviews_file):
    [finding] = report.findings
    line = reviews_file.read_text().splitlines()[finding.span.line - 1]
    assert line[finding.span.column - 1 :] == "def call(self, x):"


def test_consequences_are_folded_under_the_cause(report):
    [cause] = report.causes
    assert [text.split(" change")[0] for text in cause.consequences] == [
        "the training outputs",
        "the loss",
    ]


@pytest.mark.parametrize(
    ("name", "events"),
    [
        ("custom_layer_without_flag", ["made", "dropped", "none", "none"]),
        ("custom_layer_without_flag_mended", ["made", "passed", "used, ended", "none"]),
        ("steps_reversed_but_not_the_mask", ["made", "wrong steps", "used, ended", "none"]),
        ("steps_strided_but_not_the_mask", ["made", "wrong shape", "none"]),
    ],
)
def test_masks_path(name, events):
    assert [row.mask_label for row in masklint.audit(*case(name)).layers] == events


def test_broadcast_attention_mask_is_not_called_misshapen():
    class Weights(layers.Layer):
        def __init__(self):
            super().__init__()
            self.softmax = layers.Softmax()

        def call(self, x, mask=None):
            scores = keras.ops.einsum("bqd,bkd->bqk", x, x)
            return self.softmax(scores, mask=mask[:, None]) @ x

        def compute_output_shape(self, shape):
            return shape

    report = masklint.audit(keras.Sequential([ids_input(), embedding(), Weights()]), tokens())
    assert report.ok and report.layers[-1].mask == "used"


def test_only_the_steps_at_the_edge_move_in_a_convolution():
    window = layers.Conv1D(2, 5, padding="same")
    report = masklint.audit(
        keras.Sequential([ids_input(), embedding(), window]), tokens(lengths=[6])
    )
    row = report.layers[-1]
    assert [bool(step) for step in row.steps] == [False] * 4 + [True] * 2
    assert row.padding == (0, WIDTH - 6)


def test_long_table_keeps_the_layer_at_fault():
    middle = [layers.Conv1D(8, 1, name="mix") if i == 30 else layers.ReLU() for i in range(60)]
    text = str(
        masklint.audit(keras.Sequential([ids_input(), embedding(), *middle, average()]), tokens())
    )
    assert re.search(r"mix +Conv1D.*<- MSK401", text)
    assert " more" in text and len(text.splitlines()) < 50


def test_json(report):
    document = json.loads(report.to_json())
    [finding] = document["findings"]
    assert (finding["code"], finding["layer"], document["ok"]) == ("MSK401", "positions", False)
    assert finding["size"] == report.causes[0].size
    assert [row["path"] for row in document["layers"]][:3] == ["words", "dropout", "positions"]


def test_json_is_strict_about_nan():
    text = masklint.audit(*case("nan_at_padded_steps_times_zero")).to_json()
    assert json.loads(text, parse_constant=pytest.fail)["findings"][0]["size"] == "NaN"


def test_notebook_shows_the_same_page(report):
    assert report._repr_html_().strip() in report.to_html()


def test_names_stay_text(hostile):
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed(hostile.to_html())
    assert not {"img", "script", "link"} & set(tags)
    assert HOSTILE in texts
    assert "\x1b" not in str(hostile)


def test_page_in_a_browser(report, hostile):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        page, requests = browser.new_page(), []
        page.on("request", requests.append)
        page.set_content(report.to_html())
        assert "positions" in page.inner_text(".row.blamed")
        row, cross = (page.locator(part).bounding_box() for part in (".row.blamed", "circle.lost"))
        assert row["y"] < cross["y"] < row["y"] + row["height"]
        assert page.locator(".rows .row").nth(4).locator(".cell.moved").count() == 5
        page.set_content(hostile._repr_html_())
        assert "<img src=x" in page.inner_text("h2")
        assert (page.title(), requests) == ("", [])
        browser.close()


def test_assertion_fails_with_the_report(reviews):
    with pytest.raises(
        AssertionError, match=r"(?s)^Padding changes this.*error MSK401 at positions"
    ):
        assert_padding_invariant(reviews["build"](), *reviews["sample"]())
    assert assert_padding_invariant(reviews["build_mended"](), *reviews["sample"]()).ok


def test_assertion_fails_on_what_was_not_checked(reviews):
    with pytest.raises(AssertionError, match="found no padding"):
        assert_padding_invariant(reviews["build_mended"](), tokens(lengths=[WIDTH] * 2))


def test_assertion_fails_on_warnings_only_if_strict():
    arguments = case("metric_counts_padding")
    assert assert_padding_invariant(*arguments).findings
    with pytest.raises(AssertionError, match="MSK408"):
        assert_padding_invariant(*arguments, strict=True)


def test_every_code_has_a_page_and_a_case():
    package = files("masklint.runtime")
    sources = package.joinpath("diagnosis", "words.py").read_text()
    pages = re.findall(
        r"^# (MSK4\d\d) [a-z-]+\n\n[^#]+## What goes wrong\n[^#]+## Fix\n[^#]+## When to ignore\n",
        package.joinpath("codes.md").read_text(),
        re.MULTILINE,
    )
    assert set(pages) == set(re.findall(r"MSK4\d\d", sources))
    assert set(pages) == {code for case in CASES for code, _ in case.expected}
