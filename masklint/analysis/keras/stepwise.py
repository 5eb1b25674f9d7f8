"""Built-in layers that make masks, treat each step alone, or move steps about."""

import re

from masklint.analysis.facts.shapes import (
    ANY_SHAPE,
    BATCH,
    FEATURES,
    SEQUENCE,
    STEPS,
    Axis,
    Fill,
    Holds,
    Role,
    Shape,
)
from masklint.analysis.facts.tensors import (
    UNKNOWN,
    UNMASKED,
    Carried,
    Dropped,
    Fate,
    Kind,
    Tensor,
    Timeline,
    Unmasked,
    Way,
)
from masklint.analysis.facts.values import (
    UNCLEAR,
    Arguments,
    Builtin,
    Closure,
    Constant,
    Items,
    Value,
    as_tensor,
    number,
)
from masklint.analysis.index.outline import Function
from masklint.analysis.index.project import External
from masklint.analysis.keras.application import Application
from masklint.analysis.keras.table import LAYERS, Job
from masklint.analysis.operations import arithmetic, layout, masks
from masklint.analysis.operations.data import padded
from masklint.analysis.operations.elementwise import ACTIVATIONS, apply_function
from masklint.analysis.operations.reductions import softmax
from masklint.analysis.operations.registry import derived, opaque
from masklint.sources.releases import Behaviour

_KEPT = Timeline(Fate.KEPT)


def vectorize(call: Application) -> Value:
    if call.options.literal("output_mode") != "int" or call.options.literal("ragged") is not False:
        return opaque(call.arguments.all)
    texts = call.arguments.get(0)
    is_one_text = isinstance(texts, Items) and len(texts.values) == 1 and not texts.is_open
    if is_one_text and not call.options.has("output_sequence_length"):
        return opaque(call.arguments.all)
    # Text that is split into characters is often cut into pieces of one length.
    is_certain = call.options.literal("split") != "character"
    is_in_model = call.input.timeline.fate is not Fate.UNRELATED
    result = padded(call.layer.site, "right", 0, is_certain=is_certain, is_in_model=is_in_model)
    return result._replace(dependence=result.dependence.join(call.input.dependence))


def embed(call: Application) -> Value:
    x = call.input
    is_nested = x.shape.gap is None and len(x.shape.axes) > 2
    shape = Shape((BATCH, *[STEPS] * (len(x.shape.axes) - 1), FEATURES)) if is_nested else SEQUENCE
    result = derived([x], call.site, shape, Kind.COMPUTED)._replace(timeline=_KEPT)
    result = result._replace(content=result.content._replace(library="keras"), attached=None)
    makes_mask = call.options.literal("mask_zero")
    if makes_mask is UNCLEAR or (
        call.layer.name != "Embedding" and not call.options.has("mask_zero")
    ):
        return result
    if makes_mask and (x.is_one_id or call.options.literal("input_length") == 1):
        return result  # Its mask is of whole rows, such as those that lack a feature.
    if not makes_mask:
        if x.is_one_id:
            return result._replace(
                shape=Shape((BATCH, Axis(Role.ONE), FEATURES)),
                attached=UNMASKED,
                timeline=Timeline(Fate.POOLED),
            )
        if x.kind is Kind.RANGE:  # Positions, which have no padding of their own.
            return result._replace(attached=UNMASKED)
        if isinstance(x.attached, Carried):  # As after `Masking`.
            return result._replace(attached=Dropped(x.attached, call.site, call.name))
        return result._replace(attached=Unmasked(call.layer.site, call.name))
    _, origin = masks.attached_mask(call.layer.site, x)
    origin.pad_value = 0
    return result._replace(attached=Carried(origin))


def mask(call: Application) -> Value:
    x = call.input
    made, origin = masks.attached_mask(call.layer.site, x)
    origin.pad_value = number(call.options.value("mask_value"))
    assert made.mask
    zeroed = Axis(Role.STEPS, Fill(Holds.ZERO, made.mask, call.layer.site))  # Whatever the value.
    is_nested = x.shape.gap is None and len(x.shape.axes) > 3
    shape = ANY_SHAPE if is_nested else Shape((BATCH, zeroed, FEATURES))
    result = derived([x], call.site, shape, Kind.COMPUTED)
    return result._replace(attached=Carried(origin), timeline=_KEPT)


def activated(x: Tensor, activation: Value, call: Application) -> Tensor:
    name = activation.last if isinstance(activation, External) else getattr(activation, "value", "")
    if name is None:
        return x
    if name in ("softmax", "log_softmax"):
        return softmax(x._replace(attached=call.input.attached), -1, call.site, call.name)
    if name in ACTIVATIONS:
        return apply_function(str(name), x, call.site)
    return arithmetic.unclear([x], call.site)


def project(call: Application) -> Value:
    x = call.input
    if call.name == "EinsumDense":
        equation = str(call.options.literal("equation"))
        if not re.fullmatch(r"(\w\w)\w,\w\w->\1\w|\.\.\.\w,\w\w->\.\.\.\w", equation):
            return call.output(layout.lost(x, call.site))
    shape = x.shape.spelt_out(tail=1)
    if not shape.axes or shape.axes[-1].role is Role.STEPS:
        return opaque(call.arguments.all)
    has_bias = call.options.literal("use_bias") is not False
    shape = shape.keeping(Holds.LAST) if has_bias else shape.keeping(Holds.LAST, Holds.ZERO)
    is_one = number(call.options.value("units")) == 1
    shape = shape.with_axes((*shape.axes[:-1], Axis(Role.ONE) if is_one else FEATURES))
    result = derived([x], call.site, shape, Kind.COMPUTED)
    if x.shape.fill(Holds.HUGE) or (x.is_masked and call.options.literal("use_bias") is UNCLEAR):
        result = result.obscured()
    return call.output(activated(result, call.options.value("activation"), call))


def activate(call: Application) -> Value:
    named = Constant("relu" if call.name == "ReLU" else "elu")
    function = call.options.value("activation") if call.name == "Activation" else named
    if call.name == "ReLU" and call.options.given:
        function = Constant("elu")
    return call.output(activated(call.input, function, call))


def keep_zero(call: Application) -> Value:
    return call.output(call.input._replace(mask=None))


def shift(call: Application) -> Value:
    if call.name == "Rescaling" and call.options.literal("offset") == 0:
        return keep_zero(call)
    return call.mapped(call.input.shape.keeping(Holds.LAST, Holds.HUGE))


def distribute(call: Application) -> Value:
    inner, x = call.options.value("layer"), call.input
    is_plain = isinstance(inner, Builtin) and LAYERS[inner.name].job in _STEPWISE
    if isinstance(inner, Builtin) and is_plain:
        shape = x.shape.keeping(Holds.LAST) if x.shape.steps == 1 else SEQUENCE
        return call.mapped(shape.with_axes((*shape.axes[:-1], FEATURES)))
    if isinstance(inner, Builtin) and inner.name != "Model" and isinstance(x.attached, Unmasked):
        parts = [one for one in (inner, *inner.layers) if isinstance(one, Builtin)]
        if not any(one.name == "Masking" or _may_mask_zero(one) for one in parts):
            return call.mapped(SEQUENCE)  # Such as a small network for each frame or each word.
    return opaque(call.arguments.all)


def _may_mask_zero(layer: Builtin) -> bool:
    return layer.name == "Embedding" and layer.options.literal("mask_zero") is not False


_STEPWISE = (Job.PROJECT, Job.ACTIVATE, Job.KEEP_ZERO, Job.SHIFT, Job.NORMALIZE)


def merge(call: Application) -> Value:
    parts, site = call.inputs, call.site
    axis = call.options.literal("axis") if call.name == "Concatenate" else -1
    if call.name == "Concatenate":
        result = layout.concatenate(Items(parts), axis, site)
    elif call.name in ("Maximum", "Minimum"):
        result = arithmetic.unclear(parts, site)
    else:
        result = parts[0]
        for part in parts[1:]:
            is_product = call.name == "Multiply"
            result = (
                arithmetic.multiply(result, part, site)
                if is_product
                else arithmetic.add(result, part, site)
            )
    result = result._replace(content=result.content._replace(library="keras"))
    carried = [part.attached for part in parts if isinstance(part.attached, Carried)]
    dropped = [part.attached for part in parts if isinstance(part.attached, Dropped)]
    keras = call.runner.keras
    if len(carried) == len(parts):
        passes = keras.does(call.facts.passes)
        return result._replace(
            attached=carried[0] if passes else Dropped(carried[0], site, call.name)
        )
    if any(part.attached is None for part in parts) or (carried and axis not in (-1, 2)):
        return result._replace(attached=None)
    if carried and not keras.does(Behaviour.IS_KERAS_3):
        return result._replace(attached=carried[0])
    if dropped:
        is_wired = len(carried) + sum(one.is_wired for one in dropped) == len(parts)
        first = next((one for one in dropped if one.is_wired == is_wired), dropped[0])
        return result._replace(attached=first._replace(is_wired=is_wired))
    if carried:
        effect = "marks every step as real" if call.name == "Concatenate" else "drops the mask"
        how = f"{effect} because one of its inputs has no mask"
        return result._replace(attached=Dropped(carried[0], site, call.name, how))
    return result


def resize(call: Application) -> Value:
    x = call.steps
    shape = x.shape.keeping(Holds.ZERO)
    result = call.output(x._replace(shape=shape, timeline=x.timeline.then(Fate.RESIZED, call.site)))
    return result.obscured() if x.shape.fill(Holds.HUGE) else result


def repeat(call: Application) -> Value:
    """The steps are new, so they have no mask, whatever the encoder had."""
    result = derived([UNKNOWN], call.site, SEQUENCE)
    dependence = call.input.dependence._replace(inputs=frozenset(), is_obscured=False)
    state = Unmasked(call.layer.site, call.name)
    return result._replace(dependence=dependence, attached=state, timeline=Timeline(Fate.STRETCHED))


def rearrange(call: Application) -> Value:
    x = call.input
    if call.name == "Permute":
        order = call.options.literal("dims")
        return call.output(
            layout.permute(x, (0, *order) if isinstance(order, tuple) else None, call.site)
        )
    target = call.options.value("target_shape")
    if call.name == "Reshape" and isinstance(target, Items) and not target.is_open:
        sizes = target.values if len(target.values) > 1 else [Constant(-1)]
        if len(sizes) == 1 and len(x.shape.axes) == 3 and x.shape.axes[-1].role is Role.ONE:
            return call.output(layout.laid_out(x, x.shape.with_axes(x.shape.axes[:2]), call.site))
        return call.output(layout.reshape(x, Items([UNKNOWN, *sizes]), call.site, call.name))
    return call.output(layout.lost(x, call.site))


def image(call: Application) -> Value:
    if isinstance(call.input.attached, Unmasked):  # A spectrogram goes on as a sequence.
        if call.input.attached.layer == "Embedding":  # A text is taken for a picture.
            call.mixes(Way.CONVOLUTION)
        return call.output(layout.lost(call.input, call.site).as_kind(Kind.COMPUTED))
    return opaque(call.arguments.all)


def apply_lambda(call: Application) -> Value:
    function, state = call.options.value("function"), call.input.attached
    is_closure = isinstance(function, Closure | Function)
    if is_closure and any(one.arg == "mask" for one in function.node.args.args):  # type: ignore[union-attr]
        return opaque(call.arguments.all)
    given, extra = call.arguments.get(0, "inputs"), call.options.value("arguments")
    inputs = Items(call.inputs) if isinstance(given, Items) else call.input
    keywords = (
        dict(zip(map(str, extra.keys), extra.values, strict=True))
        if isinstance(extra, Items) and extra.keys
        else {}
    )
    result = call.runner.call(function, Arguments([inputs], keywords), call.site)
    if not isinstance(result, Tensor):
        return opaque([result])
    if call.options.has("mask"):
        is_same = result.timeline.fate is call.input.timeline.fate
        return result._replace(attached=state if is_same and not isinstance(given, Items) else None)
    if isinstance(state, Carried) and isinstance(as_tensor(result).attached, Dropped):
        new = set(result.dependence.mixings) - set(call.input.dependence.mixings)
        is_stepwise = result.timeline == call.input.timeline and all(
            one.crosses_steps is False for one in new
        )
        return result._replace(
            attached=Dropped(
                state, call.site, "Lambda", is_stepwise=is_stepwise and not isinstance(given, Items)
            )
        )
    return result
