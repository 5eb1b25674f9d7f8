"""A rough, generous pass over `ast` that says where masks may go in a function. For triage."""

from __future__ import annotations

import ast
from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from typing import Any

from masklint.analysis import names, synonyms
from masklint.analysis.classes import Classes
from masklint.analysis.outline import Function, Import, Scope, dotted
from masklint.analysis.synonyms import COMPARISONS, OPERATORS, REDUCERS, names_for


class Clue(Enum):
    """Something that a function, or what it calls, may do."""

    # About the `call` of a Keras layer.
    TAKES_MASK = auto()
    DECLARES = auto()  # Its class sets the flag or defines `compute_mask`.
    UNDECLARED = auto()
    TOUCHES_TIME = auto()  # It pools, cuts or mixes the steps of a sequence.
    HAS_CONSUMER = auto()  # Its class has a sublayer that needs a mask.
    TESTS_MASK = auto()
    # About any function.
    MAKES_KERAS_MASK = auto()
    NUMPY_IN_LOSS = auto()
    MASK_LEFT_OVER = auto()  # A loss has a mask that it never reads.
    LOSS_TIMES_MASK = auto()
    WEIGHTS_BY_MASK = auto()
    DIVIDES_BY_COUNT = auto()  # Something unmasked.
    MEAN_OF_ZEROED = auto()
    SOFTMAX_OF_ZEROED = auto()  # Or a maximum.
    SOFTMAX_OF_EXPANDED = auto()  # Of scores that met a mask with an added axis.
    COMPARES_ZEROED = auto()


# What a value may be, as bits.
_MASK, _SURE, _EXPANDED, _ZEROED, _COUNT, _TOUCHED, _LOSS, _TOTAL = (1 << bit for bit in range(8))
_NEW_MASK = _MASK | _SURE | _TOUCHED
_LASTING = _TOUCHED | _EXPANDED | _LOSS
_KINDS = {
    name: kind
    for kind, words in {
        "sum": names_for(REDUCERS, "sum"),
        "mean": names_for(REDUCERS, "mean"),
        "max": names_for(REDUCERS, "max"),
        "makes": f"{synonyms.MISSING_VALUE_TESTS} sequence_mask compute_mask any reduce_any sign",
        "compare": names_for(COMPARISONS, "!=", ">", ">=", "<", "<="),
        "equal": names_for(COMPARISONS, "=="),
        "product": f"{names_for(OPERATORS, '*', '&')} mul_ Multiply",
        "select": f"{synonyms.SELECTIONS} masked_fill masked_fill_",
        "divide": names_for(OPERATORS, "/"),
        "expand": synonyms.EXPANSIONS,
        "softmax": synonyms.SOFTMAXES,
        "numbers": "matmul dot bmm einsum exp log sigmoid shape size range arange len isinstance "
        "zeros_like ones_like zeros ones one_hot gather gather_nd take take_along_axis top_k",
    }.items()
    for name in words.split()
}
_MAX_DEPTH = 6
_Given = frozenset[tuple[str, int]]


@cache
def _by_name(name: str) -> int:
    is_mask = (names.mask_evidence(name) or 0) > names.Evidence.VAGUE or name.startswith("mask_c")
    return _NEW_MASK if name == "_keras_mask" else (_MASK | _TOUCHED) * is_mask


@cache
def _is_loss(name: str) -> bool:
    return bool(names.LOSS.search(name)) or name.endswith(("Error", "Huber"))


def _compared(sides: list[ast.expr], bits: int) -> int:
    """A comparison can make a mask only with a pad value, a range or another mask."""
    for side in sides:
        value = getattr(side, "value", None) if type(side) is ast.Constant else None
        if isinstance(value, int | float) and not (value <= 0 or value >= 255 or bits & _MASK):
            return bits & _TOUCHED
        if isinstance(value, str):
            return 0
    has_literal = any(isinstance(side, ast.Constant | ast.UnaryOp) for side in sides)
    return _NEW_MASK if has_literal else _MASK | _SURE | bits & _TOUCHED


@cache
def _holding_values(fields: tuple[str, ...]) -> tuple[str, ...]:
    """What a condition tests goes nowhere."""
    return tuple(field for field in fields if field not in ("test", "ctx", "op", "ops"))


class Sketch:
    def __init__(self) -> None:
        self.clues: set[Clue] = set()
        self.returned = 0


class Sketcher:
    def __init__(self, classes: Classes) -> None:
        self.classes = classes
        self._done: dict[tuple[Scope, _Given], Sketch] = {}

    def of(self, scope: Scope, given: _Given = frozenset(), depth: int = 0) -> Sketch:
        if (scope, given) not in self._done:
            self._done[scope, given] = Sketch()
            _Walker(self, scope, self._done[scope, given], dict(given), depth).walk()
        return self._done[scope, given]


class _Walker:
    def __init__(
        self, sketcher: Sketcher, scope: Scope, sketch: Sketch, held: dict[str, int], depth: int
    ) -> None:
        self._sketcher, self._scope, self._sketch = sketcher, scope, sketch
        self._held, self._depth, self._clues = held, depth, sketch.clues
        self._unread: set[str] = set()  # Variables with a mask, or masked values, in them.
        self._returns_unmasked = False
        self._is_in_loss = _is_loss(scope.qualified_name) or scope.name in names.STEPS

    def walk(self) -> None:
        scope = self._scope
        if isinstance(scope, Function):
            self._unread.update(filter(_by_name, scope.parameters))
            self._is_in_loss |= "y_true" in scope.parameters
            if scope.name == "call" and "mask" in scope.parameters:
                self._held["mask"] = _NEW_MASK
        definitions = {id(child.node) for child in scope.children} if scope.parent is None else ()
        for statement in scope.body:
            if id(statement) not in definitions:
                self._visit(statement)
        self._note(Clue.MASK_LEFT_OVER, self._unread and self._returns_unmasked)

    def _note(self, clue: Clue, is_there: object) -> None:
        if is_there:
            self._clues.add(clue)

    def _visit(self, node: ast.AST) -> int:
        return _VISITS.get(type(node), _Walker._children)(self, node)

    def _children(self, node: ast.AST) -> int:
        bits = 0
        for field in _holding_values(node._fields):
            child = getattr(node, field)
            for part in child if type(child) is list else (child,):
                if isinstance(part, ast.AST):
                    bits |= self._visit(part)
        return bits

    def _name(self, node: ast.Name) -> int:
        self._unread.discard(node.id)
        return self._held.get(node.id, 0) | _by_name(node.id)

    def _constant(self, node: ast.Constant) -> int:
        return _by_name(node.value) if type(node.value) is str and len(node.value) < 40 else 0

    def _attribute(self, node: ast.Attribute) -> int:
        bits = self._visit(node.value)
        return _by_name(node.attr) or (bits if node.attr in ("T", "data", "values") else 0)

    def _subscript(self, node: ast.Subscript) -> int:
        bits = self._visit(node.value) | self._visit(node.slice)
        return bits | _EXPANDED if bits & _SURE and type(node.slice) is ast.Tuple else bits

    def _comparison(self, node: ast.Compare) -> int:
        bits, operator = self._children(node), type(node.ops[0])
        self._note(Clue.COMPARES_ZEROED, bits & _ZEROED and operator is ast.Eq)
        is_about_none = operator in (ast.Is, ast.IsNot, ast.In, ast.NotIn)
        return 0 if is_about_none else _compared([node.left, *node.comparators], bits)

    def _loop(self, node: ast.For | ast.comprehension) -> int:
        self._assign([node.target], self._visit(node.iter))
        return self._children(node)

    def _definition(self, node: ast.FunctionDef) -> int:
        self._unread.update(filter(_by_name, (one.arg for one in node.args.args)))
        return self._children(node)

    def _return(self, node: ast.Return) -> int:
        bits = self._children(node)
        self._sketch.returned |= bits
        self._returns_unmasked |= not bits & _TOUCHED
        return bits

    def _single_assign(self, node: ast.AnnAssign | ast.NamedExpr) -> int:
        return self._assign([node.target], self._visit(node.value) if node.value else 0)

    def _assign(self, targets: list[ast.expr], bits: int) -> int:
        for target in targets:
            for node in getattr(target, "elts", (target,)):
                if type(node) is ast.Name:
                    if bits & (_MASK | _ZEROED) or _by_name(node.id):
                        self._unread.add(node.id)
                    # A branch may skip this, so old bits stay, but not the one that rules out.
                    self._held[node.id] = self._held.get(node.id, 0) & ~_TOUCHED | bits
        return bits

    def _binary(self, operator: ast.operator, left: ast.expr, right: ast.expr) -> int:
        a, b = self._visit(left), self._visit(right)
        if not a | b:
            return 0
        has_literal = any(
            isinstance(getattr(side, "operand", side), ast.Constant) for side in (left, right)
        )
        if isinstance(operator, ast.Mult):
            return (a | b) & ~_MASK if has_literal else self._product(a, b)
        if isinstance(operator, ast.Add | ast.Sub) and not has_literal:
            return (a | b) & (_LASTING | _COUNT) | a & b & _ZEROED
        if isinstance(operator, ast.Div):
            return self._quotient(a, b)
        return a | b

    def _product(self, a: int, b: int) -> int:
        bits = a | b
        if a & b & _MASK and not bits & _LOSS:
            return bits
        self._note(Clue.LOSS_TIMES_MASK, bits & _MASK and bits & _LOSS)
        return bits | _ZEROED | _TOUCHED if bits & _MASK else bits

    def _quotient(self, a: int, b: int) -> int:
        self._note(Clue.MEAN_OF_ZEROED, a & _TOTAL and not b & _COUNT and self._is_in_loss)
        self._note(Clue.DIVIDES_BY_COUNT, b & _COUNT and not a & _TOUCHED)
        return a & ~_ZEROED | _TOUCHED if b & _COUNT else a | b & _LASTING

    def _call(self, node: ast.Call) -> int:
        function = holder = node.func
        inner = function.func if type(function) is ast.Call else function
        name = getattr(inner, "attr", None) or getattr(inner, "id", "")
        if type(function) is ast.Attribute:
            holder = function.value
        bits = 0 if type(function) is ast.Name else self._visit(holder)
        given, keywords = [], {}
        for argument in node.args:
            given.append(more := self._visit(argument))
            bits |= more
        for keyword in node.keywords:
            keywords[keyword.arg or ""] = more = self._visit(keyword.value)
            bits |= more
        if name == "cast" and "bool" in ast.unparse(node.args[-1] if node.args else node):
            return bits | _MASK | _SURE
        if name in _KINDS and not (name == "max" and type(function) is ast.Name):
            return self._operation(_KINDS[name], bits, given, node)
        table = function.value if type(function) is ast.Subscript else holder
        is_loss = _is_loss(name) or any(map(_is_loss, dotted(table)))
        is_sublayer = type(holder) is ast.Name and holder.id == "self"
        if type(function) is ast.Name or is_sublayer:  # A loss object can have any name.
            is_loss |= bool(self._held.get(name, 0) & _LOSS) or (
                self._is_in_loss and len(given) > 1 and not self._is_function(function)
            )
        if bits:
            weights = keywords.get("sample_weight", given[2] if len(given) == 3 and is_loss else 0)
            self._note(Clue.WEIGHTS_BY_MASK, weights & _MASK and name != "update_state")
            self._note(
                Clue.MEAN_OF_ZEROED, is_loss and sum(one & _ZEROED > 0 for one in given) == 2
            )
        callee = self._callee(dotted(function), bits or is_loss or "mask" in name or "pad" in name)
        if callee:
            places = zip(callee.parameters[callee.takes_self :], given, strict=False)
            held = frozenset(pair for pair in (*places, *keywords.items()) if pair[1])
            sketch = self._sketcher.of(callee, held, self._depth + 1)
            self._clues |= sketch.clues - {Clue.MASK_LEFT_OVER}
            return sketch.returned | _by_name(name) | bits & _TOUCHED
        if name == "Masking":
            return _ZEROED
        if name == "Lambda" and bits & _ZEROED:
            self._clues |= {Clue.MEAN_OF_ZEROED, Clue.SOFTMAX_OF_ZEROED}
        if is_loss:
            return bits & ~_TOUCHED | _LOSS
        return (bits & _TOUCHED if is_sublayer else bits) | _by_name(name)

    def _is_function(self, node: ast.expr) -> bool:
        bound = self._scope.module.bindings.get(node.id, ()) if type(node) is ast.Name else ()
        return any(isinstance(binding, Function | Import) for binding in bound)

    def _operation(self, kind: str, bits: int, given: list[int], node: ast.Call) -> int:
        if kind in ("compare", "equal"):
            self._note(Clue.COMPARES_ZEROED, bits & _ZEROED and kind == "equal")
            return _compared(node.args, bits)
        if kind == "makes":
            return _NEW_MASK
        if kind == "product":
            return self._product(
                given[0] if len(given) == 2 else 0, given[1] if len(given) == 2 else bits
            )
        if kind == "select":
            fills = (ast.unparse(argument) for argument in node.args[-2:] if bits & _MASK)
            is_zero = any(fill in ("0", "0.0") or "zero" in fill for fill in fills)
            return (bits | _ZEROED if is_zero else bits & ~_MASK) | _TOUCHED * bool(bits & _MASK)
        if kind == "divide" and len(given) == 2:
            return self._quotient(*given)
        if kind == "expand" and bits & _SURE:
            return bits | _EXPANDED
        if kind in ("mean", "sum"):
            self._note(Clue.MEAN_OF_ZEROED, bits & _ZEROED and kind == "mean")
            is_count = bool(bits & _MASK) or "count_nonzero" in dotted(node.func)
            has_axis = node.keywords or len(node.args) != 1 or given == [0]
            kept = bits & ~(_MASK if has_axis else _MASK | _ZEROED)
            return (
                kept
                | _COUNT * is_count
                | _TOTAL * bool(bits & _ZEROED)
                | _LOSS * (kind == "mean" and self._is_in_loss)
            )
        if kind in ("softmax", "max") and not any(word.arg == "mask" for word in node.keywords):
            self._note(Clue.SOFTMAX_OF_ZEROED, bits & _ZEROED)
            self._note(Clue.SOFTMAX_OF_EXPANDED, bits & _EXPANDED and kind == "softmax")
        return bits & _TOUCHED if kind == "numbers" else bits

    def _callee(self, parts: tuple[str, ...], may_be_foreign: object) -> Function | None:
        """Other files are opened only for a call that bears on masks."""
        scope, classes = self._scope, self._sketcher.classes
        if not parts or parts[-1][0].isupper() or self._depth >= _MAX_DEPTH:
            return None
        if parts[0] == "self" and isinstance(scope, Function) and scope.owner:
            is_inherited = _is_loss(parts[-1]) or "mask" in parts[-1]
            is_method = len(parts) == 2 and (parts[1] in scope.owner.methods or is_inherited)
            return classes.of(scope.owner).method(parts[1]) if is_method else None
        bindings = scope.module.bindings.get(parts[0])
        if not bindings or not (may_be_foreign or isinstance(bindings[-1], Function)):
            return None
        target = classes.project.resolve(scope.module, parts, len(scope.module.source.lines) + 1)
        return target if isinstance(target, Function) else None


_VISITS: dict[type[ast.AST], Callable[[_Walker, Any], int]] = {
    ast.Name: _Walker._name,
    ast.Constant: _Walker._constant,
    ast.Attribute: _Walker._attribute,
    ast.Subscript: _Walker._subscript,
    ast.Call: _Walker._call,
    ast.Compare: _Walker._comparison,
    ast.Return: _Walker._return,
    ast.FunctionDef: _Walker._definition,
    ast.BinOp: lambda walker, node: walker._binary(node.op, node.left, node.right),
    ast.Assign: lambda walker, node: walker._assign(node.targets, walker._visit(node.value)),
    ast.AugAssign: lambda walker, node: walker._assign(
        [node.target], walker._binary(node.op, node.target, node.value)
    ),
    **dict.fromkeys((ast.AnnAssign, ast.NamedExpr), _Walker._single_assign),
    **dict.fromkeys((ast.For, ast.comprehension), _Walker._loop),
    **dict.fromkeys((ast.Raise, ast.Assert, ast.arguments), lambda walker, node: 0),
}
