"""What is known of a value that depends on which way the program went."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from masklint.analysis.values import (
    BARE,
    NONE,
    UNKNOWN,
    Bare,
    Constant,
    Either,
    Items,
    Layout,
    Live,
    Lost,
    Steps,
    Tensor,
    Value,
)

_MAX_OPTIONS = 8
_MAX_UPSTREAM = 12
_MAX_INPUTS = 24


def join_all(values: Iterable[Value]) -> Value:
    found = list(values)
    return reduce(join, found) if found else UNKNOWN


def join(first: Value, second: Value, depth: int = 3) -> Value:
    if first is second or _is_none(second):  # Code that goes on to use a value has ruled None out.
        return first
    if _is_none(first):
        return second
    if isinstance(first, Constant) and isinstance(second, Constant):
        return first if first == second else UNKNOWN
    if isinstance(first, Tensor | Constant) and isinstance(second, Tensor | Constant):
        if isinstance(first, Tensor) and isinstance(second, Tensor):
            return _join_tensors(first, second)
        return first if isinstance(first, Tensor) else second
    if isinstance(first, Items) and isinstance(second, Items) and depth:
        joined = Items((), first.is_open or second.is_open)
        if len(first.values) == len(second.values) and first.keys == second.keys:
            pairs = zip(first.values, second.values, strict=True)
            joined.values, joined.keys = [join(a, b, depth - 1) for a, b in pairs], first.keys
        elif first.keys is None and second.keys is None:
            joined.values, joined.is_open = (first.values + second.values)[:_MAX_OPTIONS], True
        else:
            return UNKNOWN
        return joined
    for sequence, other in ((first, second), (second, first)):
        if isinstance(sequence, Items) and sequence.values and isinstance(other, Tensor):
            head = sequence.values[0]  # As in `return (x, weights) if wanted else x`.
            return _join_tensors(other, head if isinstance(head, Tensor) else UNKNOWN)
    options = {id(option): option for side in (first, second) for option in _options(side)}
    return Either(tuple(options.values())) if len(options) <= _MAX_OPTIONS else UNKNOWN


def _is_none(value: Value) -> bool:
    return isinstance(value, Constant) and value.value is NONE.value


def _options(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, Either) else (value,)


def derived(parts: Iterable[Tensor]) -> Tensor:
    """What holds for anything that is computed from `parts`."""
    is_touched = has_count = False
    upstream, inputs = UNKNOWN.upstream, UNKNOWN.inputs
    for part in parts:
        is_touched |= part.is_touched
        has_count |= part.has_count
        if part.upstream:
            upstream = tuple(dict.fromkeys(upstream + part.upstream))[-_MAX_UPSTREAM:]
        if len(inputs) < _MAX_INPUTS:
            inputs = inputs | part.inputs if inputs else part.inputs
    return Tensor(
        is_touched=is_touched, has_count=has_count, upstream=upstream, inputs=inputs, is_raw=False
    )


def _join_tensors(a: Tensor, b: Tensor) -> Tensor:
    zeroed = a.zeroed or b.zeroed
    if zeroed and a.zeroed is not b.zeroed:
        is_partial = not (a.zeroed and b.zeroed) or a.zeroed.is_partial or b.zeroed.is_partial
        zeroed = zeroed._replace(is_partial=is_partial, factor=None)
    mask = a.mask or b.mask
    if a.mask and b.mask:
        if a.mask.origin is not b.mask.origin:
            a.mask.origin.is_used = b.mask.origin.is_used = True
        mask = min(a.mask, b.mask, key=lambda option: option.origin.evidence)
        if (a.mask.before, a.mask.after) != (b.mask.before, b.mask.after):
            mask = mask._replace(layout=Layout.LOST)
    elif mask:
        mask.origin.is_used = True
        if not (b if a.mask else a).is_raw:  # As when one branch normalises it.
            mask = None
    steps = a.steps
    if a.steps is not b.steps:
        both = {a.steps, b.steps}
        if both == {Steps.POOLED, Steps.UNTRACKED}:
            steps = Steps.POOLED
        else:
            is_sequence = a.is_sequence and b.is_sequence
            moved = Steps.MOVED if Steps.MOVED in both else Steps.STRETCHED
            steps = moved if is_sequence else Steps.UNTRACKED
    return derived((a, b))._replace(
        mask=mask,
        zeroed=zeroed,
        penalty=a.penalty if a.penalty == b.penalty else None,
        counts=a.counts or b.counts,
        cost=a.cost or b.cost,
        reduced_at=b.reduced_at and a.reduced_at,
        is_raw=a.is_raw and b.is_raw,
        is_soft=a.is_soft or b.is_soft,
        is_non_negative=a.is_non_negative or b.is_non_negative,
        is_size=a.is_size or b.is_size,
        is_pairwise=a.is_pairwise and b.is_pairwise,
        library=a.library if a.library == b.library else "",
        carried=_join_carried(a.carried, b.carried),
        steps=steps,
        steps_changed_at=a.steps_changed_at or b.steps_changed_at,
        rank=a.rank if a.rank == b.rank else None,
    )


def _join_carried(
    a: Live | Lost | Bare | None, b: Live | Lost | Bare | None
) -> Live | Lost | Bare | None:
    if a is None or b is None:
        return None
    if type(a) is type(b):
        return a
    kept = a if isinstance(a, Lost) or (b is BARE and isinstance(a, Live)) else b
    if isinstance(kept, Lost):
        return kept._replace(live=kept.live._replace(is_certain=False))
    return kept._replace(is_certain=False) if isinstance(kept, Live) else kept
