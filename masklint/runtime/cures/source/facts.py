"""What each expression of a function holds, for one row with its padding and without."""

import ast
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from masklint.runtime.cures.cure import Case
from masklint.runtime.cures.source.function import Function, parse
from masklint.runtime.data.batch import Array
from masklint.runtime.data.signs import is_binary
from masklint.runtime.experiments.runs import Change, Run
from masklint.runtime.subjects.subject import RunFailed

_WATCHED = (ast.Name, ast.Attribute, ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript)
_WATCH = "_masklint_watch"
Sequence = tuple[int, int]  # The padded and the real length, which tell sequences apart.


@dataclass(frozen=True)
class Value:
    thing: Any  # Anything but a tensor.
    array: Array | None = None
    dtype: str = ""
    has_mask: bool = False


@dataclass(frozen=True)
class Fact:
    padded: Value
    short: Value | None

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.padded.array is None else self.padded.array.shape

    @cached_property
    def steps(self) -> dict[int, Sequence]:
        """The axes that padding makes longer."""
        short = self.short.array if self.short else None
        if short is None or short.ndim != len(self.shape):
            return {}
        sizes = enumerate(zip(self.shape, short.shape, strict=True))
        return {axis: pair for axis, pair in sizes if pair[0] != pair[1]}

    @cached_property
    def is_mask(self) -> bool:
        if not self.steps or self.short is None or self.short.array is None:
            return False
        padded = self.padded.array
        assert padded is not None
        return bool((self.short.array == 1).all() and is_binary(padded) and not padded.all())


def observe(case: Case, function: Function) -> dict[ast.AST, Fact]:
    """By expression and by parameter, as far as the function ran."""
    lab, framework = case.lab, case.framework
    copy = parse(function.text)
    nodes = list(ast.walk(function.tree))
    numbers = {node: number for number, node in enumerate(ast.walk(copy))}
    text = ast.unparse(_Watching(numbers).instrument(copy))

    def values(run: Run) -> dict[int, Value]:
        seen: dict[int, Value] = {}

        def watch(number: int, thing: Any) -> Any:
            if number in seen:
                return thing
            if not framework.backend.is_tensor(thing):
                seen[number] = Value(thing)
            elif (array := framework.backend.to_numpy(thing)) is not None:
                dtype = str(getattr(thing.dtype, "name", thing.dtype)).rpartition(".")[2]
                seen[number] = Value(None, array, dtype, framework.mask_of(thing) is not None)
            return thing

        change = Change(None, partial(function.running, text, {_WATCH: watch}))
        watched = replace(run, changes=(*run.changes, change))
        with suppress(RunFailed):
            (watched.trace if case.blame.call else watched.step)(case.symptom.training)
        return seen

    padded = values(lab.copies(0))
    try:
        short = values(lab.unpadded(0))
    except RunFailed:
        short = values(lab.run(lab.batch.copies(0).unpadded()))
    return {nodes[number]: Fact(value, short.get(number)) for number, value in padded.items()}


class _Watching(ast.NodeTransformer):
    """Passes each expression through a function that notes its value."""

    def __init__(self, numbers: dict[ast.AST, int]) -> None:
        self.numbers = numbers

    def instrument(self, tree: ast.FunctionDef) -> ast.FunctionDef:
        parameters = [*tree.args.args, *tree.args.kwonlyargs]
        notes = [ast.Expr(self._watched(p, ast.Name(p.arg, ast.Load()))) for p in parameters]
        tree.body = [*notes, *map(self.visit, tree.body)]
        return tree

    def _watched(self, node: ast.AST, value: ast.expr) -> ast.expr:
        return ast.Call(ast.Name(_WATCH, ast.Load()), [ast.Constant(self.numbers[node]), value], [])

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (ast.JoinedStr, ast.pattern)):
            return node
        self.generic_visit(node)
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if isinstance(node, _WATCHED) and is_read and getattr(node, "id", "") != "super":
            return self._watched(node, node)
        return node


def real_positions(case: Case, fact: Fact) -> Array | None:
    """Which positions of a tensor are real, if its padded axes follow the rows."""
    if not fact.steps or sorted(fact.steps) != list(range(1, len(fact.steps) + 1)):
        return None
    known = {(axis.width, int(axis.lengths[0])): axis.real[0] for axis in case.lab.batch.axes}
    real = np.ones(fact.shape[:1], bool)
    for sequence in fact.steps.values():
        if sequence not in known:
            return None
        real = real[..., None] & known[sequence]
    return real
