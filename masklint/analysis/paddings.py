"""Recognises code that pads data, whether with a library's function or by hand."""

import ast
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from masklint.analysis import heuristics
from masklint.analysis.facts.origins import Side
from masklint.analysis.index.outline import Function, Module, Scope
from masklint.analysis.operations.data import SIDES
from masklint.analysis.operations.registry import OPERATIONS, PADS
from masklint.finding import Note

PADDERS = [*(name for name, one in OPERATIONS.items() if one.traits & PADS), "TextVectorization"]
# Every way of padding by hand has one of these on one of its lines.
# Each begins with plain text, which `re` finds many times as fast as one of several alternatives.
_BY_HAND = (
    *(rf"{name}\((?<!\w{name}\()" for name in ("pad", "zeros", "full", "tile", "fix_length")),
    *(rf"{length}.*\] *= *\w" for length in (r"len\(", r"shape\[0")),
    r"\] *\* *[(\w]",
    r"\* *\[",
    r"while len\(",
    r"range\((?<!\wrange\()(?:.*(?:-|pad|len\(.*,)|\w+\)\])",
    "fillvalue",
    r", *: *\w+\] *= *\w",
    r"padding *= *(?:True|.max_len|.longest)",
    "sequence_length *=",
)
_BLANKS = r"([\w.]*(zeros|full)\(|\[\w+\] *\*)"
_NUMBERS = re.compile(r"\[-?[\d.]+\] \*")
_ASKS = re.compile(r"\.predict\w*\(|\bmodel\(")
_FEEDS = re.compile(r"\.fit|train_on_batch|GradientTape|yield")
_JOINERS = ("concatenate", "concat", "vstack", "hstack", "append")


class NearbyPadding(NamedTuple):
    note: Note
    side: Side | None
    is_for_use: bool = False  # It is prepared for `predict`, and not for training.
    is_of_numbers: bool = False  # A list is filled up with numbers, so its items are no frames.
    is_default: bool = False  # A library pads it, with zeros because it is given no other value.


class _Found(NamedTuple):
    side: Side | None
    is_for_use: bool = False
    is_of_numbers: bool = False
    is_default: bool = False


def _signs(code: str, by_hand_too: bool) -> Iterator[re.Match[str]]:
    for pattern in (*(rf"{name}\(" for name in PADDERS), *_BY_HAND * by_hand_too):
        yield from re.finditer(pattern, code)


def may_pad(code: str, by_hand_too: bool) -> bool:
    return any(_signs(code, by_hand_too))


@lru_cache(maxsize=256)  # Many models share the file that prepares their data.
def paddings_in(module: Module, by_hand_too: bool) -> tuple[NearbyPadding, ...]:
    return tuple(_paddings_in(module, by_hand_too))


def _paddings_in(module: Module, by_hand_too: bool) -> Iterator[NearbyPadding]:
    code = module.source.code
    ends = list(accumulate(len(line) + 1 for line in module.source.lines))
    reader = _Reader(code)
    lines = {bisect_right(ends, found.start()) + 1 for found in _signs(code, by_hand_too)}
    pending: list[ast.AST] = [module.source.tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.expr | ast.stmt):
            if lines.isdisjoint(range(node.lineno, (node.end_lineno or 0) + 1)):
                continue
            if found := reader.padding(node):
                place = getattr(node, "iter", None) or getattr(node, "test", node)
                note = Note(module.path, module.source.span_of(place), "the data is padded here")
                is_for_use = found.is_for_use or _only_asks(module.scope_at(node.lineno))
                yield NearbyPadding(note, *found._replace(is_for_use=is_for_use))
                continue
        pending += reversed(list(ast.iter_child_nodes(node)))


def _only_asks(scope: Scope) -> bool:
    """Whether it is a function that asks a model for answers, and trains none."""
    is_asking = isinstance(scope, Function) and _ASKS.search(scope.code)
    return bool(is_asking) and not _FEEDS.search(scope.code)


def _name(node: ast.AST) -> str:
    """The last name in `a`, `a.b` or `a.b(...)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _items(node: ast.expr) -> Sequence[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple | ast.List) else [node]


def _is_measured(node: ast.AST) -> bool:
    """Whether it is the length of some row."""
    return re.search(r"len|shape\b.*\[[01]\]", ast.unparse(node)) is not None


class _Reader:
    def __init__(self, code: str) -> None:
        self._code = code

    def padding(self, node: ast.expr | ast.stmt) -> _Found | None:
        if isinstance(node, ast.Call):
            return _by_library(node) or self._by_call(node)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return self._joined([node.left, node.right])
        if isinstance(node, ast.AugAssign):
            return self._joined([node.target, node.value])
        if isinstance(node, ast.Subscript):
            # `pad_sequences([row])[0]` makes one row of many, and no batch to predict on.
            taken = _by_library(node.value) if isinstance(node.value, ast.Call) else None
            return taken._replace(is_for_use=False) if taken else _filled_then_cut(node)
        if isinstance(node, ast.For | ast.While):
            return self._by_loop(node)
        if isinstance(node, ast.Assign):
            return (
                self._copied_into_row(node.targets[0])
                or self._named_filler(node)
                or self._filled_step_by_step(node)
            )
        return None

    def _by_call(self, call: ast.Call) -> _Found | None:
        name, arguments = _name(call), [*call.args, *(one.value for one in call.keywords)]
        if not arguments:
            return None
        if name == "extend":
            return self._joined([call.func, arguments[0]])
        if name == "zip_longest" and isinstance(call.args[0] if call.args else None, ast.Starred):
            return _Found("right") if call.keywords else None
        if name in _JOINERS:
            return self._joined(arguments if name == "append" else _items(arguments[0]))
        if name == "pad" and len(arguments) > 1 and self._is_shortfall(arguments[1]):
            widths = _items(arguments[1])
            pairs = map(_items, widths) if isinstance(widths[0], ast.Tuple | ast.List) else [widths]
            is_first = any(len(pair) == 2 and self._is_shortfall(pair[0]) for pair in pairs)
            return _Found("left" if is_first else "right")
        return self._buffer(_items(arguments[0])) if name in ("zeros", "full") else None

    def _buffer(self, shape: Sequence[ast.expr], is_for_rows: bool = False) -> _Found | None:
        """`zeros((rows, max_length))`, unless the rows are windows cut to that very length."""
        if len(shape) < 2 or not (is_for_rows or heuristics.is_longest(_name(shape[1]))):
            return None
        width = re.escape(_name(shape[1]) or ast.unparse(shape[1]))
        if re.search(rf":[^\]\n]*\+ *[\w.]*{width}", self._code):
            return None
        return _Found("right", is_for_use=getattr(shape[0], "value", None) == 1)

    def _copied_into_row(self, target: ast.expr) -> _Found | None:
        """`batch[row, : len(steps)] = steps`, or the same for one row of blanks."""
        if not isinstance(target, ast.Subscript):
            return None
        first, *others = _items(target.slice)
        if isinstance(first, ast.Slice):
            is_blank = re.search(rf"\b{_name(target.value)} *= *{_BLANKS}", self._code)
            steps = first if is_blank or isinstance(target.value, ast.Subscript) else None
        else:
            steps = others[0] if others and isinstance(others[0], ast.Slice) else None
        bound = steps and (steps.upper or steps.lower)
        if not (steps and bound and self._is_length_of_row(bound)):
            return None
        return _Found("right" if steps.upper else "left")

    def _is_length_of_row(self, node: ast.expr) -> bool:
        """Whether it holds `len(row)` or `row.shape[0]`, or is a variable that is set to that."""
        if not isinstance(node, ast.Name):
            return re.search(r"\blen\(|shape\[0\]", ast.unparse(node)) is not None
        set_to = rf"\b{node.id}(?: *= *(?:min\(.*)?(?:len\(|\w+\.shape\[0)|, *\w+ *= *\w+\.shape)"
        return re.search(set_to, self._code) is not None

    def _filled_step_by_step(self, node: ast.Assign) -> _Found | None:
        """`ids = zeros((rows, 50))`, and then `ids[i, j] = ...` as `j` counts a row's steps."""
        name, made = _name(node.targets[0]), node.value
        if not (name and isinstance(made, ast.Call) and _name(made) == "zeros" and made.args):
            return None
        shape = _items(made.args[0])
        stores = re.findall(rf"\b{name}\[\w+(?:, *|\]\[)(\w+)\] *= ", self._code)
        is_counted = any(re.search(rf"for {j}, *\w+ in enumerate", self._code) for j in stores)
        is_ids = len(shape) == 2 and "int" in ast.unparse(made)
        return self._buffer(shape, is_for_rows=True) if is_counted and is_ids else None

    def _joined(self, parts: Sequence[ast.expr]) -> _Found | None:
        if len(parts) < 2 or self._is_filler(parts[0]) == self._is_filler(parts[-1]):
            return None
        is_first = self._is_filler(parts[0])
        is_of_numbers = _NUMBERS.match(ast.unparse(parts[0] if is_first else parts[-1]))
        return _Found("left" if is_first else "right", is_of_numbers=bool(is_of_numbers))

    def _named_filler(self, node: ast.Assign) -> _Found | None:
        """The filler is kept in a variable. How that is joined to the row tells the side."""
        name = _name(node.targets[0])
        if not (name and self._is_filler(node.value)) or heuristics.mask_evidence(name):
            return None
        return _Found("left" if re.search(rf"\b{name} *\+ |[(\[]{name},", self._code) else "right")

    def _by_loop(self, loop: ast.For | ast.While) -> _Found | None:
        """A loop that adds a blank to a row until that is long enough."""
        call = loop.body[0].value if isinstance(loop.body[0], ast.Expr) else None
        if not (isinstance(call, ast.Call) and _name(call) in ("append", "insert") and call.args):
            return None
        blank = call.args[-1]
        is_blank = isinstance(blank, ast.Constant) or re.search(
            r"(?i)pad|zero|^\[0", ast.unparse(blank)
        )
        fills = (
            self._counts_shortfall(loop.iter)
            if isinstance(loop, ast.For)
            else re.match(r"len\(.*\) (<|!=) ", ast.unparse(loop.test))
        )
        side: Side = "left" if _name(call) == "insert" else "right"
        return _Found(side) if is_blank and fills else None

    def _is_filler(self, node: ast.expr) -> bool:
        """As many blanks as a row lacks: `[0] * n`, `[0 for _ in range(n)]` or `zeros((n, 3))`."""
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            return any(
                isinstance(items, ast.List) and len(items.elts) == 1 and self._is_shortfall(count)
                for items, count in ((node.left, node.right), (node.right, node.left))
            )
        if isinstance(node, ast.ListComp):
            loop = node.generators[0]
            used = {_name(one) for one in ast.walk(node.elt)}
            return self._counts_shortfall(loop.iter) and _name(loop.target) not in used
        if isinstance(node, ast.Call) and node.args:
            if _name(node) in ("array", "asarray", "list"):
                return self._is_filler(node.args[0])
            count = node.args[-1] if _name(node) == "tile" else node.args[0]
            is_blank = _name(node) in ("zeros", "full", "tile")
            return is_blank and any(map(self._is_shortfall, _items(count)[:2]))
        return False

    def _counts_shortfall(self, node: ast.expr) -> bool:
        """`range(width - len(row))` or `range(len(row), width)`"""
        if not (isinstance(node, ast.Call) and _name(node) == "range" and 0 < len(node.args) < 3):
            return False
        is_from_end = len(node.args) == 2 and _is_measured(node.args[0])
        return is_from_end or self._is_shortfall(node.args[-1])

    def _is_shortfall(self, node: ast.expr) -> bool:
        """Whether it holds `width - len(row)`, or a variable that is set to that."""
        for one in ast.walk(node):
            if isinstance(one, ast.BinOp) and isinstance(one.op, ast.Sub):
                is_rest = heuristics.is_longest(_name(one.left)) and _name(one.right)
                if is_rest or _is_measured(one.right):
                    return True
            elif isinstance(one, ast.Name) and re.search(
                rf"\b{one.id} *= *[^\n]*- *\(?[\w.]*(?:len|shape\[[01]\])", self._code
            ):
                return True
        return isinstance(node, ast.Name) and "pad" in node.id.lower()


def _by_library(call: ast.Call) -> _Found | None:
    name = _name(call)
    options = {
        one.arg: one.value.value if isinstance(one.value, ast.Constant) else None
        for one in call.keywords
    }
    is_default = all(options.get(key, 0) == 0 for key in ("value", "padding_values"))
    if name == "pad_sequences":
        rows = call.args[0] if call.args else None
        is_one_row = isinstance(rows, ast.List) and len(rows.elts) == 1
        return _Found(SIDES.get(options.get("padding", "pre")), is_one_row, is_default=is_default)
    if name == "TextVectorization":
        pads = options.get("output_mode", "int") == "int" and not options.get("ragged")
    elif name == "to_tensor":
        pads = not call.args
    elif name.endswith(("Tokenizer", "Packer")):  # Those of KerasHub.
        pads = "sequence_length" in options
    else:
        is_asked = options.get("padding") in (True, "max_length", "longest")
        pads = name in (*PADDERS, "fix_length") or (
            is_asked and options.get("return_tensors") != "pt"
        )
    return _Found("right", is_default=is_default) if pads else None


def _filled_then_cut(node: ast.Subscript) -> _Found | None:
    """`(row + [0] * width)[:width]`"""
    joined, cut = node.value, node.slice
    if not (isinstance(joined, ast.BinOp) and isinstance(cut, ast.Slice)):
        return None
    blanks = joined.right if cut.upper else joined.left
    if not (isinstance(blanks, ast.BinOp) and isinstance(blanks.left, ast.List)):
        return None
    return _Found("right" if cut.upper else "left")
