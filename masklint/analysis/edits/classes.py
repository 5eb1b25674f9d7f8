"""Fixes that change what a layer declares. They add or move whole lines, so comments stay."""

import ast
from collections.abc import Sequence

from masklint.analysis.index.classes import FLAG, Flag, Lineage, is_base_init, name_span
from masklint.analysis.index.outline import Class, Function
from masklint.finding import Edit, Fix
from masklint.sources.syntax import first_line


def _is_plain(scope: Class | Function) -> bool:
    """Whether each statement starts a line, and the text is as saved: no IPython syntax."""
    source = scope.module.source
    whole = source.span(scope.line, 0, scope.end_line, len(source.lines[scope.end_line - 1]))
    starts = (source.lines[node.lineno - 1][: node.col_offset] for node in scope.body)
    return all(map(str.isspace, starts)) and source.document.excerpt(whole) == scope.text


def _indent(scope: Class | Function) -> str:
    first = scope.body[0]
    return scope.module.source.lines[first.lineno - 1][: first.col_offset]


def _lines_of(scope: Class | Function, statement: ast.stmt) -> tuple[int, int]:
    """Its first and last line, with the comments just above it and those indented below it."""
    lines, place = scope.module.source.lines, scope.body.index(statement)
    above = scope.body[place - 1].end_lineno or 0 if place else scope.line
    first = first_line(statement)
    while first - 1 > above and lines[first - 2].startswith((f"{_indent(scope)}#", "#")):
        first -= 1
    last = statement.end_lineno or first
    deeper = (f"{_indent(scope)} ", f"{_indent(scope)}\t")
    for number in range(last + 1, len(lines) + 1):
        line = lines[number - 1]
        if line.startswith(deeper) and line.lstrip().startswith("#"):
            last = number
        elif line.strip():
            break
    return first, last


def _with_lines(
    scope: Class | Function, title: str, after: int, new: Sequence[str], replaced: int = 0
) -> Fix | None:
    """The edit begins at the end of the last line that stays, which a file's last line also has."""
    source, last = scope.module.source, after + replaced
    span = source.span(after, len(source.lines[after - 1]), last, len(source.lines[last - 1]))
    edit = Edit(span, "".join(f"\n{line}" for line in new))
    return Fix(title, (edit,)) if _is_plain(scope) else None


def _method(outline: Class, like: Function, signature: str, *body: str) -> list[str]:
    """The lines of a new method, indented as an old one is."""
    outer = _indent(outline)
    inner = _indent(like) if _indent(like).isspace() else outer * 2
    return [f"{outer}def {signature}:", *(inner + line for line in body)]


def _base_init(init: Function) -> ast.stmt | None:
    calls = [node for node in init.body if is_base_init(node) and isinstance(node, ast.Expr)]
    return calls[-1] if calls else None


def declare_flag(layer: Lineage) -> Fix | None:
    title, outline = f"Set `{FLAG}`", layer.outline
    if init := outline.methods.get("__init__"):
        call, line = _base_init(init), f"{_indent(init)}{init.parameters[0]}.{FLAG} = True"
        return _with_lines(init, title, _lines_of(init, call)[1], [line]) if call else None
    inherited = layer.method("__init__")
    passed_on = "*args, **kwargs" if inherited and len(inherited.parameters) > 1 else "**kwargs"
    # Keras can work out a config from keyword arguments, but not from `*args`.
    is_saveable = passed_on == "**kwargs" or layer.method("get_config")
    first = next((one for one in outline.children if one.node in outline.body), None)
    call_method = outline.methods.get("call")
    if not (call_method and first and is_saveable) or layer.keras_base != "Layer":
        return None
    body = f"super().__init__({passed_on})", f"self.{FLAG} = True"
    method = _method(outline, call_method, f"__init__(self, {passed_on})", *body)
    return _with_lines(outline, title, _lines_of(outline, first.node)[0] - 1, [*method, ""])


def add_compute_mask(layer: Lineage, result: str) -> Fix | None:
    outline, call = layer.outline, layer.outline.methods.get("call")
    if call is None or layer.has_compute_mask or call.node not in outline.body:
        return None
    method = _method(outline, call, "compute_mask(self, inputs, mask=None)", f"return {result}")
    last = _lines_of(outline, call.node)[1]
    return _with_lines(outline, "Add `compute_mask`", last, ["", *method])


def move_flag(flag: Flag) -> Fix | None:
    init = flag.method
    is_alone = isinstance(flag.statement, ast.Assign) and flag.statement.targets == [flag.target]
    if init is None or flag.statement not in init.body or not (is_alone and flag.value):
        return None
    if (call := _base_init(init)) is None:
        return None
    (first, last), end = _lines_of(init, flag.statement), _lines_of(init, call)[1]
    lines = init.module.source.lines
    moved = lines[last:end] + lines[first - 1 : last]
    title = "Set the flag after the base's `__init__`"
    return _with_lines(init, title, first - 1, moved, replaced=len(moved))


def respelt(scope: Class, flag_or_method: Flag | Function, name: str) -> Fix | None:
    source, wrong, spans = scope.module.source, flag_or_method.name, []
    if any(wrong in method.parameters for method in scope.methods.values()) or not _is_plain(scope):
        return None
    for node in ast.walk(scope.node):
        if isinstance(node, ast.FunctionDef) and node.name == wrong:
            spans.append(name_span(source, node.lineno))
        elif (isinstance(node, ast.Name) and node.id == wrong) or (
            isinstance(node, ast.Attribute) and node.attr == wrong
        ):
            whole = source.span_of(node)
            spans.append(whole._replace(line=whole.end_line, column=whole.end_column - len(wrong)))
    return Fix(f"Respell as `{name}`", tuple(Edit(span, name) for span in sorted(spans)))
