"""Functions of one tensor that work element by element, and those that make new tensors."""

from masklint.analysis.facts.origins import Input
from masklint.analysis.facts.shapes import FEATURES, MANY, SCALAR, STEPS, Fill, Holds, Shape
from masklint.analysis.facts.shapes import UNKNOWN as UNKNOWN_AXIS
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import UNMASKED, Carried, Content, Kind, Scale, Tensor, Way
from masklint.analysis.facts.values import (
    UNCLEAR,
    Constant,
    Count,
    Items,
    Value,
    as_tensor,
    join_all,
    literal,
    new_input,
    number,
    tensors_in,
)
from masklint.analysis.index.project import External
from masklint.analysis.operations import masks
from masklint.analysis.operations.arithmetic import as_weights, divide, power, unclear
from masklint.analysis.operations.registry import Call, derived, opaque, operation

_KEEP_ZERO = (
    "tanh gelu silu swish leaky_relu elu selu celu mish softsign hard_swish hard_silu hard_tanh "
    "nan_to_num dropout sin sinh tan arcsinh asinh arctan atan log1p expm1 erf floor ceil round "
    "linear"
)
_NEVER_NEGATIVE = "abs absolute relu relu6"
_POSITIVE = "exp softplus sigmoid hard_sigmoid"
_SAME_TYPE = ("identity", "contiguous", "clone", "detach", "stop_gradient", "copy")
_MOVE_ZERO = "log log2 log10 log_sigmoid logsigmoid cos cosh"


def apply_function(name: str, tensor: Tensor, site: Site) -> Tensor:
    """One of the functions above, which is also what an activation's name means."""
    if tensor.mask and name in ("abs", "absolute", "linear", "round"):
        return tensor
    if tensor.mask and name == "log":
        shape = tensor.shape.refilled(lambda fill: Fill(Holds.HUGE, fill.mask, site))
        return derived([tensor], site, shape)
    tensor = as_weights(tensor, site)
    is_positive = name in _POSITIVE.split()
    keeps_zero = not is_positive and name not in _MOVE_ZERO.split()

    def change(fill: Fill) -> Fill | None:
        if fill.holds is Holds.HUGE:
            is_zero = is_positive or name.startswith("relu")
            return fill._replace(holds=Holds.ZERO, site=site) if is_zero else None
        return (
            fill if fill.holds is Holds.LAST or (fill.holds is Holds.ZERO and keeps_zero) else None
        )

    result = derived([tensor], site, tensor.shape.refilled(change))
    if tensor.shape.fill(Holds.HUGE, Holds.ONE) and not result.is_masked:
        result = result.obscured()
    if name == "log" and tensor.zeroed:  # Minus infinity, unless something was added.
        result = result.obscured()
    if name == "exp":
        for mixing in tensor.dependence.mixings:  # Taking the largest off only guards the `exp`.
            mixing.is_made_good |= mixing.way is Way.MAX and tensor.scale.total is not mixing
    kind = result.kind
    if name.startswith("abs") and tensor.kind is Kind.RAW:
        kind = Kind.RAW  # As in `sum(abs(x), -1) != 0`.
    elif is_positive and not result.content.is_cost:
        kind = Kind.SOFT
    is_linear = name in ("abs", "absolute", "nan_to_num", "linear")
    scale = tensor.scale if is_linear else Scale(0 if tensor.scale.power == 0 else None)
    return result._replace(scale=scale).as_kind(
        kind, is_positive or name in _NEVER_NEGATIVE.split()
    )


ACTIVATIONS = frozenset(f"{_KEEP_ZERO} {_NEVER_NEGATIVE} {_POSITIVE} {_MOVE_ZERO}".split())


@operation(" ".join(sorted(ACTIVATIONS)))
def _function(call: Call) -> Value:
    return apply_function(call.name, call.x, call.site)


@operation("square sqrt")
def _power(call: Call) -> Value:
    result = power(call.x, 2 if call.name == "square" else 0.5, call.site)
    is_raw = call.x.kind is Kind.RAW and not call.x.mask and call.name == "square"
    return result.as_kind(Kind.RAW, True) if is_raw and not call.x.is_sequence else result


@operation("reciprocal")
def _reciprocal(call: Call) -> Value:
    return divide(Tensor(SCALAR), call.x, call.site)


@operation("rsqrt")
@operation("bias_add", "x, bias")
@operation("mod logical_or bitwise_or", "x, y")
def _any_number(call: Call) -> Value:
    return unclear(list(tensors_in(call.all)), call.site)


@operation("cast astype to type", "x, dtype")
@operation(
    "float double half bfloat16 bool int long type_as to_float float32 float64 int32 int64 "
    "identity contiguous clone detach cpu cuda stop_gradient item copy tolist numpy "
    "convert_to_numpy"
)
def _convert(call: Call) -> Value:
    value, x = call.arguments.value("x"), call.x
    if literal(value) in ("inf", "-inf", "nan"):
        return Constant(float(str(literal(value))))
    if not isinstance(value, Tensor):
        return value if isinstance(value, Constant | Items) else opaque([value])
    wanted = call.arguments.value("dtype")
    is_bool = "bool" in (
        call.name,
        wanted.last if isinstance(wanted, External) else literal(wanted),
    )
    if is_bool and not x.mask and x.kind is Kind.RAW and x.inputs and not x.is_masked:
        # As in `cast(sum(one_hot, -1), bool)`. An input that is only cast may be a mask already.
        return masks.new_mask(call.site, x.shape, x)[0] if x.dependence.mixings else x
    if call.name.endswith("numpy"):
        return x._replace(content=x.content._replace(library="array"))
    # With nothing to convert, the same tensor comes back with its mask.
    attached = None if isinstance(x.attached, Carried) else x.attached
    if call.name in _SAME_TYPE:
        return x._replace(attached=attached)
    spelt = str(wanted.last if isinstance(wanted, External) else literal(wanted)) + call.name
    is_float = (
        "float32" in spelt
        or call.name == "float"
        or (isinstance(wanted, Tensor) and "dtype" in call.arguments.given)
    )
    shape = x.shape.refilled(lambda fill: fill._replace(is_product=False))
    return x._replace(
        attached=attached, shape=shape, content=x.content._replace(dtype="float" * is_float)
    )


@operation("convert_to_tensor as_tensor constant tensor asarray array from_numpy Variable")
def _array(call: Call) -> Value:
    value = call.all[0] if call.all else Constant(0)
    if not isinstance(value, Items):
        return _convert(call._replace(arguments=call.arguments._replace(given={"x": value})))
    parts = list(tensors_in([value]))
    if any(part.paddings for part in parts):  # Rows that were padded one at a time.
        row = as_tensor(join_all(value.values))
        return row._replace(shape=Shape().as_sequence())
    if parts or value.is_open or not value.values:
        return opaque([value]).as_kind(
            Kind.RAW if all(p.kind is Kind.RAW for p in parts) else Kind.COMPUTED
        )
    return masks.written_out(value, call.site) or new_input(Input("array"))


@operation("zeros zeros_like ones ones_like new_zeros new_ones")
def _filled(call: Call) -> Value:
    return Constant(int("ones" in call.name))


@operation("full full_like", "x, fill_value")
@operation("fill", "x, value", tensorflow="dims, value")
def _full(call: Call) -> Value:
    value = call.arguments.given.get("fill_value") or call.arguments.value("value")
    is_kept = number(value) is not None or as_tensor(value).kind is Kind.SIZE
    return value if is_kept else opaque([value])


@operation("epsilon", "")
def _epsilon(call: Call) -> Value:
    return Constant(1e-7)


@operation("range arange", "")
def _range(call: Call) -> Value:
    return Tensor(Shape((STEPS,)), Content(Kind.RANGE), attached=UNMASKED)


def one_hot(labels: Tensor, site: Site) -> Tensor:
    shape = labels.shape.keeping()
    result = derived([labels], site, shape.with_axes((*shape.axes, FEATURES), 1))
    result = result.as_kind(Kind.ONE_HOT, True)
    return result.obscured() if labels.shape.fill(Holds.HUGE) else result


@operation("one_hot to_categorical")
def _one_hot(call: Call) -> Value:
    result = one_hot(as_tensor(call.all[0] if call.all else None), call.site)
    is_last = "axis" not in call.arguments.given or call.arguments.literal("axis") == -1
    return result if is_last else result._replace(shape=Shape())


@operation("eye", "")
def _identity(call: Call) -> Value:
    return Tensor(content=Content(Kind.IDENTITY), attached=UNMASKED)


@operation("uniform rand randn normal random_uniform random_normal bernoulli binomial", "")
def _not_padding(call: Call) -> Value:
    return Tensor(content=Content(Kind.SOFT), attached=UNMASKED)


@operation("tril triu band_part")
@operation("tri", "")
def _causal(call: Call) -> Value:
    result = derived(
        list(tensors_in(call.all)), call.site, Shape((MANY, UNKNOWN_AXIS, UNKNOWN_AXIS))
    )
    return result.as_kind(Kind.SOFT, True).obscured()


@operation("shape int_shape get_shape", "x")
def _shape(call: Call) -> Value:
    return shape_of(call.x)


def shape_of(tensor: Tensor) -> Tensor:
    dependence = Tensor().dependence._replace(inputs=tensor.inputs)
    return Tensor(tensor.shape.keeping(), Content(Kind.SHAPE), dependence, Scale(None))


def size_of(shape: Tensor, axis: object) -> Tensor:
    """One entry of a shape. It keeps the axis that it measures, so that a reshape can place it."""
    known = (
        shape.shape if shape.shape.gap is None or shape.shape.steps else shape.shape.as_sequence()
    )
    place = known.place(axis) if isinstance(axis, int) else None
    if place is None:
        return Tensor(SCALAR, Content(Kind.SIZE), shape.dependence, Scale(None))
    role = known.axes[place].role
    power = 1 if role is STEPS.role else None if role in (MANY.role, UNKNOWN_AXIS.role) else 0
    if place == 1 and known.steps is None and role is UNKNOWN_AXIS.role:
        power = 1
    return Tensor(Shape((), None), Content(Kind.SIZE), shape.dependence, Scale(power))


@operation(
    "size numel nelement", "x", torch="x, axis=None", numpy="x, axis=None", jax="x, axis=None"
)
def _size(call: Call) -> Value:
    axis = call.arguments.literal("axis") if "axis" in call.arguments.given else None
    if axis is not None:
        return size_of(shape_of(call.x), axis)
    return shape_of(call.x) if call.name == "size" and not call.library else elements_of(call.x)


def elements_of(tensor: Tensor) -> Tensor:
    has_steps = tensor.shape.steps is not None or tensor.shape.gap is not None
    is_plain = has_steps or tensor.content.is_cost
    is_selected = tensor.dependence.is_obscured and not tensor.shape.fill(Holds.ZERO, Holds.MARK)
    power = None if is_selected else 1 if is_plain else 0
    return size_of(shape_of(tensor), UNCLEAR)._replace(scale=Scale(power))


@operation("len")
def _len(call: Call) -> Value:
    value = call.arguments.value("x")
    if isinstance(value, Items) and not value.is_open and value.values:
        is_of_tensors = all(as_tensor(item).inputs for item in value.values)
        return Count(len(value.values)) if is_of_tensors else Tensor(SCALAR, Content(Kind.SIZE))
    return size_of(shape_of(call.x), 0)


@operation("ndim dim rank")
def _rank(call: Call) -> Value:
    return Tensor(SCALAR, Content(Kind.SIZE))
