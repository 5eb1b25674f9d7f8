"""Runs statements over facts. Both ways of a branch are taken, and then joined."""

import ast
from collections.abc import Sequence

from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import UNKNOWN, Fate, Kind, Tensor, escape
from masklint.analysis.facts.values import (
    NONE,
    UNCLEAR,
    Builtin,
    Closure,
    Constant,
    Instance,
    Items,
    Slice,
    Value,
    as_tensor,
    join,
    literal,
    tensors_in,
)
from masklint.analysis.interpreter import containers
from masklint.analysis.interpreter.expressions import Expressions
from masklint.analysis.interpreter.frame import Frame, Variables
from masklint.analysis.operations import indexing, masks
from masklint.analysis.operations.data import element_of
from masklint.analysis.operations.registry import opaque

Block = Sequence[ast.stmt]
_MAX_UNROLLED = 16


class Statements(Expressions):
    script: Frame | None = None  # The top level of a module, when that is being run.

    def run(self, block: Block, frame: Frame) -> bool:
        """Returns whether the code after the block can be reached."""
        return all(self._run(statement, frame) for statement in block)

    def _run(self, node: ast.stmt, frame: Frame) -> bool:
        if isinstance(node, ast.Assign):
            value = self.evaluate(node.value, frame)
            for target in node.targets:
                self.bind(target, value, frame)
        elif isinstance(node, ast.Expr):
            self.evaluate(node.value, frame)
        elif isinstance(node, ast.If):
            return self._run_if(node, frame)
        elif isinstance(node, ast.Return):
            frame.results.append(self.evaluate(node.value, frame) if node.value else NONE)
            return False
        elif isinstance(node, ast.AugAssign):
            left, right = self.evaluate(node.target, frame), self.evaluate(node.value, frame)
            self.bind(node.target, self.binary(node.op, left, right, Site(node, frame)), frame)
        elif isinstance(node, ast.AnnAssign) and node.value:
            self.bind(node.target, self.evaluate(node.value, frame), frame)
        elif isinstance(node, ast.Raise):
            return frame is self.script and not frame.conditions  # A notebook goes on after it.
        elif isinstance(node, ast.Delete):
            escape(tensors_in([self.evaluate(target, frame) for target in node.targets]))
        elif isinstance(node, ast.FunctionDef) and frame is not self.script:
            frame.closures.append(Closure(node, Site(node, frame)))
            frame.set(node.name, frame.closures[-1])
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            frame.forget(node.name)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                frame.forget(alias.asname or alias.name)
        elif isinstance(node, ast.Global):
            frame.globals.update(node.names)
        else:
            return self._run_compound(node, frame)
        return True

    def _run_compound(self, node: ast.stmt, frame: Frame) -> bool:
        if isinstance(node, ast.For | ast.While):
            self._run_loop(node, frame)
        elif isinstance(node, ast.With):
            for item in node.items:
                self.evaluate(item.context_expr, frame)
                if item.optional_vars:
                    self.bind(item.optional_vars, UNKNOWN, frame)
            return self.run(node.body, frame)
        elif isinstance(node, ast.Try):
            attempts = [[*node.body, *node.orelse], *(handler.body for handler in node.handlers)]
            goes_on = self._run_either(attempts, frame)
            return self.run(node.finalbody, frame) and goes_on
        elif isinstance(node, ast.Match):
            return self._run_either([*(case.body for case in node.cases), ()], frame)
        return True

    def _run_if(self, node: ast.If, frame: Frame) -> bool:
        blocks: list[Block] = []
        is_about_masks, rest = False, [node]
        while len(rest) == 1 and isinstance(branch := rest[0], ast.If):
            mentions = frame.mask_mentions
            outcome = self.truth(branch.test, frame)
            if outcome is not False:
                blocks.append(branch.body)
            if outcome:
                break
            is_about_masks |= outcome is None and frame.mask_mentions > mentions
            rest = branch.orelse  # type: ignore[assignment]
        else:
            blocks.append(rest)
        was_mask_free, returns = frame.is_mask_free_path, len(frame.results)
        frame.is_mask_free_path |= is_about_masks
        goes_on = self._run_either(blocks, frame)
        if len(frame.results) == returns:
            frame.is_mask_free_path = was_mask_free
        return goes_on

    def _run_either(self, blocks: Sequence[Block], frame: Frame) -> bool:
        if len(blocks) == 1:
            return self.run(blocks[0], frame)
        paths: list[Variables] = []
        for block in blocks:
            with frame.branch() as assigned:
                if self.run(block, frame):
                    paths.append(assigned)
        frame.merge(paths)
        return bool(paths)

    def _run_loop(self, node: ast.For | ast.While, frame: Frame) -> None:
        """A loop is taken to run. One that carries a Keras mask runs twice, to meet its results."""
        rounds: list[Value] = [UNKNOWN]
        if isinstance(node, ast.While):
            self.truth(node.test, frame)
        else:
            iterable = self.evaluate(node.iter, frame)
            is_listed = isinstance(iterable, Items) and iterable.keys is None and not frame.loops
            rounds = [element_of(iterable)]
            if (
                is_listed
                and isinstance(iterable, Items)
                and 1 < len(iterable.values) <= _MAX_UNROLLED
            ):
                is_plain = all(isinstance(value, Constant) for value in iterable.values)
                rounds = list(iterable.values[: 2 if is_plain else None])
        if (
            len(rounds) == 1
            and not frame.loops
            and self.has_keras_mask
            and frame.scope.name != "__init__"
        ):
            rounds *= 2
        frame.loops += 1
        for value in rounds:
            if isinstance(node, ast.For):
                self.bind(node.target, value, frame)
            self.run(node.body, frame)
        frame.loops -= 1

    has_keras_mask = False

    def bind(self, target: ast.expr, value: Value, frame: Frame) -> None:
        if isinstance(target, ast.Name):
            value = masks.by_name(value, target.id, Site(target, frame))
            if isinstance(value, Tensor) and value.attached is not None and value.kind is Kind.RAW:
                for source in value.inputs:
                    source.name = target.id if source.name == "input" else source.name
            (self.script if self.script and target.id in frame.globals else frame).set(
                target.id, value
            )
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target, value, frame)
        elif isinstance(target, ast.Starred):
            self.bind(target.value, value, frame)
        else:
            escape(tensors_in([value]))
            self._store(target, value, frame)

    def _unpack(self, target: ast.Tuple | ast.List, value: Value, frame: Frame) -> None:
        is_past_star = False
        for place, element in enumerate(target.elts):
            is_past_star |= isinstance(element, ast.Starred)
            if is_past_star:
                self.bind(
                    element,
                    value
                    if isinstance(value, Items) and isinstance(element, ast.Starred)
                    else opaque([value]),
                    frame,
                )
            elif isinstance(value, Items):
                self.bind(element, value.get(place), frame)
            else:
                whole = as_tensor(value)
                is_batch = whole.kind is Kind.COMPUTED and whole.timeline.fate is Fate.UNRELATED
                if is_batch and not (whole.dependence.masks or whole.dependence.mixings):
                    whole = whole.as_kind(Kind.RAW)
                self.bind(
                    element, indexing.element(whole, Constant(place), Site(target, frame)), frame
                )

    def _store(self, target: ast.expr, value: Value, frame: Frame) -> None:
        if isinstance(target, ast.Attribute):
            owner, name = self.evaluate(target.value, frame), target.attr
            if isinstance(owner, Instance):
                before = owner.attributes.get(name) if frame.conditions else None
                owner.attributes[name] = value if before is None else join(before, value)
            if (
                "mask" in name
                and isinstance(owner, Builtin | Instance)
                and owner is not frame.instance
            ):
                owner.is_altered = True
            elif name == "_keras_mask" and isinstance(target.value, ast.Name):
                frame.set(target.value.id, opaque([owner]))
        elif isinstance(target, ast.Subscript):
            owner, parts = self.evaluate(target.value, frame), self.indices(target, frame)
            if isinstance(owner, Items):
                containers.store_item(
                    owner, UNCLEAR if isinstance(parts[0], Slice) else literal(parts[0]), value
                )
            elif isinstance(target.value, ast.Name):
                keys = [b for part in parts for b in (part if isinstance(part, Slice) else (part,))]
                result = opaque([owner, value, *keys])
                is_selective = as_tensor(owner).is_masked or any(
                    as_tensor(key).inputs for key in keys
                )
                frame.set(
                    target.value.id,
                    result.obscured() if is_selective and not result.paddings else result,
                )
