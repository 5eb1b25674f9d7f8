"""Remember everything that running a model can change, and put it back."""

import random
import signal
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from masklint.runtime.subjects.framework import Framework, loaded

Undo = Callable[[], object]

_STATEFUL_PACKAGES = (
    "keras.",
    "tf_keras.",
    "tensorflow.python.trackable.",
    "torch.nn.",
    "torch.optim.",
)
# A functional model's wiring is large and is not touched by running it.
_WIRING = ("Node", "KerasTensor", "KerasHistory", "SymbolicArguments")


@contextmanager
def preserved(framework: Framework, model: object, attributes: bool = True) -> Iterator[None]:
    """On the way out, restore variables, random state and, if asked, Python attributes."""
    objects = reachable(model)
    undo = _remember_variables(framework, objects)
    if attributes:
        undo += [step for thing in objects for step in _remember_attributes(thing)]
    undo += _remember_random_state(framework)
    try:
        yield
    finally:
        with _uninterrupted():
            for step in undo:
                step()


def reachable(root: object) -> list[Any]:
    """Keras objects, variables and containers that `root` holds, however deeply."""
    found: dict[int, Any] = {}
    pending: list[Any] = [root]
    while pending:
        thing = pending.pop()
        if (
            isinstance(thing, (int, float, str))
            or id(thing) in found
            or not holds_state(type(thing))
        ):
            continue
        found[id(thing)] = thing
        if is_variable(thing):
            continue
        if type(thing).__name__ == "_DictWrapper":  # TensorFlow's proxy for a tracked dict.
            pending.append(thing.__wrapped__)
        elif isinstance(thing, dict):
            pending.extend(dict.values(thing))
        elif isinstance(thing, list):
            pending.extend(list.__iter__(thing))
        elif isinstance(thing, (set, tuple)):
            pending.extend(thing)
        pending.extend(getattr(thing, "__dict__", {}).values())
    return list(found.values())


def holds_state(kind: type) -> bool:
    if kind.__name__ in _WIRING:
        return False
    return issubclass(kind, (dict, list, set, tuple)) or any(
        base.__module__.startswith(_STATEFUL_PACKAGES) or _is_torch_tensor(base)
        for base in kind.__mro__
    )


def _is_torch_tensor(kind: type) -> bool:
    return (kind.__module__, kind.__name__) == ("torch", "Tensor")


def is_variable(thing: object) -> bool:
    return any(
        base.__name__ == "Variable" or _is_torch_tensor(base) for base in type(thing).__mro__
    )


def _remember_variables(framework: Framework, objects: list[Any]) -> list[Undo]:
    undo: list[Undo] = []
    saved = set()
    # Keras variables first: the backend's variables inside them then need no second copy.
    variables = sorted(filter(is_variable, objects), key=lambda v: not hasattr(v, "_value"))
    for variable in variables:
        storage = getattr(variable, "_value", variable)
        if storage is None or id(storage) in saved:
            continue
        if framework.backend.name == "jax" and hasattr(variable, "assign"):
            undo.append(partial(variable.assign, np.array(storage)))
            continue
        saved.add(id(storage))
        if hasattr(storage, "assign"):
            undo.append(partial(storage.assign, storage.numpy()))
        else:
            undo.append(partial(storage.data.copy_, storage.detach().clone()))
            if storage.is_leaf:
                undo.append(partial(setattr, storage, "grad", storage.grad))
                storage.grad = None  # Or a backward pass would add to it in place.
    return undo


def _remember_attributes(thing: Any) -> Iterator[Undo]:
    """Work on the base containers, since Keras' subclasses of them track what is added."""
    if is_variable(thing):
        return
    kind = type(thing)
    if hasattr(thing, "__dict__"):
        yield partial(_refill, dict, vars(thing), dict(vars(thing)))
    if issubclass(kind, list):
        yield partial(list.__setitem__, thing, slice(None), list.copy(thing))
    elif issubclass(kind, set):
        yield partial(_refill, set, thing, set.copy(thing))
    elif issubclass(kind, dict):
        base: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
        yield partial(_refill, base, thing, list(base.items(thing)))


def _refill(base: Any, container: object, contents: object) -> None:
    base.clear(container)
    base.update(container, contents)


def _remember_random_state(framework: Framework) -> list[Undo]:
    undo: list[Undo] = [
        partial(random.setstate, random.getstate()),
        partial(np.random.set_state, np.random.get_state()),
    ]
    if torch := loaded("torch"):
        undo.append(partial(torch.set_rng_state, torch.get_rng_state()))
        if torch.cuda.is_initialized():
            undo.append(partial(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))
    generators = []
    if framework.backend.name == "tensorflow":
        # After `set_seed`, TensorFlow draws each operation's own seed from this.
        seeds = getattr(loaded("tensorflow.python.eager.context").context(), "_rng", None)
        if seeds is not None:
            undo.append(partial(seeds.setstate, seeds.getstate()))
        generators.append(loaded("tensorflow.python.ops.stateful_random_ops").global_generator)
    if framework.is_keras_3:
        state, name = framework.private("backend.common.global_state"), "global_seed_generator"
        generators.append(state.get_global_attribute(name))
        undo.append(partial(state.set_global_attribute, name, generators[-1]))
    return undo + _remember_variables(framework, reachable(generators))


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block is over, so that it cannot leave a model half restored."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _frame: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if pressed:
        signal.raise_signal(signal.SIGINT)
