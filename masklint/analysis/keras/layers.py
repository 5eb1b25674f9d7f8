"""Built-in layers that bring steps together, and the choice of an effect for each layer."""

from collections.abc import Callable

from masklint.analysis.facts.events import LayerCall
from masklint.analysis.facts.origins import Mask
from masklint.analysis.facts.shapes import (
    BATCH,
    FEATURES,
    ONE,
    ROWS,
    SEQUENCE,
    STEPS,
    Axis,
    Fill,
    Holds,
    Role,
    Shape,
)
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import (
    UNKNOWN,
    Carried,
    Dropped,
    Fate,
    Kind,
    Scale,
    Tensor,
    Unmasked,
    Way,
    escape,
)
from masklint.analysis.facts.values import (
    UNCLEAR,
    Arguments,
    Bound,
    Builtin,
    Either,
    Instance,
    Items,
    Value,
    literal,
    tensors_in,
)
from masklint.analysis.keras import stepwise
from masklint.analysis.keras.application import Application, Runner
from masklint.analysis.keras.table import Job
from masklint.analysis.operations import products, reductions
from masklint.analysis.operations.registry import derived, opaque
from masklint.sources.releases import Behaviour

_MODES = ("return_sequences", "return_state", "go_backwards")
_UNKNOWN_OPTIONS = Bound({}, {}, is_open=True)


def apply_builtin(runner: Runner, layer: Builtin, arguments: Arguments, site: Site) -> Value:
    call = Application(runner, layer, arguments, site)
    effect = _EFFECTS.get(call.facts.job)
    if effect is None:
        return opaque(arguments.all)
    if call.facts.job in (Job.AVERAGE, Job.SOFTMAX):
        call.handed = call.argument(1, "mask")
    escape(tensors_in(arguments.all[1:]))
    site.record(LayerCall(layer, call.input, site, call.handed))
    return effect(call)


def _normalize(call: Application) -> Value:
    x, axis = call.input, call.options.literal("axis")
    kept = (Holds.LAST, Holds.ZERO) if call.name == "UnitNormalization" else (Holds.LAST,)
    if axis in (-1, UNCLEAR):
        return call.mapped(x.shape.keeping(*kept))
    way = Way.SUM if call.name == "UnitNormalization" else Way.SPREAD
    mixing, shape, _ = reductions.along(way, x, axis, call.site, call.name)
    return call.mapped(shape.keeping(*kept), mixing)


def _batch_statistics(call: Application) -> Value:
    x = call.input
    is_frozen = call.options.given.get("trainable") and call.options.literal("trainable") is False
    is_inference = literal(call.arguments.get(None, "training") or UNKNOWN) is False
    is_needed = not (call.has_mask or is_frozen or is_inference) and call.options.literal(
        "axis"
    ) in (-1, 2)
    has_steps = x.shape.steps is not None and x.shape.gap is None and len(x.shape.axes) == 3
    mixing = call.mixes(Way.MEAN, takes_mask=True) if is_needed and has_steps else None
    return call.mapped(x.shape.keeping(Holds.LAST), mixing)


def _group_statistics(call: Application) -> Value:
    x = call.input
    return call.mapped(x.shape.keeping(), call.mixes(Way.SPREAD) if x.is_sequence else None)


def _softmax(call: Application) -> Value:
    x, axis = call.input, call.options.literal("axis")
    if call.handed is not None:
        return call.output(reductions.masked_softmax(x, call.handed, axis, call.site, call.name))
    if isinstance(x.attached, Carried):  # Keras lines the mask up with the last two axes.
        return call.output(opaque([x]).obscured())
    return call.output(reductions.softmax(x, axis, call.site, call.name))


def _dot(call: Application) -> Value:
    if len(call.inputs) != 2:
        return opaque(call.arguments.all)
    states = [one.attached for one in call.inputs]
    a, b = (
        one._replace(attached=Dropped(state, call.site, "Dot"))
        if isinstance(state, Carried)
        else one
        for one, state in zip(call.inputs, states, strict=True)
    )
    return products.batch_dot(a, b, call.options.literal("axes"), call.site)


def _recur(call: Application) -> Value:
    is_both_ways = call.name == "Bidirectional"
    if is_both_ways:
        inner = call.options.value("layer")
        choices = inner.options if isinstance(inner, Either) else (inner,)
        if any(isinstance(one, Instance) for one in choices):  # It may make a mask of its own.
            return opaque(call.arguments.all)
        settings = [
            one.options if isinstance(one, Builtin) else _UNKNOWN_OPTIONS for one in choices
        ]
    else:
        settings = [call.options]
    modes = {tuple(map(one.literal, _MODES)) for one in settings}
    gives_steps, gives_state, goes_back = modes.pop() if len(modes) == 1 else [UNCLEAR] * 3
    if UNCLEAR in (gives_steps, gives_state, goes_back):
        state = call.input.attached
        if isinstance(state, Unmasked) and len(call.arguments.all) == 1 and not call.has_mask:
            x = call.steps._replace(attached=state._replace(is_certain=False))
            call.mixes(Way.RECURRENCE, takes_mask=True, x=x)  # The last of a stack reads it all.
        return opaque(call.arguments.all)
    if call.handed is None and call.arguments.get(2) is not None:
        call.handed = call.argument(2)
    mixing = None
    if not call.has_mask:
        mixing = call.mixes(Way.RECURRENCE, takes_mask=True)
        mixing.fill = None  # Whatever a padded step holds, it moves the state on.
        if gives_steps and not is_both_ways:  # A step sees only the padding that comes before it.
            mixing.side = "right" if goes_back else "left"
    last = call.pooled(mixing)
    if gives_steps:
        fill = _left_at_padding(call, is_both_ways)
        result = call.mapped(Shape((BATCH, Axis(Role.STEPS, fill), FEATURES)), mixing)
        state = call.input.attached
        if isinstance(state, Dropped) and state.is_wired:
            result = result._replace(attached=None)
        if call.has_mask and fill is None:
            result = result.obscured()
        if goes_back and not is_both_ways:
            result = result._replace(timeline=result.timeline.then(Fate.REVERSED, call.site))
    else:
        result = last
    if not gives_state:
        return result
    if mixing and gives_steps and mixing.side:
        # The last state has run over the padding. That matters only if something uses it.
        final = call.mixes(Way.RECURRENCE, takes_mask=True)
        final.fill, final.is_optional = None, True
        last = call.pooled(final)
    return Items([result, *[last] * 4])


def _left_at_padding(call: Application, is_both_ways: bool) -> Fill | None:
    """A masked RNN repeats its last output at padded steps, and a bidirectional one gives zeros."""
    state = call.input.attached
    mask = (
        call.handed.mask
        if call.handed
        else Mask(state.origin)
        if isinstance(state, Carried)
        else None
    )
    is_zero = is_both_ways or call.options.has("zero_output_for_mask")
    return mask and Fill(Holds.ZERO if is_zero else Holds.LAST, mask, mask.origin.site)


def _attend(call: Application) -> Value:
    takes_list, keras = call.name in ("Attention", "AdditiveAttention"), call.runner.keras
    given = call.argument(1, "value")
    memory = call.entering(given or UNKNOWN)
    if takes_list:
        memory = call.inputs[1] if len(call.inputs) > 1 else UNKNOWN
        call.handed = call.argument(1, "mask")
    else:
        places = {"MultiHeadAttention": 6}.get(call.name)
        call.handed = call.argument(places, "attention_mask") or call.argument(
            None, "value_mask", "key_mask", "mask"
        )
        call.handed = call.handed or (UNKNOWN if len(call.arguments.positional) > 3 else None)
    key = call.argument(2, "key")
    state = memory.attached
    is_masked = isinstance(state, Carried) or (
        key and isinstance(call.runner.as_it_stands(key).attached, Carried)
    )
    if isinstance(state, Dropped) and state.is_wired:
        is_masked = not keras.does(Behaviour.ATTENTION_MISSES_ERASED_MASKS)
    mixing = None
    pairs = call.argument(None, "attention_mask")
    if not is_masked and pairs and pairs.mask and len(pairs.shape.axes) > 2:
        scores = memory._replace(shape=Shape((BATCH, STEPS, STEPS)), attached=None)
        reductions.masked_softmax(scores, pairs, -1, call.site, call.name)
    elif not is_masked and call.handed is None and not call.options.has("attention_axes"):
        mixing = call.mixes(Way.SOFTMAX, takes_mask=True, x=memory)
        mixing.fill = None
        is_causal = literal(call.arguments.get(None, "use_causal_mask") or Items()) not in (
            False,
            (),
        )
        mixing.side = "left" if is_causal or call.options.has("causal") else None
    result = call.mapped(call.input.shape.keeping())
    if mixing:
        result = result._replace(
            dependence=result.dependence.join(reductions.after(mixing, ROWS).dependence)
        )
    if not takes_list and pairs and isinstance(call.input.attached, Carried):
        result = result._replace(attached=call.input.attached)
    if call.name == "MultiHeadAttention" and call.layer.kind.library == "keras":
        _erase_masks(call, [call.argument(0, "query"), given, key])
    gives_scores = call.arguments.get(None, "return_attention_scores")
    if gives_scores is None or literal(gives_scores) is False:
        return result
    return Items([result, opaque([result])]) if literal(gives_scores) is True else opaque([result])


def _transform(call: Application) -> Value:
    """These use a mask well if they get one, so only its absence is of interest."""
    is_decoder, arguments = call.name == "TransformerDecoder", call.arguments
    x = call.entering(call.argument(0, "inputs", "decoder_sequence") or UNKNOWN)
    memory = call.argument(1, "encoder_sequence") if is_decoder else None
    is_handed = arguments.is_open or len(arguments.positional) > 1 + is_decoder
    is_handed |= any(
        name.endswith(("padding_mask", "attention_mask")) for name in arguments.keywords
    )
    if is_handed:
        return opaque(arguments.all).obscured()._replace(attached=None)
    for tensor, is_causal in ((x, is_decoder), (memory, False)):
        if tensor and isinstance(tensor.attached, Unmasked):
            mixing = call.mixes(Way.SOFTMAX, takes_mask=True, x=tensor)
            mixing.side = "left" if is_causal else None
    if not isinstance(x.attached, Unmasked):
        return opaque(arguments.all)
    return derived([x], call.site, SEQUENCE)


def _erase_masks(call: Application, tensors: list[Tensor | None]) -> None:
    masked = [
        one
        for one in tensors
        if one and isinstance(call.runner.as_it_stands(one).attached, Carried)
    ]
    if masked and call.runner.keras.does(Behaviour.ATTENTION_ERASES_MASKS):
        in_layer = any(
            one.lineage and one.name.endswith(".call") for one in call.site.context.stack
        )
        is_wired = not in_layer and call.runner.keras.does(Behaviour.WIRES_ERASED_MASKS)
        for tensor in masked:
            assert isinstance(tensor.attached, Carried)
            how = "erases the mask from its own inputs"
            call.runner.erase(
                tensor, Dropped(tensor.attached, call.site, call.name, how, None, is_wired)
            )


def _rows(call: Application) -> Shape:
    return ROWS if call.options.literal("keepdims") is False else Shape((BATCH, ONE, FEATURES))


def _average(call: Application) -> Value:
    if call.has_mask or call.options.has("data_format"):
        return call.pooled(None, _rows(call))
    mixing = call.mixes(Way.MEAN, takes_mask=True)
    power = mixing.operand.scale.power
    if not mixing.counts_padding:
        return call.pooled(mixing, _rows(call))
    mixing.is_made_good = power in (None, 1)
    return call.pooled(mixing, _rows(call))._replace(
        scale=Scale(power and power - 1 if power != 0 else -1, mixing)
    )


def _collapse(call: Application) -> Value:
    x = call.input
    if call.name != "Flatten":
        return call.pooled(call.mixes(Way.MAX), _rows(call))
    if len(x.shape.axes) == 3 and x.shape.steps == 1 and x.shape.axes[-1].role is Role.ONE:
        return call.output(x._replace(shape=x.shape.with_axes(x.shape.axes[:2])))  # A score a step.
    if not x.is_sequence:
        return call.pooled(None) if x.timeline.fate is Fate.POOLED else opaque([x])
    return call.pooled(call.mixes(Way.FLATTEN))


def _window(call: Application) -> Value:
    x, options = call.input, call.options
    if x.timeline.fate is Fate.POOLED or options.has("data_format"):
        return opaque(call.arguments.all)
    if not (x.is_sequence or isinstance(x.attached, Unmasked | None)):
        return call.output(opaque([x]))
    is_pool = call.facts.job is Job.POOL
    width = options.literal("pool_size" if is_pool else "kernel_size")
    width = 2 if is_pool and "pool_size" not in options.given and not options.is_open else width
    way = Way.CONVOLUTION if not is_pool else Way.MAX if "Max" in call.name else Way.WINDOW
    stride, padding = options.literal("strides") or width, options.literal("padding")
    result = products.window(way, call.steps, width, stride, padding, call.site, call.name)
    if options.has("activation"):
        result = stepwise.activated(result, options.value("activation"), call)
    return call.output(result.as_kind(Kind.COMPUTED, result.content.is_non_negative))


_EFFECTS: dict[Job, Callable[[Application], Value]] = {
    Job.VECTORIZE: stepwise.vectorize,
    Job.EMBED: stepwise.embed,
    Job.MASK: stepwise.mask,
    Job.PROJECT: stepwise.project,
    Job.ACTIVATE: stepwise.activate,
    Job.KEEP_ZERO: stepwise.keep_zero,
    Job.SHIFT: stepwise.shift,
    Job.DISTRIBUTE: stepwise.distribute,
    Job.MERGE: stepwise.merge,
    Job.RESIZE: stepwise.resize,
    Job.REPEAT: stepwise.repeat,
    Job.REARRANGE: stepwise.rearrange,
    Job.IMAGE: stepwise.image,
    Job.LAMBDA: stepwise.apply_lambda,
    Job.NORMALIZE: _normalize,
    Job.BATCH_STATISTICS: _batch_statistics,
    Job.GROUP_STATISTICS: _group_statistics,
    Job.SOFTMAX: _softmax,
    Job.DOT: _dot,
    Job.RECUR: _recur,
    Job.ATTEND: _attend,
    Job.TRANSFORM: _transform,
    Job.AVERAGE: _average,
    Job.COLLAPSE: _collapse,
    Job.CONVOLVE: _window,
    Job.POOL: _window,
}
