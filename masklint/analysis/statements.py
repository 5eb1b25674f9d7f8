"""Runs LibCST statements over facts. Both ways of a branch are taken, and then joined."""

from __future__ import annotations

from collections.abc import Sequence

import libcst as cst

from masklint.analysis import arithmetic, masks
from masklint.analysis.expressions import any_item, bind, evaluate, operator_of, truth
from masklint.analysis.frame import Frame, Variables
from masklint.analysis.sites import Site
from masklint.analysis.values import NONE, UNKNOWN, Closure, Items, Value

Block = Sequence[cst.CSTNode]
_MAX_UNROLLED = 16


def run(block: Block, frame: Frame) -> bool:
    """Returns whether the code after the block can be reached."""
    return all(_run_statement(statement, frame) for statement in block)


def _run_statement(node: cst.CSTNode, frame: Frame) -> bool:
    if isinstance(node, cst.SimpleStatementLine):
        return run(node.body, frame)
    if isinstance(node, cst.Assign):
        value = evaluate(node.value, frame)
        for target in node.targets:
            bind(target.target, value, frame)
    elif isinstance(node, cst.AnnAssign) and node.value:
        bind(node.target, evaluate(node.value, frame), frame)
    elif isinstance(node, cst.AugAssign):
        left, right = evaluate(node.target, frame), evaluate(node.value, frame)
        value = arithmetic.binary(operator_of(node.operator), left, right, Site(node, frame))
        bind(node.target, value, frame)
    elif isinstance(node, cst.Expr):
        evaluate(node.value, frame)
    elif isinstance(node, cst.Return):
        frame.results.append(evaluate(node.value, frame) if node.value else NONE)
        if frame.caller is None:
            masks.use(frame.results[-1:])
        return False
    elif isinstance(node, cst.Raise):
        return False
    elif isinstance(node, cst.Del):
        masks.use([evaluate(node.target, frame)])
    elif isinstance(node, cst.FunctionDef):
        frame.closures.append(Closure(Site(node, frame), node.name.value))
        frame.set(node.name.value, frame.closures[-1])
    elif isinstance(node, cst.BaseCompoundStatement):
        return _run_compound(node, frame)
    return True


def _run_compound(node: cst.BaseCompoundStatement, frame: Frame) -> bool:
    if isinstance(node, cst.If):
        return _run_if(node, frame)
    if isinstance(node, cst.For | cst.While):
        _run_loop(node, frame)
    elif isinstance(node, cst.With):
        for item in node.items:
            evaluate(item.item, frame)
            if item.asname:
                bind(item.asname.name, UNKNOWN, frame)
        return run(node.body.body, frame)
    elif isinstance(node, cst.Try | cst.TryStar):
        attempt = [*node.body.body, *(node.orelse.body.body if node.orelse else ())]
        goes_on = _run_either([attempt, *(handler.body.body for handler in node.handlers)], frame)
        return run(node.finalbody.body.body if node.finalbody else (), frame) and goes_on
    elif isinstance(node, cst.Match):
        return _run_either([*(case.body.body for case in node.cases), ()], frame)
    return True


def _run_if(first: cst.If, frame: Frame) -> bool:
    blocks: list[Block] = []
    node: cst.If | cst.Else | None = first
    is_about_masks = False
    while isinstance(node, cst.If):
        mentions = frame.mask_mentions
        outcome = truth(node.test, frame)
        if outcome is not False:
            blocks.append(node.body.body)
        if outcome:
            break
        is_about_masks |= outcome is None and frame.mask_mentions > mentions
        node = node.orelse
    else:
        blocks.append(node.body.body if node else ())
    # A switch such as `if self.use_mask` marks code that is meant to run without one.
    was_mask_free, returns = frame.is_mask_free_path, len(frame.results)
    frame.is_mask_free_path |= is_about_masks
    goes_on = _run_either(blocks, frame)
    if len(frame.results) == returns:
        frame.is_mask_free_path = was_mask_free
    return goes_on


def _run_either(blocks: Sequence[Block], frame: Frame) -> bool:
    if len(blocks) == 1:
        return run(blocks[0], frame)
    paths: list[Variables] = []
    for block in blocks:
        with frame.branch() as assigned:
            if run(block, frame):
                paths.append(assigned)
    frame.merge(paths)
    return bool(paths)


def _run_loop(node: cst.For | cst.While, frame: Frame) -> None:
    """A loop is taken to run. An outer one runs twice, so that it meets its own results."""
    rounds: list[Value] = [UNKNOWN]
    if isinstance(node, cst.While):
        truth(node.test, frame)
    else:
        iterable = evaluate(node.iter, frame)
        is_listed = isinstance(iterable, Items) and iterable.keys is None and not frame.loops
        rounds = [any_item(iterable)]
        if is_listed and isinstance(iterable, Items) and 1 < len(iterable.values) <= _MAX_UNROLLED:
            rounds = list(iterable.values)
    if len(rounds) == 1 and not frame.loops and frame.name.rpartition(".")[2] != "__init__":
        rounds *= 2
    frame.loops += 1
    for value in rounds:
        if isinstance(node, cst.For):
            bind(node.target, value, frame)
        run(node.body.body, frame)
    frame.loops -= 1
