"""The masks that a function has at hand, or could have, at each of its statements."""

import ast
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any

from masklint.runtime.cures.cure import Case
from masklint.runtime.cures.snippets import Dialect, filler_of
from masklint.runtime.cures.source.facts import Fact, Sequence, observe, real_positions
from masklint.runtime.cures.source.function import Function


@dataclass(frozen=True)
class Mask:
    code: str
    shape: tuple[int, ...]
    steps: Mapping[int, Sequence]
    is_boolean: bool = True
    parameter_for: str = ""  # If it is a parameter that may be None: the tensor that it masks.
    is_new: bool = False  # Whether that parameter has yet to be added.

    def fitted(self, ops: Dialect, rank: int, steps: Mapping[int, Sequence]) -> str | None:
        """As booleans that broadcast over a tensor of this rank along these of its axes."""
        code = self.code if self.is_boolean else ops("cast", self.code, '"bool"')
        if len(self.shape) == rank and self.steps.items() <= steps.items():
            return code
        if len(self.steps) > 1:
            fits = len(self.shape) < rank and self.steps.items() <= steps.items()
            return f"{code}[...{', None' * (rank - len(self.shape))}]" if fits else None
        axis = next((a for a, sequence in steps.items() if self.steps.get(1) == sequence), 0)
        if not axis or self.shape[2:] not in ((), (1,)):
            return None
        code += "[..., 0]" * (len(self.shape) == 3)
        index = ", ".join(":" if at in (0, axis) else "None" for at in range(rank))
        return code if rank == 2 else f"{code}[{index}]".replace("[:, :, None]", "[..., None]")


@dataclass(eq=False)
class Study:
    """A function, with what is known of its expressions."""

    case: Case
    function: Function
    imports: dict[str, Any] = field(default_factory=dict)  # What `ops` needs and the file lacks.

    @cached_property
    def facts(self) -> dict[ast.AST, Fact]:
        return observe(self.case, self.function)

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        nodes = ast.walk(self.function.tree)
        return {child: node for node in nodes for child in ast.iter_child_nodes(node)}

    @cached_property
    def expressions(self) -> list[ast.expr]:
        nodes = (n for line in self.function.tree.body for n in ast.walk(line))
        found = [node for node in nodes if isinstance(node, ast.expr)]
        return sorted(found, key=lambda node: (node.lineno, node.col_offset))

    @cached_property
    def ops(self) -> Dialect:
        """The library that the function is written in, by the name that its file gives it."""
        framework = self.case.framework
        known = {id(value): name for name, value in self.function.function.__globals__.items()}
        tf = known.get(id(sys.modules.get("tensorflow", self)))
        if tf and (not framework.is_keras_3 or f"{tf}." in self.function.text):
            return Dialect(tf, True)
        if not framework.is_keras_3 and framework.backend.name == "tensorflow":
            self.imports["tf"] = framework.backend.library
            return Dialect("tf", True)
        keras = framework.keras or import_module("keras")
        if id(keras.ops) not in known and id(keras) not in known:
            self.imports["keras"] = keras
        return Dialect(known.get(id(keras.ops)) or f"{known.get(id(keras), 'keras')}.ops", False)

    def thing(self, node: ast.AST) -> Any:
        fact = self.facts.get(node)
        return fact.padded.thing if fact else None

    def steps(self, node: ast.AST) -> Mapping[int, Sequence]:
        return self.facts[node].steps if node in self.facts else {}

    def is_mask(self, node: ast.AST) -> bool:
        return node in self.facts and self.facts[node].is_mask

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def masks_at(self, node: ast.expr) -> list[Mask]:
        """The function's own variables come before masks that it would have to make."""
        values: dict[str, ast.AST] = {p.arg: p for p in self.function.tree.args.args}
        around = set(self.ancestors(node))
        for line in sorted(self._assignments, key=lambda line: line.lineno):
            is_before = (line.end_lineno or 0) < node.lineno
            for target in (t for t in ast.walk(line.targets[0]) if isinstance(t, ast.Name)):
                if is_before and (self.parents[line] in around or target.id in values):
                    is_whole = target is line.targets[0]
                    values[target.id] = line.value if is_whole else self._next_use(target)
        own = [self._variable(name, v) for name, v in values.items() if self.is_mask(v)]
        is_unchanged = [p for p in self.function.tree.args.args if values[p.arg] is p]
        made = [mask for parameter in is_unchanged for mask in self._made_from(parameter)]
        new = [m for m in self._new_parameters if m.code not in values]
        return [*own, *new, *self._from_inner_layers(node), *made]

    def _next_use(self, target: ast.Name) -> ast.AST:
        uses = (
            n for n in self.expressions if getattr(n, "id", "") == target.id and n in self.facts
        )
        return next((use for use in uses if use.lineno > target.lineno), target)

    @cached_property
    def _assignments(self) -> list[ast.Assign]:
        return [node for node in ast.walk(self.function.tree) if isinstance(node, ast.Assign)]

    @cached_property
    def _tensor_parameters(self) -> list[ast.arg]:
        parameters = self.function.tree.args.args
        return [p for p in parameters if self.steps(p) and not self.is_mask(p)]

    def _variable(self, name: str, value: ast.AST) -> Mask:
        fact, arguments = self.facts[value], self.function.tree.args
        is_optional = value in arguments.args[len(arguments.args) - len(arguments.defaults) :]
        owners = [p.arg for p in self._tensor_parameters if self.steps(p) == fact.steps]
        owner = owners[0] if owners and is_optional and len(fact.shape) == 2 else ""
        return Mask(name, fact.shape, fact.steps, fact.padded.dtype == "bool", owner)

    @cached_property
    def _new_parameters(self) -> list[Mask]:
        """Keras fills in `mask` for one tensor argument, and `x_mask` for each of several."""
        tree, masks = self.function.tree, []
        given = [p for p in tree.args.args if p in self.facts and self.facts[p].shape]
        is_alone = len(given) == 1 or self.case.framework.is_keras_2
        for parameter in self._tensor_parameters if tree.name == "call" else ():
            fact = self.facts[parameter]
            if fact.padded.has_mask and 1 in fact.steps and not tree.args.vararg:
                name = "mask" if is_alone else f"{parameter.arg}_mask"
                masks.append(
                    Mask(name, fact.shape[:2], {1: fact.steps[1]}, True, parameter.arg, True)
                )
        return masks

    def _from_inner_layers(self, node: ast.expr) -> Iterator[Mask]:
        for call in self.expressions:
            if isinstance(call, ast.Call) and call.args and call.lineno <= node.lineno:
                layer, steps = self.thing(call.func), self.steps(call)
                makes_one = self.case.framework.is_a(layer, "Embedding", "Masking")
                if makes_one and 1 in steps and self.facts[call].padded.has_mask:
                    callee, given = map(self.function.source, (call.func, call.args[0]))
                    code = f"{callee}.compute_mask({given})"
                    yield Mask(code, self.facts[call].shape[:2], {1: steps[1]})

    def _made_from(self, parameter: ast.arg) -> Iterator[Mask]:
        fact = self.facts.get(parameter)
        if fact is None or fact.is_mask or fact.padded.array is None:
            return
        real = real_positions(self.case, fact)
        if real is not None and (filler := filler_of(fact.padded.array, real)) is not None:
            code = self.ops.real_steps(parameter.arg, filler, len(fact.shape), real.ndim)
            yield Mask(code, real.shape, fact.steps)
