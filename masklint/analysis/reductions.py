"""Sums, means, maxima and softmaxes: the operations that let padding into a result."""

from __future__ import annotations

import re

from masklint.analysis import shapes
from masklint.analysis.arithmetic import elementwise
from masklint.analysis.sites import Site
from masklint.analysis.trace import Reduction
from masklint.analysis.values import BARE, UNKNOWN, Layout, Mask, Steps, Tensor, Zeroing, as_tensor


def record(kind: str, operand: Tensor, axis: object, site: Site, library: str = "") -> Reduction:
    reduction = Reduction(kind, operand, axis, site, library)
    if operand.zeroed and operand.zeroed.factor:
        reduction.mask_name = next(iter(site.frame.names_of(operand.zeroed.factor)), "")
    reduction.has_mask_at_hand = any(as_tensor(f.get("mask")).is_touched for f in site.frame.stack)
    site.frame.trace.reductions.append(reduction)
    return reduction


def reduce(
    kind: str, operand: Tensor, axis: object, keeps_axis: bool, site: Site, library: str
) -> Tensor:
    if operand.is_size:
        return operand
    if operand.mask and kind in ("max", "min") and axis is not None:
        return operand._replace(mask=_over_features(operand.mask, axis))
    reduction = record(kind, operand, axis, site, library)
    result = elementwise((operand,), site, library)
    result = result._replace(
        total=reduction,
        upstream=(*result.upstream, reduction),
        is_non_negative=operand.is_non_negative,
        is_pairwise=False,
        is_raw=operand.is_raw and axis in (-1, 2),  # As in `sum(abs(x), -1) != 0`.
        zeroed=_still_zeroed(reduction, keeps_axis),
    )
    if kind in ("sum", "mean") and operand.is_touched:
        is_count = operand.mask is not None and operand.mask.keeps_real
        result = result._replace(
            has_count=not result.zeroed, counts=operand.mask if is_count else None
        )
    if axis is None:
        is_loss = operand.cost is not None and not operand.is_touched and kind == "mean"
        reduced_at = operand.reduced_at or (site if is_loss else None)
        steps = Steps.UNRELATED if keeps_axis else min(operand.steps, Steps.UNTRACKED)
        return result._replace(reduced_at=reduced_at, steps=steps, carried=BARE, rank=None)
    result = shapes.along_time(result, axis, Steps.POOLED, site)
    if keeps_axis or not result.rank:
        return result
    return result._replace(rank=result.rank - 1 if isinstance(axis, int) else None)


def _over_features(mask: Mask, axis: object) -> Mask:
    is_last = axis in (-1, 2) and mask.layout is Layout.ELEMENTS
    return mask._replace(layout=Layout.STEPS if is_last else Layout.LOST, before=0, after=0)


def _still_zeroed(reduction: Reduction, keeps_axis: bool) -> Zeroing | None:
    """Reducing over features leaves a zero at each padded step."""
    zeroed = reduction.operand.zeroed
    if zeroed is None or reduction.kind not in ("sum", "mean"):
        return None
    spans, mask = reduction.spans(zeroed.mask), zeroed.mask
    if spans or (reduction.kind == "sum" and (spans is None or not mask.after)):
        return None
    if not keeps_axis:
        is_last = mask.after and reduction.axis in (-1, 1 + mask.before + mask.after)
        mask = mask._replace(after=mask.after - 1) if is_last else mask._replace(layout=Layout.LOST)
    return zeroed._replace(mask=mask, factor=None)


def softmax(operand: Tensor, axis: object, site: Site, library: str) -> Tensor:
    reduction = record("softmax", operand, axis, site, library)
    result = elementwise((operand,), site, library)
    upstream = (*result.upstream, reduction)
    return result._replace(upstream=upstream, is_soft=True, is_non_negative=True, cost=None)


def einsum(equation: object, operands: list[Tensor], site: Site, library: str) -> Tensor:
    result = elementwise(operands or [UNKNOWN], site, library)._replace(
        is_pairwise=False, cost=None
    )
    found = re.fullmatch(r"([a-zA-Z,]+)->([a-zA-Z]*)", str(equation).replace(" ", ""))
    if found is None or found[1].count(",") + 1 != len(operands):
        return shapes.untracked(result)
    terms, output = zip(found[1].split(","), operands, strict=True), found[2]
    times = {term[1] for term, tensor in terms if tensor.steps is Steps.KEPT and len(term) > 1}
    if not times:
        return shapes.untracked(result)
    if times.isdisjoint(output):
        reduction = record("sum", result, 1, site)
        result = result._replace(upstream=(*result.upstream, reduction), rank=len(output))
        return shapes.changed(result, Steps.POOLED, site)
    return result._replace(
        steps=Steps.KEPT if output[1:2] in times else Steps.MOVED,
        is_pairwise=len(times.intersection(output)) > 1,
        rank=len(output),
    )
