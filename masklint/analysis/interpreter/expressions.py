"""Evaluates expressions to facts."""

import ast
from collections.abc import Callable
from typing import Any, ClassVar

from masklint.analysis import heuristics
from masklint.analysis.facts.events import Combination, TruthTest
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import UNKNOWN, Carried, Kind, Tensor, escape
from masklint.analysis.facts.values import (
    MAX_ITEMS,
    NONE,
    UNCLEAR,
    Arguments,
    Builtin,
    Closure,
    Constant,
    Count,
    Instance,
    Items,
    OneWide,
    Slice,
    Value,
    as_tensor,
    join,
    literal,
    number,
    tensors_in,
)
from masklint.analysis.index.outline import Class
from masklint.analysis.index.project import Package
from masklint.analysis.interpreter import containers
from masklint.analysis.interpreter.frame import Frame
from masklint.analysis.interpreter.offsets import Offsets
from masklint.analysis.operations import arithmetic, indexing, masks
from masklint.analysis.operations.data import element_of
from masklint.analysis.operations.products import matmul
from masklint.analysis.operations.registry import opaque

_OPERATORS: dict[type, str] = {ast.Mult: "*", ast.Add: "+", ast.Sub: "-", ast.Div: "/"}
_OPERATORS |= {ast.Pow: "**", ast.BitAnd: "&", ast.MatMult: "@"}
_COMPARISONS: dict[type, str] = {ast.Eq: "==", ast.NotEq: "!=", ast.Gt: ">", ast.Lt: "<"}
_COMPARISONS |= {ast.GtE: ">=", ast.LtE: "<="}


def named(value: Value, name: str, site: Site, is_parameter: bool = False) -> Value:
    """What a name tells of a value that nothing else is known about."""
    if not heuristics.is_telling(name):
        return value
    if heuristics.is_pad_value(name):
        if number(value) is not None:
            return Constant(number(value), is_pad_value=True)
        tensor = as_tensor(value)
        if isinstance(value, Tensor | Package) and not (tensor.dependence.masks or tensor.paddings):
            return tensor.as_kind(Kind.PAD_VALUE)
    return masks.by_name(value, name, site, is_parameter)


class Expressions:
    """The part of the interpreter that needs no statements. The rest fills in the first four."""

    def __init__(self) -> None:
        self._offsets = Offsets()

    def lookup(self, name: str, site: Site) -> Value | None:
        raise NotImplementedError

    def attribute(self, owner: Value, name: str, site: Site) -> Value:
        raise NotImplementedError

    def call_expression(self, node: ast.Call, frame: Frame) -> Value:
        raise NotImplementedError

    def bind(self, target: ast.expr, value: Value, frame: Frame) -> None:
        raise NotImplementedError

    def evaluate(self, node: ast.expr, frame: Frame) -> Value:
        handler = self._HANDLERS.get(type(node))
        value = handler(self, node, frame) if handler else UNKNOWN
        if type(value) is Tensor and value.mask:
            frame.latest_masks.appendleft((value, node))
        return value

    def truth(self, node: ast.expr, frame: Frame) -> bool | None:
        """What a condition comes to, or None. A mask is taken to be there, or it cannot matter."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            inner = self.truth(node.operand, frame)
            return None if inner is None else not inner
        if isinstance(node, ast.BoolOp):
            decisive, is_known = isinstance(node.op, ast.Or), True
            for part in node.values:
                outcome = self.truth(part, frame)
                if outcome is decisive:
                    return decisive
                is_known &= outcome is not None
            return not decisive if is_known else None
        value = self.evaluate(node, frame)
        mask = as_tensor(value).mask
        if mask and isinstance(node, ast.Name):
            mask.origin.is_optional = True
            frame.events.append(TruthTest(mask, Site(node, frame)))
            return True
        escape(tensors_in([value]))
        is_flag = isinstance(value, Constant) and (
            value.value is None or isinstance(value.value, bool)
        )
        return bool(literal(value)) if is_flag else None

    def arguments(self, node: ast.Call, frame: Frame) -> Arguments:
        positional, keywords, is_open = [], {}, False
        for argument in node.args:
            if not isinstance(argument, ast.Starred):
                positional.append(self.evaluate(argument, frame))
            elif (
                isinstance(value := self.evaluate(argument.value, frame), Items)
                and not value.is_open
            ):
                positional += value.values
            else:
                escape(tensors_in([value]))
                is_open = True
        for keyword in node.keywords:
            value = self.evaluate(keyword.value, frame)
            if keyword.arg:
                keywords[keyword.arg] = value
            elif isinstance(value, Items) and not value.is_open:
                keywords |= dict(zip(map(str, value.keys or ()), value.values, strict=False))
            else:
                escape(tensors_in([value]))
                is_open = True
        return Arguments(positional, keywords, is_open)

    def binary(self, operator: ast.operator, left: Value, right: Value, site: Site) -> Value:
        symbol = _OPERATORS.get(type(operator), "?")
        if isinstance(left, Items) or isinstance(right, Items):
            return containers.joined_lists(symbol, left, right)
        if left is UNKNOWN and (right is UNKNOWN or isinstance(right, Constant)):
            return UNKNOWN.as_kind(Kind.COMPUTED)
        state = as_tensor(left).attached
        if isinstance(state, Carried) and state == as_tensor(right).attached:
            site.record(Combination(site))
        if symbol == "@":
            return matmul(as_tensor(left), as_tensor(right), site)
        return arithmetic.binary(symbol, left, right, site)

    def indices(self, node: ast.Subscript, frame: Frame) -> list[Value]:
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        return [self.evaluate(part, frame) for part in parts] or [UNKNOWN]

    def _name(self, node: ast.Name, frame: Frame) -> Value:
        frame.mask_mentions += "mask" in node.id
        value = frame.get(node.id)
        if value is None:
            site = Site(node, frame)
            return named(self.lookup(node.id, site) or UNKNOWN, node.id, site)
        return value

    def _attribute(self, node: ast.Attribute, frame: Frame) -> Value:
        frame.mask_mentions += "mask" in node.attr
        return self.attribute(self.evaluate(node.value, frame), node.attr, Site(node, frame))

    def _call(self, node: ast.Call, frame: Frame) -> Value:
        return self.call_expression(node, frame)

    def _constant(self, node: ast.Constant, frame: Frame) -> Value:
        if isinstance(node.value, int) and abs(node.value) > 1e40:
            return UNKNOWN
        return NONE if node.value is None else Constant(node.value)

    def _sequence(self, node: ast.Tuple | ast.List, frame: Frame) -> Value:
        items = Items()
        for element in node.elts:
            if isinstance(element, ast.Starred):
                value = self.evaluate(element.value, frame)
                items.values += (
                    value.values[:MAX_ITEMS] if isinstance(value, Items) else [opaque([value])]
                )
                items.is_open |= not isinstance(value, Items) or value.is_open
            else:
                items.values.append(self.evaluate(element, frame))
        return items

    def _dict(self, node: ast.Dict, frame: Frame) -> Value:
        keys = [literal(self.evaluate(key, frame)) if key else UNCLEAR for key in node.keys]
        values = (self.evaluate(value, frame) for value in node.values)
        return Items(values, any(key is UNCLEAR for key in keys), keys)

    def _slice(self, node: ast.Slice, frame: Frame) -> Value:
        bounds = (node.lower, node.upper, node.step)
        lower, upper, step = (self.evaluate(bound, frame) if bound else NONE for bound in bounds)
        kind = OneWide if self._offsets.width(node, lower, upper) == 1 else Slice
        return kind(lower, upper, step)

    def _binary(self, node: ast.BinOp, frame: Frame) -> Value:
        left, right = self.evaluate(node.left, frame), self.evaluate(node.right, frame)
        result = self.binary(node.op, left, right, Site(node, frame))
        return self._offsets.noted(node, left, right, result)

    def _unary(self, node: ast.UnaryOp, frame: Frame) -> Value:
        if isinstance(node.op, ast.Not):
            outcome = self.truth(node, frame)
            return UNKNOWN if outcome is None else Constant(outcome)
        value, site = self.evaluate(node.operand, frame), Site(node, frame)
        if isinstance(node.op, ast.Invert):
            return masks.logical_not(as_tensor(value), site)
        return arithmetic.negated(value, site) if isinstance(node.op, ast.USub) else value

    def _boolean(self, node: ast.BoolOp, frame: Frame) -> Value:
        left, *others = (self.evaluate(value, frame) for value in node.values)
        escape(tensors_in([left, *others]))
        for right in others:
            if isinstance(left, Constant):
                left = left if bool(left.value) == isinstance(node.op, ast.Or) else right
            else:
                left = UNKNOWN if isinstance(right, Constant) else join(left, right)
        return left

    def _comparison(self, node: ast.Compare, frame: Frame) -> Value:
        left = self.evaluate(node.left, frame)
        right, *others = (self.evaluate(one, frame) for one in node.comparators)
        kind = type(node.ops[0])
        if literal(right) is None and kind in (ast.Is, ast.IsNot, ast.Eq, ast.NotEq):
            mask = as_tensor(left).mask
            if mask:
                mask.origin.is_optional = True
            is_made = as_tensor(left).timeline != UNKNOWN.timeline and as_tensor(left).attached
            is_known = mask or is_made or isinstance(left, Constant | Items | Builtin | Instance)
            is_none = literal(left) is None
            return Constant(is_none == (kind in (ast.Is, ast.Eq))) if is_known else UNKNOWN
        if isinstance(literal(right), str) and kind in (ast.Eq, ast.NotEq):
            is_equal = literal(left) == literal(right)
            return Constant(is_equal == (kind is ast.Eq)) if isinstance(left, Constant) else UNKNOWN
        if isinstance(left, Count) and number(right) is not None and kind in (ast.Eq, ast.NotEq):
            return Constant((left.value == number(right)) == (kind is ast.Eq))
        is_plain = isinstance(left, Constant) and isinstance(right, Constant)
        if others or kind not in _COMPARISONS or is_plain:
            return opaque([left, right])
        return masks.compare(_COMPARISONS[kind], left, right, Site(node, frame))

    def _conditional(self, node: ast.IfExp, frame: Frame) -> Value:
        outcome = self.truth(node.test, frame)
        if outcome is not None:
            return self.evaluate(node.body if outcome else node.orelse, frame)
        with frame.branch():
            return join(self.evaluate(node.body, frame), self.evaluate(node.orelse, frame))

    def _subscript(self, node: ast.Subscript, frame: Frame) -> Value:
        owner, parts, site = (
            self.evaluate(node.value, frame),
            self.indices(node, frame),
            Site(node, frame),
        )
        key = literal(parts[0])
        if isinstance(owner, Items):
            if not isinstance(parts[0], Slice):
                found = owner.get(key)
                return (
                    named(found, key, site) if found is UNKNOWN and isinstance(key, str) else found
                )
            lower, upper, step = map(literal, parts[0])
            if (
                owner.is_open
                or step is not None
                or not isinstance(lower, int | None)
                or not isinstance(upper, int | None)
            ):
                return Items(owner.values, is_open=True)
            return Items(owner.values[lower:upper])
        if number(owner) is not None or (isinstance(owner, Class) and owner.node.type_params):
            return owner
        result = indexing.index(as_tensor(owner), parts, site)
        return named(result, key, site) if isinstance(key, str) else result

    def _comprehension(
        self, node: ast.ListComp | ast.GeneratorExp | ast.DictComp, frame: Frame
    ) -> Value:
        with frame.branch():  # Its variables end with it.
            for loop in node.generators:
                self.bind(loop.target, element_of(self.evaluate(loop.iter, frame)), frame)
                for condition in loop.ifs:
                    self.truth(condition, frame)
            value = self.evaluate(node.value if isinstance(node, ast.DictComp) else node.elt, frame)
        return Items([value], is_open=True)

    def _lambda(self, node: ast.Lambda, frame: Frame) -> Value:
        frame.closures.append(Closure(node, Site(node, frame)))
        return frame.closures[-1]

    def _walrus(self, node: ast.NamedExpr, frame: Frame) -> Value:
        value = self.evaluate(node.value, frame)
        self.bind(node.target, value, frame)
        return value

    def _yield(self, node: ast.Yield | ast.YieldFrom, frame: Frame) -> Value:
        value = self.evaluate(node.value, frame) if node.value else NONE
        escape(tensors_in([value]))
        frame.yields.append(element_of(value) if isinstance(node, ast.YieldFrom) else value)
        return UNKNOWN

    def _await(self, node: ast.Await, frame: Frame) -> Value:
        return opaque([self.evaluate(node.value, frame)])

    _HANDLERS: ClassVar[dict[type, Callable[[Any, Any, Frame], Value]]] = {
        ast.Name: _name,
        ast.Attribute: _attribute,
        ast.Call: _call,
        ast.Constant: _constant,
        ast.Tuple: _sequence,
        ast.List: _sequence,
        ast.Dict: _dict,
        ast.Slice: _slice,
        ast.BinOp: _binary,
        ast.UnaryOp: _unary,
        ast.BoolOp: _boolean,
        ast.Compare: _comparison,
        ast.IfExp: _conditional,
        ast.Subscript: _subscript,
        ast.ListComp: _comprehension,
        ast.GeneratorExp: _comprehension,
        ast.DictComp: _comprehension,
        ast.Lambda: _lambda,
        ast.NamedExpr: _walrus,
        ast.Yield: _yield,
        ast.YieldFrom: _yield,
        ast.Await: _await,
    }
