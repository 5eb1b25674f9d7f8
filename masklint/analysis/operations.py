"""The functions of TensorFlow, Keras, NumPy, JAX and torch, under their many names."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from masklint.analysis import arithmetic, masks, reductions, shapes, synonyms
from masklint.analysis.arithmetic import elementwise
from masklint.analysis.joins import derived
from masklint.analysis.sites import Site
from masklint.analysis.values import (
    UNCLEAR,
    UNKNOWN,
    Arguments,
    Constant,
    Items,
    Layout,
    Live,
    Steps,
    Tensor,
    Value,
    as_tensor,
    literal,
    number,
    tensors_in,
)


class Operation(NamedTuple):
    """One call. A method's receiver is its first argument, and its `library` is ""."""

    name: str
    arguments: Arguments
    site: Site
    library: str

    def value(self, index: int, *names: str) -> Value:
        found = self.arguments.get(index, *names)
        return UNKNOWN if found is None else found

    @property
    def first(self) -> Value:
        names = ("x", "x1", "a", "input", "inputs", "input_tensor", "tensor", "logits", "values")
        return self.value(0, *names)

    @property
    def second(self) -> Value:
        return self.value(1, "y", "x2", "b", "other")

    @property
    def tensor(self) -> Tensor:
        return as_tensor(self.first)

    def axis(self, default: object = None, index: int = 1) -> object:
        names = ("axis", "dim", "axes", "dims", "reduction_indices")
        axis = self.arguments.constant(index, *names, default=default)
        if isinstance(axis, tuple):
            is_literal = all(isinstance(one, int) for one in axis)
            return (axis[0] if len(axis) == 1 else axis) if is_literal else UNCLEAR
        return axis

    def plain(self) -> Tensor:
        return elementwise(list(tensors_in(self.arguments.all)), self.site, self.library)


Handler = Callable[[Operation], Value]
HANDLERS: dict[str, Handler] = {}


def _handles(names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


def apply(operation: Operation) -> Value:
    result = HANDLERS[operation.name](operation)
    if isinstance(result, Tensor) and operation.library and result.library != "array":
        return result._replace(library=operation.library)
    return result


def opaque(values: list[Value]) -> Tensor:
    """The result of a call that is not followed. It may have done anything with a mask."""
    parts = list(tensors_in(values))
    masks.use(parts)
    result = derived(parts)
    for part in parts:
        if any(other.is_touched for other in parts if other is not part):
            for reduction in part.upstream:
                reduction.is_remasked = reduction.is_rescaled = True
    return result._replace(steps=Steps.UNTRACKED) if any(part.steps for part in parts) else result


@_handles(" ".join(synonyms.REDUCERS))
def _reduce(op: Operation) -> Value:
    if op.arguments.get(None, "where", "weights") is not None:
        return shapes.untracked(op.plain())._replace(is_touched=True, has_count=True)
    if op.name == "count_nonzero" and not op.tensor.mask:  # It counts by a mask of its own.
        mask = masks.new_mask(op.site, layout=Layout.ELEMENTS, subject=op.tensor)
        return reductions.reduce("sum", mask, op.axis(), False, op.site, "unknown")
    if op.name in ("max", "min") and as_tensor(op.arguments.get(1)).inputs:
        return _bounded(op)
    if op.name.endswith("any") and op.tensor.is_raw and not op.tensor.mask and op.axis() == -1:
        return masks.new_mask(op.site, subject=op.tensor)
    keeps_axis = op.arguments.constant(None, "keepdims", "keepdim", "keep_dims", default=False)
    kind = synonyms.REDUCERS[op.name]
    return reductions.reduce(
        kind, op.tensor, op.axis(), keeps_axis is not False, op.site, op.library
    )


@_handles(synonyms.SOFTMAXES)
def _softmax(op: Operation) -> Value:
    if op.arguments.get(None, "where", "mask") is not None:
        return op.plain()._replace(is_touched=True)
    return reductions.softmax(op.tensor, op.axis(-1), op.site, op.library)


@_handles("einsum")
def _einsum(op: Operation) -> Value:
    operands = [as_tensor(value) for value in op.arguments.positional[1:]]
    return reductions.einsum(literal(op.first), operands, op.site, op.library)


@_handles(" ".join(synonyms.OPERATORS))
def _operator(op: Operation) -> Value:
    return arithmetic.binary(synonyms.OPERATORS[op.name], op.first, op.second, op.site)


@_handles(" ".join(synonyms.COMPARISONS))
def _compare(op: Operation) -> Value:
    return masks.compare(synonyms.COMPARISONS[op.name], op.first, op.second, op.site)


@_handles("squared_difference")
def _squared_difference(op: Operation) -> Value:
    return arithmetic.add(op.first, op.second, op.site, subtracts=True)._replace(
        is_non_negative=True
    )


@_handles("matmul dot bmm batch_dot tensordot")
def _matmul(op: Operation) -> Value:
    is_unclear = op.name == "batch_dot" or op.arguments.get(None, "transpose_a") is not None
    result = arithmetic.matmul(op.tensor, as_tensor(op.second), op.site, is_unclear)
    axes = op.axis(index=2) if op.name == "tensordot" else 1
    return result if axes == 1 else shapes.untracked(result)


@_handles("logical_not bitwise_not")
def _not(op: Operation) -> Value:
    return arithmetic.logical_not(op.first, op.site)


@_handles("negative neg")
def _negative(op: Operation) -> Value:
    return arithmetic.negated(op.first, op.site)


@_handles(synonyms.SELECTIONS)
def _where(op: Operation) -> Value:
    if len(op.arguments.all) != 3:
        return opaque(op.arguments.all)
    condition, chosen = op.value(0, "condition"), op.value(1, "x", "x1", "input")
    if not op.library:  # torch's `values.where(condition, other)`
        condition, chosen = chosen, condition
    return arithmetic.where(condition, chosen, op.value(2, "y", "x2", "other"), op.site)


@_handles("masked_fill")
def _masked_fill(op: Operation) -> Value:
    return arithmetic.where(op.value(1, "mask"), op.value(2, "value"), op.first, op.site)


@_handles(synonyms.MISSING_VALUE_TESTS)
def _is_missing(op: Operation) -> Value:
    if not op.tensor.is_raw or op.tensor.is_touched:
        return op.plain()
    is_real = op.name.endswith("finite")
    return masks.new_mask(op.site, marks_real=is_real, layout=Layout.ELEMENTS, subject=op.tensor)


@_handles("sequence_mask")
def _sequence_mask(op: Operation) -> Value:
    masks.use(op.arguments.all)
    return masks.new_mask(op.site, subject=as_tensor(op.value(0, "lengths")))


@_handles(
    "cast astype float double half bfloat16 bool int long to type type_as to_float float32 "
    "identity convert_to_tensor as_tensor constant tensor asarray array contiguous clone detach "
    "cpu cuda stop_gradient item copy"
)
def _convert(op: Operation) -> Value:
    if literal(op.first) in ("inf", "-inf"):
        return Constant(float(str(literal(op.first))))
    wanted = op.arguments.get(1, "dtype")
    is_bool = "bool" in (op.name, getattr(wanted, "last", None), literal(wanted or UNKNOWN))
    if is_bool and op.tensor.total and op.tensor.is_raw:  # As in `cast(sum(one_hot, -1), bool)`.
        return masks.new_mask(op.site, subject=op.tensor)
    if not isinstance(op.first, Tensor):
        return op.first if isinstance(op.first, Constant) else opaque([op.first])
    # With nothing to convert, the same tensor comes back with its mask.
    return (
        op.first._replace(carried=None)
        if isinstance(op.first.carried, Live)
        else op.first._replace()
    )


@_handles("numpy")
def _to_array(op: Operation) -> Value:
    return op.tensor._replace(library="array")


@_handles("abs absolute square sqrt relu")
def _magnitude(op: Operation) -> Value:
    is_raw = op.tensor.is_raw and op.name.startswith("abs")
    return op.plain()._replace(zeroed=op.tensor.zeroed, is_non_negative=True, is_raw=is_raw)


@_handles(
    "tanh gelu silu swish leaky_relu elu selu celu mish relu6 softsign hard_swish hard_silu "
    "hard_tanh nan_to_num dropout sin sinh tan arcsinh asinh arctan atan log1p expm1"
)
def _keeps_zero(op: Operation) -> Value:
    return op.plain()._replace(zeroed=op.tensor.zeroed)


@_handles("exp softplus sigmoid hard_sigmoid cosh")
def _positive(op: Operation) -> Value:
    return op.plain()._replace(is_non_negative=True, is_soft=True)


@_handles(
    "log log2 log10 log_sigmoid cos rsqrt reciprocal erf bias_add l2_normalize normalize "
    "layer_normalization rms_normalization floor ceil round mod logical_or cumsum"
)
def _any_number(op: Operation) -> Value:
    return op.plain()


@_handles("sign")
def _sign(op: Operation) -> Value:
    """`sign(abs(x))` is an old way to find the real steps."""
    is_mask = op.tensor.is_raw and op.tensor.is_non_negative
    return masks.new_mask(op.site, subject=op.tensor) if is_mask else op.plain()


@_handles("maximum minimum clip clamp clamp_min clip_by_value")
def _bounded(op: Operation) -> Value:
    tensor = as_tensor(op.second) if isinstance(op.first, Constant) else op.tensor
    is_raw = tensor.is_raw and not tensor.mask
    result = op.plain()._replace(counts=tensor.counts, is_raw=is_raw, penalty=tensor.penalty)
    return result._replace(is_non_negative=op.name == "maximum" and number(op.second) == 0)


@_handles("argmax")
def _argmax(op: Operation) -> Value:
    result = shapes.untracked(op.plain())
    return result._replace(zeroed=op.tensor.zeroed, is_raw=op.tensor.is_raw, cost=None)


@_handles("zeros zeros_like ones ones_like new_zeros new_ones")
def _filled(op: Operation) -> Value:
    return Constant(int("ones" in op.name))


@_handles("shape int_shape size numel get_shape ndim dim rank len")
def _size(op: Operation) -> Value:
    is_whole = (
        op.name in ("size", "numel") and op.axis() in (None, 1) and op.arguments.all[2:] == []
    )
    return Tensor(is_size=True, is_length=is_whole)


@_handles("range arange")
def _range(op: Operation) -> Value:
    return Tensor(is_range=True, carried=arithmetic.stripped((), op.site))


@_handles("one_hot eye uniform rand randn normal random_uniform random_normal bernoulli binomial")
def _not_padding(op: Operation) -> Value:
    return shapes.untracked(op.plain())._replace(is_soft=True, is_non_negative=True)


@_handles("tril triu band_part tri")
def _causal(op: Operation) -> Value:
    return op.plain()._replace(is_touched=True, is_soft=True)


@_handles(synonyms.EXPANSIONS)
def _expand(op: Operation) -> Value:
    return shapes.expand(op.tensor, op.axis(-1), op.site)


@_handles("squeeze")
def _squeeze(op: Operation) -> Value:
    return shapes.squeeze(op.tensor, op.axis(), op.site)


@_handles("reshape view flatten ravel")
def _reshape(op: Operation) -> Value:
    shape = op.arguments.positional[1:] or [op.value(1, "shape", "newshape")]
    return shapes.reshape(op.tensor, shape, op.site)


@_handles("transpose permute permute_dimensions swapaxes moveaxis")
def _transpose(op: Operation) -> Value:
    return shapes.transpose(op.tensor, op.site)


@_handles("broadcast_to expand expand_as tile repeat repeat_elements repeat_interleave")
def _repeat(op: Operation) -> Value:
    result = shapes.same_values(op.tensor, op.site, keeps_layout=op.name != "repeat")
    if op.name.startswith("repeat") and op.axis(index=2) == 1:
        return shapes.changed(result, Steps.RESIZED, op.site)
    return shapes.untracked(result)


@_handles("concat concatenate cat")
def _concatenate(op: Operation) -> Value:
    return shapes.concatenate(op.value(0, "values", "xs", "tensors"), op.axis(UNCLEAR), op.site)


@_handles("split chunk")
def _split(op: Operation) -> Value:
    part = shapes.along_time(op.plain(), op.axis(UNCLEAR, index=2), Steps.RESIZED, op.site)
    return Items([part], is_open=True)


@_handles("conv conv1d depthwise_conv")
def _convolve(op: Operation) -> Value:
    return shapes.stretched(op.plain())


@_handles("average_pool max_pool avg_pool1d max_pool1d")
def _pool(op: Operation) -> Value:
    if op.arguments.constant(2, "strides") in (1, UNCLEAR):
        return _convolve(op)
    return shapes.changed(op.plain(), Steps.RESIZED, op.site)


@_handles("reverse flip")
def _reverse(op: Operation) -> Value:
    return shapes.along_time(op.plain(), op.axis(UNCLEAR), Steps.REVERSED, op.site)


@_handles("pad")
def _pad(op: Operation) -> Value:
    return shapes.pad(op.tensor, op.arguments.get(1, "paddings", "pad_width"), op.site)
