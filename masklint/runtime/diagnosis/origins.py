"""Follow a missing or wrong mask back to where it began."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from masklint.runtime.diagnosis.blame import Blame
from masklint.runtime.experiments.comparison import Comparison, possible_sources
from masklint.runtime.subjects.framework import Framework
from masklint.runtime.subjects.tracing import Call, Snapshot


class Origins:
    def __init__(self, framework: Framework, comparison: Comparison) -> None:
        self.framework, self.comparison = framework, comparison

    def of(self, lacking: Sequence[Snapshot], reader: Call | None) -> Blame:
        """Why these tensors, which `reader` or the loss needs a mask for, lack the right one."""
        comparison = self.comparison
        place = reader or comparison.changed.root
        blame = _most_telling([self._found[s] for s in lacking if s in self._found])
        if not blame or blame.fault == "never made":
            has_mask = any(snapshot.shape[1] in self._widths_masked_by_hand for snapshot in lacking)
            blame = Blame("not handed", place) if has_mask else blame or Blame("never made", place)
        return replace(blame, reader=reader, lacking=tuple(lacking))

    @cached_property
    def _widths_masked_by_hand(self) -> set[int]:
        """The model has a mask for these, and passes it around as an argument."""
        comparison, batch = self.comparison, self.comparison.batch
        sources = {
            field.name
            for field in batch.inputs
            if field.own_real is None and field.array.dtype.kind != "f"
        }
        widths = {
            a.width
            for a in batch.axes
            if a.is_explicit and a.source in sources and "`" not in a.evidence
        }
        for call in comparison.changed.calls.values():
            if call.handed_mask and all(snapshot.mask is None for snapshot in call.inputs):
                widths.update(s.shape[1] for s in call.inputs if comparison.is_sequence(s))
        return widths

    @cached_property
    def _found(self) -> dict[Snapshot, Blame]:
        """For each sequence without the right mask, where that began, if within the model."""
        comparison = self.comparison
        found: dict[Snapshot, Blame] = {}
        erasers: dict[Snapshot, Call] = {}
        for snapshot in comparison.changed.snapshots.values():
            state, source = comparison.mask_state(snapshot), snapshot.source
            if state == "right":
                if source and self.framework.is_a(snapshot.call.layer, "MultiHeadAttention"):
                    erasers[source] = snapshot.call
                continue
            if state == "none" and not comparison.is_sequence(snapshot):
                continue
            if source and comparison.mask_state(source) == state:
                blame = found.get(source)
            elif snapshot.kind == "output":
                blame = self._made_by(snapshot, found)
            elif source:
                eraser = erasers.get(source)
                blame = Blame("erased", eraser, snapshot=snapshot) if eraser else None
            else:
                blame = self._made_by_operations(snapshot, found)
            if blame:
                found[snapshot] = blame
        return found

    def _made_by(self, output: Snapshot, found: dict[Snapshot, Blame]) -> Blame | None:
        comparison, call = self.comparison, output.call
        state = comparison.mask_state(output)
        inputs = [s for s in call.inputs if comparison.is_sequence(s) or not s.mask_fits]
        inherited = _most_telling([found[snapshot] for snapshot in inputs if snapshot in found])
        if inherited and inherited.fault != "never made":
            return inherited
        if state == "wrong steps" or state == "wrong shape":
            return Blame(state, call, snapshot=output)
        inner = [snapshot for child in call.children for snapshot in child.outputs]
        if any(self._is_masked(snapshot) for snapshot in inputs + inner):
            return Blame("dropped", call, snapshot=output)
        if _turns_ids_into_vectors(call) and not any(snapshot in found for snapshot in inner):
            return Blame("never made", call, snapshot=output)
        return _most_telling([found[snapshot] for snapshot in inputs + inner if snapshot in found])

    def _is_masked(self, snapshot: Snapshot) -> bool:
        comparison = self.comparison
        return comparison.is_sequence(snapshot) and comparison.mask_state(snapshot) == "right"

    def _made_by_operations(self, given: Snapshot, found: dict[Snapshot, Blame]) -> Blame | None:
        earlier = [s for s in possible_sources(given) if self.comparison.is_sequence(s)]
        scope = given.call.parent
        for snapshot in sorted(earlier, key=lambda s: s.shape[1] != given.shape[1]):
            if scope and self._is_masked(snapshot):
                return Blame("stripped", scope, snapshot=given)
            if snapshot in found and found[snapshot].fault != "never made":
                return found[snapshot]
        return next((found[snapshot] for snapshot in reversed(earlier) if snapshot in found), None)


def _turns_ids_into_vectors(call: Call) -> bool:
    """As an `Embedding` does, also when it is wrapped, or was exported and loaded again."""
    if len(call.inputs) != 1 or (ids := call.inputs[0].values) is None or not call.parent:
        return False
    is_whole = ids.dtype.kind in "iuf" and not (ids % 1).any()
    is_table = call.is_leaf and bool(getattr(call.layer, "weights", None))
    is_own_lookup = ids.dtype.kind != "f" and not call.children
    adds_features = any(output.shape[:-1] == ids.shape for output in call.outputs)
    return is_whole and adds_features and (is_table or is_own_lookup)


def _most_telling(blames: list[Blame]) -> Blame | None:
    """A mask that was lost explains more than one that was never made."""
    return min(blames, key=lambda blame: blame.fault == "never made", default=None)
