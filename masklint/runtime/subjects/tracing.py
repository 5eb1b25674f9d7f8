"""Watch one run: every layer's call, with the tensors and masks that pass through it."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple
from unittest.mock import patch

import numpy as np

from masklint.runtime.data.batch import Array, Batch, Shape
from masklint.runtime.data.nested import leaves, map_leaves
from masklint.runtime.subjects.backends import Tensor
from masklint.runtime.subjects.framework import Framework, is_from_keras
from masklint.runtime.subjects.wired_masks import WiredMasks

CallKey = tuple[int, int]  # The layer's identity, and which of its calls this is.
SnapshotKey = tuple[CallKey, str, int]
Kind = Literal["input", "output", "penalty", "state"]
_LARGE = 2**16


class CallArguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


Proceed = Callable[[CallArguments], Any]
# Stands between a layer and its caller, and may change what goes in or comes out.
Intervention = Callable[["Call", Proceed, CallArguments], Any]


@dataclass(frozen=True, eq=False)
class Routine:
    """Code that is no layer but is watched as one: a function, or a model's own step."""

    name: str
    routine: Callable[..., Any]

    def call(self, *args: Any, **kwargs: Any) -> Any:
        return self.routine(*args, **kwargs)


def fits(mask: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether a mask's shape covers a tensor's first axes. Attention masks are broadcast."""
    sizes = zip(mask, shape, strict=False)
    return len(mask) <= len(shape) and all(own in (1, size) for own, size in sizes)


@dataclass(eq=False)
class Snapshot:
    """A tensor as it entered or left one call."""

    call: Call
    kind: Kind
    index: int
    values: Array | None
    mask: Array | None = None
    source: Snapshot | None = None  # Where it was last seen. None if raw operations made it.

    @property
    def key(self) -> SnapshotKey:
        return self.call.key, self.kind, self.index

    @property
    def shape(self) -> Shape:
        return () if self.values is None else self.values.shape

    @property
    def mask_fits(self) -> bool:
        return self.mask is None or self.values is None or fits(self.mask.shape, self.shape)


@dataclass(eq=False)
class Call:
    layer: Any
    key: CallKey
    parent: Call | None
    batch: Batch  # What the whole run was given.
    training: bool
    is_leaf: bool
    position: int = 0  # Among the parent's children.
    children: list[Call] = field(default_factory=list)
    inputs: list[Snapshot] = field(default_factory=list)
    outputs: list[Snapshot] = field(default_factory=list)
    # What else outlives the call: what it gave to `add_loss`, and a stateful RNN's state.
    side_effects: list[Snapshot] = field(default_factory=list)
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

    def snapshots(self) -> Iterator[Snapshot]:
        """Everything seen in this call, each after the tensors it could have been made from."""
        yield from self.inputs
        for child in self.children:
            yield from child.snapshots()
        yield from self.outputs
        yield from self.side_effects


class Trace:
    def __init__(self, root: Call) -> None:
        self.root = root
        self.calls = {call.key: call for call in root.walk()}
        self.snapshots = {snapshot.key: snapshot for snapshot in root.snapshots()}

    @property
    def results(self) -> list[Snapshot]:
        """What leaves the model: its outputs, its penalties, and the state for the next batch."""
        left = (snapshot for call in self.calls.values() for snapshot in call.side_effects)
        return [*self.root.outputs, *left]


class Tracer:
    """Sees each call made while `watching`, and applies interventions to it."""

    def __init__(
        self,
        framework: Framework,
        batch: Batch,
        training: bool,
        interventions: Sequence[Intervention] = (),
        records: bool = True,
        wired_masks: WiredMasks | None = None,
    ) -> None:
        self.framework, self.batch, self.training = framework, batch, training
        self.interventions, self.records, self.wired_masks = interventions, records, wired_masks
        self.root: Call | None = None
        self.failed: Call | None = None  # The innermost call that the last exception came from.
        self._current: Call | None = None
        self._counts = Counter[int]()
        # Holds each tensor, so that no other gets its id.
        self._latest: dict[int, tuple[Tensor, Snapshot]] = {}
        self._thread = threading.get_ident()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            for owner, name, watcher in self._watchers() if self.framework.keras else ():
                stack.enter_context(patch.object(owner, name, watcher))
            stack.callback(self._latest.clear)
            yield

    def _watchers(self) -> Iterator[tuple[type, str, Callable[..., Any]]]:
        keras = self.framework.keras
        layer_class = keras.layers.Layer
        add_loss = layer_class.add_loss

        def watch(owner: type) -> Callable[..., Any]:
            original = owner.__call__

            def __call__(layer: Any, *args: Any, **kwargs: Any) -> Any:
                # A layer passes through Operation.__call__ as well.
                again = owner is not layer_class and isinstance(layer, layer_class)
                hidden = self._current is not None and self._current.is_leaf
                if again or hidden or threading.get_ident() != self._thread:
                    return original(layer, *args, **kwargs)
                return self.call(layer, partial(original, layer), CallArguments(args, kwargs))

            return __call__

        def watch_loss(layer: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
            if self.records and self._current and threading.get_ident() == self._thread:
                left = self._current.side_effects
                for tensor in self.framework.tensors(loss):
                    value = self.framework.backend.to_numpy(tensor)
                    total = None if value is None else np.asarray(value.sum())
                    left.append(Snapshot(self._current, "penalty", len(left), total))
            return add_loss(layer, loss, *args, **kwargs)

        def watch_stateless(layer: Any, trainable: Any, other: Any, *args: Any, **kw: Any) -> Any:
            state: list[Any] = []

            def original(*args: Any, **kw: Any) -> Any:
                output, *state[:] = stateless_call(layer, trainable, other, *args, **kw)
                return output

            return self.call(layer, original, CallArguments(args, kw)), *state

        yield layer_class, "__call__", watch(layer_class)
        yield layer_class, "add_loss", watch_loss
        if self.framework.is_keras_3:
            yield keras.Operation, "__call__", watch(keras.Operation)
        if self.framework.backend.name == "jax":  # Whose steps enter the model by this door.
            stateless_call = layer_class.stateless_call
            yield layer_class, "stateless_call", watch_stateless

    def call(self, layer: Any, original: Callable[..., Any], arguments: CallArguments) -> Any:
        parent = self._current
        if parent is None:
            self._counts.clear()
        key = (id(layer), self._counts[id(layer)])
        self._counts[id(layer)] += 1
        call = Call(layer, key, parent, self.batch, self.training, self._is_leaf(layer))
        is_in_graph = parent and self.framework.is_keras_3 and self._is_graph(parent.layer)
        if self.wired_masks and is_in_graph and any("mask" in name for name in arguments.kwargs):
            arguments = CallArguments(arguments.args, self.wired_masks.taken_out(layer, *arguments))
        call.handed_mask = any(
            "mask" in name and self.framework.tensors(value)
            for name, value in arguments.kwargs.items()
        )
        if parent is None:
            self.root = call
        else:
            call.position = len(parent.children)
            parent.children.append(call)

        def innermost(arguments: CallArguments) -> Any:
            # An intervention may call twice. Only the last attempt counts.
            self._counts.subtract(inner.key[0] for child in call.children for inner in child.walk())
            call.children, call.side_effects, self.failed = [], [], None
            return original(*arguments.args, **arguments.kwargs)

        proceed: Proceed = innermost
        for intervention in self.interventions:
            proceed = partial(intervention, call, proceed)
        self._current = call
        try:
            call.inputs = self._see(call, "input", arguments)
            result = proceed(arguments)
            shown = result if parent else map_leaves(self.framework.backend.dense, result)
            call.outputs = self._see(call, "output", shown)
            call.side_effects += self._states(call)
        except Exception:
            self.failed = self.failed or call
            raise
        finally:
            self._current = parent
        return result

    def _is_graph(self, layer: Any) -> bool:
        return self.framework.is_a(layer, "Model") and is_from_keras(type(layer).call)

    def _is_leaf(self, layer: Any) -> bool:
        """The insides of built-in layers, and of a recurrent loop, are not the user's to mend."""
        if isinstance(layer, Routine) or self.framework.is_a(layer, "Model", "Lambda"):
            return False
        return self.framework.is_a(layer, "RNN") or is_from_keras(type(layer).call)

    def _states(self, call: Call) -> Iterator[Snapshot]:
        for index, state in enumerate(recurrent_states(self.framework, call.layer)):
            if self.records and call.is_leaf:
                yield Snapshot(call, "state", index, self.framework.backend.to_numpy(state))

    def _see(self, call: Call, kind: Kind, structure: object) -> list[Snapshot]:
        if not self.records:
            return []
        framework, backend, snapshots = self.framework, self.framework.backend, []
        for index, tensor in enumerate(framework.tensors(structure)):
            _, source = self._latest.get(id(tensor), (None, None))
            values = source.values if source else _compact(backend.to_numpy(tensor))
            mask = framework.mask_of(tensor)
            mask = backend.to_numpy(mask) if backend.is_tensor(mask) else None
            snapshot = Snapshot(call, kind, index, values, None if mask is None else mask != 0)
            scope = call.parent if kind == "input" else call
            snapshot.source = source or _cast_from(snapshot, scope)
            if source is None or kind == "output":
                self._latest[id(tensor)] = tensor, snapshot
            snapshots.append(snapshot)
        return snapshots


def recurrent_states(framework: Framework, layer: Any) -> list[Any]:
    """The variables in which a stateful layer keeps its state from one batch to the next."""
    if not framework.is_a(layer, "RNN", "Bidirectional") or not layer.stateful:
        return []
    parts = [getattr(layer, name, layer) for name in ("forward_layer", "backward_layer")]
    states = leaves([part.states for part in dict.fromkeys(parts)])
    return [state for state in states if hasattr(state, "assign")]


def _compact(values: Array | None) -> Array | None:
    """Most runs are of copies of one row, so one row's memory will do."""
    if values is None or values.size < _LARGE or not (values == values[:1]).all():
        return values
    return np.broadcast_to(values[:1].copy(), values.shape)


def _cast_from(snapshot: Snapshot, scope: Call | None) -> Snapshot | None:
    """The input of `scope` that this is a copy of. Keras casts inputs after we have seen them."""
    for given in scope.inputs if scope else ():
        if given.values is None or snapshot.values is None or given.shape != snapshot.shape:
            continue
        if (given.mask is None) == (snapshot.mask is None) and np.allclose(
            given.values.flat[:_LARGE], snapshot.values.flat[:_LARGE], 1e-2, 1e-7, equal_nan=True
        ):
            return given
    return None
