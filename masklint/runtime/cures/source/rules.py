"""The edits that are worth trying on one expression."""

import ast
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from masklint.runtime.cures.source.facts import Sequence
from masklint.runtime.cures.source.masks import Mask, Study

Text = Callable[[ast.AST], str]  # An expression's source, with the edits inside it made.

_FILLED_WITH = {
    "sum": 0, "cumsum": 0, "mean": 0, "var": 0, "variance": 0, "std": 0, "norm": 0,
    "max": -1, "amax": -1, "logsumexp": -1, "softmax": -1, "log_softmax": -1, "argmax": -1,
    "min": 1, "amin": 1, "argmin": 1,
}  # fmt: skip
_STEEP_AT_ZERO = ("sqrt", "rsqrt", "log", "norm", "power", "pow")
_OPPOSITES = {ast.Gt: "<", ast.Lt: ">", ast.Eq: "!=", ast.NotEq: "=="}


def called(node: ast.AST) -> str:
    callee = node.func if isinstance(node, ast.Call) else None
    return str(getattr(callee, "attr", getattr(callee, "id", ""))).removeprefix("reduce_")


def _enclosed(study: Study, node: ast.AST, code: str) -> str:
    binds_tighter = (ast.BinOp, ast.UnaryOp, ast.Subscript, ast.Attribute)
    parent = study.parents[node]
    is_term = isinstance(parent, ast.BinOp) and isinstance(parent.op, (ast.Add, ast.Sub))
    return f"({code})" if isinstance(parent, binds_tighter) and not is_term else code


class Reduction(NamedTuple):
    """A call that takes in all steps, such as `ops.mean(x, axis=1)` or `x.mean(1)`."""

    name: str
    operand: ast.expr
    rest: list[ast.expr | ast.keyword]
    axes: list[int]


def _reduction(study: Study, node: ast.Call) -> Reduction | None:
    name, owner = called(node), getattr(node.func, "value", None)
    arguments = [owner, *node.args] if owner and study.steps(owner) else node.args
    if name not in _FILLED_WITH or not arguments or not study.steps(arguments[0]):
        return None
    named = (k.value for k in node.keywords if k.arg in ("axis", "dim"))
    given = next(named, arguments[1] if arguments[1:] else None)
    try:
        axis = ast.literal_eval(given) if given else -1 if "softmax" in name else None
    except ValueError:
        axis = study.thing(given) if given else None
    rank = len(study.facts[arguments[0]].shape)
    axes = list(range(rank)) if axis is None else [int(a) % rank for a in np.ravel(axis)]
    return Reduction(name, arguments[0], [*arguments[1:], *node.keywords], axes)


def _is_zeroed(study: Study, node: ast.expr) -> bool:
    """Whether it is a mask, is multiplied by one, or has zeros selected into it."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return _is_zeroed(study, node.left) or _is_zeroed(study, node.right)
    if isinstance(node, ast.Call) and called(node) == "where" and len(node.args) == 3:
        return study.is_mask(node.args[0]) and study.function.source(node.args[2]) in ("0", "0.0")
    return study.is_mask(node)


def masked(study: Study, node: ast.expr, mask: Mask, text: Text) -> str | None:
    """The expression with this mask applied, if it takes in that mask's steps."""
    if isinstance(node, ast.Subscript):
        return _last_step(study, node, mask, text)
    if isinstance(node, ast.Call) and (reduction := _reduction(study, node)):
        return _masked_reduction(study, node, reduction, mask, text)
    if isinstance(node, ast.Call) and (handed := _handed(study, node, mask, text)):
        return handed
    return _count(study, node, mask) or _harmless_operand(study, node, mask, text)


def _masked_reduction(
    study: Study, node: ast.Call, reduction: Reduction, mask: Mask, text: Text
) -> str | None:
    name, operand, rest, axes = reduction
    ops, fact = study.ops, study.facts[operand]
    steps = {axis: sequence for axis, sequence in fact.steps.items() if axis in axes}
    real = mask.fitted(ops, len(fact.shape), steps) if steps and not fact.is_mask else None
    is_zeroed = not _FILLED_WITH[name] and _is_zeroed(study, operand)
    if real is None or (is_zeroed and "sum" in name):
        return None
    x, large = text(operand), "1e4" if fact.padded.dtype == "float16" else "1e9"
    zero = "0.0" if "float" in fact.padded.dtype else "0"
    fill = (zero, large, f"-{large}")[_FILLED_WITH[name]]
    filled = x if is_zeroed else ops("where", real, x, fill)
    options = [text(argument) for argument in rest]
    is_method = operand not in node.args
    spelt = text(node.func).removeprefix(f"{x}.") if is_method else text(node.func)

    def reduce(kind: str, value: str, *others: str) -> str:
        if is_method or not spelt.count("."):
            return ops(
                f"reduce_{kind}" if ops.is_tensorflow and kind == "mean" else kind, value, *others
            )
        return f"{spelt.removesuffix(name)}{kind}({', '.join([value, *others])})"

    if name not in ("mean", "var", "variance", "std"):
        return reduce(name, filled, *options)
    dtype = f"{x}.dtype" if isinstance(operand, ast.Name) else f'"{fact.padded.dtype}"'
    is_ready = real == ops("cast", mask.code, '"bool"') and fact.padded.dtype == "float32"
    weights = mask.code if is_ready else ops("cast", real, dtype)
    # The mask is broadcast over features, so a mean over those too needs a mean of the mask.
    has_features = any(a and a not in steps and fact.shape[a] > 1 for a in axes)
    kind = "mean" if has_features else "sum"

    def mean(values: str, *others: str) -> str:
        return f"{reduce(kind, values, *others)} / {reduce(kind, weights, *others)}"

    if name == "mean":
        return _enclosed(study, node, mean(filled, *options))
    centre = mean(filled, f"axis={axes[0] if len(axes) == 1 else axes}", "keepdims=True")
    variance = mean(ops("where", real, ops("square", f"{x} - {centre}"), zero), *options)
    return ops("sqrt", variance) if name == "std" else _enclosed(study, node, variance)


def _last_step(study: Study, node: ast.Subscript, mask: Mask, text: Text) -> str | None:
    index = study.function.source(node).removeprefix(study.function.source(node.value))
    steps, ops = study.steps(node.value), study.ops
    if index.replace(" ", "") not in ("[:,-1]", "[:,-1,:]") or 1 not in steps:
        return None
    if (real := mask.fitted(ops, 2, {1: steps[1]})) is None:
        return None
    last = ops("argmax", ops("cumsum", ops("cast", real, '"int32"'), "axis=1"), "axis=1")
    if ops.is_tensorflow:
        return ops("gather", text(node.value), last, "batch_dims=1")
    index = f"[:{', None' * (len(study.facts[node.value].shape) - 1)}]"
    return ops("take_along_axis", text(node.value), last + index, "axis=1") + "[:, 0]"


def _handed(study: Study, node: ast.Call, mask: Mask, text: Text) -> str | None:
    """A call of an inner layer that takes a mask, with that mask."""
    layer = study.thing(node.func)
    if not study.case.framework.is_a(layer, "Layer"):
        return None
    parameters = inspect.signature(layer.call).parameters
    given = [*node.args, *(k.value for k in node.keywords if k.arg in ("query", "value"))]
    name, rank = ("attention_mask", 3) if "attention_mask" in parameters else ("mask", 2)
    sequence = study.steps(given[:2][-1] if rank == 3 else given[0]).get(1) if given else None
    if name not in parameters or sequence is None:
        return None
    has_one = any(keyword.arg == name for keyword in node.keywords)
    if rank == 2 and not has_one and study.facts[given[0]].padded.has_mask and not node.keywords:
        return None
    if (real := mask.fitted(study.ops, rank, {rank - 1: sequence})) is None:
        return None
    kept = [*node.args, *(keyword for keyword in node.keywords if keyword.arg != name)]
    return f"{text(node.func)}({', '.join([*map(text, kept), f'{name}={real}'])})"


def _count(study: Study, node: ast.expr, mask: Mask) -> str | None:
    """The number of real steps, for a divisor that is the padded length."""
    parent, fact = study.parents[node], study.facts.get(node)
    if not (isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Div)) or not fact:
        return None
    if node is not parent.right or fact.shape or not fact.short or parent.left not in study.facts:
        return None
    sizes = tuple(v.thing if v.array is None else v.array.item() for v in (fact.padded, fact.short))
    ops, total = study.ops, study.facts[parent.left]
    if sizes != mask.steps.get(1) or not (real := mask.fitted(ops, 2, mask.steps)):
        return None
    keepdims = ["keepdims=True"] * (len(total.shape) > 1)
    return ops("sum", ops("cast", real, f'"{total.padded.dtype}"'), "axis=1", *keepdims)


def _harmless_operand(study: Study, node: ast.expr, mask: Mask, text: Text) -> str | None:
    """NaN in a gradient comes from the operands of arithmetic, even if its result is masked."""
    parent, fact = study.parents[node], study.facts.get(node)
    if study.case.symptom.size != np.inf or not fact or fact.padded.array is None:
        return None
    is_divisor = (
        isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Div) and node is parent.right
    )
    is_steep = is_divisor or (called(parent) in _STEEP_AT_ZERO and node in parent.args[:1])  # type: ignore[attr-defined]
    is_tested = called(parent).replace("_", "") in (
        "isnan",
        "isfinite",
        "isinf",
        "shape",
        "zeroslike",
    )
    is_used = isinstance(parent, (ast.BinOp, ast.Call)) and not is_tested
    is_nan = isinstance(node, ast.Name) and is_used and not np.isfinite(fact.padded.array).all()
    if not is_nan and not (is_steep and not fact.padded.array.all()):
        return None
    real = mask.fitted(study.ops, len(fact.shape), fact.steps) if fact.steps else None
    return real and study.ops(
        "where", real, study.function.source(node), "1.0" if is_steep else "0.0"
    )


def slips(study: Study, node: ast.expr) -> Iterator[str]:
    """What the author may have meant to write here."""
    fault, ops, source = study.case.blame.fault, study.ops, study.function.source
    parent = study.parents[node]
    if isinstance(node, ast.Constant) and isinstance(node.value, (int, float)):
        if fault == "overflows" and abs(node.value) > float(np.finfo("float16").max):
            yield "1e4"
    elif fault.startswith("raises"):
        if (
            isinstance(parent, (ast.If, ast.IfExp))
            and node is parent.test
            and "mask" in source(node)
        ):
            yield from [f"{node.id} is not None"] if isinstance(node, ast.Name) else ()
        elif isinstance(node, ast.Attribute) and study.thing(node.value) is np:
            is_reduction = ops.is_tensorflow and node.attr in ("mean", "max", "min", "all", "prod")
            yield ops(f"reduce_{node.attr}" if is_reduction else node.attr).removesuffix("()")
    elif fault == "empty row":
        if (
            isinstance(parent, ast.BinOp)
            and isinstance(parent.op, ast.Div)
            and node is parent.right
        ):
            yield ops("maximum", source(node), "1.0")
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in _OPPOSITES and study.steps(node):
        yield f"{source(node.left)} {_OPPOSITES[type(node.ops[0])]} {source(node.comparators[0])}"
    elif isinstance(node, ast.Subscript) and study.is_mask(node) and study.is_mask(node.value):
        yield from _other_axes(study, node)
    elif isinstance(node, ast.Name) and study.is_mask(node) and isinstance(parent, ast.BinOp):
        is_inverted = isinstance(parent.op, ast.Sub) and node is parent.right
        yield from () if is_inverted else [f"(1 - {node.id})"]
    elif isinstance(node, ast.Call) and study.case.framework.keras:
        kind, loss = study.thing(node.func), study.case.framework.keras.losses.Loss
        if isinstance(kind, type) and issubclass(kind, loss):
            kept = [*node.args, *(k for k in node.keywords if k.arg != "reduction")]
            arguments = [*map(source, kept), 'reduction="none"']
            yield f"{source(node.func)}({', '.join(arguments)})"


def _other_axes(study: Study, node: ast.Subscript) -> Iterator[str]:
    """A mask that was broadcast along the wrong axis, or is that of the other sequence."""
    rank = len(study.facts[node].shape)
    for mask in [m for m in study.masks_at(node) if m.code.isidentifier() and not m.is_new]:
        steps: Mapping[int, Sequence] = mask.steps
        for size in (rank, rank + 1) if len(mask.shape) == 2 and 1 in steps else ():
            for axis in (size - 1, 1) if size > 2 else ():
                index = ", ".join(":" if at in (0, axis) else "None" for at in range(size))
                yield f"{mask.code}[{index}]"
