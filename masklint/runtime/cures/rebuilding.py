"""Make a copy of a Sequential or Functional model, with edits built in."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from masklint.errors import UsageError
from masklint.runtime.cures.cure import Edit, Remake, operations_of
from masklint.runtime.cures.snippets import evaluate
from masklint.runtime.cures.wiring import Wiring
from masklint.runtime.data.batch import Batch
from masklint.runtime.data.nested import leaves, map_leaves
from masklint.runtime.subjects.alterations import compile_settings, lambda_arguments
from masklint.runtime.subjects.framework import Framework, is_from_keras
from masklint.runtime.subjects.state import reachable
from masklint.runtime.subjects.tracing import Call, CallArguments, Proceed


def rebuilt(framework: Framework, model: Any, edits: Sequence[Edit], batch: Batch) -> Any:
    """It shares no variable with `model`. The edits were made for runs on `batch`."""
    with framework.keras.saving.custom_object_scope(_custom_objects(framework, model)):
        copy = _Builder(framework, edits, batch).model(model, is_root=True)
        if framework.is_compiled(model):
            copy.compile(**map_leaves(partial(_fresh, framework), compile_settings(model)))
    return copy


def _custom_objects(framework: Framework, model: Any) -> dict[str, Any]:
    """The user's classes and functions that a config may name."""
    things = [
        thing for thing in reachable(model) if not isinstance(thing, (dict, list, tuple, set))
    ]
    held = [value for thing in things for value in getattr(thing, "__dict__", {}).values()]
    named = (
        thing if hasattr(thing, "__name__") else type(thing)
        for thing in things + held
        if callable(thing)
    )
    return {
        thing.__name__: thing for thing in [*named, *map(type, things)] if not is_from_keras(thing)
    }


def _fresh(framework: Framework, setting: Any) -> Any:
    """An optimizer or a metric holds variables, so the copy needs its own."""
    keras = framework.keras
    if isinstance(setting, (keras.optimizers.Optimizer, keras.metrics.Metric)):
        return type(setting).from_config(setting.get_config())
    return setting


class _Builder:
    def __init__(self, framework: Framework, edits: Sequence[Edit], batch: Batch) -> None:
        self.framework, self.keras, self.batch = framework, framework.keras, batch
        self.remakes = [edit for edit in edits if isinstance(edit, Remake)]
        self.wirings = [edit for edit in edits if isinstance(edit, Wiring)]
        self.interventions = [replace(w, wrapper="").intervention(framework) for w in self.wirings]
        self.counts = Counter[int]()
        self.copies: dict[int, tuple[Any, Any]] = {}  # The original and its copy, by the first.

    def model(self, model: Any, is_root: bool = False) -> Any:
        keras, is_sequential = self.keras, self.framework.is_a(model, "Sequential")
        declared = model.inputs[0] if is_sequential else model.input
        inputs = keras.tree.map_structure(partial(self._input, model), declared)
        if is_root:
            given = self._as_in_the_data(inputs)
            back = partial(self._as_declared, inputs, given)
            outputs = self._call(model, lambda x: self._wire(model, back(x)), given)
        else:
            outputs = self._wire(model, inputs)
        operations = keras.Function(inputs, outputs).operations
        self._name(operations, model, outputs)
        is_chain = all(
            len(keras.tree.flatten(o.input)) == 1 for o in operations[1:] if is_sequential
        )
        if is_sequential and is_chain and all(isinstance(o, keras.Layer) for o in operations):
            first = self._input(model, declared)
            copy = keras.Sequential([first, *self._chain(outputs)], name=model.name)
        else:
            copy = keras.Model(inputs, outputs, name=model.name)
        if is_root:
            self._copy_weights()
        return self._with_own_steps(model, copy)

    def _input(self, model: Any, tensor: Any) -> Any:
        """A Sequential model declares the size of the first batch it saw, and takes any other."""
        is_stateful = any(getattr(x, "stateful", False) for x in self.framework.sublayers(model))
        is_free = self.framework.is_a(model, "Sequential") and not is_stateful
        shape = (None if is_free else tensor.shape[0], *tensor.shape[1:])
        return self.keras.Input(
            batch_shape=shape, dtype=tensor.dtype, sparse=tensor.sparse, name=tensor.name
        )

    def _as_in_the_data(self, inputs: Any) -> Any:
        """The edits number the model's inputs in the order that the user's data has them."""
        flat, structure = self.keras.tree.flatten(inputs), self.batch.structure[0]
        if not isinstance(structure, dict):
            return flat
        named = inputs if isinstance(inputs, dict) else {tensor.name: tensor for tensor in flat}
        return [tensor for key in structure for tensor in leaves(named.get(key))]

    def _as_declared(self, inputs: Any, given: list[Any], changed: list[Any]) -> Any:
        new = {id(old): tensor for old, tensor in zip(given, changed, strict=True)}
        return self.keras.tree.map_structure(lambda tensor: new.get(id(tensor), tensor), inputs)

    def _wire(self, model: Any, inputs: Any) -> Any:
        if not self.framework.is_a(model, "Sequential"):
            return model._run_through_graph(
                inputs, operation_fn=lambda old: partial(self._node, old)
            )
        for layer in model.layers:
            inputs = self._node(layer, inputs)
        return inputs

    def _node(self, old: Any, *args: Any, **kwargs: Any) -> Any:
        key, layer = (id(old), self.counts[id(old)]), self._copy(old)
        for wiring in self.wirings:
            if wiring.key == key and wiring.wrapper:
                layer = evaluate(self.framework, wiring.wrapper, layer=layer)
        return self._call(old, layer, *args, **kwargs)

    def _call(self, old: Any, new: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls are counted as the tracer counts them, so each edit finds its own."""
        call = Call(old, (id(old), self.counts[id(old)]), None, self.batch, False, True)
        self.counts[id(old)] += 1
        proceed: Proceed = lambda given: new(*given.args, **given.kwargs)  # noqa: E731
        for intervention in self.interventions:
            proceed = partial(intervention, call, proceed)
        return proceed(CallArguments(args, kwargs))

    def _copy(self, old: Any) -> Any:
        if id(old) not in self.copies:
            try:
                new = self.model(old) if operations_of(self.framework, old) else self._remade(old)
            except (TypeError, ValueError, NotImplementedError) as error:
                raise UsageError(
                    f"cannot copy {type(old).__name__} `{old.name}`. Give it a `get_config` that "
                    f"returns its arguments, as saving it needs too ({error!s:.200})"
                ) from error
            self.copies[id(old)] = old, new
        return self.copies[id(old)][1]

    def _remade(self, old: Any) -> Any:
        own = [remake for remake in self.remakes if remake.layer is old]
        kind: Any = next((remake.kind for remake in own if remake.kind), type(old))
        changed = {name: value for remake in own for name, value in remake.arguments.items()}
        if kind is self.keras.layers.Lambda:
            return kind(**{**lambda_arguments(old), **changed})
        config = {**old.get_config(), **changed}
        if self.framework.is_a(old, "TimeDistributed") or type(old).__name__ == "KeepMask":
            inner = self._copy(old.layer)
            return kind(inner, **{name: value for name, value in config.items() if name != "layer"})
        return kind.from_config(config)

    def _name(self, operations: list[Any], model: Any, outputs: Any) -> None:
        """Names must differ, and `compile` knows each output by the name of its last layer."""
        copies = {id(new) for _, new in self.copies.values()}
        last = [tensor._keras_history.operation for tensor in self.keras.tree.flatten(outputs)]
        wanted = dict(zip(map(id, last), getattr(model, "output_names", None) or (), strict=False))
        taken = set(wanted.values())
        for operation in sorted(operations, key=lambda o: id(o) not in copies):
            name = operation.name
            while name in taken and id(operation) not in wanted:
                name += "_1"
            operation.name = wanted.get(id(operation), name)
            taken.add(operation.name)

    def _chain(self, output: Any) -> list[Any]:
        operation, node, _ = self.keras.tree.flatten(output)[0]._keras_history
        given = operation._inbound_nodes[node].input_tensors
        return [*self._chain(given[0]), operation] if given else []

    def _with_own_steps(self, model: Any, copy: Any) -> Any:
        """A subclass that only adds methods, such as `train_step`, keeps them."""
        if is_from_keras(type(model)):
            return copy
        with suppress(TypeError):
            if self.framework.is_a(model, "Sequential"):
                return type(model)(
                    [self._input(model, model.inputs[0]), *copy.layers], name=model.name
                )
            return type(model)(copy.input, copy.output, name=model.name)
        raise UsageError(f"cannot copy `{type(model).__name__}`, whose `__init__` is its own")

    def _copy_weights(self) -> None:
        for old, new in self.copies.values():
            if not getattr(old, "weights", None):
                continue
            if not operations_of(self.framework, old):  # Whose layers are copied one by one.
                new.set_weights(old.get_weights())
            for layer in self.framework.sublayers(new):
                if hasattr(layer, "finalize_state"):
                    layer.finalize_state()
