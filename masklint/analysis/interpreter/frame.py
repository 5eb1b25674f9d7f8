"""The variables of one call of a function."""

import ast
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from masklint.analysis.facts.sites import Context, Site
from masklint.analysis.facts.values import Closure, Instance, Value, join_all
from masklint.analysis.index.outline import Scope

Variables = dict[str, Value]


class Frame(Context):
    def __init__(self, scope: Scope, caller: Site | None, events: list[object]) -> None:
        super().__init__(scope, caller, events)
        self.enclosing: Frame | None = None
        self.instance: Instance | None = None
        self.results: list[Value] = []
        self.yields: list[Value] = []
        self.closures: list[Closure] = []
        self.globals: set[str] = set()
        self.latest_masks: deque[tuple[Value, ast.expr]] = deque(maxlen=4)
        self.mask_mentions = 0  # How many names with "mask" in them have been read.
        # Each open branch writes to a layer of its own, so that joining costs only what changed.
        self._layers: list[Variables] = [{}]

    def belongs_to(self, instance: Instance | None) -> None:
        self.instance, self.lineage = instance, instance.lineage if instance else None

    def get(self, name: str) -> Value | None:
        for layer in reversed(self._layers):
            if name in layer:
                return layer[name]
        return self.enclosing.get(name) if self.enclosing else None

    def set(self, name: str, value: Value) -> None:
        self._layers[-1][name] = value

    def forget(self, name: str) -> None:
        for layer in self._layers:
            layer.pop(name, None)

    @property
    def variables(self) -> Variables:
        return {name: value for layer in self._layers for name, value in layer.items()}

    def spelling_of(self, value: object) -> Site | None:
        return next((Site(node, self) for one, node in self.latest_masks if one is value), None)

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
