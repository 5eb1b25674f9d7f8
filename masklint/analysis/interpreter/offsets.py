"""Tells how far apart two numbers of unknown value are, as `t` and `t + 1`."""

import ast

from masklint.analysis.facts.tensors import Tensor
from masklint.analysis.facts.values import Value, number

_Offset = tuple[ast.expr | None, float]  # An expression of unknown value, and what is added to it.


class Offsets:
    def __init__(self) -> None:
        # By identity, so that a sum is known under any name. Holding it keeps its id from reuse.
        self._sums: dict[int, tuple[Value, _Offset]] = {}

    def _of(self, value: Value, node: ast.expr) -> _Offset:
        if (known := number(value)) is not None:
            return None, known
        return self._sums[id(value)][1] if id(value) in self._sums else (node, 0)

    def noted(self, node: ast.BinOp, left: Value, right: Value, result: Value) -> Value:
        """The result of an operation, remembered if it only adds a constant."""
        if not (isinstance(node.op, ast.Add | ast.Sub) and isinstance(result, Tensor)):
            return result
        (base, first), (other, second) = self._of(left, node.left), self._of(right, node.right)
        if other and (base or isinstance(node.op, ast.Sub)):
            return result
        result = result._replace()  # Unknown values are otherwise all the same object.
        total = first + second if isinstance(node.op, ast.Add) else first - second
        self._sums[id(result)] = result, (base or other, total)
        return result

    def width(self, node: ast.Slice, lower: Value, upper: Value) -> float | None:
        if node.upper is None or node.step:
            return None
        base, start = self._of(lower, node.lower) if node.lower else (None, 0)
        other, end = self._of(upper, node.upper)
        is_same = ast.compare(base, other) if base and other else base is other
        return end - start if is_same else None
