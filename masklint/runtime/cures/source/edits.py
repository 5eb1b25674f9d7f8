"""From the rules to whole cures: which edits are made together, and the words for them."""

import ast
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from masklint.runtime.cures.cure import Case, Context, Cure, altering
from masklint.runtime.cures.source import rules
from masklint.runtime.cures.source.function import Function, parse
from masklint.runtime.cures.source.masks import Mask, Study
from masklint.runtime.subjects.alterations import with_new_signature

_MOST_ALONE = 4  # With more places than this, they are only tried all together.


def source_cures(case: Case, function: Any, depth: int = 0) -> Iterator[Cure]:
    with case.as_mended():
        found = None if case.for_repair else Function.of(function)
    if found is None or (not case.framework.keras and case.framework.backend.name != "tensorflow"):
        return
    study = Study(case, found)
    for node in study.expressions:
        for new in rules.slips(study, node):
            if new != found.source(node):
                yield _cure(study, {node: new}, [])
    yield from _with_masks(study)
    callees = (study.thing(node.func) for node in study.expressions if isinstance(node, ast.Call))
    helpers = (getattr(c, "__func__", c) for c in callees if inspect.isroutine(c))
    for helper in dict.fromkeys(helpers) if depth < 2 else ():
        yield from source_cures(case, helper, depth + 1)


def _with_masks(study: Study) -> Iterator[Cure]:
    """Mask each place that takes in steps alone, and then all of them."""
    source = study.function.source
    options = {
        node: masks
        for node in study.expressions
        if (masks := [m for m in study.masks_at(node) if rules.masked(study, node, m, source)])
    }
    for choice in range(min(2, max(map(len, options.values()), default=0))):
        chosen = {node: masks[min(choice, len(masks) - 1)] for node, masks in options.items()}
        alone = [{node: mask} for node, mask in chosen.items() if len(chosen) <= _MOST_ALONE]
        for places in [*alone, chosen]:
            yield _cure(study, _masked(study, places), [*places.items()])


def _masked(study: Study, places: Mapping[ast.expr, Mask]) -> dict[ast.expr, str]:
    """New text for the outermost of these places, which holds that of the others."""

    def rule(node: ast.AST) -> str | None:
        if not isinstance(node, ast.expr) or node not in places:
            return None
        return rules.masked(study, node, places[node], partial(study.function.rewritten, rule=rule))

    outermost = (node for node in places if places.keys().isdisjoint(study.ancestors(node)))
    return {node: new for node in outermost if (new := rule(node))}


def _cure(
    study: Study, new: Mapping[ast.expr, str], masks: Sequence[tuple[ast.expr, Mask]]
) -> Cure:
    function, framework = study.function, study.case.framework
    text = function.rewritten(function.tree, lambda node: new.get(node))  # type: ignore[call-overload]
    steps = list(dict.fromkeys(_replacement(study, node, new) for node in new))
    # Keras calls a layer with no mask while a model is built, and when its input has none.
    optional = {
        m.code: m for node, m in masks if m.parameter_for and not _is_guarded(study, node, m)
    }
    for name, mask in optional.items():
        shape = f"{study.ops('shape', mask.parameter_for)}[:2]"
        all_true = study.ops("ones", shape, '"bool"')
        line = f"{name} = {all_true} if {name} is None else {name}"
        text = _starting_with(text, line)
        steps.insert(0, f"start with `{line}`")
    contexts: list[Context] = []
    for name in dict.fromkeys(mask.code for _, mask in masks if mask.is_new):
        text = _with_parameter(text, name)
        steps.insert(0, f"add the parameter `{name}=None`")
        layers = [
            x
            for x in study.case.lab.subject.layers
            if inspect.unwrap(type(x).call) is function.function
        ]
        contexts = [partial(with_new_signature, framework, layer) for layer in layers]
    words = ", ".join(steps[:-1]) + ", and " * (len(steps) > 1) + steps[-1]
    used = {name: module for name, module in study.imports.items() if f"{name}." in words}
    for name in used:
        words += f" (with `import {'tensorflow as tf' if name == 'tf' else name}`)"
    running = partial(function.running, text, used)
    return altering(f"in `{function.title}`, {words}", running, *contexts)


def _replacement(study: Study, node: ast.expr, new: Mapping[ast.expr, str]) -> str:
    """Quotes as much around the node as it takes to tell it from any other."""
    function = study.function
    quoted: ast.AST = node
    for outer in study.ancestors(node):
        if function.text.count(function.source(quoted)) == 1 or isinstance(quoted, ast.stmt):
            break
        quoted = outer if not hasattr(outer, "body") or isinstance(outer, ast.expr) else quoted
    changed = function.rewritten(quoted, lambda part: new.get(part))  # type: ignore[call-overload]
    old, changed = (re.sub(r"\s*\n\s*", " ", text) for text in (function.source(quoted), changed))
    return f"replace `{old}` with `{changed}`"


def _is_guarded(study: Study, node: ast.expr, mask: Mask) -> bool:
    """Whether the code deals with a mask of None before it gets here, or already needs one."""
    tests = [
        n for n in study.expressions if study.function.source(n).startswith(f"{mask.code} is ")
    ]
    uses = [n for n in study.expressions if isinstance(n, ast.Name) and n.id == mask.code]
    branches = (study.parents[test] for test in tests)
    around = set(study.ancestors(node))
    return any(branch in around for branch in branches) or bool(uses and not tests)


def _starting_with(text: str, line: str) -> str:
    first = parse(text).body[0]
    lines = text.splitlines(keepends=True)
    lines.insert(first.lineno - 1, f"{lines[first.lineno - 1][: first.col_offset]}{line}\n")
    return "".join(lines)


def _with_parameter(text: str, name: str) -> str:
    arguments = parse(text).args
    last: Any = (arguments.defaults or arguments.args)[-1]
    lines = text.encode().splitlines(keepends=True)
    line, at = lines[last.end_lineno - 1], last.end_col_offset
    lines[last.end_lineno - 1] = line[:at] + f", {name}=None".encode() + line[at:]
    return b"".join(lines).decode()
