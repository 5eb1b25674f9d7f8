"""What happened to masks while one function was followed. This is what rules read."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from masklint.analysis import heuristics
from masklint.analysis.facts.events import Arithmetic, LayerCall, Unpacking, Wiring
from masklint.analysis.facts.origins import Input, Mask, Origin
from masklint.analysis.facts.shapes import Holds
from masklint.analysis.facts.sites import Context, Site
from masklint.analysis.facts.tensors import (
    UNKNOWN,
    Carried,
    Dropped,
    Fate,
    Mixing,
    Tensor,
    Way,
)
from masklint.analysis.facts.values import Builtin, Value, tensors_in
from masklint.analysis.heuristics import Evidence
from masklint.analysis.index.classes import Lineage
from masklint.analysis.index.outline import Function, Module, Scope
from masklint.analysis.index.project import Project
from masklint.analysis.keras.table import LAYERS, Job
from masklint.analysis.paddings import NearbyPadding
from masklint.finding import Note
from masklint.sources.releases import Keras, Versions


class Leak(NamedTuple):
    """Padding is read from a tensor that has a Keras mask, or had one."""

    mixing: Mixing
    carried: Carried
    dropped: Dropped | None  # None when the mask is still there, and is ignored.


def _has_mask_at_hand(mixing: Mixing) -> bool:
    return any(one.has_mask and one.lineage for one in mixing.site.context.stack)


class Trace:
    """`module` is the file that findings are wanted for. `scope` may lie in a caller's file."""

    def __init__(
        self, scope: Scope, module: Module, project: Project, keras: Keras, versions: Versions
    ) -> None:
        self.scope, self.module, self.project = scope, module, project
        self.keras = keras  # The release that is being followed.
        self.versions = versions  # Every release that the code may run on.
        self.events: list[object] = []
        self.lineage: Lineage | None = None  # Of the class, when the function is a method.
        self.nearby_paddings: list[NearbyPadding] = []
        self.result: Value | None = None  # None if it never returns.
        # The rest describes a layer's `call`.
        self.input: Input | None = None
        self.mask: Origin | None = None  # Its `mask` parameter.
        self.computed_mask: Value | None = None  # What `compute_mask` makes of a mask.
        self.given_mask: Tensor | None = None  # The mask that `compute_mask` was given.

    def all[Kind](self, kind: type[Kind]) -> list[Kind]:
        """The events of one kind, in the order in which they happened. For a finished trace."""
        return self._by_kind.get(kind, [])

    @cached_property
    def _by_kind(self) -> dict[type, list[Any]]:
        found: dict[type, list[Any]] = {}
        for event in self.events:
            found.setdefault(type(event), []).append(event)
        return found

    @cached_property
    def mixings(self) -> list[Mixing]:
        mixings = self.all(Mixing)
        if not any(mixing.is_optional for mixing in mixings):
            return mixings
        readers = [*(one.operand for one in mixings), *tensors_in([self.result or UNKNOWN])]
        readers += [output for wiring in self.all(Wiring) for output in wiring.outputs]
        used = {mixing for reader in readers for mixing in reader.dependence.mixings}
        return [mixing for mixing in mixings if not mixing.is_optional or mixing in used]

    @cached_property
    def leaks(self) -> list[Leak]:
        found = []
        for mixing in self.mixings:
            state = mixing.operand.attached
            if isinstance(state, Carried | Dropped) and mixing.lets_padding_in:
                dropped = state if isinstance(state, Dropped) else None
                found.append(
                    Leak(mixing, state if isinstance(state, Carried) else state.carried, dropped)
                )
        return found

    @cached_property
    def model_leaks(self) -> list[Leak]:
        """The leaks of masks that were seen being made, unless another rule has them."""
        with_masks = {origin.site.context for origin in self.all(Origin)}
        return [
            leak
            for leak in self.leaks
            if not leak.carried.is_assumed
            and not (leak.mixing.site.context in with_masks and leak.mixing.site.context.is_loss)
            and (
                leak.mixing.axis is not None
                or self.is_in_loss(leak.mixing.site, leak.mixing.operand)
            )
            and (
                leak.mixing.takes_mask
                or not (self.is_half_masked(leak.mixing) or _has_mask_at_hand(leak.mixing))
            )
        ]

    @cached_property
    def unmasked_entries(self) -> dict[Site, list[Mixing]]:
        """Each layer here that could have made a mask and did not, with what then reads padding."""
        with_own_masks = [
            model.inputs
            for model in self.all(Wiring)
            if any(output.dependence.masks - self._keras_masks for output in model.outputs)
            or any(
                source.picks_steps or heuristics.is_length(source.name) for source in model.inputs
            )
        ]
        entries: dict[object, tuple[Site, list[Mixing]]] = {}
        for mixing in self.mixings:
            state, inputs = mixing.entry, mixing.operand.inputs
            if not (state and state.site and self.is_here(state.site)):
                continue
            is_cared_for = (
                mixing.operand.dependence.masks - self._keras_masks
                or any(one.may_be_masked for one in inputs)
                or any(inputs & own for own in with_own_masks)
            )
            is_of_rows = mixing.axis is not None or mixing.operand.content.is_cost
            if mixing.reads_padding and is_of_rows and not is_cared_for:
                entries.setdefault(state.site.node, (state.site, []))[1].append(mixing)
        return dict(entries.values())

    @cached_property
    def _keras_masks(self) -> set[Origin]:
        return {
            origin
            for origin in self.all(Origin)
            if origin.is_attached and origin.pad_value is not None
        }

    def is_proven_right(self, part: Tensor) -> bool:
        """Whether a tensor is in a model that was followed to its end, and reads no padding."""
        models = [model for model in self.all(Wiring) if model.inputs & part.inputs]
        is_scored = any(mixing.by == "the loss" for mixing in self.mixings)
        outputs = [output for model in models for output in model.outputs]
        is_whole = all(
            one.timeline.fate is Fate.POOLED or (is_scored and one.attached) for one in outputs
        )
        return bool(outputs) and is_whole and not self.leaks

    def witnessed(self) -> Iterator[tuple[Mixing, bool]]:
        """The mixings in layers here whose real input is in sight, and whether each is harmless."""
        for mixing in self.mixings:
            state = mixing.operand.attached
            carried = state.carried if isinstance(state, Dropped) else state
            if (
                isinstance(carried, Carried)
                and not carried.is_assumed
                and self.is_here(mixing.site)
            ):
                yield mixing, not mixing.reads_padding

    def is_half_masked(self, mixing: Mixing) -> bool:
        """Whether the user's own mask has a part in it, so that a rule about that use applies."""
        fill = mixing.fill or mixing.operand.shape.fill(Holds.HUGE)
        is_own = fill is not None and (fill.is_by_hand or (mixing.counts_padding and not mixing.by))
        return (is_own and not mixing.is_local) or (
            mixing.is_divided and mixing.way in (Way.SUM, Way.MEAN)
        )

    def is_own(self, dropped: Dropped) -> bool:
        """Whether this file made the mask or lost it. Otherwise another file reports it."""
        return self.is_here(dropped.site) or self.is_here(dropped.carried.origin.site)

    def may_have_keras_masks(self, module: Module) -> bool:
        return any(
            word in one.source.code
            for one in (module, self.module)
            for word in ("mask_zero", "Masking")
        ) and any({"mask_zero", "Masking"} & one.vocabulary for one in (module, self.module))

    def is_metric(self, context: Context) -> bool:
        return heuristics.is_metric(context.name)

    @cached_property
    def works_on_images(self) -> bool:
        """Whether the flow shows a layer's input to have two axes of space."""
        has_two_axes = any(
            isinstance(one.axis, tuple) and {1, 2} <= set(one.axis) for one in self.mixings
        )
        layers = (call.layer for call in self.all(LayerCall) if isinstance(call.layer, Builtin))
        return (has_two_axes and self.sounds_like_images) or any(
            layer.name in LAYERS and LAYERS[layer.name].job is Job.IMAGE for layer in layers
        )

    @property
    def layer(self) -> Lineage | None:
        """The Keras layer whose `call` this is. RNN cells never get a mask, so they are not."""
        lineage = self.lineage
        is_call = self.scope.name == "call" and lineage and lineage.is_layer and not lineage.is_cell
        return lineage if is_call else None

    @property
    def output(self) -> Tensor:
        """The tensor that is returned, or the first of them."""
        return next(tensors_in([self.result or UNKNOWN]), UNKNOWN)

    @property
    def pools(self) -> bool:
        """Whether the steps are gone, or seem to be where they were lost track of."""
        output = self.output
        seems_pooled = any(mixing.axis == 1 for mixing in output.dependence.mixings) or any(
            event.operator == "/" for event in self.all(Arithmetic)
        )
        fate = output.timeline.fate
        return fate is Fate.POOLED or (fate is Fate.UNTRACKED and seems_pooled)

    @cached_property
    def input_is_list(self) -> bool:
        return any(
            self.input in event.value.inputs
            or (event.value.mask is not None and event.value.mask.origin is self.mask)
            for event in self.all(Unpacking)
        )

    @property
    def mask_notes(self) -> list[Note]:
        """Where a layer takes its mask, or else says that it supports one."""
        if self.mask:
            return [self.mask.site.note("the mask arrives here")]
        return self.lineage.flag_notes if self.lineage else []

    @property
    def has_other_mask(self) -> bool:
        """Whether the function takes lengths, or a mask under another name than `mask`."""
        parameters = self.scope.parameters if isinstance(self.scope, Function) else []
        return any(
            name != "mask" and (heuristics.mask_evidence(name) or heuristics.is_length(name))
            for name in parameters
        )

    @cached_property
    def sounds_like_images(self) -> bool:
        scope = self.lineage.outline if self.lineage else self.scope
        return heuristics.is_about_images(scope.vocabulary)

    def is_here(self, site: Site) -> bool:
        return site.module is self.module

    def is_in_loss(self, site: Site, value: Tensor) -> bool:
        """Whether a value is a loss or a metric, by how it was computed or by where."""
        return value.content.is_cost or any(
            context.is_loss or heuristics.is_metric(context.name) for context in site.context.stack
        )

    @cached_property
    def _class_labels(self) -> set[Input]:
        """Inputs whose "padding" is also picked out and used, as one of two classes would be."""
        products = (event for event in self.all(Arithmetic) if event.operator == "*")
        masks = (event.right.mask for event in products if event.left.inputs)
        return {
            one for mask in masks if mask and not mask.keeps_real for one in mask.origin.subject
        }

    def is_padding(self, mask: Mask) -> bool:
        """Whether there is reason enough to take a mask for one of padding."""
        origin = mask.origin
        if origin.evidence is Evidence.NAMED:  # Only its name speaks for it, so names may deny it.
            return not self.sounds_like_images
        return origin.evidence > Evidence.NAMED and not origin.subject & self._class_labels

    def is_surely_padding(self, mask: Mask) -> bool:
        origin = mask.origin
        if origin.evidence is Evidence.CERTAIN:
            return not (origin.is_threshold and self.sounds_like_images)
        is_plain = origin.marks_real is not None or not mask.is_inverted
        return origin.is_parameter and is_plain and not self.sounds_like_images
