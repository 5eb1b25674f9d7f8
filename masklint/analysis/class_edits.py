"""Fixes that change what a layer declares. They are placed by LibCST's own positions."""

from __future__ import annotations

import re

from masklint.analysis.classes import FLAG, Flag, Lineage, is_base_init
from masklint.analysis.outline import Function, Module
from masklint.analysis.sites import tree_of
from masklint.finding import Edit, Fix, Span


def declare_flag(layer: Lineage) -> Fix | None:
    title, init = f"Set `{FLAG}`", layer.outline.methods.get("__init__")
    if init:
        edit = _after_base_init(init, f"{init.parameters[0]}.{FLAG} = True")
        return edit and Fix(title, (edit,))
    call = layer.outline.methods.get("call")
    inherited = layer.method("__init__")
    passed_on = "*args, **kwargs" if inherited and len(inherited.parameters) > 1 else "**kwargs"
    # Keras can work out a config from keyword arguments, but not from `*args`.
    is_saveable = passed_on == "**kwargs" or layer.method("get_config")
    if call is None or not is_saveable or layer.keras_base != "Layer":
        return None
    first = next(iter(layer.outline.methods.values()))
    body = [f"super().__init__({passed_on})", f"self.{FLAG} = True"]
    method = _method(call, f"__init__(self, {passed_on})", body)
    line = min((decorator.lineno for decorator in first.node.decorator_list), default=first.line)
    while first.module.source.lines[line - 2].lstrip().startswith("#"):
        line -= 1
    return (
        Fix(title, (Edit(first.module.source.span(line, 0, line, 0), f"{method}\n\n"),))
        if method
        else None
    )


def add_compute_mask(layer: Lineage, result: str) -> Fix | None:
    call = layer.outline.methods.get("call")
    method = call and _method(call, "compute_mask(self, inputs, mask=None)", [f"return {result}"])
    if not call or not method or layer.has_compute_mask:
        return None
    return Fix(
        "Add `compute_mask`", (Edit(_line_end(call.module, call.end_line), f"\n\n{method}"),)
    )


def move_flag(flag: Flag) -> Fix | None:
    if flag.method is None or flag.statement not in flag.method.body:
        return None
    source, line = flag.method.module.source, flag.statement.lineno
    whole_line = source.span(line, 0, line, len(source.lines[line - 1]))
    text = source.document.excerpt(whole_line)
    is_alone = re.fullmatch(rf"\s*\w+\.{FLAG}\s*=\s*True\s*(#.*)?", text)
    insertion = _after_base_init(flag.method, text.strip()) if is_alone else None
    removal = Edit(source.span(line, 0, line + 1, 0), "")
    return insertion and Fix("Set the flag after the base's `__init__`", (removal, insertion))


def _after_base_init(init: Function, statement: str) -> Edit | None:
    import libcst as cst

    tree = tree_of(init)
    body = tree.function.body
    places = [place for place, node in enumerate(init.body) if is_base_init(node)]
    if not places or not isinstance(body, cst.IndentedBlock) or len(body.body) != len(init.body):
        return None
    line = body.body[places[-1]]
    if not isinstance(line, cst.SimpleStatementLine) or isinstance(line.body[0], cst.Return):
        return None
    span = tree.span(line)
    lines = init.module.source.document.lines(span.cell)
    end = len(lines[span.end_line - 1]) + 1
    indent = lines[span.line - 1][: span.column - 1]
    return Edit(Span(span.end_line, end, span.end_line, end, span.cell), f"\n{indent}{statement}")


def _method(model: Function, signature: str, body: list[str]) -> str:
    """A method that is indented as `model` is, or "" if that is written on one line."""
    lines, first = model.module.source.lines, model.body[0]
    outer, inner = (
        lines[model.line - 1][: model.node.col_offset],
        lines[first.lineno - 1][: first.col_offset],
    )
    if inner.strip() or outer.strip():
        return ""
    return "\n".join([f"{outer}def {signature}:", *(inner + statement for statement in body)])


def _line_end(module: Module, line: int) -> Span:
    end = len(module.source.lines[line - 1])
    return module.source.span(line, end, line, end)
