"""What indexing and reshaping do to a mask's layout and to the time axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from masklint.analysis import masks
from masklint.analysis.arithmetic import elementwise, stripped
from masklint.analysis.sites import Site
from masklint.analysis.values import (
    BARE,
    NONE,
    UNKNOWN,
    Constant,
    Items,
    Layout,
    Mask,
    Steps,
    Tensor,
    Value,
    as_tensor,
    literal,
    number,
    tensors_in,
)


class Slice(NamedTuple):
    lower: Value = NONE
    upper: Value = NONE
    step: Value = NONE

    @property
    def is_whole(self) -> bool:
        """An upper bound from a shape most often restates the length."""
        is_length = as_tensor(self.upper).is_size and as_tensor(self.upper).is_raw
        from_start = literal(self.lower) in (None, 0) and literal(self.step) in (None, 1)
        return from_start and (literal(self.upper) is None or is_length)


def changed(tensor: Tensor, steps: Steps, site: Site) -> Tensor:
    """The tensor after its time axis was pooled, resized or reversed."""
    if tensor.steps is Steps.KEPT:
        carried = BARE if steps is Steps.POOLED else tensor.carried
        return tensor._replace(steps=steps, steps_changed_at=site, carried=carried)
    if tensor.steps in (Steps.UNRELATED, Steps.POOLED):
        return tensor
    if steps is Steps.POOLED and tensor.has_time_on_axis_1:
        return tensor._replace(steps=steps, steps_changed_at=site, carried=BARE)
    return untracked(tensor)  # A second change may undo the first.


def stretched(tensor: Tensor) -> Tensor:
    """After a window of unknown width, which may undo an earlier `pad`."""
    return tensor._replace(steps=Steps.STRETCHED) if tensor.has_time_on_axis_1 else tensor


def untracked(tensor: Tensor) -> Tensor:
    return tensor._replace(steps=Steps.UNTRACKED, rank=None) if tensor.steps else tensor


def same_values(tensor: Tensor, site: Site, keeps_layout: bool = True) -> Tensor:
    """A new tensor with the same numbers in it."""
    tensor = tensor._replace(carried=stripped((tensor,), site))
    if keeps_layout:
        return tensor
    zeroed = tensor.zeroed and tensor.zeroed._replace(mask=_lost(tensor.zeroed.mask), factor=None)
    return tensor._replace(mask=tensor.mask and _lost(tensor.mask), zeroed=zeroed, penalty=None)


def _lost(mask: Mask) -> Mask:
    return mask._replace(layout=Layout.LOST)


def index(tensor: Tensor, parts: Sequence[Value | Slice], site: Site) -> Tensor:
    selectors = [part for part in parts if isinstance(part, Tensor) and part.is_touched]
    if selectors:  # `values[mask]` takes the padding out.
        return untracked(elementwise((tensor, *selectors), site))._replace(carried=BARE)
    if len(parts) == 1 and not isinstance(parts[0], Slice) and literal(parts[0]) not in (None, ...):
        return element(tensor, literal(parts[0]), site)
    if tensor.is_size:
        return tensor
    result = same_values(tensor, site)
    kinds = [":" if isinstance(part, Slice) else _index_kind(part) for part in parts]
    if tensor.mask:
        return result._replace(mask=_indexed_mask(tensor, tensor.mask, kinds, site))
    if tensor.zeroed and set(kinds) - {":", "..."}:
        result = result._replace(zeroed=None)
    rank = tensor.rank and tensor.rank + kinds.count("new") - kinds.count("pick")
    result = result._replace(rank=rank)
    if kinds[0] == "..." and tensor.rank and len(kinds) - kinds.count("new") == tensor.rank:
        kinds[0] = ":"
    if kinds[0] == "..." or len(parts) == 1:
        return result
    if kinds[0] != ":" or kinds[1] == "new":
        return untracked(result)
    time = parts[1]
    site.frame.trace.picks_a_step |= isinstance(time, Constant) and kinds[1] == "pick"
    if isinstance(time, Slice) and not time.is_whole:
        is_reversal = number(time.step) == -1
        return changed(result, Steps.REVERSED if is_reversal else Steps.RESIZED, site)
    if kinds[1] == "pick":
        return (
            changed(result, Steps.POOLED, site) if isinstance(time, Constant) else untracked(result)
        )
    return result


def _index_kind(part: Value) -> str:
    value = literal(part)
    return "new" if value is None else "..." if value is ... else "pick"


def _indexed_mask(tensor: Tensor, mask: Mask, kinds: list[str], site: Site) -> Mask:
    rank = 2 + mask.before + mask.after
    taken = kinds.count(":") + kinds.count("pick")
    if taken > rank:
        masks.mark_foreign(tensor, site)
    if taken > rank or "pick" in kinds:
        return _lost(mask)
    position = 0
    for kind in kinds:
        if kind == "new":
            mask = masks.with_axis(mask, position)
        position += rank - taken if kind == "..." else 1
    return mask


def element(tensor: Tensor, key: object, site: Site) -> Tensor:
    """One item of what may be a list or a dict of tensors."""
    trace = site.frame.trace
    if trace.layer and (tensor.mask or (tensor.is_raw and tensor.steps is Steps.KEPT)):
        trace.input_is_list = True
    if tensor.is_size:
        return tensor._replace(is_length=key == 1)
    if tensor.mask or tensor.steps is Steps.POOLED:
        return tensor
    if not tensor.is_raw:
        return untracked(tensor)._replace(zeroed=None, carried=None, total=None, reduced_at=None)
    label = key if isinstance(key, int | str) else ""
    inputs = frozenset(f"{name}[{label}]" for name in tensor.inputs if len(str(name)) < 60)
    item = tensor._replace(inputs=inputs, carried=None)
    return item if key == 0 else untracked(item)


def expand(tensor: Tensor, axis: object, site: Site) -> Tensor:
    if tensor.mask:
        return tensor._replace(mask=masks.with_axis(tensor.mask, axis))
    is_last = axis == -1 or axis == tensor.rank
    result = same_values(tensor, site, keeps_layout=False)
    if tensor.steps is Steps.KEPT and (is_last or axis in (2, -2)):
        return result._replace(rank=tensor.rank and tensor.rank + 1)
    return untracked(result)


def squeeze(tensor: Tensor, axis: object, site: Site) -> Tensor:
    if tensor.mask and not tensor.mask.before + tensor.mask.after:
        masks.mark_foreign(tensor, site)
    result = same_values(tensor, site, keeps_layout=False)
    if tensor.steps is Steps.POOLED or axis in (-1, 2):
        return result._replace(rank=tensor.rank and tensor.rank - 1)
    return untracked(result)


def reshape(tensor: Tensor, shape: Sequence[Value], site: Site) -> Tensor:
    if len(shape) == 1 and isinstance(shape[0], Items) and not shape[0].is_open:
        shape = shape[0].values
    result = same_values(tensor, site, keeps_layout=False)._replace(rank=None)
    if tensor.steps >= Steps.MOVED and len(shape) >= 3:
        return result._replace(steps=Steps.MOVED)
    if len(shape) == 2 and number(shape[1]) == -1 and tensor.steps is Steps.KEPT:
        return changed(result, Steps.POOLED, site)
    return result if tensor.steps is Steps.POOLED and len(shape) == 2 else untracked(result)


def transpose(tensor: Tensor, site: Site) -> Tensor:
    result = same_values(tensor, site, keeps_layout=False)._replace(rank=None)
    return result._replace(steps=Steps.MOVED) if tensor.steps >= Steps.MOVED else untracked(result)


def along_time(tensor: Tensor, axis: object, steps: Steps, site: Site) -> Tensor:
    """The result of an operation that changes `axis`, which may or may not be time."""
    axes = axis if isinstance(axis, tuple) else (axis,)
    if 1 in axes or (tensor.rank and 1 - tensor.rank in axes):
        return changed(tensor, steps, site)
    is_clear = all(isinstance(one, int) and (one > 1 or one == -1) for one in axes)
    return tensor if is_clear else untracked(tensor)


def concatenate(items: Value, axis: object, site: Site) -> Tensor:
    parts = list(tensors_in([items])) or [UNKNOWN]
    result = along_time(elementwise(parts, site), axis, Steps.RESIZED, site)
    if any(part.mask for part in parts) and all(part.mask or not part.inputs for part in parts):
        return same_values(next(part for part in parts if part.mask), site)
    return result


def pad(tensor: Tensor, widths: Value | None, site: Site) -> Tensor:
    result = elementwise((tensor,), site)
    if not isinstance(widths, Items) or len(widths.values) < 2:
        return untracked(result)
    time = literal(widths.values[1])
    if not isinstance(time, tuple):
        return untracked(result)
    return result if time == (0, 0) else changed(result, Steps.RESIZED, site)
