"""One call of a built-in layer, and what the Keras part needs of the interpreter."""

from typing import Protocol

from masklint.analysis.facts.shapes import ROWS, SEQUENCE, Shape
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import (
    UNKNOWN,
    UNMASKED,
    Carried,
    Dropped,
    Fate,
    Kind,
    Mixing,
    Tensor,
    Unmasked,
    Way,
)
from masklint.analysis.facts.values import (
    Arguments,
    Builtin,
    Instance,
    Items,
    Value,
    as_tensor,
    literal,
    tensors_in,
)
from masklint.analysis.index.outline import Function
from masklint.analysis.keras.table import LAYERS
from masklint.analysis.operations.reductions import after, mix
from masklint.analysis.operations.registry import derived
from masklint.sources.releases import Keras


class Runner(Protocol):
    keras: Keras
    follows_data: bool  # Padded data may reach a model, so models without masks matter too.

    def call(self, callee: Value, arguments: Arguments, site: Site) -> Value: ...

    def invoke(
        self, function: Function, owner: Value | None, arguments: Arguments, site: Site
    ) -> Value: ...

    def initialise(self, instance: Instance, site: Site) -> None: ...

    def makes_masks(self, instance: Instance) -> bool: ...

    def erase(self, tensor: Tensor, state: Dropped) -> None: ...

    def as_it_stands(self, tensor: Tensor) -> Tensor:
        """The tensor, without its mask if a layer has since taken that off it."""


class Application:
    def __init__(self, runner: Runner, layer: Builtin, arguments: Arguments, site: Site) -> None:
        self.runner, self.layer, self.arguments, self.site = runner, layer, arguments, site
        self.name, self.options, self.facts = (
            layer.name,
            layer.options,
            LAYERS.get(layer.name, LAYERS["Layer"]),
        )
        first = arguments.get(0, "inputs", "sequences", "query", "x")
        given = first.values if isinstance(first, Items) else [first]
        self.inputs = [self.entering(as_tensor(value)) for value in given] or [UNKNOWN]
        self.input = self.inputs[0]
        self.handed = self.argument(None, "mask")  # The mask that the caller passes.

    def entering(self, tensor: Tensor) -> Tensor:
        """The first layer that a tensor meets is where its mask could have been made."""
        tensor = self.runner.as_it_stands(tensor)
        if isinstance(tensor.attached, Unmasked) and tensor.attached.site is None:
            return tensor._replace(attached=Unmasked(self.layer.site, self.name))
        return tensor

    def argument(self, place: int | None, *names: str) -> Tensor | None:
        value = self.arguments.get(place, *names)
        if value is None:
            return UNKNOWN if self.arguments.is_open else None
        return None if literal(value) is None else next(tensors_in([value]), UNKNOWN)

    @property
    def has_mask(self) -> bool:
        """Whether a layer that takes `mask` gets one."""
        state = self.input.attached
        is_wired = isinstance(state, Dropped) and state.is_wired
        return self.handed is not None or isinstance(state, Carried) or is_wired

    @property
    def steps(self) -> Tensor:
        """The input of a layer that takes axis 1 for the steps, whatever else was known."""
        x = self.input
        is_known = x.shape.steps == 1 and x.shape.gap is None
        if is_known:
            return x
        fill = x.shape.fill() if x.shape.steps in (None, 1) else None
        batch, steps, features = SEQUENCE.axes
        return x._replace(shape=Shape((batch, steps._replace(fill=fill), features)))

    def mixes(self, way: Way, takes_mask: bool = False, x: Tensor | None = None) -> Mixing:
        x = x or self.steps
        mixing = mix(way, x, self.site, self.name)
        mixing.takes_mask = takes_mask
        given = self.input if x.dependence is self.input.dependence else x
        if not (given.is_sequence or isinstance(x.attached, Unmasked | None)):
            mixing.crosses_steps = None  # The axis that the mask described may be gone.
        if given.timeline.fate is Fate.POOLED:
            mixing.crosses_steps = False
        return mixing

    def output(self, result: Tensor) -> Tensor:
        """`result`, with the input's mask if this release of Keras passes it on."""
        state = self.input.attached
        if self.handed is not None:
            state = None
        elif isinstance(state, Carried) and not self.runner.keras.does(self.facts.passes):
            state = Dropped(state, self.site, self.name)
        others = derived(list(tensors_in(self.arguments.all[1:])), self.site, ROWS).dependence
        content = result.content._replace(library="keras")
        if content.kind is Kind.RAW:
            content = content._replace(kind=Kind.COMPUTED)
        dependence = result.dependence.join(others._replace(is_obscured=False))
        return result._replace(attached=state, content=content, dependence=dependence)

    def mapped(self, shape: Shape, mixing: Mixing | None = None) -> Tensor:
        """New numbers for the same steps."""
        result = after(mixing, shape) if mixing else derived([self.input], self.site, shape)
        return self.output(result.as_kind(Kind.COMPUTED))

    def pooled(self, mixing: Mixing | None, shape: Shape = ROWS) -> Tensor:
        timeline = self.input.timeline.then(Fate.POOLED, self.site)
        return self.mapped(shape, mixing)._replace(attached=UNMASKED, timeline=timeline)
