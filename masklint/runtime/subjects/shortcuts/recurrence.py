"""Run Keras' own recurrent layers as graphs. Eagerly, TensorFlow takes milliseconds for a step."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any
from unittest.mock import patch

from masklint.runtime.subjects.backends import Tensor
from masklint.runtime.subjects.framework import Framework, is_from_keras

_TRACING = 400  # Making a graph takes about as long as this many eager steps.
_FEWEST_RUNS = 10
_SETTINGS = ("return_sequences", "return_state", "go_backwards", "zero_output_for_mask")


class Recurrence:
    """One graph for each layer serves every length, and lasts for one audit.

    Dropout is held still, so training computes the same as inference.
    """

    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self._graphs: dict[object, Any] = {}
        self._eager_steps = Counter[object]()

    @contextmanager
    def as_graphs(self) -> Iterator[None]:
        keras = self.framework.keras
        applies = keras and self.framework.backend.name == "tensorflow"
        with ExitStack() as stack:
            for name in ("LSTM", "GRU", "SimpleRNN") if applies else ():
                kind = getattr(keras.layers, name)
                stack.enter_context(patch.object(kind, "call", self._faster(kind.call)))
            yield

    def _faster(self, original: Callable[..., Any]) -> Callable[..., Any]:
        tf = self.framework.backend.library

        @wraps(original)
        def call(layer: Any, steps: Tensor, *args: Any, **kwargs: Any) -> Any:
            mask, states = kwargs.get("mask"), tf.nest.flatten(kwargs.get("initial_state"))
            states = [state for state in states if state is not None]
            is_plain = (
                is_from_keras(type(layer))
                and not (args or layer.stateful or layer.unroll or getattr(layer, "time_major", 0))
                and tf.executing_eagerly()
                and all(isinstance(tensor, tf.Tensor) for tensor in [steps, *states])
                and len(steps.shape) == 3
                and (mask is None or getattr(mask, "shape", None) == steps.shape[:2])
            )
            if not is_plain or not steps.shape[1]:
                return original(layer, steps, *args, **kwargs)
            specs = [tf.TensorSpec([None, *state.shape[1:]], state.dtype) for state in states]
            specs.insert(0, tf.TensorSpec([None, None, steps.shape[2]], steps.dtype))
            key = id(layer), *specs, *(getattr(layer, name, None) for name in _SETTINGS)
            if key not in self._graphs:
                self._eager_steps[key] += steps.shape[1]
                if self._eager_steps[key] + _FEWEST_RUNS * steps.shape[1] < _TRACING:
                    return original(layer, steps, *args, **kwargs)

                def run(mask: Tensor, steps: Tensor, *states: Tensor) -> Any:
                    initial = list(states) or None
                    return original(layer, steps, mask=mask, initial_state=initial, training=False)

                self._graphs[key] = tf.function(run, autograph=False).get_concrete_function(
                    tf.TensorSpec([None, None], "bool"), *specs
                )
            real = tf.ones(steps.shape[:2], "bool") if mask is None else tf.cast(mask, "bool")
            return self._graphs[key](real, steps, *states)

        # Keras 2's wrappers hand a mask only to a `call` whose own signature names it.
        vars(call)["__signature__"] = inspect.signature(original)
        return call
