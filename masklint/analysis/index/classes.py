"""A class with its ancestors, and what they declare about masks."""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from masklint.analysis.index.outline import Class, Function, Variable, dotted, statements_in
from masklint.analysis.index.project import External, Project
from masklint.analysis.keras.table import LAYERS, Job
from masklint.finding import Note, Span
from masklint.sources.source import Source

FLAG = "supports_masking"
_MAX_ANCESTORS = 200
_PLAIN_BASES = ("object", "ABC", "Generic", "Protocol")
_FLAG_LIKE = re.compile(r"su[a-z]{3,7}_*[mM]a")
_NEAR_FLAG = re.compile(r"(?i)su?p+o?r?t?s?_*mas?k(s|in?g|ing_?|ed)?|su\w{3,7}_mas?k?ing")
_NEAR_METHOD = re.compile(r"(?i)(?=c)c?om?p?ute?s?_*ma?s?k(s|ing)?|co\w{4,6}_mask")


class Flag(NamedTuple):
    """An assignment to `supports_masking`, or to a name that looks like it."""

    name: str
    value: bool | None  # None when it is computed.
    target: ast.expr
    statement: ast.stmt
    method: Function | None  # None for a class attribute.
    reset_by: ast.stmt | None  # A later call of the base's `__init__`.


class Lineage:
    """`order` lists the class and its ancestors as Python searches them. None is unresolved."""

    def __init__(self, classes: Classes, outline: Class) -> None:
        self.outline = outline
        self._classes = classes
        self.order: list[Class | External | None] = [outline]

    @cached_property
    def keras_base(self) -> str:
        """The first of Keras' own classes that it derives from, or ""."""
        names = (base.last for base in self.order if _is_keras(base) and isinstance(base, External))
        return next(names, "")

    @property
    def is_layer(self) -> bool:
        return self.keras_base in LAYERS

    @property
    def is_model(self) -> bool:
        return self.keras_base in ("Model", "Functional", "Sequential")

    @property
    def is_loss(self) -> bool:
        return self.keras_base == "Loss"

    @property
    def is_resolved(self) -> bool:
        return all(isinstance(base, Class) or _is_keras(base) for base in self.order)

    @cached_property
    def is_cell(self) -> bool:
        call = self.method("call")
        return (
            LAYERS[self.keras_base].job is Job.CELL
            or any(
                "state_size" in outline.vocabulary or "state_size" in outline.bindings
                for outline in self.outlines
                if "state_size" in outline.text
            )
            or (call is not None and call.parameters[2:3] == ["states"])
        )

    @cached_property
    def outlines(self) -> list[Class]:
        return [base for base in self.order if isinstance(base, Class)]

    def member(self, name: str, after: Class | None = None) -> Function | Variable | None:
        """What the name finds. Keras' own methods hide those of any class listed after them."""
        start = self.order.index(after) + 1 if after in self.order else 0
        for base in self.order[start:]:
            if _is_keras(base) and name in ("call", "build", "compute_mask", FLAG):
                break
            if isinstance(base, Class) and name in base.bindings:
                found = base.bindings[name][-1]
                return found if isinstance(found, Function | Variable) else None
        return None

    def method(self, name: str, after: Class | None = None) -> Function | None:
        found = self.member(name, after)
        return found if isinstance(found, Function) else None

    @cached_property
    def own_flags(self) -> list[Flag]:
        return list(_flags(self.outline)) if _FLAG_LIKE.search(self.outline.text) else []

    @cached_property
    def flags(self) -> list[Flag]:
        """Its own and its ancestors', nearest first."""
        return [flag for base in self.outlines for flag in self._classes.of(base).own_flags]

    @cached_property
    def flag(self) -> bool | None:
        """The value that `supports_masking` ends up with, or None if that depends on something."""
        for base in self.outlines:
            effective = [
                flag
                for flag in self._classes.of(base).own_flags
                if flag.name.lstrip("_") == FLAG and not flag.reset_by
            ]
            if effective:
                last = effective[-1]
                is_plain = last.method is None or last.statement in last.method.body
                return last.value if is_plain else None
        return None if self.method(FLAG) or not self.is_resolved else False

    @property
    def flag_notes(self) -> list[Note]:
        for base in self.outlines:
            for flag in self._classes.of(base).own_flags:
                span = base.module.source.span_of(flag.statement)
                return [Note(base.module.path, span, "the layer says here that it supports masks")]
        return []

    @property
    def builtin_declares(self) -> bool:
        return LAYERS[self.keras_base].declares

    @property
    def has_compute_mask(self) -> bool:
        return self.member("compute_mask") is not None

    @property
    def gets_masks_on_purpose(self) -> bool:
        """Whether it, or an ancestor, set out to support masking, however clumsily."""
        return any(flag.value is not False for flag in self.flags) or any(
            self._classes.of(base).misspelt_methods for base in self.outlines
        )

    @cached_property
    def misspelt_methods(self) -> list[Function]:
        """Near misses of `compute_mask` that nothing in the module calls as a helper."""
        code = self.outline.module.source.code
        return [
            method
            for name, method in self.outline.methods.items()
            if name != "compute_mask"
            and _NEAR_METHOD.fullmatch(name)
            and len(method.parameters) == 3
            and f".{name}(" not in code
        ]


def _is_keras(base: Class | External | None) -> bool:
    return (
        isinstance(base, External)
        and base.library == "keras"
        and (base.last in LAYERS or base.last == "Loss" or ".losses." in base.name)
    )


def has_odd_declaration(outline: Class) -> bool:
    """Whether the class may set the flag or misspell `compute_mask`. Opens no other file."""
    is_near = (name != "compute_mask" and _NEAR_METHOD.fullmatch(name) for name in outline.methods)
    return bool(_FLAG_LIKE.search(outline.text)) or any(is_near)


def name_span(source: Source, line: int) -> Span:
    """The name of the class or function that is defined on a line."""
    found = re.search(r"(?:class|def)\s+([^\s(:\[]+)", source.lines[line - 1])
    start, end = found.span(1) if found else (0, 0)
    return source.span(line, start, line, end)


def _flags(outline: Class) -> Iterator[Flag]:
    for method in (None, *outline.methods.values()):
        statements = list(statements_in((method or outline).body))
        resets = [s for s in statements if method and is_base_init(s)]
        for statement in statements:
            if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
                continue
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            for target, given in _paired(targets, statement.value):
                constant = given.value if isinstance(given, ast.Constant) else None
                *holder, name = dotted(target) or ("",)
                is_own = holder == (method.parameters[:1] if method else [])
                if is_own and (name == f"_{FLAG}" or _NEAR_FLAG.fullmatch(name)):
                    is_early = resets and all(reset.lineno > statement.lineno for reset in resets)
                    value = None if constant is None else bool(constant)
                    yield Flag(
                        name, value, target, statement, method, resets[-1] if is_early else None
                    )


def _paired(targets: Sequence[ast.expr], value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    for target in targets:
        if isinstance(target, ast.Tuple | ast.List):
            parts = value.elts if isinstance(value, ast.Tuple) else [value] * len(target.elts)
            yield from zip(target.elts, parts, strict=False)
        else:
            yield target, value


def is_base_init(statement: ast.stmt) -> bool:
    call = statement.value if isinstance(statement, ast.Expr | ast.Return) else None
    return isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "__init__"


class Classes:
    """The lineage of each class that one checked file needs."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._lineages: dict[Class, Lineage] = {}
        self._open: set[Class] = set()

    def of(self, outline: Class) -> Lineage:
        if outline not in self._lineages:
            self._open.add(outline)
            lineage = Lineage(self, outline)
            inherited = [
                ancestor for base in outline.node.bases for ancestor in self._order(outline, base)
            ]
            # A shared ancestor comes after all that derive from it.
            lineage.order += reversed(dict.fromkeys(reversed(inherited)))
            if len(lineage.order) > _MAX_ANCESTORS:
                lineage.order = [outline, None]
            self._lineages[outline] = lineage
            self._open.remove(outline)
        return self._lineages[outline]

    def _order(self, outline: Class, base: ast.expr) -> list[Class | External | None]:
        parts = dotted(base.value if isinstance(base, ast.Subscript) else base)
        target = self.project.resolve(outline.parent or outline, parts, outline.line)
        if isinstance(target, Class):
            is_cycle = target in self._open or len(self._open) > _MAX_ANCESTORS
            return [None] if is_cycle else self.of(target).order
        if parts and parts[-1] in _PLAIN_BASES:
            return []
        if isinstance(target, External) and _is_keras(target):
            return [External(f"keras.{target.last if target.last in LAYERS else 'Loss'}")]
        return [target if isinstance(target, External) else None]
