"""Drawn losses and models, judged by running them. benchmarks/linter_generated.py draws more."""

import sys
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "fixtures" / "generated"))

from judging import judge, results_of
from loss_grammar import LIBRARIES, draw_loss, run_loss
from model_grammar import draw_model, run_model

INSTALLED = [name for name in LIBRARIES if find_spec(name)]


@pytest.mark.parametrize(
    ("draw", "run", "count"),
    [(draw_loss, run_loss, 120), (draw_model, run_model, 40)],
    ids=["losses", "models"],
)
def test_the_linter_agrees_with_running_the_code(tmp_path, draw, run, count):
    programs = (draw(seed) for seed in range(count))
    runnable = (one for one in programs if one.library in INSTALLED or draw is draw_model)
    judged = [
        judge(one, partial(results_of, one, run), tmp_path, version("keras")) for one in runnable
    ]
    judged = list(filter(None, judged))
    bugs = [one for one in judged if one.is_bug]
    assert count / 8 < len(bugs) < len(judged) - count / 8
    for one in judged:
        assert set(one.complaints) <= {"missed", "false warning"}, f"{one.code}\n{one.fixed}"
    missed = [one.code for one in bugs if "missed" in one.complaints]
    assert len(missed) <= 0.1 * len(bugs), "\n".join(missed)


@pytest.mark.parametrize(
    ("draw", "run", "seed"),
    [
        pytest.param(draw_loss, run_loss, 901297, id="no fix after a mean over the steps"),
        pytest.param(draw_model, run_model, 900254, id="centring twice makes nothing good"),
        pytest.param(draw_model, run_model, 1501267, id="nor does a product after centring"),
        pytest.param(draw_model, run_model, 1501139, id="a sum of ones is the padded length"),
        pytest.param(draw_model, run_model, 900290, id="a mask of ones hides nothing"),
        pytest.param(draw_model, run_model, 900540, id="a running sum repeats its last value"),
        pytest.param(draw_model, run_model, 901041, id="our TimeDistributed leaves zeros"),
    ],
)
def test_draws_that_are_easy_to_get_wrong(tmp_path, draw, run, seed):
    program = draw(seed)
    judged = judge(program, partial(results_of, program, run), tmp_path, version("keras"))
    assert not judged.complaints, f"{judged.code}\n{judged.fixed}"
