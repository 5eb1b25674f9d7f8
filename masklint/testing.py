"""An assertion for test suites."""

from __future__ import annotations

from typing import Any

from masklint.runtime import Report, audit


def assert_padding_invariant(
    model: Any,
    x: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    strict: bool = False,
    **options: Any,
) -> Report:
    """Fail, with the audit's report, if padding changes `model` or that could not be checked.

    With `strict`, warnings fail too. The other arguments are those of `masklint.audit`.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line, not this one.
    report = audit(model, x, y, sample_weight, **options)
    if report.exit_code(strict):
        raise AssertionError(f"{report.verdict}\n\n{report}")
    return report
