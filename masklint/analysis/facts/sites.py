"""Places in the source, and the call of a function in which each was met."""

import ast
from collections.abc import Mapping
from typing import NamedTuple

from masklint.analysis import heuristics
from masklint.analysis.index.classes import Lineage, name_span
from masklint.analysis.index.outline import Module, Scope
from masklint.finding import Edit, Note, Span


class Context:
    """One call of a function, as far as rules need to know it."""

    def __init__(self, scope: Scope, caller: Site | None, events: list[object]) -> None:
        self.scope, self.module, self.caller = scope, scope.module, caller
        self.events = events  # Shared by the whole run.
        self.name = scope.qualified_name
        self.parameters: list[str] = []
        self.lineage: Lineage | None = None  # Of `self`.
        self.conditions = 0  # How many undecided branches enclose the current statement.
        self.loops = 0
        self.has_mask = False  # Its parameter `mask` was given one.
        # A switch such as `if self.use_mask` marks code that is meant to run without a mask.
        self.is_mask_free_path: bool = bool(caller and caller.context.is_mask_free_path)

    @property
    def stack(self) -> list[Context]:
        return [self, *self.caller.context.stack] if self.caller else [self]

    @property
    def is_loss(self) -> bool:
        """Whether the function is a loss, by its name, its class or its parameters."""
        *_, owner, name = ("", *self.name.split("."))
        if name in ("call", "__call__", "forward"):
            name = "loss" if self.lineage and self.lineage.is_loss else owner
        return heuristics.is_loss(name) or {"y_true", "y_pred"} <= set(self.parameters)

    @property
    def variables(self) -> Mapping[str, object]:
        """What its own variables hold now."""
        return {}

    def names_of(self, value: object) -> list[str]:
        return [name for name, held in self.variables.items() if held is value]

    def spelling_of(self, value: object) -> Site | None:
        """The expression that has just given this very value, if it was a mask."""
        return None


class Site(NamedTuple):
    node: ast.expr | ast.stmt | ast.arg
    context: Context

    @property
    def module(self) -> Module:
        return self.context.module

    @property
    def span(self) -> Span:
        node, source = self.node, self.module.source
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            return name_span(source, node.lineno)
        if isinstance(node, ast.arg):  # Without its annotation.
            start = source.column(node.lineno, node.col_offset)
            return source.span(node.lineno, start, node.lineno, start + len(node.arg))
        return source.span_of(node)

    @property
    def position(self) -> tuple[str, int, int]:
        """Orders places by file, and then as they stand in it."""
        return self.module.path, self.node.lineno, self.node.col_offset

    @property
    def text(self) -> str:
        """As the user wrote it, without enclosing parentheses."""
        return self.module.source.document.excerpt(self.span)

    def record(self, event: object) -> None:
        self.context.events.append(event)

    def at(self, node: ast.expr | ast.stmt | ast.arg) -> Site:
        return Site(node, self.context)

    def note(self, text: str) -> Note:
        return Note(self.module.path, self.span, text)

    def replaced(self, text: str) -> Edit:
        return Edit(self.span, text)

    def seen_from(self, other: Site) -> Site:
        """This place, or the call that leads to it from a function that `other` is in or under."""
        contexts, site = other.context.stack, self
        while site.context not in contexts and site.context.caller:
            site = site.context.caller
        return site

    @property
    def outermost(self) -> Site:
        """The call in the followed function that leads here."""
        return self.context.caller.outermost if self.context.caller else self

    def within(self, module: Module) -> Site:
        """This place, or the call that leads to it from `module`."""
        site = self
        while site.module is not module and site.context.caller:
            site = site.context.caller
        return site
