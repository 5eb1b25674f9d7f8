"""The layers of `masklint.layers`, which padding does not change once they have a mask."""

from masklint.analysis.facts.events import LayerCall
from masklint.analysis.facts.origins import Mask
from masklint.analysis.facts.shapes import BATCH, FEATURES, SEQUENCE, Axis, Fill, Holds, Role, Shape
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import Carried, Dropped, Fate, Tensor, Timeline, Way
from masklint.analysis.facts.values import Arguments, Builtin, Items, Value, as_tensor
from masklint.analysis.keras.application import Application, Runner
from masklint.analysis.keras.layers import apply_builtin
from masklint.analysis.keras.table import DROP_INS, Job
from masklint.analysis.operations import masks
from masklint.analysis.operations.registry import opaque

_AS_IN_KERAS = (Job.MASK, Job.AVERAGE, Job.SHIFT, Job.RECUR, Job.ATTEND)


def apply_exact(runner: Runner, layer: Builtin, arguments: Arguments, site: Site) -> Value:
    call = Application(runner, layer, arguments, site)
    state = call.input.attached
    if layer.name == "AttachMask":
        mask = as_tensor(arguments.get(1, "mask")).mask
        return _with_mask(call, Carried(mask.origin)) if mask else opaque(arguments.all).obscured()
    if layer.name in DROP_INS and (call.facts.job in _AS_IN_KERAS or not call.has_mask):
        result = apply_builtin(runner, layer, arguments, site)
        if call.facts.job is not Job.RECUR:
            return result
        if isinstance(result, Items):
            return Items([_restored(result.values[0], site), *result.values[1:]])
        return _restored(result, site)
    if not isinstance(state, Carried):
        if layer.name == "LastStep" and isinstance(state, Dropped):
            mixing = call.mixes(Way.MEAN, takes_mask=True)  # It cannot tell which step is the last.
            return call.pooled(mixing)
        return opaque(arguments.all).obscured()
    site.record(LayerCall(layer, call.input, site, call.handed))
    if layer.name == "ReadMask":
        return masks.mask_tensor(Mask(state.origin), masks.PER_STEP)
    if layer.name == "LastStep" or call.facts.job is Job.COLLAPSE:
        return call.pooled(None)
    return _with_mask(call, state)


def _restored(output: Value, site: Site) -> Value:
    """Our recurrent layers pass the mask on in every release, and flip it with the steps."""
    if not isinstance(output, Tensor) or output.timeline.fate is Fate.POOLED:
        return output
    state = output.attached
    state = state.carried if isinstance(state, Dropped) and state.site == site else state
    return output._replace(attached=state, timeline=Timeline(Fate.KEPT))


def _with_mask(call: Application, state: Carried) -> Tensor:
    """Their padded outputs are zero, unless they are told to hold something else."""
    is_zeroed = call.name in (*DROP_INS, "KeepMask")
    fill = Fill(Holds.ZERO, Mask(state.origin), state.origin.site)
    result = call.mapped(
        Shape((BATCH, Axis(Role.STEPS, fill), FEATURES)) if is_zeroed else SEQUENCE
    )
    result = result._replace(attached=state, timeline=Timeline(Fate.KEPT))
    return result if is_zeroed else result.obscured()
