"""Run a function as the outermost call of a trace."""

from collections.abc import Callable
from typing import Any

from masklint.runtime.subjects.backends import Tensor
from masklint.runtime.subjects.routines.gradients import skipping_gradients
from masklint.runtime.subjects.tracing import Call, CallArguments, Proceed, Routine, Tracer

_MOST_CALLS = 2  # A layer that is called more often is in a loop, perhaps over the steps.


def watch_outputs(
    tracer: Tracer, routine: Routine, run: Callable[[Any], list[Tensor] | None], data: Any
) -> None:
    """`run` returns its outputs, or None if all that it computes is a loss.

    The outputs of its last layer then stand for the predictions. Comparing those, and the loss by
    itself later, tells a layer that reads padding from a loss that counts it.
    """
    framework = tracer.framework
    results: list[tuple[Any, Any]] = []

    def keep(call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        result = proceed(arguments)
        if call.parent is tracer.root and framework.is_a(call.layer, "Layer"):
            results.append((call.layer, result))
        return result

    def original(data: Any) -> list[Tensor]:
        results.clear()
        if (outputs := run(data)) is not None:
            return outputs
        last = [result for layer, result in results if layer is results[-1][0]]
        predictions = framework.tensors(last if len(last) <= _MOST_CALLS else last[0])
        return predictions or [framework.to_tensor(tracer.batch.ids)]

    tracer.interventions = [*tracer.interventions, keep]
    with skipping_gradients(framework):
        tracer.call(routine, original, CallArguments((data,), {}))


def watch_step(tracer: Tracer, routine: Routine, run: Callable[[Any], Any], data: Any) -> Any:
    """What `run` returns. If it fails on a short row, that failure stands.

    An experiment would try again with the padding put back, and then prove nothing of the loss.
    """
    results: list[Any] = []
    failures: list[Exception] = []

    def original(data: Any) -> list[Tensor]:
        if failures:
            raise failures[0]
        try:
            results.append(run(data))
        except Exception as error:
            failures.append(error)
            raise
        return []

    tracer.call(routine, original, CallArguments((data,), {}))
    return results[-1]
