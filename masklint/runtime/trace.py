"""Watch one run of a model: every layer's call, with the tensors and masks that pass through it."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal
from unittest.mock import patch

import numpy as np

from masklint.runtime.framework import Array, Framework, Tensor, is_from_keras

CallKey = tuple[int, int]  # The layer's identity, and which of its calls this is.
SeenKey = tuple[CallKey, str, int]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Proceed = Callable[[Arguments], Any]
# Stands between a layer and its caller, and may change what goes in or comes out.
Intervention = Callable[["Call", Proceed, Arguments], Any]


def fits(mask: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether a mask's shape covers a tensor's first axes. Attention masks are broadcast."""
    sizes = zip(mask, shape, strict=False)
    return len(mask) <= len(shape) and all(own in (1, size) for own, size in sizes)


@dataclass(eq=False)
class Seen:
    """A tensor as it entered or left one call."""

    call: Call
    kind: Literal["input", "output", "penalty"]
    index: int
    shape: tuple[int, ...]
    values: Array | None  # Only the first row is compared, so the others may be left out.
    mask: Array | None
    source: Seen | None = None  # Where it was last seen. None if raw operations made it.

    @property
    def key(self) -> SeenKey:
        return self.call.key, self.kind, self.index

    @property
    def has_nan(self) -> bool:
        return self.values is not None and bool(np.isnan(self.values).any())

    @property
    def mask_fits(self) -> bool:
        return self.mask is None or fits(self.mask.shape, self.shape)


@dataclass(eq=False)
class Call:
    layer: Any
    key: CallKey
    parent: Call | None
    training: bool
    is_leaf: bool
    position: int = 0  # Among the parent's children.
    children: list[Call] = field(default_factory=list)
    inputs: list[Seen] = field(default_factory=list)
    outputs: list[Seen] = field(default_factory=list)
    penalties: list[Seen] = field(default_factory=list)  # What it gave to `add_loss`.
    handed_mask: bool = False  # Whether the caller passed a mask as an argument.

    @property
    def path(self) -> str:
        """Such as "encoder/pool". The model's own name appears only when it is the layer meant."""
        if self.parent is None or self.parent.parent is None:
            return str(self.layer.name)
        return f"{self.parent.path}/{self.layer.name}"

    def walk(self) -> Iterator[Call]:
        yield self
        for child in self.children:
            yield from child.walk()

    def tensors(self) -> Iterator[Seen]:
        """Everything seen in this call, each after the tensors it could have been made from."""
        yield from self.inputs
        for child in self.children:
            yield from child.tensors()
        yield from self.outputs
        yield from self.penalties


class Trace:
    def __init__(self, root: Call) -> None:
        self.root = root
        self.calls = {call.key: call for call in root.walk()}
        self.seen = {seen.key: seen for seen in root.tensors()}

    @property
    def results(self) -> list[Seen]:
        """What leaves the model: its outputs, and what its layers add to the loss."""
        return [*self.root.outputs, *(p for call in self.calls.values() for p in call.penalties)]


class Tracer:
    """Sees each call made while `watching`, and applies interventions to it.

    Given the batch's number of `rows`, it also records the tensors.
    """

    def __init__(
        self,
        framework: Framework,
        training: bool,
        interventions: Sequence[Intervention] = (),
        rows: int = 0,
    ) -> None:
        self.framework, self.training = framework, training
        self.interventions, self.rows = interventions, rows
        self.root: Call | None = None
        self.failed: Call | None = None  # The innermost call that the last exception came from.
        self._current: Call | None = None
        self._counts = Counter[int]()
        self._latest: dict[int, tuple[Tensor, Seen]] = {}  # Holds the tensor so its id stays its.
        self._thread = threading.get_ident()

    @contextmanager
    def watching(self) -> Iterator[None]:
        keras = self.framework.keras
        layer_class = keras.layers.Layer
        classes = [layer_class] if self.framework.is_legacy else [layer_class, keras.Operation]
        add_loss = layer_class.add_loss

        def watch(owner: type) -> Callable[..., Any]:
            original = owner.__call__

            def __call__(layer: Any, *args: Any, **kwargs: Any) -> Any:
                # A layer passes through Operation.__call__ as well.
                again = owner is not layer_class and isinstance(layer, layer_class)
                hidden = self._current is not None and self._current.is_leaf
                if again or hidden or threading.get_ident() != self._thread:
                    return original(layer, *args, **kwargs)
                return self._call(layer, partial(original, layer), (args, kwargs))

            return __call__

        def watch_loss(layer: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
            if self.rows and self._current and threading.get_ident() == self._thread:
                penalties = self._current.penalties
                for tensor in self.framework.tensors(loss):
                    value = self.framework.to_numpy(tensor)
                    total = None if value is None else np.asarray(value.sum())
                    penalties.append(
                        Seen(self._current, "penalty", len(penalties), (), total, None)
                    )
            return add_loss(layer, loss, *args, **kwargs)

        def watch_stateless(layer: Any, trainable: Any, other: Any, *args: Any, **kw: Any) -> Any:
            state: list[Any] = []

            def original(*args: Any, **kw: Any) -> Any:
                output, *state[:] = stateless_call(layer, trainable, other, *args, **kw)
                return output

            return self._call(layer, original, (args, kw)), *state

        with ExitStack() as stack:
            if self.framework.backend == "jax":  # Whose steps enter the model by this door.
                stateless_call = layer_class.stateless_call
                stack.enter_context(patch.object(layer_class, "stateless_call", watch_stateless))
            for owner in classes:
                stack.enter_context(patch.object(owner, "__call__", watch(owner)))
            stack.enter_context(patch.object(layer_class, "add_loss", watch_loss))
            stack.callback(self._latest.clear)
            yield

    def _call(self, layer: Any, original: Callable[..., Any], arguments: Arguments) -> Any:
        parent = self._current
        if parent is None:
            self._counts.clear()
        key = (id(layer), self._counts[id(layer)])
        self._counts[id(layer)] += 1
        call = Call(layer, key, parent, self.training, self._is_leaf(layer))
        call.handed_mask = any(
            "mask" in name and self.framework.tensors(value) for name, value in arguments[1].items()
        )
        if parent is None:
            self.root = call
        else:
            call.position = len(parent.children)
            parent.children.append(call)

        def innermost(arguments: Arguments) -> Any:
            # An intervention may call twice. Only the last attempt counts.
            self._counts.subtract(inner.key[0] for child in call.children for inner in child.walk())
            call.children, call.penalties, self.failed = [], [], None
            return original(*arguments[0], **arguments[1])

        proceed: Proceed = innermost
        for intervention in self.interventions:
            proceed = partial(intervention, call, proceed)
        self._current = call
        try:
            call.inputs = self._see(call, "input", arguments)
            result = proceed(arguments)
            call.outputs = self._see(call, "output", result)
        except Exception:
            self.failed = self.failed or call
            raise
        finally:
            self._current = parent
        return result

    def _is_leaf(self, layer: Any) -> bool:
        """The insides of built-in layers, and of a recurrent loop, are not the user's to mend."""
        keras = self.framework.keras
        if isinstance(layer, (keras.Model, keras.layers.Lambda)):
            return False
        return isinstance(layer, keras.layers.RNN) or is_from_keras(type(layer).call)

    def _see(self, call: Call, kind: Literal["input", "output"], structure: object) -> list[Seen]:
        if not self.rows:
            return []
        framework, sightings = self.framework, []
        for index, tensor in enumerate(framework.tensors(structure)):
            _, source = self._latest.get(id(tensor), (None, None))
            if source is None:
                values = framework.to_numpy(tensor)
                shape = () if values is None else values.shape
                if values is not None and values.ndim > 2 and len(values) == self.rows:
                    values = values[:1].copy()
            else:
                shape, values = source.shape, source.values
            mask = framework.mask_of(tensor)
            mask = framework.to_numpy(mask) if framework.is_tensor(mask) else None
            seen = Seen(call, kind, index, shape, values, None if mask is None else mask != 0)
            seen.source = source or _cast_from(seen, call.parent if kind == "input" else call)
            if source is None or kind == "output":
                self._latest[id(tensor)] = tensor, seen
            sightings.append(seen)
        return sightings


def _cast_from(seen: Seen, scope: Call | None) -> Seen | None:
    """The input of `scope` that this is a copy of. Keras casts inputs after we have seen them."""
    for given in scope.inputs if scope and seen.values is not None else ():
        if given.values is None or seen.values is None or given.shape != seen.shape:
            continue
        if (given.mask is None) == (seen.mask is None) and np.allclose(
            given.values, seen.values, rtol=1e-2, atol=1e-7, equal_nan=True
        ):
            return given
    return None
