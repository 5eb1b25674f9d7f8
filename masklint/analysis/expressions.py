"""Evaluates LibCST expressions to facts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from masklint.analysis import arithmetic, calls, masks, shapes
from masklint.analysis.frame import Frame
from masklint.analysis.joins import join, join_all
from masklint.analysis.operations import opaque
from masklint.analysis.sites import Site
from masklint.analysis.values import (
    MAX_ITEMS,
    NONE,
    UNCLEAR,
    UNKNOWN,
    Arguments,
    Builtin,
    Closure,
    Constant,
    Instance,
    Items,
    Tensor,
    Value,
    as_tensor,
    literal,
)

_KEYWORDS = {"None": NONE, "True": Constant(True), "False": Constant(False)}
_OPERATORS = {"Multiply": "*", "Add": "+", "Subtract": "-", "Divide": "/", "Power": "**"}
_OPERATORS |= {"BitAnd": "&", "MatrixMultiply": "@"}
_COMPARISONS = {"Equal": "==", "NotEqual": "!=", "GreaterThan": ">", "LessThan": "<"}
_COMPARISONS |= {"GreaterThanEqual": ">=", "LessThanEqual": "<="}


def evaluate(node: cst.BaseExpression, frame: Frame) -> Value:
    handler = _HANDLERS.get(type(node))
    return handler(node, frame) if handler else UNKNOWN


def operator_of(node: cst.BaseBinaryOp | cst.BaseAugOp) -> str:
    return _OPERATORS.get(type(node).__name__.removesuffix("Assign"), "?")


def truth(node: cst.BaseExpression, frame: Frame) -> bool | None:
    """What a condition comes to, or None. A mask is taken to be there: only then can it matter."""
    if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Not):
        inner = truth(node.expression, frame)
        return None if inner is None else not inner
    if isinstance(node, cst.BooleanOperation):
        decisive = isinstance(node.operator, cst.Or)
        left = truth(node.left, frame)
        right = decisive if left is decisive else truth(node.right, frame)
        return decisive if right is decisive else (None if None in (left, right) else right)
    value = evaluate(node, frame)
    mask = as_tensor(value).mask
    if mask and isinstance(node, cst.Name):
        frame.trace.truth_tests.append((mask, Site(node, frame)))
        return True
    masks.use([value])
    is_flag = isinstance(value, Constant) and (value.value is None or isinstance(value.value, bool))
    return bool(literal(value)) if is_flag else None


def _name(node: cst.Name, frame: Frame) -> Value:
    frame.mask_mentions += "mask" in node.value
    value = _KEYWORDS.get(node.value) or frame.get(node.value)
    if value is None:
        site = Site(node, frame)
        found = frame.flow.lookup(node.value, site)
        return calls.named(UNKNOWN if found is None else found, node.value, site)
    if isinstance(value, Tensor) and value.mask:
        value.mask.origin.is_unread = False
    elif isinstance(value, Tensor) and value.zeroed:
        value.zeroed.mask.origin.is_product_unread = False
    return value


def _attribute(node: cst.Attribute, frame: Frame) -> Value:
    frame.mask_mentions += "mask" in node.attr.value
    return calls.attribute(evaluate(node.value, frame), node.attr.value, Site(node, frame))


def _call(node: cst.Call, frame: Frame) -> Value:
    site, function = Site(node, frame), node.func
    if isinstance(function, cst.Attribute):
        owner, name = evaluate(function.value, frame), function.attr.value
        result = calls.call_attribute(owner, name, _arguments(node.args, frame), site)
        if name[-1] == "_" != name[0] and isinstance(function.value, cst.Name):
            frame.set(function.value.value, result)  # torch's in-place methods
        return result
    if isinstance(function, cst.Name):
        callee = frame.get(function.value) or frame.flow.lookup(function.value, site)
        if callee is None:
            return calls.call_python(function.value, _arguments(node.args, frame), site)
        return calls.call_named(callee, function.value, _arguments(node.args, frame), site)
    return calls.call(evaluate(function, frame), _arguments(node.args, frame), site)


def _arguments(nodes: Sequence[cst.Arg], frame: Frame) -> Arguments:
    positional, keywords, is_open = [], {}, False
    for node in nodes:
        value = evaluate(node.value, frame)
        if node.keyword:
            keywords[node.keyword.value] = value
        elif not node.star:
            positional.append(value)
        elif isinstance(value, Items) and not value.is_open:
            if value.keys is None:
                positional += value.values
            else:
                keywords |= dict(zip(map(str, value.keys), value.values, strict=True))
        else:
            masks.use([value])
            is_open = True
    return Arguments(positional, keywords, is_open)


def _number(node: cst.Integer | cst.Float, frame: Frame) -> Value:
    return Constant(node.evaluated_value) if len(node.value) < 40 else UNKNOWN


def _string(node: cst.SimpleString, frame: Frame) -> Value:
    return Constant(node.raw_value)


def _sequence(node: cst.Tuple | cst.List, frame: Frame) -> Value:
    items = Items()
    for element in node.elements:
        value = evaluate(element.value, frame)
        if isinstance(element, cst.StarredElement):
            items.values += (
                value.values[:MAX_ITEMS] if isinstance(value, Items) else [opaque([value])]
            )
            items.is_open |= not isinstance(value, Items) or value.is_open
        else:
            items.values.append(value)
    return items


def _dict(node: cst.Dict, frame: Frame) -> Value:
    items = Items(evaluate(element.value, frame) for element in node.elements)
    items.keys = [
        literal(evaluate(element.key, frame)) if isinstance(element, cst.DictElement) else UNCLEAR
        for element in node.elements
    ]
    items.is_open = any(key is UNCLEAR for key in items.keys)
    masks.use([items])
    return items


def _binary(node: cst.BinaryOperation, frame: Frame) -> Value:
    left, right = evaluate(node.left, frame), evaluate(node.right, frame)
    return arithmetic.binary(operator_of(node.operator), left, right, Site(node, frame))


def _unary(node: cst.UnaryOperation, frame: Frame) -> Value:
    if isinstance(node.operator, cst.Not):
        outcome = truth(node, frame)
        return UNKNOWN if outcome is None else Constant(outcome)
    value, site = evaluate(node.expression, frame), Site(node, frame)
    if isinstance(node.operator, cst.BitInvert):
        return arithmetic.logical_not(value, site)
    return arithmetic.negated(value, site) if isinstance(node.operator, cst.Minus) else value


def _boolean(node: cst.BooleanOperation, frame: Frame) -> Value:
    left, right = evaluate(node.left, frame), evaluate(node.right, frame)
    masks.use([left, right])
    if isinstance(left, Constant):
        return left if bool(left.value) == isinstance(node.operator, cst.Or) else right
    return UNKNOWN if isinstance(right, Constant) else join(left, right)


def _comparison(node: cst.Comparison, frame: Frame) -> Value:
    left = evaluate(node.left, frame)
    right, *others = (evaluate(target.comparator, frame) for target in node.comparisons)
    kind = type(node.comparisons[0].operator).__name__
    if literal(right) is None and kind in ("Is", "IsNot", "Equal", "NotEqual"):
        is_known = isinstance(left, Constant | Items | Builtin | Instance) or as_tensor(left).mask
        is_none = literal(left) is None
        return Constant(is_none == (kind in ("Is", "Equal"))) if is_known else UNKNOWN
    if isinstance(literal(right), str) and kind in ("Equal", "NotEqual"):
        is_equal = literal(left) == literal(right)
        return Constant(is_equal == (kind == "Equal")) if isinstance(left, Constant) else UNKNOWN
    if (
        others
        or kind not in _COMPARISONS
        or (isinstance(left, Constant) and isinstance(right, Constant))
    ):
        return opaque([left, right])
    return masks.compare(_COMPARISONS[kind], left, right, Site(node, frame))


def _conditional(node: cst.IfExp, frame: Frame) -> Value:
    outcome = truth(node.test, frame)
    if outcome is not None:
        return evaluate(node.body if outcome else node.orelse, frame)
    with frame.branch():
        return join(evaluate(node.body, frame), evaluate(node.orelse, frame))


def indices(node: cst.Subscript, frame: Frame) -> list[Value | shapes.Slice]:
    parts: list[Value | shapes.Slice] = []
    for element in node.slice:
        part = element.slice
        if isinstance(part, cst.Slice):
            bounds = (part.lower, part.upper, part.step)
            parts.append(shapes.Slice(*(evaluate(b, frame) if b else NONE for b in bounds)))
        elif isinstance(part, cst.Index):
            parts.append(evaluate(part.value, frame))
    return parts


def _subscript(node: cst.Subscript, frame: Frame) -> Value:
    owner, parts, site = evaluate(node.value, frame), indices(node, frame), Site(node, frame)
    key = UNCLEAR if isinstance(parts[0], shapes.Slice) else literal(parts[0])
    if isinstance(owner, Items):
        is_part = isinstance(parts[0], shapes.Slice)
        return Items(owner.values, is_open=True) if is_part else calls.item(owner, key)
    if isinstance(owner, Constant) and isinstance(owner.value, int | float):
        return owner
    result = shapes.index(as_tensor(owner), parts, site)
    return calls.named(result, key, site) if isinstance(key, str) else result


def _comprehension(node: cst.BaseSimpleComp | cst.DictComp, frame: Frame) -> Value:
    loop: cst.CompFor | None = node.for_in
    with frame.branch():  # Its variables end with it.
        while loop:
            bind(loop.target, any_item(evaluate(loop.iter, frame)), frame)
            for condition in loop.ifs:
                truth(condition.test, frame)
            loop = loop.inner_for_in
        value = evaluate(node.value if isinstance(node, cst.DictComp) else node.elt, frame)
    return Items([value], is_open=True)


def any_item(iterable: Value) -> Value:
    if isinstance(iterable, Items):
        return join_all(iterable.values) if iterable.keys is None else UNKNOWN
    return opaque([iterable])._replace(is_raw=True)


def _lambda(node: cst.Lambda, frame: Frame) -> Value:
    frame.closures.append(Closure(Site(node, frame), "lambda"))
    return frame.closures[-1]


def _walrus(node: cst.NamedExpr, frame: Frame) -> Value:
    value = evaluate(node.value, frame)
    bind(node.target, value, frame)
    return value


def _passed_out(node: cst.Yield | cst.Await, frame: Frame) -> Value:
    inner = node.value if isinstance(node, cst.Yield) else node.expression
    return opaque([evaluate(inner, frame)] if isinstance(inner, cst.BaseExpression) else [])


def bind(target: cst.BaseExpression, value: Value, frame: Frame) -> None:
    site = Site(target, frame)
    if isinstance(target, cst.Name):
        value = masks.by_name(value, target.value, site)
        if isinstance(value, Tensor) and value.mask:
            value.mask.origin.is_unread = True
        elif isinstance(value, Tensor) and value.zeroed:
            value.zeroed.mask.origin.is_product_unread = True
        frame.set(target.value, value)
    elif isinstance(target, cst.Tuple | cst.List):
        for place, element in enumerate(target.elements):
            if any(isinstance(one, cst.StarredElement) for one in target.elements[: place + 1]):
                bind(element.value, opaque([value]), frame)
            elif isinstance(value, Items):
                bind(element.value, calls.item(value, place), frame)
            else:
                whole = as_tensor(value)
                is_batch = not (whole.is_touched or whole.upstream or whole.steps)
                whole = whole._replace(is_raw=True) if is_batch else whole
                bind(element.value, shapes.element(whole, place, site), frame)
    else:
        masks.use([value])
        _store(target, value, frame)


def _store(target: cst.BaseExpression, value: Value, frame: Frame) -> None:
    if isinstance(target, cst.Attribute):
        owner, name = evaluate(target.value, frame), target.attr.value
        if isinstance(owner, Instance):
            before = owner.attributes.get(name) if frame.conditions else None
            owner.attributes[name] = value if before is None else join(before, value)
        if "mask" in name and isinstance(owner, Builtin | Instance) and owner is not frame.instance:
            owner.is_altered = True
        elif name == "_keras_mask" and isinstance(target.value, cst.Name):
            frame.set(target.value.value, opaque([owner]))
    elif isinstance(target, cst.Subscript):
        owner = evaluate(target.value, frame)
        keys = [part for part in indices(target, frame) if not isinstance(part, shapes.Slice)]
        if isinstance(owner, Items):
            calls.store_item(owner, literal(keys[0]) if keys else UNCLEAR, value)
        elif isinstance(target.value, cst.Name):
            frame.set(target.value.value, opaque([owner, value, *keys]))


_HANDLERS: dict[type, Callable[[Any, Frame], Value]] = {
    cst.Name: _name,
    cst.Attribute: _attribute,
    cst.Call: _call,
    cst.Integer: _number,
    cst.Float: _number,
    cst.SimpleString: _string,
    cst.Ellipsis: lambda node, frame: Constant(...),
    cst.Tuple: _sequence,
    cst.List: _sequence,
    cst.Dict: _dict,
    cst.BinaryOperation: _binary,
    cst.UnaryOperation: _unary,
    cst.BooleanOperation: _boolean,
    cst.Comparison: _comparison,
    cst.IfExp: _conditional,
    cst.Subscript: _subscript,
    cst.ListComp: _comprehension,
    cst.GeneratorExp: _comprehension,
    cst.DictComp: _comprehension,
    cst.Lambda: _lambda,
    cst.NamedExpr: _walrus,
    cst.Yield: _passed_out,
    cst.Await: _passed_out,
}
