"""Fixes that change what a layer declares. LibCST rewrites the class, and keeps its comments."""

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from masklint.analysis.index.classes import FLAG, Flag, Lineage, is_base_init
from masklint.analysis.index.outline import Class, Function
from masklint.errors import SourceError
from masklint.finding import Edit, Fix
from masklint.sources.syntax import check_limits

if TYPE_CHECKING:
    import libcst as cst

    Body = list[cst.BaseStatement]


def _rewritten(scope: Class | Function, title: str, change: Callable[[Body], Body]) -> Fix | None:
    """Has `change` rewrite the statements of a definition, and gives the lines that differ."""
    import libcst as cst

    source, old = scope.module.source, scope.text.split("\n")
    whole = source.span(scope.line, 0, scope.end_line, len(old[-1]))
    if source.document.excerpt(whole) != scope.text:  # As in a cell with IPython's own syntax.
        return None
    header = "if 1:\n" * bool(scope.node.col_offset)
    try:
        check_limits([scope.node])
        module = cst.parse_module(f"{header}{scope.text}\n")
    except SourceError, cst.ParserSyntaxError, cst.CSTValidationError:
        return None
    node = module.body[0]
    block = (node.body.body[0] if isinstance(node, cst.If) else node).body  # type: ignore[union-attr]
    if not isinstance(block, cst.IndentedBlock) or len(block.body) != len(scope.body):
        return None
    changed = module.deep_replace(block, block.with_changes(body=change(list(block.body))))
    new = cst.ensure_type(changed, cst.Module).code.removeprefix(header)[:-1].split("\n")
    start = next(
        n
        for n, pair in enumerate(zip([*old, None], [*new, ""], strict=False))
        if pair[0] != pair[1]
    )
    while len(old) > start < len(new) and old[-1] == new[-1]:
        old, new = old[:-1], new[:-1]
    # The edit begins at the end of the last line that stays, which a file's last line also has.
    span = source.span(
        scope.line + start - 1, len(old[start - 1]), scope.line + len(old) - 1, len(old[-1])
    )
    return Fix(title, (Edit(span, "".join(f"\n{line}" for line in new[start:])),))


def _method(like: cst.BaseStatement, signature: str, *lines: str) -> cst.FunctionDef:
    """A new method, indented as an old one is."""
    import libcst as cst

    text = f"def {signature}:\n" + "".join(f"    {line}\n" for line in lines)
    method = cst.ensure_type(cst.parse_statement(text), cst.FunctionDef)
    indent = getattr(getattr(like, "body", None), "indent", None)
    return method.with_changes(
        body=method.body.with_changes(indent=indent), leading_lines=[cst.EmptyLine(False)]
    )


def _base_init_place(init: Function) -> int | None:
    places = [
        n for n, node in enumerate(init.body) if is_base_init(node) and isinstance(node, ast.Expr)
    ]
    return places[-1] if places else None


def declare_flag(layer: Lineage) -> Fix | None:
    import libcst as cst

    title, outline, init = f"Set `{FLAG}`", layer.outline, layer.outline.methods.get("__init__")
    if init:
        place, line = (
            _base_init_place(init),
            cst.parse_statement(f"{init.parameters[0]}.{FLAG} = True"),
        )
        if place is None:
            return None
        return _rewritten(init, title, lambda body: [*body[: place + 1], line, *body[place + 1 :]])
    inherited = layer.method("__init__")
    passed_on = "*args, **kwargs" if inherited and len(inherited.parameters) > 1 else "**kwargs"
    # Keras can work out a config from keyword arguments, but not from `*args`.
    is_saveable = passed_on == "**kwargs" or layer.method("get_config")
    places = [n for n, node in enumerate(outline.body) if isinstance(node, ast.FunctionDef)]
    if "call" not in outline.methods or not (places and is_saveable) or layer.keras_base != "Layer":
        return None

    def add(body: Body) -> Body:
        first = cst.ensure_type(body[places[0]], cst.FunctionDef)
        method = _method(
            first,
            f"__init__(self, {passed_on})",
            f"super().__init__({passed_on})",
            f"self.{FLAG} = True",
        )
        if not (first.leading_lines and first.leading_lines[0].comment is None):
            first = first.with_changes(leading_lines=[*method.leading_lines, *first.leading_lines])
            method = method.with_changes(leading_lines=[])
        return [*body[: places[0]], method, first, *body[places[0] + 1 :]]

    return _rewritten(outline, title, add)


def add_compute_mask(layer: Lineage, result: str) -> Fix | None:
    outline, call = layer.outline, layer.outline.methods.get("call")
    if call is None or layer.has_compute_mask or call.node not in outline.body:
        return None
    place = outline.body.index(call.node)

    def add(body: Body) -> Body:
        method = _method(body[place], "compute_mask(self, inputs, mask=None)", f"return {result}")
        return [*body[: place + 1], method, *body[place + 1 :]]

    return _rewritten(outline, "Add `compute_mask`", add)


def move_flag(flag: Flag) -> Fix | None:
    init = flag.method
    is_alone = isinstance(flag.statement, ast.Assign) and flag.statement.targets == [flag.target]
    if init is None or flag.statement not in init.body or not (is_alone and flag.value):
        return None
    old, new = init.body.index(flag.statement), _base_init_place(init)
    if new is None:
        return None
    title = "Set the flag after the base's `__init__`"
    return _rewritten(
        init, title, lambda b: [*b[:old], *b[old + 1 : new + 1], b[old], *b[new + 1 :]]
    )


def respelt(scope: Class, flag_or_method: Flag | Function, name: str) -> Fix | None:
    import libcst as cst

    class Respell(cst.CSTTransformer):
        def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.Name:
            is_it = original_node.value == flag_or_method.name
            return updated_node.with_changes(value=name) if is_it else updated_node

    def change(body: Body) -> Body:
        return [cast("cst.BaseStatement", node.visit(Respell())) for node in body]

    is_parameter = any(
        flag_or_method.name in method.parameters for method in scope.methods.values()
    )
    return None if is_parameter else _rewritten(scope, f"Respell as `{name}`", change)
