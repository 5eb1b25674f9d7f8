"""What each of Keras' own layers does to the mask that a tensor carries."""

from __future__ import annotations

import re

from masklint.analysis import arithmetic, masks, shapes
from masklint.analysis.joins import derived
from masklint.analysis.keras_facts import LAYERS, Role
from masklint.analysis.operations import opaque
from masklint.analysis.sites import Site
from masklint.analysis.trace import Need
from masklint.analysis.values import (
    BARE,
    UNCLEAR,
    UNKNOWN,
    Arguments,
    Builtin,
    Items,
    Live,
    Lost,
    Steps,
    Tensor,
    Value,
    Zeroing,
    as_tensor,
    literal,
    tensors_in,
)
from masklint.sources.versions import KERAS_3, KERAS_3_16

_MASK_ARGUMENTS = ("mask", "attention_mask", "value_mask", "key_mask")


class Application:
    """One call of a built-in layer."""

    def __init__(self, layer: Builtin, arguments: Arguments, site: Site) -> None:
        self.name, self.options = layer.kind.last, layer.arguments
        self.arguments, self.site, self.flow = arguments, site, site.frame.flow
        self._facts = LAYERS[self.name]
        first = arguments.get(0, "inputs", "sequences", "query", "x")
        given = first.values if isinstance(first, Items) else [first]
        self.inputs = [self.flow.as_it_stands(as_tensor(value)) for value in given] or [UNKNOWN]
        self.input = self.inputs[0]
        self.is_given_mask = any(
            arguments.constant(None, name) is not None for name in _MASK_ARGUMENTS
        )

    def output(self, passes: bool = False) -> Tensor:
        """A sequence like the input, with the mask if this release of Keras passes it on."""
        source, carried = self.input, self.input.carried
        if self.is_given_mask:
            carried = None
        elif isinstance(carried, Live) and not (passes or self.flow.holds_on(self._facts.passes)):
            carried = Lost(carried, self.site, self.name)
        return derived(tensors_in(self.arguments.all))._replace(
            library="keras",
            carried=carried,
            steps=source.steps,
            steps_changed_at=source.steps_changed_at,
            rank=source.rank,
        )

    def pooled(self) -> Tensor:
        result = shapes.changed(self.output(passes=True), Steps.POOLED, self.site)
        return result._replace(carried=BARE, rank=2)

    def needs_mask_of(self, tensor: Tensor) -> None:
        if isinstance(tensor.carried, Lost) and tensor.is_sequence and not self.is_given_mask:
            self.flow.trace.needs.append(Need(tensor.carried, self.site, self.name))


def apply_builtin(layer: Builtin, arguments: Arguments, site: Site) -> Value:
    masks.use(arguments.all)
    handler = _BY_ROLE.get(LAYERS[layer.kind.last].role)
    return handler(Application(layer, arguments, site)) if handler else opaque(arguments.all)


def _source(call: Application) -> Value:
    result = derived(call.inputs)._replace(library="keras", steps=Steps.KEPT, rank=3)
    call.flow.has_keras_mask |= call.name == "Masking" or "mask_zero" in call.options.keywords
    if call.name == "Masking":
        mask = masks.attached_mask(call.site).mask
        zeroed = mask and Zeroing(mask, call.site, None)
        return result._replace(carried=Live(call.site), zeroed=zeroed)
    makes_mask = call.options.constant(None, "mask_zero", default=False)
    if makes_mask is UNCLEAR:
        return result
    return result._replace(carried=Live(call.site) if makes_mask else BARE)


def _stepwise(call: Application) -> Value:
    if call.name == "TimeDistributed" and call.input.rank not in (3, None):
        return opaque(call.arguments.all)
    activation = call.options.constant(0 if call.name == "Activation" else None, "activation")
    is_positive = call.name == "ReLU" or activation in ("relu", "sigmoid", "softmax", "softplus")
    return call.output()._replace(is_non_negative=is_positive, is_soft=activation == "sigmoid")


def _statistics(call: Application) -> Value:
    carried = call.input.carried
    if isinstance(carried, Lost) and not carried.live.is_assumed:
        call.needs_mask_of(call.input)
    return call.output()


def _merge(call: Application) -> Value:
    parts = call.inputs
    result = arithmetic.elementwise(parts, call.site, "keras")
    if call.name == "Multiply" and len(parts) == 2:
        result = arithmetic.multiply(parts[0], parts[1], call.site)
    axis = call.options.constant(0, "axis", default=-1) if call.name == "Concatenate" else -1
    result = shapes.along_time(result, axis, Steps.RESIZED, call.site)
    live = [part.carried for part in parts if isinstance(part.carried, Live)]
    if len(live) == len(parts):
        return result._replace(carried=live[0])
    if any(part.carried is None for part in parts) or (live and axis not in (-1, 2)):
        return result._replace(carried=None)
    if live and not call.flow.holds_on(KERAS_3):
        return result._replace(carried=live[0])
    if live and not any(isinstance(part.carried, Lost) for part in parts):
        effect = "marks every step as real" if call.name == "Concatenate" else "drops the mask"
        how = f"{effect} because one of its inputs has no mask"
        return result._replace(carried=Lost(live[0], call.site, call.name, how))
    return result


def _recurrent(call: Application) -> Value:
    options = call.options
    if call.name == "Bidirectional":
        inner = options.get(0, "layer")
        if not isinstance(inner, Builtin):
            return opaque(call.arguments.all)
        options = inner.arguments
    gives_steps, gives_state, goes_back = (
        options.constant(None, name, default=False)
        for name in ("return_sequences", "return_state", "go_backwards")
    )
    # Going forward, a real step never sees the padding that comes after it.
    if call.name == "Bidirectional" or gives_steps is False or goes_back is True:
        call.needs_mask_of(call.input)
    if gives_steps is UNCLEAR or gives_state is UNCLEAR:
        return opaque(call.arguments.all)
    result = call.output() if gives_steps else call.pooled()
    if gives_steps and goes_back is True and call.name != "Bidirectional":
        result = shapes.changed(result, Steps.REVERSED, call.site)
    return Items([result, *[call.pooled()] * 4]) if gives_state else result


def _attention(call: Application) -> Value:
    takes_list = call.name in ("Attention", "AdditiveAttention")
    memory = call.flow.as_it_stands(as_tensor(call.arguments.get(1, "value")))
    if takes_list:
        memory = call.inputs[1] if len(call.inputs) > 1 else UNKNOWN
    call.is_given_mask |= len(call.arguments.positional) > (1 if takes_list else 3)
    is_causal = call.arguments.constant(None, "use_causal_mask", default=False) is not False
    if not is_causal and call.options.get(None, "causal", "attention_axes") is None:
        call.needs_mask_of(memory)
    result = call.output()
    if call.name == "MultiHeadAttention" and isinstance(memory.carried, Live):
        # Before 3.16 a functional model has wired its masks up by the time they are erased.
        in_layer = any(
            frame.instance and frame.name.endswith(".call") for frame in call.site.frame.stack
        )
        if call.flow.holds_on(KERAS_3 if in_layer else (KERAS_3_16,)):
            how = "erases the mask from its own inputs"
            call.flow.erase(memory, Lost(memory.carried, call.site, call.name, how))
    gives_scores = call.arguments.constant(None, "return_attention_scores", default=False)
    if gives_scores is UNCLEAR:
        return opaque(call.arguments.all)
    return Items([result, opaque([result])]) if gives_scores else result


def _average(call: Application) -> Value:
    call.is_given_mask |= len(call.arguments.positional) > 1
    call.needs_mask_of(call.input)
    return call.pooled()


def _collapse(call: Application) -> Value:
    source = call.input
    live = source.carried.live if isinstance(source.carried, Lost) else source.carried
    is_safe = source.is_touched or (call.name == "Flatten" and source.zeroed)
    if isinstance(live, Live) and source.is_sequence and not is_safe:
        state = Lost(live, call.site, call.name, "ignores the mask")
        call.flow.trace.needs.append(Need(state, call.site, call.name, takes_mask=False))
    return call.pooled()


def _window(call: Application) -> Value:
    width = call.options.constant(0 if call.name == "DepthwiseConv1D" else 1, "kernel_size")
    stride = call.options.constant(2, "strides", default=1)
    padding = call.options.constant(3, "padding", default="valid")
    is_shortened = padding == "valid" and isinstance(width, int) and width > 1
    if is_shortened or (isinstance(stride, int) and stride > 1):
        return shapes.changed(call.output(), Steps.RESIZED, call.site)
    is_same = stride == 1 and (padding in ("same", "causal") or width == 1)
    return call.output() if is_same else shapes.stretched(call.output())


def _resize(call: Application) -> Value:
    if call.options.constant(1, "strides") in (1, UNCLEAR) and "Pool" in call.name:
        return shapes.stretched(call.output())
    return shapes.changed(call.output(), Steps.RESIZED, call.site)


def _rearrange(call: Application) -> Value:
    if call.name == "Lambda":
        return _lambda(call)
    result = call.output()
    if call.name == "EinsumDense":
        found = re.fullmatch(
            r"(\w\w)\w+,\w+->\1\w+|\.\.\..*", str(call.options.constant(0, "equation"))
        )
        return result if found else shapes.untracked(result)
    shape = literal(call.options.get(0, "target_shape") or UNKNOWN)
    if call.name == "Reshape" and isinstance(shape, tuple) and len(shape) > 1:
        return result._replace(steps=min(result.steps, Steps.MOVED), rank=None)
    return shapes.untracked(result)


def _lambda(call: Application) -> Value:
    function = call.options.get(0, "function")
    if function is None or "mask" in call.flow.parameters_of(function):
        return opaque(call.arguments.all)
    result = call.flow.call(function, Arguments(call.arguments.positional[:1], {}), call.site)
    if not isinstance(result, Tensor):
        return opaque([result])
    state = call.input.carried
    if call.options.constant(2, "mask") is not None:
        return result._replace(carried=state)
    if isinstance(state, Live) and isinstance(result.carried, Lost):
        return result._replace(carried=Lost(state, call.site, "Lambda"))
    return result


_BY_ROLE = {
    Role.SOURCE: _source,
    Role.STEPWISE: _stepwise,
    Role.STATISTICS: _statistics,
    Role.MERGE: _merge,
    Role.RECURRENT: _recurrent,
    Role.ATTENTION: _attention,
    Role.AVERAGE: _average,
    Role.COLLAPSE: _collapse,
    Role.WINDOW: _window,
    Role.RESIZE: _resize,
    Role.REARRANGE: _rearrange,
}
