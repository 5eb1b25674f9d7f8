"""Turn the step of a hand-written training loop into a function of its batch.

The function is made of the script's own statements: those that compute the loss, and no others.
So a loop's logging and saving never run again.
"""

import ast
import linecache
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

from masklint.errors import UsageError
from masklint.runtime.data.nested import leaves
from masklint.runtime.subjects.routines.arguments import batch_size, rows_of

_ADVICE = "Put the step in a function of the batch, and pass that to `masklint.audit_function`"


@dataclass(frozen=True)
class Moment:
    """A line of the script, and what each name stood for when it ran."""

    frame: FrameType
    line: int
    names: dict[str, Any]

    @classmethod
    def of(cls, frame: FrameType) -> Moment:
        return cls(frame, frame.f_lineno, {**frame.f_globals, **frame.f_locals})


def tape_step(entry: Moment, caller: FrameType, loss: Any) -> tuple[Any, tuple[Any, ...]]:
    """The function and its arguments, from the `with` block of a tape and what leads up to it."""
    before, block = _statements(entry)
    names = [name for name, value in entry.frame.f_locals.items() if value is loss]
    result: ast.expr | None = ast.Name(names[0], ast.Load()) if names else None
    if caller is entry.frame and result is None:
        call = _call_in(_statements(Moment.of(caller))[1], "gradient")
        result = call.args[0] if call and call.args else None
    if not isinstance(block, ast.With) or result is None:
        raise UsageError(f"cannot tell which statements compute the loop's loss. {_ADVICE}")
    return _function(entry, before, [block, ast.Return(result)])


def backward_step(moment: Moment) -> tuple[Any, tuple[Any, ...]]:
    """The same from the statements that lead up to torch's `backward`."""
    before, statement = _statements(moment)
    call = _call_in(statement, "backward")
    if call is None or not isinstance(call.func, ast.Attribute):
        raise UsageError(f"cannot tell which statements compute the loop's loss. {_ADVICE}")
    function, arguments = _function(moment, before, [ast.Return(call.func.value)])
    given = leaves([arguments, function.__kwdefaults__])
    if any(getattr(value, "grad_fn", None) is not None for value in given):
        raise UsageError(f"the loop's loss is computed away from its `backward`. {_ADVICE}")
    return function, arguments


def _statements(moment: Moment) -> tuple[list[ast.stmt], ast.stmt]:
    """The innermost statement at that line, and those before it in the same block."""
    source = "".join(linecache.getlines(moment.frame.f_code.co_filename))
    blocks = (
        block
        for node in ast.walk(ast.parse(source))
        for block in (getattr(node, name, None) for name in ("body", "orelse", "finalbody"))
        if isinstance(block, list)
    )
    found = [
        (block[:index], statement)
        for block in blocks
        for index, statement in enumerate(block)
        if statement.lineno <= moment.line <= statement.end_lineno
    ]
    if not found:
        raise UsageError(f"cannot read the source of the training loop. {_ADVICE}")
    return found[-1]


def _call_in(statement: ast.stmt, method: str) -> ast.Call | None:
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return next((call for call in calls if getattr(call.func, "attr", "") == method), None)


def _function(
    moment: Moment, before: list[ast.stmt], last: list[ast.stmt]
) -> tuple[Any, tuple[Any, ...]]:
    values, code = moment.names, moment.frame.f_code
    used = _inputs(last) if len(last) > 1 else list(_names(_needed(before, last), ast.Load))
    rows = batch_size([values.get(name) for name in used])
    body = last
    for start in reversed(range(len(before))):
        longer = _needed(before[start:], last)
        if longer[0] is before[start] and _draws_batch(longer[0], values, rows):
            break
        # A name that has been assigned again no longer holds what these statements need.
        if not set(_inputs(longer)) & set(_names(before[start:], ast.Store)):
            body = longer
    inputs = [name for name in _inputs(body) if name in values]
    batch = [name for name in inputs if rows and rows_of(values[name]) == rows]
    others = {name: values[name] for name in inputs if name not in batch}
    if not batch:
        raise UsageError(f"found no batch among the arrays that the loop's step uses. {_ADVICE}")
    name = code.co_name if code.co_name.isidentifier() else "training_step"
    module = ast.parse(f"def {name}({', '.join([*batch, *['*'] * bool(others), *others])}): pass")
    ast.increment_lineno(module, getattr(body[0], "lineno", moment.line) - 1)
    module.body[0].body = body  # type: ignore[attr-defined]
    space = {"__name__": "__main__"}
    try:
        exec(compile(ast.fix_missing_locations(module), code.co_filename, "exec"), space)
    except SyntaxError as error:
        raise UsageError(f"the loop's step cannot run on its own: {error.msg}. {_ADVICE}") from None
    function: Any = space[name]
    function.__kwdefaults__ = others
    return function, tuple(values[name] for name in batch)


def _needed(before: list[ast.stmt], last: list[ast.stmt]) -> list[ast.stmt]:
    """`last`, behind those of `before` that assign what it reads."""
    body = list(last)
    for statement in reversed(before):
        if set(_assigned(statement)) & set(_inputs(body)):
            body.insert(0, statement)
    return body


def _assigned(statement: ast.stmt) -> Iterator[str]:
    """Also the `mask` of `mask[ids == 0] = 0`."""
    for node in ast.walk(statement):
        if isinstance(getattr(node, "ctx", None), ast.Store) and isinstance(node, ast.Subscript):
            node = node.value
        elif not isinstance(getattr(node, "ctx", None), ast.Store):
            continue
        if isinstance(node, ast.Name):
            yield node.id


def _draws_batch(statement: ast.stmt, values: dict[str, Any], rows: int | None) -> bool:
    """As `x, y = next(batches)` and `x = data[chosen]` do."""
    read = {
        rows_of(values.get(name))
        for name in _inputs([statement])
        if not getattr(values.get(name), "requires_grad", False)
        or getattr(values.get(name), "grad_fn", None)
    }
    makes_rows = any(rows_of(values.get(name)) == rows for name in _names([statement], ast.Store))
    return makes_rows and (rows not in read or any(n and rows and n > rows for n in read))


def _inputs(statements: Sequence[ast.AST]) -> list[str]:
    """The names that are read before they are assigned."""
    first: dict[str, ast.expr_context] = {}
    for statement in statements:
        for name in _in_order(statement):
            first.setdefault(name.id, name.ctx)
    return [name for name, context in first.items() if isinstance(context, ast.Load)]


def _names(statements: Sequence[ast.AST], context: type) -> Iterator[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return (node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is context)


def _in_order(node: ast.AST) -> Iterator[ast.Name]:
    """The names in the order that they run. What one branch alone assigns counts as read."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name):
        yield node
    elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        yield ast.Name(node.target.id, ast.Load())
    elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.NamedExpr)):
        children.sort(key=lambda child: child is not node.value)
    elif isinstance(node, (ast.For, ast.comprehension)):
        children.sort(key=lambda child: child is not node.iter)
    elif hasattr(node, "generators"):
        children.sort(key=lambda child: not isinstance(child, ast.comprehension))
    elif isinstance(node, ast.If):
        both = set(_names(node.body, ast.Store)) & set(_names(node.orelse, ast.Store))
        yield from (ast.Name(n, ast.Load()) for n in _names([node], ast.Store) if n not in both)
    for child in children:
        yield from _in_order(child)
