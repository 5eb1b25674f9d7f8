"""Fixes that rewrite an expression. LibCST builds them, and keeps the user's own formatting."""

import ast
import re
from typing import TYPE_CHECKING, NamedTuple

from masklint.analysis.facts.sites import Site
from masklint.analysis.index.outline import dotted
from masklint.analysis.index.project import External, Project
from masklint.finding import Edit

if TYPE_CHECKING:
    import libcst as cst

_MAX_LENGTH = 1000  # LibCST's parser recurses, and a longer expression may nest too deep for it.


class Dialect(NamedTuple):
    """How a library spells the parts of a masked mean. `{lib}` is the user's name for it."""

    total: str
    ratio: str  # It gives 0 for a row with no real step.
    spread: str  # The mask, with the shape of the values.
    cast: str = "{mask}"  # For a library that does not mix types.


_GUARDED = "{total} / {lib}.maximum({count}, 1)"
_ARRAYS = Dialect("sum", _GUARDED, "{lib}.broadcast_to({mask}, {values}.shape)")
_SPREAD = "{lib}.broadcast_to({mask}, {lib}.shape({values}))"
DIALECTS = {
    "tensorflow": Dialect(
        "reduce_sum",
        "{lib}.math.divide_no_nan({total}, {count})",
        _SPREAD,
        "{lib}.cast({mask}, {values}.dtype)",
    ),
    "keras.ops": Dialect("sum", "{lib}.divide_no_nan({total}, {count})", _SPREAD),
    "keras.backend": Dialect(
        "sum",
        _GUARDED,
        "{lib}.ones_like({values}) * {mask}",
        "{lib}.cast({mask}, {lib}.dtype({values}))",
    ),
    "numpy": _ARRAYS,
    "jax.numpy": _ARRAYS,
    "torch": Dialect("sum", "{total} / {count}.clamp(min=1)", "{mask}.expand_as({values})"),
}
OLD_KERAS_OPS = DIALECTS["keras.ops"]._replace(ratio=_GUARDED)


def parsed(site: Site) -> cst.BaseExpression | None:
    """None for an expression that is too long, or has a comment that a fix could lose."""
    import libcst as cst

    if len(site.text) > _MAX_LENGTH or "#" in site.text:
        return None
    try:
        node = cst.parse_expression(f"({site.text})")
    except cst.ParserSyntaxError:
        return None
    return node.with_changes(lpar=node.lpar[1:], rpar=node.rpar[:-1])


def built(template: str, **parts: cst.BaseExpression) -> cst.BaseExpression:
    """The template with its `{names}` filled in, and parentheses wherever a part needs them."""
    import libcst as cst

    def filled(found: re.Match[str]) -> str:
        node = parts[found[2]]
        is_atom = isinstance(node, cst.Name | cst.Attribute | cst.Call | cst.Subscript) or node.lpar
        is_argument = found[1] and template[found.end() : found.end() + 1] in (",", ")")
        is_alone = is_argument or found[0] == template
        is_bare = is_atom or (is_alone and not isinstance(node, cst.NamedExpr | cst.Tuple))
        return (found[1] or "") + (code_of(node) if is_bare else f"({code_of(node)})")

    node = cst.parse_expression("(" + re.sub(r"(\(|, )?\{(\w+)\}", filled, template) + ")")
    return node.with_changes(lpar=node.lpar[1:], rpar=node.rpar[:-1])


def code_of(node: cst.CSTNode) -> str:
    import libcst as cst

    return cst.Module([]).code_for_node(node)


def replacing(site: Site, node: cst.BaseExpression) -> Edit:
    """Puts `node` in the place of an expression, in parentheses if it could bind otherwise."""
    import libcst as cst

    text = code_of(node)
    is_atom = isinstance(node, cst.Name | cst.Attribute | cst.Call | cst.Subscript)
    is_bare = is_atom or (
        "\n" not in text
        and isinstance(parent_of(site), ast.stmt | ast.Call | ast.keyword | ast.Lambda | ast.Dict)
    )
    return site.replaced(text if is_bare else f"({text})")


def parent_of(site: Site) -> ast.AST | None:
    nodes = (
        node
        for statement in site.context.scope.body
        if _holds(statement, site.node)
        for node in ast.walk(statement)
    )
    return next((node for node in nodes if site.node in ast.iter_child_nodes(node)), None)


def _holds(outer: ast.stmt | ast.expr | ast.arg, inner: ast.stmt | ast.expr | ast.arg) -> bool:
    starts = (outer.lineno, outer.col_offset) <= (inner.lineno, inner.col_offset)
    return starts and (inner.end_lineno or 0, inner.end_col_offset or 0) <= (
        outer.end_lineno or 0,
        outer.end_col_offset or 0,
    )


def contains(outer: Site, inner: Site) -> bool:
    return outer.context is inner.context and _holds(outer.node, inner.node)


def always_runs_before(first: Site, second: Site) -> bool:
    """Whether every branch and loop that encloses `first` also encloses `second`."""
    block = first.context.scope.body
    while True:
        statement = next((one for one in block if _holds(one, first.node)), None)
        inner = (getattr(statement, field, None) for field in ("body", "orelse", "finalbody"))
        found = next(
            (b for b in inner if isinstance(b, list) and any(_holds(one, first.node) for one in b)),
            None,
        )
        if found is None:
            return first.context is second.context and not isinstance(
                statement, ast.Try | ast.Match
            )
        if not isinstance(statement, ast.With) and not any(
            _holds(one, second.node) for one in found
        ):
            return False
        block = found


def library_of(project: Project, site: Site, node: ast.expr) -> str:
    """The library that a name such as `tf` or `keras.ops` stands for, or ""."""
    scope = site.context.scope
    target = project.resolve(scope, dotted(node), len(scope.module.source.lines) + 1)
    name = target.name if isinstance(target, External) else ""
    return re.sub(r"^tensorflow\.compat\.v[12]$", "tensorflow", name)


def name_for(project: Project, site: Site, library: str) -> str:
    """What the file calls a library, or "" if it does not import it."""
    for name in site.module.bindings:
        for spelling in (
            name,
            f"{name}.ops",
            f"{name}.numpy",
            f"{name}.layers",
            f"{name}.keras.layers",
        ):
            is_free = name not in site.context.parameters and name.isidentifier()
            if (
                is_free
                and library_of(project, site, ast.parse(spelling, mode="eval").body) == library
            ):
                return spelling
    return ""


def is_repeatable(project: Project, site: Site) -> bool:
    """Whether working the expression out twice changes nothing: it calls only libraries."""
    for node in ast.walk(site.node):
        if isinstance(node, ast.NamedExpr | ast.Await | ast.Yield):
            return False
        if isinstance(node, ast.Call):
            is_method = isinstance(node.func, ast.Attribute) and node.func.attr in _PURE_METHODS
            if not (is_method or library_of(project, site, node.func)):
                return False
    return True


_PURE_METHODS = ("float", "astype", "to", "unsqueeze", "abs", "pow", "square", "masked_fill")


def with_argument(site: Site, place: int | None, name: str, value: str) -> Edit | None:
    """Gives a call an argument, in place of any that it has there or by that name."""
    import libcst as cst

    call = parsed(site)
    if not isinstance(call, cst.Call) or any(argument.star for argument in call.args):
        return None
    arguments, new = list(call.args), cst.parse_expression(value)
    for index, argument in enumerate(arguments):
        if argument.keyword.value == name if argument.keyword else index == place:
            arguments[index] = argument.with_changes(value=new)
            break
    else:
        tight = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
        added = cst.Arg(new, cst.Name(name), tight)
        if arguments:  # The new argument takes over whatever closed the list.
            last = arguments.pop()
            added = added.with_changes(
                comma=last.comma, whitespace_after_arg=last.whitespace_after_arg
            )
            arguments.append(
                last.with_changes(
                    comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=cst.SimpleWhitespace("")
                )
            )
        arguments.append(added)
    return replacing(site, call.with_changes(args=arguments))


class ReductionCall(NamedTuple):
    """`lib.mean(operand, ...)`, or `operand.mean(...)` when `library` is empty."""

    site: Site
    library: str
    prefix: str  # What the file calls the library.
    operand: Site

    def renamed(self, function: str, operand: cst.BaseExpression) -> cst.BaseExpression | None:
        """The same call with the same axes, of another function and on another operand."""
        import libcst as cst

        call = parsed(self.site)
        if not isinstance(call, cst.Call):
            return None
        if not self.prefix:
            return call.with_changes(func=built(f"{{x}}.{function}", x=operand))
        first = call.args[0].with_changes(value=operand)
        return call.with_changes(
            func=cst.parse_expression(f"{self.prefix}.{function}"), args=[first, *call.args[1:]]
        )


def reduction_call(project: Project, site: Site, is_method: bool) -> ReductionCall | None:
    """None unless the call is plain enough to rewrite."""
    node = site.node
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return None
    is_plain = all(one.arg in ("axis", "dim", "keepdims", "keepdim") for one in node.keywords)
    if (
        not is_plain
        or len(node.args) > 2 - is_method
        or any(isinstance(a, ast.Starred) for a in node.args)
    ):
        return None
    holder = node.func.value
    if is_method:
        return ReductionCall(site, "", "", site.at(holder))
    if isinstance(holder, ast.Attribute) and holder.attr == "math":
        holder = holder.value
    library = library_of(project, site, holder)
    if library not in DIALECTS or not node.args:
        return None
    return ReductionCall(site, library, site.at(holder).text, site.at(node.args[0]))
