"""Assertions for test suites."""

from collections.abc import Callable
from typing import Any

from masklint.runtime import Report, audit, audit_function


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
    return _passed(audit(model, x, y, sample_weight, **options), strict)


def assert_function_padding_invariant(
    function: Callable[..., Any], *batch: Any, strict: bool = False, **options: Any
) -> Report:
    """The same for `function(*batch)`, with the arguments of `masklint.audit_function`."""
    __tracebackhide__ = True
    return _passed(audit_function(function, *batch, **options), strict)


def _passed(report: Report, strict: bool) -> Report:
    __tracebackhide__ = True
    if report.exit_code(strict):
        raise AssertionError(f"{report.verdict}\n\n{report}")
    return report
