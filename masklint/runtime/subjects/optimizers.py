"""Keep optimizers from changing anything, and note the gradients that they are given."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from masklint.runtime.subjects.backends import Tensor
from masklint.runtime.subjects.framework import Framework, loaded


@contextmanager
def disarmed(
    framework: Framework, held: list[Any], weights: list[Any]
) -> Iterator[dict[int, Tensor]]:
    """For the optimizers among `held`. Yields the gradients, by the identity of their variables."""
    gradients: dict[int, Tensor] = {}

    def apply(values: Any, variables: Any = None) -> None:
        pairs = zip(variables or weights, values, strict=False)
        gradients.update({id(variable): value for variable, value in pairs if value is not None})

    def apply_gradients(pairs: Any, *_: Any, **__: Any) -> None:
        apply(*zip(*pairs, strict=True))

    def stateless_apply(own: Any, values: Any, trainable: Any) -> Any:
        apply(values)
        return trainable, own

    def unscaled(value: Any) -> Any:
        return value

    def step(closure: Any = None) -> Any:
        return closure and closure()

    methods: dict[Any, dict[str, Any]] = {}
    if framework.keras:
        kinds: tuple[type, ...] = (framework.keras.optimizers.Optimizer,)
        if framework.is_keras_2:
            kinds += (framework.keras.optimizers.legacy.Optimizer,)
        methods[kinds] = {
            "apply": apply,
            "apply_gradients": apply_gradients,
            "stateless_apply": stateless_apply,
            **dict.fromkeys(("scale_loss", "get_scaled_loss", "get_unscaled_gradients"), unscaled),
        }
    if framework.backend.name == "torch":
        methods[loaded("torch").optim.Optimizer] = {"step": step}
    with ExitStack() as stack:
        for kind, replacements in methods.items():
            for optimizer in (thing for thing in held if isinstance(thing, kind)):
                stack.enter_context(patch.dict(vars(optimizer), replacements))
        yield gradients
