"""From a result that moved, find the layer that read padding, then why it had no mask."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from masklint.runtime.subject import RunFailed
from masklint.runtime.trace import Call, Seen
from masklint.runtime.view import View

Fault = Literal[
    "reads",  # The layer reads padding even when it has the right mask.
    "penalty",  # The same, but only in what it adds to the loss.
    "dropped",
    "erased",  # From the layer's inputs, which later layers use too.
    "stripped",  # By raw operations in the layer's `call`, on the way to a sublayer.
    "never made",
    "not handed",
    "wrong steps",
    "wrong shape",
]

_LOOK_BACK = 16  # How many earlier calls may have fed raw operations.


@dataclass(frozen=True)
class Blame:
    fault: Fault
    call: Call
    reader: Call | None = None  # Where padding got into real positions. None for the loss.
    seen: Seen | None = None  # The tensor whose mask is at fault.
    also_drop: tuple[Call, ...] = ()  # Later layers that would lose a mended mask again.


class Detective:
    def __init__(self, view: View) -> None:
        self.view = view
        self.layers = view.experiment.changed.subject.framework.keras.layers

    def explain(self, results: Iterable[Seen]) -> list[Blame]:
        return [self._explain(reader) for reader in self.readers(results)]

    def readers(self, results: Iterable[Seen]) -> list[Call]:
        readers = {reader for seen in results for reader in self._readers.get(seen, ())}
        return [call for call in self.view.trace.calls.values() if call in readers]

    @cached_property
    def _readers(self) -> dict[Seen, frozenset[Call]]:
        """For each tensor that moved, the calls it stems from whose own inputs had not."""
        found: dict[Seen, frozenset[Call]] = {}
        for seen in self.view.trace.seen.values():
            if not self.view.moved(seen):
                continue
            scope = seen.call.parent if seen.kind == "input" else seen.call
            earlier = (other for other in _before(seen) if other in found)
            source = seen.source if seen.source in found else next(earlier, None)
            inputs = [found[given] for given in scope.inputs if given in found] if scope else []
            if source is not None and (source.kind == "output" or source is seen.source):
                found[seen] = found[source]
            else:
                found[seen] = frozenset().union(*inputs) or frozenset([scope or seen.call])
        return found

    def _explain(self, reader: Call) -> Blame:
        view = self.view
        bare = self.badly_masked(reader.inputs)
        if bare and self._is_cured(reader, bare):
            return replace(self.origin(bare, reader), reader=reader)
        if not any(map(view.moved, reader.outputs)) and any(map(view.moved, reader.penalties)):
            return Blame("penalty", reader, reader)
        # After these layers no mask could say which inputs are padding.
        for call in _chain_before(reader):
            [given], layer = call.inputs, call.layer
            if isinstance(layer, self.layers.Permute) and view.mask_state(given) == "right":
                return Blame("dropped", call, reader)
            is_flat = len(call.outputs[0].shape) == 2 and view.is_sequence(given)
            if is_flat and isinstance(layer, (self.layers.Flatten, self.layers.Reshape)):
                return Blame("reads", call, reader)
        return Blame("reads", reader, reader)

    def badly_masked(self, tensors: Iterable[Seen]) -> list[Seen]:
        view = self.view
        return [s for s in tensors if view.is_sequence(s) and view.mask_state(s) != "right"]

    def _is_cured(self, reader: Call, bare: list[Seen]) -> bool:
        training = self.view.training
        try:
            mended = self.view.experiment.with_right_masks(bare, training).view(training)
        except RunFailed:
            return False
        call = mended.trace.calls.get(reader.key)
        return call is not None and not any(map(mended.moved, call.outputs + call.penalties))

    def origin(self, bare: list[Seen], reader: Call) -> Blame:
        """Why these tensors, which `reader` needed a mask for, do not have the right one."""
        blame = _first_loss([self._origins[seen] for seen in bare if seen in self._origins])
        if blame and blame.fault != "never made":
            return blame
        widths = {axis.width for axis in self.view.batch.axes if axis.is_explicit}
        for call in self.view.trace.calls.values():
            if call.handed_mask and all(seen.mask is None for seen in call.inputs):
                widths.update(seen.shape[1] for seen in call.inputs if self.view.is_sequence(seen))
        if any(seen.shape[1] in widths for seen in bare):
            return Blame("not handed", reader)
        return blame or Blame("never made", reader)

    @cached_property
    def _origins(self) -> dict[Seen, Blame]:
        """For each sequence without the right mask, where that began, if within the model."""
        found: dict[Seen, Blame] = {}
        erasers: dict[Seen, Call] = {}
        for seen in self.view.trace.seen.values():
            state = self.view.mask_state(seen)
            if state == "right":
                if seen.source and isinstance(seen.call.layer, self.layers.MultiHeadAttention):
                    erasers[seen.source] = seen.call
                continue
            if state == "none" and not self.view.is_sequence(seen):
                continue
            if seen.source and self.view.mask_state(seen.source) == state:
                blame = found.get(seen.source)
            elif seen.kind == "output":
                blame = self._made_by(seen, found)
            elif seen.source:
                eraser = erasers.get(seen.source)
                blame = Blame("erased", eraser, seen=seen) if eraser else None
            else:
                blame = self._made_by_operations(seen, found)
            if blame:
                found[seen] = blame
        return found

    def _made_by(self, output: Seen, found: dict[Seen, Blame]) -> Blame | None:
        view, call = self.view, output.call
        state = view.mask_state(output)
        inputs = [seen for seen in call.inputs if view.is_sequence(seen) or not seen.mask_fits]
        inherited = _first_loss([found[seen] for seen in inputs if seen in found])
        if inherited and inherited.fault != "never made":
            if state == "none" and not getattr(call.layer, "supports_masking", False):
                return replace(inherited, also_drop=(*inherited.also_drop, call)[:_LOOK_BACK])
            return inherited
        if state in ("wrong steps", "wrong shape"):
            return Blame(state, call, seen=output)
        inner = [seen for child in call.children for seen in child.outputs]
        if any(view.is_sequence(s) and view.mask_state(s) == "right" for s in inputs + inner):
            return Blame("dropped", call, seen=output)
        if isinstance(call.layer, self.layers.Embedding):
            return Blame("never made", call)
        return _first_loss([found[seen] for seen in inputs + inner if seen in found])

    def _made_by_operations(self, given: Seen, found: dict[Seen, Blame]) -> Blame | None:
        earlier = [seen for seen in _before(given) if self.view.is_sequence(seen)]
        scope = given.call.parent
        for seen in sorted(earlier, key=lambda seen: seen.shape[1] != given.shape[1]):
            if scope and self.view.mask_state(seen) == "right":
                return Blame("stripped", scope, seen=given)
            if seen in found and found[seen].fault != "never made":
                return found[seen]
        return next((found[seen] for seen in reversed(earlier) if seen in found), None)


def _chain_before(call: Call) -> Iterator[Call]:
    """The built-in layers of one input that lead up to this one, if it is such, nearest first."""
    while call.is_leaf and len(call.inputs) == 1 and (source := call.inputs[0].source):
        call = source.call
        if call.is_leaf and len(call.inputs) == 1 and call.outputs:
            yield call


def _first_loss(blames: list[Blame]) -> Blame | None:
    """A mask that was lost explains more than one that was never made."""
    return min(blames, key=lambda blame: blame.fault == "never made", default=None)


def _before(seen: Seen) -> Iterator[Seen]:
    """What raw operations could have made this tensor from, the most recent first."""
    scope = seen.call.parent if seen.kind == "input" else seen.call
    if scope is None:
        return
    end = seen.call.position if seen.kind == "input" else len(scope.children)
    for call in reversed(scope.children[max(0, end - _LOOK_BACK) : end]):
        yield from call.outputs
    yield from scope.inputs
