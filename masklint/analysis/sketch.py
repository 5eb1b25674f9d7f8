"""A rough, generous pass over `ast` that says what a function may do with masks. For triage."""

from __future__ import annotations

import ast

from masklint.analysis import names
from masklint.analysis.classes import Classes
from masklint.analysis.outline import Function, Scope, dotted

_MAKERS = frozenset(
    [
        "equal",
        "eq",
        "not_equal",
        "ne",
        "greater",
        "gt",
        "greater_equal",
        "ge",
        "less",
        "lt",
        "less_equal",
        "le",
        "isnan",
        "is_nan",
        "isfinite",
        "is_finite",
        "sequence_mask",
        "compute_mask",
        "any",
        "reduce_any",
    ]
)
_APPLIERS = frozenset(
    ["multiply", "multiply_no_nan", "mul", "mul_", "where", "switch", "masked_fill", "masked_fill_"]
)
_CLUE_OF = {
    **dict.fromkeys(("mean", "reduce_mean", "average", "mse_loss", "l1_loss"), "MEAN"),
    **dict.fromkeys(("softmax", "log_softmax", "max", "reduce_max", "amax"), "SOFTMAX"),
    **dict.fromkeys(("equal", "eq"), "EQUALITY"),
}
_SUMS = frozenset({"sum", "reduce_sum", "count_nonzero"})
_FORMS = frozenset(
    [
        "cast",
        "astype",
        "float",
        "double",
        "half",
        "bfloat16",
        "bool",
        "int",
        "long",
        "to",
        "type",
        "type_as",
        "to_float",
        "float32",
        "identity",
        "convert_to_tensor",
        "as_tensor",
        "constant",
        "tensor",
        "asarray",
        "array",
        "contiguous",
        "clone",
        "detach",
        "cpu",
        "cuda",
        "copy",
        "stop_gradient",
        "expand_dims",
        "unsqueeze",
        "squeeze",
        "reshape",
        "view",
        "flatten",
        "ravel",
        "transpose",
        "permute",
        "tile",
        "permute_dimensions",
        "broadcast_to",
        "expand",
        "expand_as",
        "repeat",
        "logical_not",
        "logical_and",
        "subtract",
        "max",
        "min",
        "reduce_max",
        "reduce_min",
        "all",
        "reduce_all",
        "concat",
        "concatenate",
        "cat",
    ]
)
_MAX_DEPTH = 6


class Sketch:
    def __init__(self) -> None:
        self.clues: set[str] = set()
        self.returns_mask = False


class Sketcher:
    def __init__(self, classes: Classes) -> None:
        self.classes = classes
        self._done: dict[tuple[Scope, frozenset[str]], Sketch] = {}

    def of(self, scope: Scope, masks: frozenset[str] = frozenset(), depth: int = 0) -> Sketch:
        """`masks` names the parameters that are given one."""
        if (scope, masks) not in self._done:
            self._done[scope, masks] = Sketch()
            walker = _Walker(self, scope, self._done[scope, masks], set(masks), depth)
            own = {id(child.node) for child in scope.children if scope.parent is None}
            for statement in scope.body:
                if id(statement) not in own:
                    walker.visit(statement)
        return self._done[scope, masks]


def _is_named(name: str) -> bool:
    return (names.mask_evidence(name) or 0) > names.Evidence.VAGUE or name.startswith("mask_c")


class _Walker:
    def __init__(
        self, sketcher: Sketcher, scope: Scope, sketch: Sketch, masks: set[str], depth: int
    ) -> None:
        self._sketcher, self._scope, self._sketch = sketcher, scope, sketch
        self._masks, self._depth, self._clues = masks, depth, sketch.clues
        if isinstance(scope, Function) and "mask" in scope.parameters:
            self._clues.add("MASK")
        # A mask whose shape is known may be about, and not just one that is named so.
        self._is_sure = bool(masks or self._clues)

    def visit(self, node: ast.AST) -> bool:
        """Whether the node may be a mask."""
        if isinstance(node, ast.Name):
            return node.id in self._masks or _is_named(node.id)
        if isinstance(node, ast.Constant):
            return isinstance(node.value, str) and len(node.value) < 40 and _is_named(node.value)
        if isinstance(node, ast.Attribute):
            self._clues.add(_CLUE_OF.get(node.attr, ""))
            return (
                (self.visit(node.value) and node.attr in ("T", "data"))
                or _is_named(node.attr)
                or node.attr == "_keras_mask"
            )
        if isinstance(node, ast.Call):
            return self._call(node)
        if isinstance(node, ast.BinOp):
            return self._binary(node.op, node.left, node.right)
        if isinstance(node, ast.Assign):
            self._is_sure |= any(
                isinstance(part, ast.Compare)
                for part in (node.value, *getattr(node.value, "args", ()))
            )
            return self._assign(node.targets, self.visit(node.value))
        if isinstance(node, ast.AugAssign):
            return self._assign([node.target], self._binary(node.op, node.target, node.value))
        if isinstance(node, ast.AnnAssign | ast.NamedExpr):
            return self._assign([node.target], bool(node.value and self.visit(node.value)))
        if isinstance(node, ast.For | ast.comprehension):
            self._assign([node.target], self.visit(node.iter))
        is_mask = False
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr_context | ast.cmpop | ast.arguments):
                is_mask |= self.visit(child)
        if is_mask and self._is_sure and isinstance(node, ast.Subscript):
            self._clues.add("EXPANDS_MASK")
        if isinstance(node, ast.Compare):
            if isinstance(node.ops[0], ast.Eq):
                self._clues.add("EQUALITY")
            return not isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn)
        self._sketch.returns_mask |= is_mask and isinstance(node, ast.Return)
        return is_mask

    def _assign(self, targets: list[ast.expr], is_mask: bool) -> bool:
        for target in targets:
            for node in getattr(target, "elts", [target]):
                if isinstance(node, ast.Name) and (is_mask or _is_named(node.id)):
                    self._masks.add(node.id)
                    self._clues.add("MASK")
                    self._is_sure |= is_mask and not _is_named(node.id)
        return is_mask

    def _binary(self, operator: ast.operator, left: ast.expr, right: ast.expr) -> bool:
        sides = [self.visit(left), self.visit(right)]
        has_literal = any(
            isinstance(getattr(side, "operand", side), ast.Constant) for side in (left, right)
        )
        is_product = isinstance(operator, ast.Mult | ast.BitAnd)
        if is_product and any(sides) and not has_literal:
            self._clues.add("APPLIES_MASK")
        has_ones = any(
            "ones" in (dotted(getattr(side, "func", side)) or ("",))[-1] for side in (left, right)
        )
        keeps_form = isinstance(operator, ast.BitAnd) or (
            has_literal and isinstance(operator, ast.Sub)
        )
        return all(sides) or (any(sides) and (keeps_form or has_ones))

    def _call(self, node: ast.Call) -> bool:
        function = node.func
        name = function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")
        on_mask = self.visit(function.value if isinstance(function, ast.Attribute) else function)
        given = [self.visit(argument) for argument in node.args]
        keywords = {keyword.arg or "" for keyword in node.keywords if self.visit(keyword.value)}
        has_mask = on_mask or any(given) or bool(keywords)
        self._clues.add(_CLUE_OF.get(name, ""))
        if name == "Masking" or (
            has_mask and (name in _APPLIERS or isinstance(function, ast.Call))
        ):
            self._clues.add("APPLIES_MASK")
        if has_mask and name in ("expand_dims", "unsqueeze") and self._is_sure:
            self._clues.add("EXPANDS_MASK")
        self._is_sure |= name in _MAKERS
        if has_mask and name in _SUMS:
            self._clues.add("COUNTS_MASK")
        if "sample_weight" in keywords or given[2:] == [True]:
            self._clues.add("WEIGHTS_BY_MASK")
        if name in _MAKERS or (has_mask and (name in _FORMS or name == "where")):
            return True
        callee = self._callee(dotted(function)) if self._depth < _MAX_DEPTH else None
        if callee is None:
            return _is_named(name) or (has_mask and name in self._scope.bindings)
        places = callee.parameters[callee.takes_self :]
        masks = keywords | {place for place, is_mask in zip(places, given, strict=False) if is_mask}
        sketch = self._sketcher.of(callee, frozenset(masks), self._depth + 1)
        self._clues |= sketch.clues
        return sketch.returns_mask or _is_named(name)

    def _callee(self, parts: tuple[str, ...]) -> Function | None:
        scope, classes = self._scope, self._sketcher.classes
        if len(parts) == 2 and parts[0] == "self" and isinstance(scope, Function) and scope.owner:
            is_own = (
                parts[1] in scope.owner.methods or names.LOSS.search(parts[1]) or "mask" in parts[1]
            )
            return classes.of(scope.owner).method(parts[1]) if is_own else None
        if not parts or parts[-1][0].isupper():
            return None
        target = classes.project.resolve(
            scope, parts, scope.end_line or len(scope.module.source.lines)
        )
        return target if isinstance(target, Function) else None
