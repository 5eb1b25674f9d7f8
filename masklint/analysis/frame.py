"""The variables of one call of a function."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from masklint.analysis.joins import join_all
from masklint.analysis.names import LOSS
from masklint.analysis.outline import Scope
from masklint.analysis.sites import Site, Tree
from masklint.analysis.values import Closure, Instance, Value

if TYPE_CHECKING:
    from masklint.analysis.flow import Flow

Variables = dict[str, Value]


class Frame:
    def __init__(self, flow: Flow, scope: Scope, tree: Tree, caller: Site | None) -> None:
        self.flow, self.trace = flow, flow.trace
        self.scope, self.tree, self.caller = scope, tree, caller
        self.name = scope.qualified_name
        self.line = 0  # Of the assignment, when this evaluates one variable's value.
        self.parameters: list[str] = []
        self.enclosing: Frame | None = None
        self.instance: Instance | None = None
        self.results: list[Value] = []
        self.closures: list[Closure] = []
        self.conditions = 0  # How many undecided branches enclose the current statement.
        self.loops = 0
        self.mask_mentions = 0  # How many names with "mask" in them have been read.
        self.is_mask_free_path: bool = bool(caller and caller.frame.is_mask_free_path)
        # Each open branch writes to a layer of its own, so that joining costs only what changed.
        self._layers: list[Variables] = [{}]

    @property
    def stack(self) -> list[Frame]:
        return [self, *self.caller.frame.stack] if self.caller else [self]

    @property
    def is_loss(self) -> bool:
        """Whether the function is a loss, by its name, its class or its parameters."""
        *_, owner, name = ("", *self.name.split("."))
        if name in ("call", "__call__", "forward"):
            name = "loss" if self.instance and self.instance.lineage.is_loss else owner
        return bool(LOSS.search(name)) or {"y_true", "y_pred"} <= set(self.parameters)

    def get(self, name: str) -> Value | None:
        for layer in reversed(self._layers):
            if name in layer:
                return layer[name]
        return self.enclosing.get(name) if self.enclosing else None

    def set(self, name: str, value: Value) -> None:
        self._layers[-1][name] = value

    def names_of(self, value: Value) -> list[str]:
        """The variables that hold this very value."""
        holders = (name for layer in self._layers for name, held in layer.items() if held is value)
        return [name for name in holders if self.get(name) is value]

    @contextmanager
    def branch(self) -> Iterator[Variables]:
        """Collects what a path that may not be taken assigns."""
        self._layers.append({})
        self.conditions += 1
        yield self._layers[-1]
        self.conditions -= 1
        self._layers.pop()

    def merge(self, paths: list[Variables]) -> None:
        assigned: dict[str, list[Value]] = {}
        for path in paths:
            for name, value in path.items():
                assigned.setdefault(name, []).append(value)
        for name, values in assigned.items():
            before = self.get(name) if len(values) < len(paths) else None
            self.set(name, join_all(values if before is None else [*values, before]))
