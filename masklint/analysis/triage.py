"""Decides from words alone which functions are worth following.

In doubt the answer is to follow. A test checks that switching triage off changes no finding.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from masklint.analysis import heuristics
from masklint.analysis.index.outline import (
    Class,
    Function,
    Import,
    Module,
    Scope,
    Variable,
    statements_in,
    words_in,
)
from masklint.analysis.index.project import Package
from masklint.analysis.keras.table import LAYERS
from masklint.analysis.neighbours import NearbyPadding
from masklint.analysis.operations.registry import (
    APPLIES,
    MAKES_MASK,
    OPERATIONS,
    PADS,
    REDUCES,
    SCORES,
)
from masklint.analysis.reach import Reach
from masklint.analysis.words import (
    HAS_MASK,
    KERAS_MASK,
    LAYER,
    MODEL,
    NAMES_MASK,
    STARTS_MODEL,
    compares,
    leaves_skipped_costs,
    makes_keras_mask,
    multiplies,
    names_mask,
    only_embeds,
    traits_of_words,
)

_MASK_AS_INPUT = re.compile(r"""Input\((?:[^()]|\([^()]*\))*name=["']\w*_mask["']""")


class Triage(Reach):
    """The decisions for one module."""

    @cached_property
    def _reducers(self) -> set[str]:
        """The module's names that may stand for a reduction, however indirectly."""
        names: set[str] = set()
        if self._traits(self.module) & (SCORES | REDUCES):  # Such as a global loss object.
            names = {
                name
                for name, bound in self.module.bindings.items()
                if isinstance(bound[-1], Variable)
            }
        for _ in range(3):
            new = {
                one.owner.name if one.name == "__call__" and one.owner else one.name
                for one in self._functions
                if isinstance(one, Function)
                and (self._traits(one) & REDUCES or not names.isdisjoint(one.words))
            }
            if new <= names:
                break
            names |= new | {f".{name}" for name in new - {"__init__", "call", "forward"}}
        return names

    @cached_property
    def nearby_paddings(self) -> list[NearbyPadding]:
        """Where the data of a model in this module may be padded."""
        traits = self._file_traits if self._is_keras else 0
        may_start = traits & (STARTS_MODEL | KERAS_MASK) or traits & (LAYER | PADS) == LAYER | PADS
        if not may_start or not (traits & PADS or any(map(self._may_lack_mask, self._functions))):
            return []
        has_input = any(not {"Input", ".Input"}.isdisjoint(one.words) for one in self._functions)
        is_model = (
            has_input
            or traits & (MODEL | PADS)
            or any(
                "Model" in self.module.text_of(base)
                and "PreTrained" not in self.module.text_of(base)
                for scope in self.module.children
                for base in getattr(scope.node, "bases", ())
            )
        )
        return self.neighbours.paddings() if is_model and traits & LAYER else []

    def _may_lack_mask(self, scope: Scope) -> bool:
        """Whether it makes a layer that starts a model, and its class names no mask to hand it."""
        traits = self._traits(scope)
        if traits & KERAS_MASK or not traits & STARTS_MODEL:
            return bool(traits & KERAS_MASK)
        if _MASK_AS_INPUT.search(scope.code) and not traits & REDUCES and only_embeds(scope.words):
            return False  # A transformer's backbone, whose blocks are handed that mask.
        methods = scope.parent.methods.values() if isinstance(scope.parent, Class) else ()
        return not any(
            names_mask(one.parameters) for one in methods if "mask" not in one.parameters
        )

    @cached_property
    def follows_data(self) -> bool:
        return bool(self.nearby_paddings)

    @cached_property
    def _is_near_models(self) -> bool:
        is_near = self._is_keras and (self._imported_makers or self.follows_data)
        return bool(is_near) or makes_keras_mask(self.module.source.code)

    def is_worth_following(self, scope: Scope) -> bool:
        if (
            isinstance(scope, Function)
            and scope.owner
            and self._is_layers_method(scope, scope.owner)
        ):
            return True
        if self._is_near_models:
            wanted = KERAS_MASK | (STARTS_MODEL | MODEL | PADS) * self.follows_data
            if self._reach(scope) & wanted:
                return True
        if leaves_skipped_costs(self.module.source.code) and self._reach(scope) & SCORES:
            return True
        own = self._traits(scope)
        if self._is_loss(scope):
            traits = self._reach(scope)
            uses_numpy = traits & REDUCES and "numpy" in self.module.source.code
            return bool(traits & HAS_MASK or uses_numpy or self._calls_imported(scope))
        may_reduce = own & (REDUCES | SCORES) or not self._reducers.isdisjoint(scope.words)
        if may_reduce or (own & HAS_MASK and "self" in scope.words and self._keeps_tools(scope)):
            return bool(self._reach(scope) & HAS_MASK) and self._may_misuse_mask(scope)
        return bool(own & HAS_MASK) and self._may_misuse_mask(scope)

    def _keeps_tools(self, scope: Scope) -> bool:
        """Whether its class may hold a loss or a layer that it only names."""
        methods = scope.parent.methods if isinstance(scope.parent, Class) else {}
        makers = (methods[name] for name in ("__init__", "build") if name in methods)
        return any(
            self._traits(one) & SCORES or (self._traits(one) & LAYER and self._is_keras)
            for one in makers
        )

    def _is_layers_method(self, method: Function, owner: Class) -> bool:
        if method.name == "compute_mask":
            return "not" in method.code or bool(self._traits(method) & MAKES_MASK)
        if method.name != "call" or not (lineage := self.classes.of(owner)).is_layer:
            return False
        is_declared = "mask" in method.parameters or lineage.flag or lineage.has_compute_mask
        if "mask" not in method.parameters and names_mask(method.parameters):
            # It is handed its masks, so only the fate of its steps is in question.
            is_declared = is_declared and (
                bool(self._traits(method) & REDUCES) or "[:" in method.code or "[..." in method.code
            )
        return bool(is_declared) or self.makes_keras_masks(lineage)

    def _is_loss(self, scope: Scope) -> bool:
        if not isinstance(scope, Function):
            return False
        inner = (one.name for one in scope.children) if "def " in scope.code else ()
        names = [*scope.qualified_name.split("."), *inner]
        return any(map(_names_loss, names)) or "y_true" in scope.text

    def _may_misuse_mask(self, scope: Scope) -> bool:
        """Whether a mask may be applied to values or counted, and something be reduced."""
        traits = self._reached.get(scope, self._traits(scope))
        if not traits & (REDUCES | SCORES | STARTS_MODEL) and not self._imports_helper(scope):
            return False
        # The variables that may hold a mask, values that a mask was applied to, and counts.
        masks, masked, counts = set[str](), set[str](), set[str]()
        is_made = False  # A mask is seen being made, so its shape and its sense are known.
        for value, text in _statements_of(scope):
            words = words_in(text.encode(errors="replace"))
            own = direct = traits_of_words(words) | self._of_aliases(words, scope.module)
            for helper in self._named(words, scope):
                own |= self._reach(helper) if helper.name not in ("", "__init__", "build") else 0
            makes = own & MAKES_MASK or (compares(text) and _may_compare_with_padding(value))
            has_mask = makes or own & NAMES_MASK or masks & words or names_mask(words)
            has_mask = has_mask or (traits & SCORES and "mask" in text)  # Any mask scales a loss.
            if not (has_mask or masked & words or counts & words):
                continue
            is_made |= bool(makes)
            applies = has_mask and (own & APPLIES or multiplies(text))
            reduces, divides = own & (REDUCES | SCORES), "/" in text or "div" in text
            if (applies or masked & words) and (reduces or (applies and traits & SCORES)):
                return True
            if divides and ((has_mask and reduces) or counts & words):
                return True
            is_handed = (
                direct & LAYER
                or ("mask=" in text and traits & LAYER)
                or (own & LAYER and (masks & words or names_mask(words)))
            )
            if is_made and has_mask and is_handed and self._is_keras:
                return True  # A layer may be handed the mask the wrong way round.
            if applies and not traits & REDUCES and self._calls_imported(scope):
                return True
            if _passes_on(value, own):
                assigned = words_in(text.partition("=")[0].encode(errors="replace")) - {"self"}
                masked |= assigned if applies or masked & words else set()
                counts |= assigned if (has_mask and reduces) or counts & words else set()
                is_sum = isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add)
                masks |= assigned if has_mask and not (reduces or is_sum) else set()
        return False

    def _imports_helper(self, scope: Scope) -> bool:
        has_product = self._traits(scope) & APPLIES or "*" in scope.code
        return bool(has_product) and any(True for _ in self._imported_helpers(scope))

    def _imported_helpers(self, scope: Scope) -> Iterator[tuple[str, Import]]:
        for name in sorted(scope.words & scope.module.bindings.keys()):
            binding = scope.module.bindings[name][-1]
            is_function = isinstance(binding, Import) and not name[0].isupper()
            if (
                is_function
                and isinstance(binding, Import)
                and not self.classes.project.is_library(binding)
            ):
                yield name, binding

    def _calls_imported(self, scope: Scope) -> bool:
        """Whether it calls a function in another of the project's files that masks or reduces."""
        project = self.classes.project
        for name, binding in self._imported_helpers(scope):
            targets = [project.followed(binding)]
            if isinstance(targets[0], Package):
                used = (word[1:] for word in sorted(scope.words) if f"{name}{word}(" in scope.code)
                targets = [project.member(targets[0], one) for one in used]
            functions = (one for one in targets if isinstance(one, Function))
            if any(self._reach(one) & (REDUCES | MAKES_MASK) for one in functions):
                return True
        return "*" in scope.module.bindings

    def may_make_facts(self, function: Function) -> bool:
        """Whether a call is worth following although its arguments are of no interest."""
        if function.end_line - function.body[-1].lineno < 4 and len(function.body) < 4:
            return True
        if self.follows_data and (
            self._reach(function) & (PADS | LAYER | MODEL)
            or function.module in self.neighbours.importers
            or self.neighbours.may_pad(function.module)
        ):
            return True
        traits = self._reach(function)
        is_short = (
            function.code.count("\n") < 25 or "mask" in function.name or "pad" in function.name
        )
        return bool(traits & (SCORES | KERAS_MASK) or (is_short and (traits & (HAS_MASK | LAYER))))

    @cached_property
    def _mask_takers(self) -> set[str]:
        """The module's layers that take `mask`, and do not say that they pass it on."""
        calls = (one for one in self._functions if isinstance(one, Function) and one.name == "call")
        owners = [one.owner for one in calls if one.owner and "mask" in one.parameters]
        silent = (
            one for one in owners if not re.search("supports_masking|def compute_mask", one.text)
        )
        return {spelling for one in silent for spelling in (one.name, f".{one.name}")}

    def bears_on_masks(self, method: Function, statement: ast.stmt) -> bool:
        """Whether the value that a statement gives an attribute is worth working out."""
        if not self._mask_takers.isdisjoint(method.words):
            return True  # How such a layer is called decides whether its finding matters.
        text = method.module.text_of(statement)
        value = getattr(statement, "value", None)
        is_local = isinstance(value, ast.Name) and value.id not in method.parameters
        traits = (
            self._traits(method)
            if is_local
            else traits_of_words(words_in(text.encode(errors="replace")))
        )
        is_named = heuristics.is_loss(text.partition("=")[0]) and isinstance(
            value, ast.Call | ast.Dict | ast.List
        )
        return bool(traits & SCORES or (traits & LAYER and traits & REDUCES)) or is_named

    def users_of(self, names: Iterable[str], module: Module) -> list[Scope]:
        """The functions of a module that name one of `names`, or name something that does."""
        scopes: list[Scope] = [module, *(one for one in module.scopes if isinstance(one, Function))]
        found: dict[Scope, None] = {}
        wanted = {spelling for name in names for spelling in (name, f".{name}")}
        for alias, (*_, binding) in module.bindings.items():
            if isinstance(binding, Import) and not wanted.isdisjoint(binding.parts[-1:]):
                wanted.add(alias)
        for _ in range(3 if self.follows_data else 1):
            new = [one for one in scopes if one not in found and not wanted.isdisjoint(one.words)]
            for scope in new:
                owner = scope.owner if isinstance(scope, Function) else None
                found.update(dict.fromkeys([scope, *(_holders(scope, owner) if owner else ())]))
                name = owner.name if owner else scope.name
                wanted |= {name, f".{name}"} if name else set()
        return list(found)


@lru_cache(maxsize=1 << 15)
def _names_loss(name: str) -> bool:
    return heuristics.is_loss(name) or heuristics.is_metric(name)


def _holders(method: Scope, owner: Class) -> Iterator[Function]:
    """The other methods that read an attribute which this one sets."""
    attributes = {
        f".{name}"
        for name, setters in owner.setters.items()
        if any(one is method for one, _ in setters)
    }
    for other in owner.methods.values():
        if other.name not in ("get_config", "build") and not attributes.isdisjoint(other.words):
            yield other


def _statements_of(scope: Scope) -> Iterator[tuple[ast.expr, str]]:
    """The value and the text of each simple statement, also in inner functions."""
    pending = [scope.body]
    while pending:
        for node in statements_in(pending.pop()):
            value = getattr(node, "value", None)
            if isinstance(node, ast.FunctionDef) and scope.parent:
                pending.append(node.body)
            elif value and not isinstance(value, ast.Constant):
                lines = scope.module.text_of(node).encode(errors="replace")
                yield value, lines[node.col_offset :].decode(errors="replace")


def _passes_on(value: ast.expr, traits: int) -> bool:
    """Nothing is known of what comes out of a call that would not be followed."""
    if not isinstance(value, ast.Call):
        return True
    function = value.func.func if isinstance(value.func, ast.Call) else value.func
    name = getattr(function, "attr", None) or getattr(function, "id", "")
    return name in OPERATIONS or name in LAYERS or bool(traits) or isinstance(function, ast.Name)


def _may_compare_with_padding(value: ast.expr) -> bool:
    for node in ast.walk(value):
        if isinstance(node, ast.Compare) and not isinstance(
            node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn
        ):
            sides = (node.left, node.comparators[0])
            constants = [side.value for side in sides if isinstance(side, ast.Constant)]
            if all(isinstance(one, int | float) and not 1 < one < 255 for one in constants):
                return True
        elif (
            isinstance(node, ast.List)
            and len(node.elts) > 2
            and all(getattr(one, "value", 2) in (0, 1) for one in node.elts)
        ):
            return True
    return False
