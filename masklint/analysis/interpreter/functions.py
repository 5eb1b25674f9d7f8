"""Goes into the project's own functions, and works out its globals and attributes."""

import ast

from masklint.analysis import heuristics
from masklint.analysis.facts.events import Returned
from masklint.analysis.facts.origins import Input
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import UNKNOWN, Dropped, Kind, Tensor, escape, use
from masklint.analysis.facts.trace import Trace
from masklint.analysis.facts.values import (
    ANY_ARGUMENTS,
    NONE,
    Arguments,
    Builtin,
    Closure,
    Constant,
    Instance,
    Items,
    Method,
    Stream,
    Value,
    as_tensor,
    join_all,
    new_input,
    tensors_in,
)
from masklint.analysis.index.outline import Function, Variable
from masklint.analysis.index.project import Target
from masklint.analysis.interpreter.expressions import named
from masklint.analysis.interpreter.frame import Frame
from masklint.analysis.interpreter.statements import Statements
from masklint.analysis.operations.registry import opaque
from masklint.analysis.triage import Triage

# Past these, a call's result is unknown. They keep the time linear in the size of the code.
_MAX_CALL_DEPTH = 10
_MAX_CALLS = 400
_MAX_VALUE_LINES = 100
_MAX_HELPER_LINES = 60  # A longer function is given a mask that is only named when followed alone.


class Functions(Statements):
    def __init__(self, trace: Trace, triage: Triage) -> None:
        super().__init__()
        self.trace, self.triage, self.keras = trace, triage, trace.keras
        self.classes, self.project = triage.classes, trace.project
        self.follows_data = triage.follows_data
        self.sequentials: list[Builtin] = []
        self._erased: dict[int, tuple[Tensor, Dropped]] = {}
        self._globals: dict[Variable, Value] = {}
        self._open: list[object] = []
        self._set_up_already: set[tuple[Instance, str]] = set()
        self._calls = 0

    def erase(self, tensor: Tensor, state: Dropped) -> None:
        self._erased[id(tensor)] = tensor, state

    def as_it_stands(self, tensor: Tensor) -> Tensor:
        erased = self._erased.get(id(tensor))
        return tensor._replace(attached=erased[1]) if erased else tensor

    def makes_masks(self, instance: Instance) -> bool:
        return self.triage.makes_keras_masks(instance.lineage)

    def lookup(self, name: str, site: Site) -> Value | None:
        """A name that is no local variable, or None if the project does not define it."""
        scope, line = site.context.scope, site.node.lineno
        if self.script and self.script.module is scope.module:
            value = self.script.get(name)
            if value is not None:
                return value
            line = max(line, site.outermost.node.lineno)
        if isinstance(scope, Function):
            line = max(line, scope.end_line)
        target = self.project.lookup(scope, name, line + 1 if isinstance(scope, Function) else line)
        if target is None and scope.parent is None:  # A lambda may use what is defined below it.
            target = self.project.resolve(scope, (name,), len(scope.module.source.lines) + 1)
        return None if target is None else self.value_of(target, site)

    def value_of(self, target: Target, site: Site) -> Value:
        if not isinstance(target, Variable):
            return UNKNOWN if target is None else target
        if target not in self._globals:
            self._globals[target] = UNKNOWN
            value = target.value
            is_short = value and (value.end_lineno or 0) - value.lineno < _MAX_VALUE_LINES
            if value and is_short and self._may_enter(target):
                self._open.append(target)
                found = self.evaluate(value, Frame(target.scope, site, self.trace.events))
                self._open.pop()
                is_filled_later = isinstance(found, Items) and not found.values
                self._globals[target] = UNKNOWN if _is_switch(found) or is_filled_later else found
        return self._globals[target]

    def instance_attribute(self, instance: Instance, name: str, site: Site) -> Value:
        member = instance.lineage.member(name)
        if isinstance(member, Function):
            return UNKNOWN if "property" in member.decorators else Method(instance, member)
        if instance.attributes.get(name, NONE) is NONE:
            self._set_up(instance, name, site)
        value = instance.attributes.get(name) or self.value_of(member, site)
        # Switches get flipped from outside, so their first value decides nothing.
        may_change = instance.arguments is None or value is NONE
        return UNKNOWN if may_change and _is_switch(value) else value

    def _set_up(self, instance: Instance, name: str, site: Site) -> None:
        """Runs the methods that set an attribute, if they could tell anything of use about it."""
        if (instance, name) in self._set_up_already:
            return
        self._set_up_already.add((instance, name))
        lineage = instance.lineage
        setters = [one for outline in lineage.outlines for one in outline.setters.get(name, ())]
        is_own = instance.arguments is not None and (
            lineage.keras_base
            or (self.trace.is_here(site) and lineage.outline.module is site.module)
        )
        is_wanted = setters and (
            self.has_keras_mask or self.follows_data or is_own or self.makes_masks(instance)
        )
        for method, statement in setters:
            if instance.attributes.get(name, NONE) is not NONE or method in instance.has_run:
                continue
            if is_wanted or self.triage.bears_on_masks(method, statement):
                if method.name in ("__init__", "build"):
                    self.initialise(instance, site)
                if self.follows_data and instance.attributes.get(name, NONE) is NONE:
                    self._run_once(method, instance, ANY_ARGUMENTS, site)
            elif len(setters) == 1 and statement.value and _is_number(statement.value):
                frame = Frame(method, site, self.trace.events)
                instance.attributes[name] = self.evaluate(statement.value, frame)

    def initialise(self, instance: Instance, site: Site) -> None:
        for name in ("__init__", "build") if instance.lineage.is_layer else ("__init__",):
            method = instance.lineage.method(name)
            given = instance.arguments if name == "__init__" else None
            if method:
                self._run_once(method, instance, given or ANY_ARGUMENTS, site)

    def _run_once(
        self, method: Function, instance: Instance, arguments: Arguments, site: Site
    ) -> None:
        if method not in instance.has_run:
            instance.has_run.add(method)
            self.invoke(method, instance, arguments, site)

    def follow(
        self, function: Function, owner: Value | None, arguments: Arguments, site: Site
    ) -> Value:
        """Goes into a function if it is given, or may make, something that bears on masks."""
        is_small = function.code.count("\n") < _MAX_HELPER_LINES
        is_given = any(isinstance(value, Builtin) for value in arguments.all) or any(
            one.is_sequence
            or one.paddings
            or (_has_facts(one) and (is_small or _is_seen_made(one)))
            for one in tensors_in(arguments.all)
        )
        if not (is_given or self.triage.may_make_facts(function)):
            return opaque(arguments.all)
        if isinstance(owner, Instance):
            if self.follows_data and owner.arguments is not None and function.name != "__init__":
                self.initialise(owner, site)
            owner.has_run.add(function)
        return self.invoke(function, owner, arguments, site)

    def invoke(
        self, function: Function, owner: Value | None, arguments: Arguments, site: Site
    ) -> Value:
        if not self._may_enter((function, id(owner))):
            return opaque(arguments.all)
        frame = Frame(function, site, self.trace.events)
        if function.takes_self and owner is not None:
            arguments = arguments._replace(positional=[owner, *arguments.positional])
            frame.belongs_to(owner if isinstance(owner, Instance) else None)
        elif "classmethod" in function.decorators:
            arguments = arguments._replace(positional=[UNKNOWN, *arguments.positional])
        return self.enter((function, id(owner)), function.node, frame, arguments)

    def call_closure(self, closure: Closure, arguments: Arguments, site: Site | None) -> Value:
        node, outer = closure.node, closure.site.context
        if not isinstance(outer, Frame) or (site and not self._may_enter(node)):
            return opaque(arguments.all)
        closure.is_called = True
        frame = Frame(outer.scope, site, self.trace.events)
        frame.enclosing, frame.name = outer, f"{outer.name}.{getattr(node, 'name', 'lambda')}"
        frame.belongs_to(outer.instance)
        return self.enter(node, node, frame, arguments)

    def _may_enter(self, key: object) -> bool:
        self._calls += 1
        is_within = len(self._open) < _MAX_CALL_DEPTH and self._calls < _MAX_CALLS
        return is_within and key not in self._open

    def enter(
        self,
        key: object,
        node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda,
        frame: Frame,
        arguments: Arguments,
    ) -> Value:
        self._open.append(key)
        self._bind_parameters(node.args, arguments, frame)
        if isinstance(node, ast.Lambda):
            frame.results.append(self.evaluate(node.body, frame))
        else:
            self.run(node.body, frame)
        self._open.pop()
        if frame.yields:
            return Stream(join_all(frame.yields))
        result = join_all(frame.results) if frame.results else opaque(arguments.all)
        if frame.caller is None:
            use(tensors_in(frame.results))
            first, *others = [*tensors_in([result])] or [UNKNOWN]
            escape(others)
            frame.events.append(Returned(first, Site(node, frame)))
            self.finish(frame)
        return result

    def finish(self, frame: Frame) -> None:
        """Inner functions that were handed on, and not called, are followed on their own."""
        for closure in frame.closures:
            if not closure.is_called:
                escape(tensors_in([self.call_closure(closure, ANY_ARGUMENTS, None)]))

    def _bind_parameters(self, own: ast.arguments, arguments: Arguments, frame: Frame) -> None:
        by_place, keywords = [*own.posonlyargs, *own.args], dict(arguments.keywords)
        defaults = [*[None] * (len(by_place) - len(own.defaults)), *own.defaults, *own.kw_defaults]
        for place, (parameter, default) in enumerate(
            zip([*by_place, *own.kwonlyargs], defaults, strict=True)
        ):
            name = parameter.arg
            frame.parameters.append(name)
            value = keywords.pop(name, None)
            if place < min(len(by_place), len(arguments.positional)):
                value = arguments.positional[place]
            if value is None and default and not arguments.is_open:
                value = self.evaluate(default, frame)
            if value is None and is_python_value(parameter, default):
                frame.set(
                    name,
                    named(UNKNOWN, name, Site(parameter, frame))
                    if not heuristics.mask_evidence(name)
                    else _SWITCH,
                )
                continue
            value = named(value or new_input(Input(name)), name, Site(parameter, frame), True)
            mask = as_tensor(value).mask
            frame.has_mask |= name == "mask" and value is not NONE
            if mask and default:
                mask.origin.is_optional = True
            frame.set(name, value)
        if own.vararg:
            extra = Items(arguments.positional[len(by_place) :], arguments.is_open)
            frame.set(own.vararg.arg, UNKNOWN if extra.is_open else extra)
        if own.kwarg:
            rest = Items(keywords.values(), keys=list(keywords))
            frame.set(own.kwarg.arg, UNKNOWN if arguments.is_open else rest)


_SWITCH = UNKNOWN.as_kind(Kind.SOFT)


def _is_number(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def _has_facts(tensor: Tensor) -> bool:
    return bool(tensor.shape.fill() or tensor.content.is_cost or tensor.scale.total)


def _is_seen_made(tensor: Tensor) -> bool:
    origins = tensor.dependence.masks
    return tensor.content.is_cost or any(
        one.evidence is heuristics.Evidence.CERTAIN for one in origins
    )


def is_python_value(parameter: ast.arg, default: ast.expr | None) -> bool:
    """Whether its default or its annotation shows that a parameter holds no tensor."""
    is_typed = isinstance(parameter.annotation, ast.Name) and parameter.annotation.id in (
        "bool",
        "int",
        "float",
        "str",
    )
    return is_typed or (isinstance(default, ast.Constant) and default.value is not None)


def _is_switch(value: Value) -> bool:
    return isinstance(value, Constant) and type(value.value) not in (int, float, str)
