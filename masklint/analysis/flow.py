"""Follows masks through one function, and through the project's functions that it calls."""

from __future__ import annotations

import re

import libcst as cst

from masklint.analysis import calls, masks, models
from masklint.analysis.classes import Classes
from masklint.analysis.expressions import evaluate
from masklint.analysis.frame import Frame
from masklint.analysis.joins import join_all
from masklint.analysis.operations import opaque
from masklint.analysis.outline import Class, Function, Variable
from masklint.analysis.project import Target
from masklint.analysis.sites import Site, tree_of
from masklint.analysis.statements import run
from masklint.analysis.trace import Trace
from masklint.analysis.values import (
    NONE,
    UNKNOWN,
    Arguments,
    Builtin,
    Closure,
    Constant,
    Instance,
    Items,
    Lost,
    Method,
    Super,
    Tensor,
    Value,
    tensors_in,
)
from masklint.analysis.words import KERAS_MASK_SOURCES, has_any
from masklint.sources.versions import ALL_VERSIONS, Versions

# Past these, a call's result is unknown. They keep the time linear in the size of the code.
_MAX_CALL_DEPTH = 8
_MAX_CALLS = 300
_SHORT_FUNCTION = 25
_MAKES_SOMETHING = re.compile(r"(?i)mask|pad|loss|entropy|layers|!=|equal|[<>]=? ?0")
_MAKER = re.compile(r"(?i)mask|pad|weight|embed|layer")
_MAKES_KERAS_MASK = re.compile(r"(?i)embed|mask|encoder|token")
_NO_ARGUMENTS = Arguments([], {}, is_open=True)


class Flow:
    def __init__(self, classes: Classes, trace: Trace) -> None:
        self.classes, self.project, self.trace = classes, classes.project, trace
        self.version_mattered = False
        self.has_keras_mask = False  # Until there is one, sublayers are not worth following.
        self.sequentials: list[Builtin] = []
        self._erased: dict[int, tuple[Tensor, Lost]] = {}
        self._globals: dict[Variable, Value] = {}
        self._open: list[object] = []
        self._calls = 0

    def holds_on(self, versions: Versions) -> bool:
        self.version_mattered |= 0 < len(versions) < len(ALL_VERSIONS)
        return self.trace.version in versions

    def erase(self, tensor: Tensor, state: Lost) -> None:
        self._erased[id(tensor)] = tensor, state

    def as_it_stands(self, tensor: Tensor) -> Tensor:
        """The tensor, without its mask if a layer has since taken that off it."""
        erased = self._erased.get(id(tensor))
        return tensor._replace(carried=erased[1]) if erased else tensor

    def lookup(self, name: str, site: Site) -> Value | None:
        """A name that is no local variable, or None if the project does not define it."""
        scope = site.frame.scope
        line = site.frame.line or (scope.end_line if isinstance(scope, Function) else 0)
        if not line:  # Outside any function, the same name may be defined again further down.
            is_unique = len(scope.bindings.get(name, ())) < 2
            line = (
                len(scope.module.source.lines) + 1 if is_unique else site.frame.tree.line(site.node)
            )
        target = self.project.resolve(scope, (name,), line)
        return None if target is None else self.value_of(target, site)

    def value_of(self, target: Target, site: Site) -> Value:
        if not isinstance(target, Variable):
            return UNKNOWN if target is None else target
        if target not in self._globals:
            self._globals[target] = UNKNOWN
            value = target.value
            is_short = value and (value.end_lineno or 0) - value.lineno < 100
            if value and is_short and self._may_enter(target):
                frame = Frame(self, target.scope, tree_of(target.scope, value), site)
                frame.line = target.line
                statement = cst.ensure_type(frame.tree.root.body[0], cst.SimpleStatementLine)
                self._open.append(target)
                found = evaluate(cst.ensure_type(statement.body[0], cst.Expr).value, frame)
                self._open.pop()
                is_switch = _is_switch(found)
                is_filled_later = isinstance(found, Items) and not found.values
                self._globals[target] = UNKNOWN if is_switch or is_filled_later else found
        return self._globals[target]

    def attribute(self, instance: Instance, name: str, site: Site) -> Value:
        member = instance.lineage.member(name)
        if isinstance(member, Function):
            return UNKNOWN if "property" in member.decorators else Method(instance, member)
        if name not in instance.attributes and self._sets_up(instance, name):
            self.initialise(instance, site)
        value = instance.attributes.get(name) or self.value_of(member, site)
        # Switches get flipped from outside, so their first value decides nothing.
        may_change = instance.arguments is None or value is NONE
        return UNKNOWN if may_change and _is_switch(value) else value

    def _sets_up(self, instance: Instance, name: str) -> bool:
        """Whether running `__init__` and `build` could tell anything useful about an attribute."""
        if instance.is_initialised:
            return False
        worth = r"[^=(]*(?i:loss|entropy|error|huber|embed|masking)"
        if self.has_keras_mask or _MAKES_KERAS_MASK.search(name):
            worth = r"(?! *[\w.]+ *$)" if instance.arguments is None else ""
        elif instance.arguments is not None and not instance.lineage.is_layer:
            worth = ""
        assignment = re.compile(rf"(?m)\.{re.escape(name)}\b[^=\n(]*=(?!=){worth}")
        return any(
            assignment.search(outline.text)
            or (instance.lineage.is_layer and "mask_zero" in outline.text)
            for outline in instance.lineage.outlines
        )

    def initialise(self, instance: Instance, site: Site) -> None:
        if instance.is_initialised:
            return
        instance.is_initialised = True
        instance.base_arguments = instance.arguments
        for name, arguments in (("__init__", instance.arguments), ("build", None)):
            method = instance.lineage.method(name)
            if (
                method
                and method is not self.trace.scope
                and (instance.lineage.is_layer or name != "build")
            ):
                self.invoke(method, instance, arguments or _NO_ARGUMENTS, site)

    def super_of(self, frame: Frame) -> Super | Tensor:
        owner = frame.scope.parent
        return (
            Super(frame.instance, owner) if frame.instance and isinstance(owner, Class) else UNKNOWN
        )

    def call_inherited(self, parent: Value, name: str, arguments: Arguments, site: Site) -> Value:
        if not isinstance(parent, Super):
            return opaque(arguments.all)
        instance = parent.instance
        method = instance.lineage.method(name, after=parent.after)
        if method:
            return self.invoke(method, instance, arguments, site)
        if name == "__init__":
            instance.base_arguments = arguments
        elif name == "call" and instance.lineage.is_layer:
            result = models.apply_base(instance, arguments, site)
            return result._replace(carried=None) if isinstance(result, Tensor) else result
        return opaque(arguments.all)

    def call(self, callee: Value, arguments: Arguments, site: Site) -> Value:
        return calls.call(callee, arguments, site)

    def parameters_of(self, callee: Value) -> list[str]:
        if isinstance(callee, Closure) and isinstance(
            callee.site.node, cst.FunctionDef | cst.Lambda
        ):
            return [parameter.name.value for parameter in callee.site.node.params.params]
        function = callee.function if isinstance(callee, Method) else callee
        return function.parameters if isinstance(function, Function) else []

    def follow(
        self, function: Function, owner: Value | None, arguments: Arguments, site: Site
    ) -> Value:
        """Goes into a function if it is given, or may make, something that bears on masks."""
        is_given = any(isinstance(value, Builtin) for value in arguments.all) or any(
            tensor.mask or tensor.zeroed or tensor.counts or tensor.cost or tensor.is_sequence
            for tensor in tensors_in(arguments.all)
        )
        is_short = function.code.count("\n") < _SHORT_FUNCTION
        may_make = _MAKES_SOMETHING.search(function.code) and (
            is_short or _MAKER.search(function.name)
        )
        if is_given or may_make or has_any(function.text, KERAS_MASK_SOURCES):
            return self.invoke(function, owner, arguments, site)
        return opaque(arguments.all)

    def invoke(
        self, function: Function, owner: Value | None, arguments: Arguments, site: Site
    ) -> Value:
        if not self._may_enter((function, id(owner))):
            return opaque(arguments.all)
        tree = tree_of(function)
        frame = Frame(self, function, tree, site)
        if function.takes_self and owner is not None:
            arguments = arguments._replace(positional=[owner, *arguments.positional])
            frame.instance = owner if isinstance(owner, Instance) else None
        elif "classmethod" in function.decorators:
            arguments = arguments._replace(positional=[UNKNOWN, *arguments.positional])
        return self.enter((function, id(owner)), tree.function, frame, arguments)

    def call_closure(self, closure: Closure, arguments: Arguments, site: Site | None) -> Value:
        node, outer = closure.site.node, closure.site.frame
        if not isinstance(node, cst.FunctionDef | cst.Lambda) or (
            site and not self._may_enter(node)
        ):
            return opaque(arguments.all)
        closure.is_called = True
        frame = Frame(self, outer.scope, outer.tree, site)
        frame.enclosing, frame.instance, frame.line = outer, outer.instance, outer.line
        frame.name = f"{outer.name}.{closure.name}"
        return self.enter(node, node, frame, arguments)

    def _may_enter(self, key: object) -> bool:
        self._calls += 1
        is_within = len(self._open) < _MAX_CALL_DEPTH and self._calls < _MAX_CALLS
        return is_within and key not in self._open

    def enter(
        self, key: object, node: cst.FunctionDef | cst.Lambda, frame: Frame, arguments: Arguments
    ) -> Value:
        self._open.append(key)
        _bind_parameters(node.params, arguments, frame)
        if isinstance(node, cst.Lambda):
            frame.results.append(evaluate(node.body, frame))
        else:
            run(node.body.body, frame)
        self._open.pop()
        self.finish(frame)
        result = join_all(frame.results) if frame.results else opaque(arguments.all)
        if frame.caller is None:
            self.trace.results.append((frame, next(tensors_in([result]), UNKNOWN)))
        return result

    def finish(self, frame: Frame) -> None:
        """Inner functions that were handed on, and not called, are followed on their own."""
        if frame.caller is None:
            for closure in frame.closures:
                if not closure.is_called:
                    masks.use([self.call_closure(closure, _NO_ARGUMENTS, None)])


def _is_switch(value: Value) -> bool:
    return isinstance(value, Constant) and type(value.value) not in (int, float, str)


def _bind_parameters(parameters: cst.Parameters, arguments: Arguments, frame: Frame) -> None:
    by_place = [*parameters.posonly_params, *parameters.params]
    keywords = dict(arguments.keywords)
    for place, parameter in enumerate([*by_place, *parameters.kwonly_params]):
        name = parameter.name.value
        frame.parameters.append(name)
        value = keywords.pop(name, None)
        if place < min(len(by_place), len(arguments.positional)):
            value = arguments.positional[place]
        if value is None and parameter.default and not arguments.is_open:
            value = evaluate(parameter.default, frame)
        if value is None:
            value = Tensor(inputs=frozenset({name}))
        value = calls.named(value, name, Site(parameter.name, frame), is_parameter=True)
        if isinstance(value, Tensor) and value.mask:
            value.mask.origin.is_unread = True
        frame.set(name, value)
    if isinstance(parameters.star_arg, cst.Param):
        extra = Items(arguments.positional[len(by_place) :], arguments.is_open)
        frame.set(parameters.star_arg.name.value, UNKNOWN if extra.is_open else extra)
    if parameters.star_kwarg:
        rest = Items(keywords.values())
        rest.keys = list(keywords)
        frame.set(parameters.star_kwarg.name.value, UNKNOWN if arguments.is_open else rest)
