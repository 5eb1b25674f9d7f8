"""On models drawn from a grammar, the audit agrees with running each row alone."""

import keras
import pytest
from drawn_models import draw, judge

import masklint

# JAX compiles each operation again for each length.
SEEDS = range({"jax": 3, "tensorflow": 12, "torch": 30}[keras.backend.backend()])
POSITIONS_WITH_GAPS_IN_SOME_ROWS = 11811


@pytest.mark.parametrize("seed", [*SEEDS, POSITIONS_WITH_GAPS_IN_SOME_ROWS])
def test_verdict(seed):
    drawn = draw(seed)
    report = masklint.audit(drawn.model, drawn.x, drawn.y)
    assert judge(drawn, report) in ("passed", "found", "unchecked bug"), (
        f"{drawn.description}\n{report}"
    )
