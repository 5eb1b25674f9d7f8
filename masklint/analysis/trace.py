"""What happened to masks while one function was followed. This is what rules read."""

from __future__ import annotations

import re
from functools import cached_property
from typing import NamedTuple

from masklint.analysis import names
from masklint.analysis.classes import Lineage
from masklint.analysis.frame import Frame
from masklint.analysis.keras_facts import Cost
from masklint.analysis.outline import Function, Scope
from masklint.analysis.sites import Site
from masklint.analysis.values import (
    UNCLEAR,
    UNKNOWN,
    Builtin,
    Layout,
    Live,
    Lost,
    Mask,
    Origin,
    Steps,
    Tensor,
    Value,
    tensors_in,
)
from masklint.finding import Note
from masklint.sources.versions import Versions


class Reduction:
    """A sum, mean, max or softmax. `axis` is None for all axes, and UNCLEAR if not a literal."""

    def __init__(self, kind: str, operand: Tensor, axis: object, site: Site, library: str) -> None:
        self.kind, self.operand, self.axis = kind, operand, axis
        self.site, self.library = site, library
        self.is_conditional = site.frame.conditions > 0
        self.is_mask_free_path = site.frame.is_mask_free_path
        self.is_rescaled = False  # The result later met a count of real positions, or a length.
        self.is_remasked = False  # The result later met a mask, or something masked.
        self.mask_name = ""  # A variable that holds the operand's mask at this point.
        self.has_mask_at_hand = False  # This function, or a caller, has a mask in `mask`.

    def _has(self, *axes: int | None) -> bool:
        own = self.axis if isinstance(self.axis, tuple) else (self.axis,)
        return any(axis in own for axis in axes)

    def spans(self, mask: Mask) -> bool | None:
        """Whether it runs along the axis on which `mask` varies. None if that is unclear."""
        if self.axis is None:
            return True
        if self.axis is UNCLEAR or mask.layout is Layout.LOST:
            return None
        if self._has(1 + mask.before):
            return True
        if (
            mask.layout is Layout.ELEMENTS
            and not mask.after
            and self.operand.cost is not Cost.SPARSE
        ):
            return None
        return self._has(-1 - mask.after)

    @property
    def spans_time(self) -> bool:
        """Whether it runs along the time axis of a layer's input."""
        operand = self.operand
        if operand.is_pairwise:
            return self.kind == "softmax"
        from_end = 1 - operand.rank if operand.rank else 1
        return operand.has_time_on_axis_1 and self._has(1, from_end)

    @property
    def lets_padding_in(self) -> bool:
        """Whether it mixes a sequence's steps with no mask before or after it."""
        is_masked = self.operand.is_touched or self.is_remasked or self.is_rescaled
        is_harmless = self.operand.zeroed and self.kind == "sum"
        return self.spans_time and not (is_masked or is_harmless or self.is_mask_free_path)


class Division(NamedTuple):
    numerator: Tensor
    denominator: Tensor
    site: Site


class ScaledLoss(NamedTuple):
    """A loss that is already one number, multiplied by a mask."""

    loss: Tensor
    mask: Mask
    site: Site


class WeightedLoss(NamedTuple):
    """A mask given as `sample_weight` to a loss that averages over every position."""

    loss: Builtin | None  # None when `compile` was given its name.
    mask: Mask
    average: Reduction


class Need(NamedTuple):
    """Something that reads padded steps because the mask does not reach it."""

    state: Lost
    site: Site
    consumer: str
    takes_mask: bool = True  # False if no mask would help it.


class UnfilledMask(NamedTuple):
    """A masked input and a second tensor, given to a layer that waits for `mask`."""

    live: Live
    site: Site
    call: Function


class Trace:
    def __init__(
        self, scope: Scope, lineage: Lineage | None, version: str, versions: Versions
    ) -> None:
        self.scope, self.module = scope, scope.module
        self.lineage = lineage  # Of the class, when the function is a method.
        self.version = version  # The release of Keras that is being followed.
        self.versions = versions  # Every release that the code may run on.
        self.result: Value = UNKNOWN
        self.returns = False
        self.results: list[tuple[Frame, Tensor]] = []  # Of it, and of its own inner functions.
        self.reductions: list[Reduction] = []
        self.divisions: list[Division] = []
        self.scaled_losses: list[ScaledLoss] = []
        self.weighted_losses: list[WeightedLoss] = []
        self.needs: list[Need] = []
        self.unfilled_masks: list[UnfilledMask] = []
        self.origins: list[Origin] = []
        self.truth_tests: list[tuple[Mask, Site]] = []
        self.class_labels: set[object] = set()  # Inputs whose "padding" is also selected and used.
        self.picks_a_step = False  # As in `states[:, 0]`, which leaves padding behind.
        # The rest describes a layer's `call`.
        self.mask: Origin | None = None  # Its `mask` parameter.
        self.mask_is_foreign = False  # It is used as no `(batch, time)` mask of Keras' could be.
        self.input_is_list = False
        self.keeps_mask_as_is = False  # By the flag, or by a `compute_mask` that returns it.

    @property
    def layer(self) -> Lineage | None:
        """The Keras layer whose `call` this is. RNN cells never get a mask, so they are not."""
        lineage = self.lineage
        is_call = self.scope.name == "call" and lineage and lineage.is_layer and not lineage.is_cell
        return lineage if is_call else None

    @property
    def output(self) -> Tensor:
        """The tensor that is returned, or the first of them."""
        return next(tensors_in([self.result]), UNKNOWN)

    @property
    def pools(self) -> bool:
        """Whether the time axis is gone, or seems to be where it was lost track of."""
        output = self.output
        seems_pooled = output.has_count or any(reduction.axis == 1 for reduction in output.upstream)
        return output.steps is Steps.POOLED or (output.steps is Steps.UNTRACKED and seems_pooled)

    @property
    def mask_notes(self) -> list[Note]:
        """Where a layer takes its mask, or else says that it supports one."""
        if self.mask:
            return [self.mask.site.note("the mask arrives here")]
        return self.lineage.flag_notes if self.lineage else []

    @property
    def has_other_mask(self) -> bool:
        """Whether the function takes a mask under another name than `mask`."""
        parameters = self.scope.parameters if isinstance(self.scope, Function) else []
        return any(name != "mask" and re.search("mask|len", name) for name in parameters)

    @cached_property
    def all_needs(self) -> list[Need]:
        """`needs`, and the raw reductions over the steps of a tensor that has or had a mask."""
        needs = list(self.needs)
        for reduction in self.reductions:
            state, site = reduction.operand.carried, reduction.site
            state = Lost(state, site) if isinstance(state, Live) else state
            is_seen_elsewhere = reduction.has_mask_at_hand or reduction.operand.zeroed
            is_harmful = reduction.lets_padding_in and not is_seen_elsewhere
            if isinstance(state, Lost) and not state.live.is_assumed and is_harmful:
                needs.append(Need(state, site, f"a {reduction.kind} over time"))
        return needs

    def is_own(self, state: Lost) -> bool:
        """Whether this file made the mask or lost it. Otherwise another file reports it."""
        return self.is_here(state.site) or self.is_here(state.live.origin)

    @cached_property
    def is_about_images(self) -> bool:
        scope = self.lineage.outline if self.lineage else self.scope
        return bool(names.IMAGE.search(scope.vocabulary))

    def is_here(self, site: Site) -> bool:
        return site.frame.tree.module is self.module

    def is_in_loss(self, site: Site, value: Tensor) -> bool:
        """Whether a value is a loss or a metric, by how it was computed or by where."""
        frames = site.frame.stack
        return bool(value.cost) or any(f.is_loss or names.METRIC.search(f.name) for f in frames)

    def is_padding(self, mask: Mask) -> bool:
        """Whether there is reason enough to take a mask for one of padding."""
        origin = mask.origin
        if origin.evidence is names.Evidence.NAMED:
            return not self.is_about_images
        return origin.evidence > names.Evidence.NAMED and not origin.subject & self.class_labels

    def is_surely_padding(self, mask: Mask) -> bool:
        origin = mask.origin
        if origin.evidence is names.Evidence.CERTAIN:
            return not (origin.is_threshold and self.is_about_images)
        is_plain = origin.marks_real is not None or not mask.is_inverted
        return origin.is_parameter and is_plain and not self.is_about_images

    @cached_property
    def module_makes_masks(self) -> bool:
        return bool(re.search(r"\bmask_zero\b|\bMasking\b", self.module.vocabulary))
