"""Fixes that put a mask to proper use in a mean or a softmax."""

import ast
from typing import TYPE_CHECKING

from masklint.analysis.edits.expressions import (
    DIALECTS,
    OLD_KERAS_OPS,
    built,
    code_of,
    is_repeatable,
    name_for,
    parent_of,
    parsed,
    reduction_call,
    replacing,
)
from masklint.analysis.facts.shapes import Fill
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import Mixing, Tensor
from masklint.analysis.facts.trace import Trace
from masklint.finding import Edit
from masklint.sources.releases import Behaviour, can_rely_on

if TYPE_CHECKING:
    import libcst as cst

_FEATURES = (-1, 2)  # Of a value whose axes are not known, any other may be the steps.
_WITH_WHERE = {"tensorflow": "tensorflow", "keras": "keras.ops", "torch": "torch"}


def masked_mean(
    trace: Trace, mean: Mixing, factor: Tensor, mask: cst.BaseExpression | None
) -> Edit | None:
    """`sum(values) / sum(mask)`, with the mask counted once for each value that it covers.

    Values that the mask has not been applied to are multiplied by it.
    """
    values, project = mean.operand, trace.project
    call = None if mean.by else reduction_call(project, mean.site, not mean.library)
    is_otherwise_right = values.scale.power == 0 and not any(
        one.lets_padding_in or (one.crosses_steps is None and one.axis not in _FEATURES)
        for one in values.dependence.mixings
    )
    if call is None or mask is None or not is_otherwise_right or mean.is_divided:
        return None
    library = call.library or {"jax": "jax.numpy"}.get(
        values.content.library, values.content.library
    )
    if library not in DIALECTS or not (call.library or library in ("torch", "numpy", "jax.numpy")):
        return None
    dialect, prefix = DIALECTS[library], call.prefix or name_for(project, mean.site, library)
    if library == "keras.ops" and not can_rely_on(Behaviour.HAS_DIVIDE_NO_NAN, trace.versions):
        dialect = OLD_KERAS_OPS
    steps = [dialect.cast] if mean.fill and not mean.fill.is_product else []
    steps += [] if factor.shape.is_same_as(values.shape) else [dialect.spread]
    operand, is_repeated = parsed(call.operand), any("values" in step for step in steps)
    if operand is None or (is_repeated and not is_repeatable(project, call.operand)):
        return None
    if not prefix and library != "torch":
        return None
    for step in steps:
        mask = built(step.replace("{lib}", prefix), mask=mask, values=operand)
    if mean.fill is None:
        operand = built("{values} * {mask}", values=operand, mask=mask)
    total, count = (
        call.renamed(dialect.total if call.prefix else "sum", part) for part in (operand, mask)
    )
    if total is None or count is None:
        return None
    ratio = built(dialect.ratio.replace("{lib}", prefix), total=total, count=count)
    return replacing(mean.site, ratio)


def hidden_scores(trace: Trace, softmax: Mixing, fill: Fill) -> Edit | None:
    """`where(mask > 0, scores, -1e9)` for a `scores * mask` that goes only to this softmax."""
    site, spelt, node = fill.site, fill.spelt_at, fill.site.node
    if isinstance(node, ast.BinOp):
        sides = [node.left, node.right]
    elif isinstance(node, ast.AugAssign):
        sides = [node.target, node.value]
    else:
        return None
    if not (spelt and spelt.node in sides and isinstance(fill.factor, Tensor)):
        return None
    sides.remove(spelt.node)
    library = _WITH_WHERE.get(fill.factor.content.library)
    prefix = library and name_for(trace.project, site, library)
    scores, mask = parsed(site.at(sides[0])), parsed(spelt)
    if not (prefix and scores and mask and _goes_only_to(site, softmax.site)):
        return None
    hidden = built(f"{prefix}.where({{mask}} > 0, {{scores}}, -1e9)", mask=mask, scores=scores)
    if isinstance(node, ast.AugAssign):
        return site.replaced(f"{site.at(node.target).text} = {code_of(hidden)}")
    return replacing(site, hidden)


def _goes_only_to(value: Site, call: Site) -> bool:
    """Whether a value is a call's first argument, itself or by a variable that has no other use."""
    if not (isinstance(call.node, ast.Call) and call.node.args and call.context is value.context):
        return False
    argument = call.node.args[0]
    statement = value.node if isinstance(value.node, ast.AugAssign) else parent_of(value)
    if not (isinstance(statement, ast.Assign | ast.AugAssign) and isinstance(argument, ast.Name)):
        return argument is value.node
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    nodes = ast.walk(ast.Module(value.context.scope.body, []))
    mentions = (one for one in nodes if isinstance(one, ast.Name) and one.id == argument.id)
    later = [one for one in mentions if one.lineno > (statement.end_lineno or 0)]
    return [getattr(one, "id", "") for one in targets] == [argument.id] and later == [argument]
