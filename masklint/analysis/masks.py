"""How masks come to be, and how they change form."""

from __future__ import annotations

import re
from collections.abc import Iterable

from masklint.analysis import names
from masklint.analysis.joins import derived
from masklint.analysis.keras_facts import Cost
from masklint.analysis.names import Evidence
from masklint.analysis.sites import Site
from masklint.analysis.values import (
    BARE,
    UNKNOWN,
    Arguments,
    Constant,
    Layout,
    Mask,
    Origin,
    Tensor,
    Value,
    as_tensor,
    number,
    tensors_in,
)

_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<=", "==": "==", "!=": "!="}
# For each comparison with a number that can single out padding: does true mean real?
_THRESHOLDS = {(">", 0): True, (">=", 0): True, (">", -1): True, ("<=", 0): False, ("<", 0): False}
_NOT_LABELS = re.compile(r"pred|logit|score|prob|out|dist|iou|grad|hat|diff|adv|reward|^[a-wz]$")


def new_mask(
    site: Site,
    evidence: Evidence = Evidence.CERTAIN,
    marks_real: bool | None = True,
    layout: Layout = Layout.STEPS,
    subject: Tensor = UNKNOWN,
) -> Tensor:
    origin = Origin(site, evidence, marks_real)
    origin.subject = subject.inputs
    site.frame.trace.origins.append(origin)
    return Tensor(Mask(origin, layout), is_touched=True, inputs=subject.inputs, carried=BARE)


def attached_mask(site: Site) -> Tensor:
    """A mask that Keras itself supplies."""
    tensor = new_mask(site)
    if tensor.mask:
        tensor.mask.origin.is_attached = True
    return tensor


def by_name(value: Value, name: str, site: Site, is_parameter: bool = False) -> Value:
    """Takes a value that nothing is known about for a mask, if its name says so."""
    evidence = names.mask_evidence(name)
    if evidence is None or not isinstance(value, Tensor):
        return value
    if value.is_touched or value.is_soft or value.is_size or value.cost:
        return value
    if not value.is_raw and evidence < Evidence.PADDING:
        evidence = Evidence.VAGUE
    layout = Layout.STEPS if evidence is Evidence.PADDING else Layout.ELEMENTS
    tensor = new_mask(site, evidence, False if names.marks_padding(name) else None, layout)
    if tensor.mask:
        tensor.mask.origin.is_parameter = is_parameter
    return tensor


def use(values: Iterable[Value]) -> None:
    for tensor in tensors_in(values):
        if tensor.mask:
            tensor.mask.origin.is_used = True


def mark_foreign(value: Value, site: Site) -> None:
    """Notes that the layer's `mask` is used as no mask that Keras attaches could be."""
    mask = as_tensor(value).mask
    if mask and mask.origin is site.frame.trace.mask:
        site.frame.trace.mask_is_foreign = True


def mark_handed_on(arguments: Arguments, site: Site) -> None:
    """Keras' own masks go to a sublayer as `mask=`. One that goes otherwise is the caller's."""
    for value in arguments.all:
        if value is not arguments.keywords.get("mask"):
            mark_foreign(value, site)


def inverted(tensor: Tensor, mask: Mask) -> Tensor:
    return tensor._replace(mask=mask._replace(is_inverted=not mask.is_inverted))


def with_axis(mask: Mask, axis: object) -> Mask:
    """The mask with a new axis of length one."""
    if not isinstance(axis, int) or axis == 0:
        return mask._replace(layout=Layout.LOST)
    position = axis if axis > 0 else 3 + mask.before + mask.after + axis
    if position > 1 + mask.before:
        return mask._replace(after=mask.after + 1)
    return mask._replace(before=mask.before + 1)


def compare(operator: str, left: Value, right: Value, site: Site) -> Tensor:
    if number(left) is not None or _is_pad_value(left) or as_tensor(right).is_range:
        operator, left, right = _MIRRORED[operator], right, left
    subject, other, limit = as_tensor(left), as_tensor(right), number(right)
    if subject.mask and limit is not None:
        keeps = operator in (">", ">=") or (
            operator in ("==", "!=") and (operator == "==") == bool(limit)
        )
        return subject if keeps else inverted(subject, subject.mask)
    use((left, right))
    if subject.is_range and limit is None and not other.is_range and operator in ("<", ">="):
        evidence = Evidence.VAGUE if other.is_size else Evidence.CERTAIN
        return new_mask(site, evidence, operator == "<", subject=other)
    marks_real = _marks_real(operator, subject, limit, _is_pad_value(right))
    if marks_real is not None:
        tensor = new_mask(site, Evidence.CERTAIN, marks_real, Layout.ELEMENTS, subject)
        if tensor.mask:
            tensor.mask.origin.pad_value = limit
            tensor.mask.origin.is_threshold = operator not in ("==", "!=")
        return tensor
    result = derived((subject, other))._replace(is_non_negative=True, carried=BARE)
    if (
        operator == "=="
        and subject.inputs
        and other.inputs
        and not (subject.is_size or other.is_size)
    ):
        return result._replace(cost=Cost.MATCH, zeroed_match=subject.zeroed or other.zeroed)
    is_threshold = operator not in ("==", "!=")
    return result._replace(is_soft=is_threshold, is_raw=subject.is_raw and not is_threshold)


def _marks_real(
    operator: str, subject: Tensor, limit: float | None, is_pad_value: bool
) -> bool | None:
    """Whether the comparison is true at real positions, or None if it is not about padding."""
    if subject.is_size or subject.is_range or subject.is_soft or subject.cost or subject.counts:
        return None
    if operator in ("==", "!="):
        is_sentinel = limit is not None and (limit <= 0 or limit in (255, 999, 9999))
        return operator == "!=" if is_pad_value or is_sentinel else None
    if not subject.is_raw or any(_NOT_LABELS.search(str(name)) for name in subject.inputs):
        return None
    if is_pad_value:
        return True if operator == ">" else None
    return (
        _THRESHOLDS.get((operator, int(limit))) if limit in (0, -1) and limit is not None else None
    )


def _is_pad_value(value: Value) -> bool:
    return isinstance(value, Tensor | Constant) and value.is_pad_value
