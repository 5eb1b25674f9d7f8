"""A change to how one layer is called. It is tried on real tensors, and built on symbolic ones."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from masklint.runtime.cures.snippets import evaluate
from masklint.runtime.data.nested import leaves, map_leaves
from masklint.runtime.subjects.alterations import calling
from masklint.runtime.subjects.backends import Tensor
from masklint.runtime.subjects.framework import Framework
from masklint.runtime.subjects.tracing import (
    Call,
    CallArguments,
    CallKey,
    Intervention,
    Proceed,
    SnapshotKey,
)


@dataclass(frozen=True)
class Wiring:
    """Each part is code, in which `x` is an input of the call and `y` its first output."""

    key: CallKey
    before: Mapping[int, str] = field(default_factory=dict)  # By the input that it replaces.
    arguments: Mapping[str, str] = field(default_factory=dict)
    wrapper: str = ""  # Called in place of `layer`, with the same arguments.
    instead: str = ""  # The result, without calling the layer. Here `inputs` lists them all.
    after: str = ""
    names: Mapping[str, SnapshotKey] = field(default_factory=dict)  # Other tensors in the code.
    x: int = 0  # Which input that is, outside `before`.

    def intervention(self, framework: Framework) -> Intervention:
        named: dict[str, Tensor] = {}

        def remember(call: Call, kind: str, structure: Any) -> None:
            for name, (key, wanted, index) in self.names.items():
                if (key, wanted) == (call.key, kind):
                    named[name] = _tensors(framework, structure)[index]

        def intervene(call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
            remember(call, "input", arguments)
            if call.key != self.key:
                result = proceed(arguments)
            else:
                result = self._as_one_call(framework, call, proceed, arguments, named)
            remember(call, "output", result)
            return result

        return intervene

    def _as_one_call(
        self,
        framework: Framework,
        call: Call,
        proceed: Proceed,
        arguments: CallArguments,
        named: Mapping[str, Tensor],
    ) -> Any:
        """The tracer does not see the added layers, so that no later blame falls on them."""
        is_leaf = call.is_leaf

        def original(*args: Any, **kwargs: Any) -> Any:
            with patch.object(call, "is_leaf", is_leaf):
                return proceed(CallArguments(args, kwargs))

        with patch.object(call, "is_leaf", True), ExitStack() as stack:
            callee = original
            if self.wrapper:
                callee = evaluate(framework, self.wrapper, layer=call.layer)
                vars(callee)["add_loss"] = call.layer.add_loss  # The model knows only this one.
                stack.enter_context(calling(call.layer, original))
            return self._apply(framework, callee, arguments, named)

    def _apply(
        self,
        framework: Framework,
        callee: Callable[..., Any],
        arguments: CallArguments,
        named: Mapping[str, Tensor],
    ) -> Any:
        inputs = _tensors(framework, arguments)
        if self.before:
            # A tensor that is passed twice, as to self-attention, is changed once.
            codes = {id(inputs[index]): (inputs[index], c) for index, c in self.before.items()}
            new = {key: evaluate(framework, c, x=x, **named) for key, (x, c) in codes.items()}
            arguments = map_leaves(lambda leaf: new.get(id(leaf), leaf), arguments)
        names = {**named, "inputs": inputs, "x": inputs[self.x] if inputs else None}
        if self.instead:
            return evaluate(framework, self.instead, **names)
        added = {name: evaluate(framework, code, **names) for name, code in self.arguments.items()}
        result = callee(*arguments.args, **{**arguments.kwargs, **added})
        if not self.after:
            return result
        first = _tensors(framework, result)[0]
        changed = evaluate(framework, self.after, y=first, **names)
        return map_leaves(lambda leaf: changed if leaf is first else leaf, result)


def _tensors(framework: Framework, structure: Any) -> list[Tensor]:
    symbolic = getattr(framework.keras, "KerasTensor", ())
    is_tensor = framework.backend.is_tensor
    return [leaf for leaf in leaves(structure) if is_tensor(leaf) or isinstance(leaf, symbolic)]
