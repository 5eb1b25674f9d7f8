"""Fixes that rewrite a call, in the library that the file already uses."""

from __future__ import annotations

import re
from typing import NamedTuple

from masklint.analysis.project import External
from masklint.analysis.sites import Site
from masklint.finding import Edit

_SPELLINGS = {  # The sum, and a division that gives 0 for an empty mask.
    "tensorflow": ("{0}.reduce_sum", "{0}.math.divide_no_nan({1}, {2})"),
    "keras.ops": ("{0}.sum", "{0}.divide_no_nan({1}, {2})"),
    "keras.backend": ("{0}.sum", "{1} / {0}.maximum({2}, 1)"),
    "numpy": ("{0}.sum", "{1} / {0}.maximum({2}, 1)"),
    "jax.numpy": ("{0}.sum", "{1} / {0}.maximum({2}, 1)"),
    "torch": ("{0}.sum", "{1} / {2}.clamp(min=1)"),
}


class ReductionCall(NamedTuple):
    """`prefix.mean(operand, rest)`, or `operand.mean(rest)` when there is no prefix."""

    site: Site
    library: str
    prefix: str
    operand: Site
    rest: str  # The other arguments as written.

    def sum_of(self, text: str) -> str:
        if not self.prefix:
            return f"{atom(text)}.sum({self.rest})"
        function = _SPELLINGS[self.library][0].format(self.prefix)
        return f"{function}({text}, {self.rest})" if self.rest else f"{function}({text})"

    def ratio(self, total: str, count: str) -> str:
        """Text that can stand in for the call."""
        template = _SPELLINGS[self.library][1] if self.prefix else "{1} / {2}.clip(min=1)"
        text = template.format(self.prefix, total, count)
        span, document = self.site.span, self.site.frame.tree.module.source.document
        before = document.lines(span.cell)[span.line - 1][: span.column - 1]
        after = document.lines(span.cell)[span.end_line - 1][span.end_column - 1 :]
        stands_alone = re.search(r"(return|[\w+-]? ?=) *$", before) and after.strip()[:1] in (
            "",
            "#",
        )
        return text if stands_alone or "divide_no_nan" in template else f"({text})"


def reduction_call(site: Site, library: str) -> ReductionCall | None:
    """None unless the call is plain enough to rewrite. `library` is "" for a method."""
    import libcst as cst

    node = site.node
    if (
        not isinstance(node, cst.Call)
        or not isinstance(node.func, cst.Attribute)
        or "#" in site.text
    ):
        return None
    holder, arguments = site.at(node.func.value), list(node.args)
    if any(
        argument.star or _keyword(argument) in ("name", "dtype", "out") for argument in arguments
    ):
        return None
    prefix, operand = "", holder
    if library:
        prefix = holder.text.removesuffix(".math")
        library = library_of(site, prefix)
        if library not in _SPELLINGS or not arguments or arguments[0].keyword:
            return None
        operand = site.at(arguments.pop(0).value)
    rest = ", ".join(f"{_keyword(a)}={site.at(a.value).text}".removeprefix("=") for a in arguments)
    return ReductionCall(site, library, prefix, operand, rest)


def _keyword(argument: object) -> str:
    return str(getattr(getattr(argument, "keyword", None), "value", ""))


def library_of(site: Site, prefix: str) -> str:
    scope = site.frame.scope
    target = site.frame.flow.project.resolve(
        scope, tuple(prefix.split(".")), len(scope.module.source.lines)
    )
    name = target.name if isinstance(target, External) else ""
    return re.sub(r"^tensorflow\.compat\.v[12]$", "tensorflow", name)


def with_keyword(site: Site, name: str, value: str) -> Edit | None:
    """Gives a call a keyword argument, in place of any that it has by that name."""
    import libcst as cst

    if not isinstance(site.node, cst.Call) or any(argument.star for argument in site.node.args):
        return None
    for argument in site.node.args:
        if _keyword(argument) == name:
            return site.at(argument.value).replaced(value)
    if site.node.args:
        last = site.node.args[-1].value
        end = site.at(last.rpar[-1] if last.rpar else last).span
        return Edit(end._replace(line=end.end_line, column=end.end_column), f", {name}={value}")
    end = site.span
    inside = end._replace(
        line=end.end_line, column=end.end_column - 1, end_column=end.end_column - 1
    )
    return Edit(inside, f"{name}={value}")


def atom(text: str) -> str:
    """The expression, in parentheses unless it binds as tightly as a name."""
    depth, outside = 0, ""
    for char in text:
        depth -= char in ")]"
        outside += char if depth == 0 else ""
        depth += char in "(["
    return text if re.fullmatch(r"[\w.()\[\]]+", outside) else f"({text})"


def contains(outer: Site, inner: Site) -> bool:
    a, b = outer.span, inner.span
    return outer.frame is inner.frame and a[:2] <= b[:2] and b[2:4] <= a[2:4]
