"""A cure is one exact change, with the words that tell the user to make it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from masklint.runtime.cures.wiring import Wiring
from masklint.runtime.data.batch import Batch
from masklint.runtime.diagnosis.blame import Blame
from masklint.runtime.diagnosis.words import name_of
from masklint.runtime.experiments.comparison import Comparison
from masklint.runtime.experiments.lab import Lab
from masklint.runtime.experiments.outcomes import Symptom
from masklint.runtime.experiments.runs import Change
from masklint.runtime.subjects.framework import Framework, is_from_keras
from masklint.runtime.subjects.subject import RunFailed
from masklint.runtime.subjects.tracing import Call, SnapshotKey

Context = Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True)
class Remake:
    """A layer made anew with the same weights: with other arguments, or of masklint's class."""

    layer: Any
    arguments: Mapping[str, Any] = field(default_factory=dict)
    kind: type | None = None


Edit = Remake | Wiring


@dataclass(frozen=True)
class Cure:
    advice: str
    changes: tuple[Change, ...]
    edits: tuple[Edit, ...] = ()  # The same change for `repair`. Empty if it takes a person.
    gives_mask_to: SnapshotKey | None = None  # If not to the tensor that lost it.

    def __add__(self, other: Cure) -> Cure:
        edits = self.edits + other.edits if self.edits and other.edits else ()
        return Cure(f"{self.advice}, and {other.advice}", self.changes + other.changes, edits)


def altering(advice: str, *contexts: Context, edits: tuple[Edit, ...] = ()) -> Cure:
    return Cure(advice, tuple(Change(None, context) for context in contexts), edits)


@dataclass(frozen=True, eq=False)
class Case:
    """A fault to be cured, in a lab that has all earlier cures in place."""

    symptom: Symptom
    blame: Blame
    lab: Lab
    data: Batch  # All of the user's rows.
    for_repair: bool

    def can_use(self, cure: Cure) -> bool:
        if not self.for_repair:
            return True
        return bool(cure.edits) and all(map(self._is_in_graph, cure.edits))

    def _is_in_graph(self, edit: Edit) -> bool:
        """What stands inside a layer of the user's own is made by its code, and is not saved."""
        is_remake = isinstance(edit, Remake)
        return (id(edit.layer) if isinstance(edit, Remake) else edit.key[0]) in self._graph[
            is_remake
        ]

    @cached_property
    def _graph(self) -> tuple[set[int], set[int]]:
        """The layers that can be wired otherwise, and those that can be made anew."""
        framework, wired, remade = self.framework, set[int](), set[int]()
        pending = [self.lab.subject.owner]
        while pending:
            layer = pending.pop()
            wired.add(id(layer))
            is_wrapper = framework.is_a(layer, "Wrapper") and is_from_keras(type(layer))
            remade.update(map(id, framework.sublayers(layer) if is_wrapper else [layer]))
            pending += operations_of(framework, layer)
        return wired, remade

    @property
    def framework(self) -> Framework:
        return self.lab.subject.framework

    def name(self, call: Call) -> str:
        """Within a class of the user's own, a layer is best known by its attribute."""
        owner = call.parent.layer if call.parent else None
        held = {} if is_from_keras(type(owner)) else getattr(owner, "__dict__", {})
        for name, value in {**held, **held.get("_modules", {})}.items():
            if value is call.layer and not operations_of(self.framework, owner):
                return f"{type(value).__name__} `self.{name}` of `{type(owner).__name__}`"
        return name_of(self.framework, call)

    @cached_property
    def comparison(self) -> Comparison | None:
        """It shows where each tensor's real steps are. None if the model raises."""
        try:
            if self.symptom.make:
                return self.symptom.make(self.lab).comparison(self.symptom.training)
            return self.lab.unpadding().comparison(self.symptom.training)
        except RunFailed:
            return None

    @contextmanager
    def as_mended(self) -> Iterator[None]:
        """Layers and functions look as the earlier cures have left them."""
        with ExitStack() as stack:
            for change in self.lab.mending.changes:
                stack.enter_context(change.context())
            yield


def operations_of(framework: Framework, layer: Any) -> list[Any]:
    """The layers and operations of a Sequential or Functional model. Nothing for any other."""
    if not is_from_keras(getattr(type(layer), "call", None)):
        return []
    return list(
        layer.layers if framework.is_a(layer, "Sequential") else getattr(layer, "operations", ())
    )
