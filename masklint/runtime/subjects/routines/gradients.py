"""Take the gradient of a function's loss, or catch the one that it takes itself."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from masklint.runtime.data.nested import leaves
from masklint.runtime.subjects.backends import Tensor
from masklint.runtime.subjects.framework import Framework
from masklint.runtime.subjects.state import is_variable

Loss = Callable[[list[Tensor]], Tensor]  # Of the inputs that may be differentiated.


@dataclass
class Gradients:
    of_weights: dict[int, Tensor] = field(default_factory=dict)  # By the weight's identity.
    of_inputs: Sequence[Tensor] = ()  # None for one that the loss does not depend on.
    losses: list[Tensor] = field(default_factory=list)  # What the function differentiated itself.


@contextmanager
def own_gradients(framework: Framework, weights: Sequence[Any]) -> Iterator[Gradients]:
    """Catch `tape.gradient` and `backward`, which show the loss of a step that returns none."""
    found, library = Gradients(), framework.backend.library

    def gradient(tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
        gradients = original(tape, target, sources, *args, **kwargs)
        if all(map(is_variable, leaves(sources))):
            found.losses.append(sum(map(library.reduce_sum, leaves(target))))
            found.of_weights.update(_by_identity(leaves(sources), leaves(gradients)))
        return gradients

    def backward(loss: Tensor, *args: Any, **kwargs: Any) -> None:
        original(loss, *args, **kwargs)
        found.losses.append(loss.sum())
        gradients = (_storage(weight).grad for weight in weights)
        found.of_weights.update(
            _by_identity(weights, (g if g is None else g.clone() for g in gradients))
        )

    if framework.backend.name == "tensorflow":
        original = library.GradientTape.gradient
        with patch.object(library.GradientTape, "gradient", gradient):
            yield found
    elif framework.backend.name == "torch":
        original = library.Tensor.backward
        for weight in weights:
            _storage(weight).grad = None
        with patch.object(library.Tensor, "backward", backward):
            yield found
    else:
        yield found


def skipping_gradients(framework: Framework) -> AbstractContextManager[object]:
    """For a run that is only after a step's outputs: its tapes give zeros, at no cost."""
    if framework.backend.name != "tensorflow":
        return nullcontext()
    tf = framework.backend.library
    original = tf.GradientTape.gradient

    def gradient(tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
        if all(map(is_variable, leaves(sources))):
            return tf.nest.map_structure(lambda v: tf.zeros(v.shape, _storage(v).dtype), sources)
        return original(tape, target, sources, *args, **kwargs)

    return patch.object(tf.GradientTape, "gradient", gradient)


def differentiate(
    framework: Framework, loss: Loss, inputs: list[Tensor], weights: Sequence[Any]
) -> Gradients:
    """`weights` are variables, or on JAX the arrays that the function holds."""
    if framework.backend.name == "tensorflow":
        with framework.backend.library.GradientTape() as tape:
            tape.watch(inputs)
            value = loss(inputs)
        if not framework.backend.is_tensor(value) or not (inputs or weights):
            return Gradients()
        of_inputs, of_weights = tape.gradient(value, [inputs, list(weights)])
    elif framework.backend.name == "torch":
        torch, sources = framework.backend.library, [*inputs, *map(_storage, weights)]
        with torch.enable_grad():
            # Copies, since a function may change its arguments in place.
            value = loss([tensor.requires_grad_().clone() for tensor in inputs])
        if not getattr(value, "requires_grad", False) or not sources:
            return Gradients()
        gradients = torch.autograd.grad(value, sources, allow_unused=True)
        of_inputs, of_weights = gradients[: len(inputs)], gradients[len(inputs) :]
    else:
        return _on_jax(framework, loss, inputs, weights)
    return Gradients(_by_identity(weights, of_weights), of_inputs)


def _on_jax(
    framework: Framework, loss: Loss, inputs: list[Tensor], weights: Sequence[Any]
) -> Gradients:
    jax = framework.backend.library
    if variables := list(filter(is_variable, weights)):

        def with_values(inputs: list[Tensor], values: list[Tensor]) -> Tensor:
            with framework.keras.StatelessScope(list(zip(variables, values, strict=True))):
                return loss(inputs)

        return _jax_gradients(jax, with_values, inputs, variables)
    # Tracing lists the arrays that the function closes over, so that others can take their place.
    with suppress(jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        traced = jax.make_jaxpr(loss)(inputs)
        held = [c for c in traced.consts if any(c is weight for weight in weights)]

        def with_constants(inputs: list[Tensor], values: list[Tensor]) -> Tensor:
            new = dict(zip(map(id, held), values, strict=True))
            constants = [new.get(id(constant), constant) for constant in traced.consts]
            return jax.core.eval_jaxpr(traced.jaxpr, constants, *inputs)[0]

        return _jax_gradients(jax, with_constants, inputs, held)
    with suppress(jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        return Gradients({}, jax.grad(loss)(inputs))
    return Gradients()  # It turns its values into Python's or NumPy's.


def _jax_gradients(jax: Any, loss: Any, inputs: list[Tensor], weights: list[Any]) -> Gradients:
    of_inputs, of_weights = jax.grad(loss, (0, 1))(inputs, [_storage(w) for w in weights])
    return Gradients(_by_identity(weights, of_weights), of_inputs)


def _storage(weight: Any) -> Any:
    """A Keras variable holds the backend's own."""
    return weight.value if hasattr(weight, "path") else weight


def _by_identity(weights: Any, gradients: Any) -> dict[int, Tensor]:
    pairs = zip(weights, gradients, strict=True)
    return {id(weight): gradient for weight, gradient in pairs if gradient is not None}
