"""Calls and attributes: finds out what is called, and hands it to the part that knows it."""

from __future__ import annotations

import math

from masklint.analysis import costs, masks, models, names, operations
from masklint.analysis.joins import join_all
from masklint.analysis.keras_facts import LAYERS, MERGE_FUNCTIONS
from masklint.analysis.layers import apply_builtin
from masklint.analysis.operations import HANDLERS, Operation, opaque
from masklint.analysis.outline import Class, Function
from masklint.analysis.project import External, Package
from masklint.analysis.sites import Site
from masklint.analysis.values import (
    MAX_ITEMS,
    NONE,
    UNCLEAR,
    UNKNOWN,
    Arguments,
    Builtin,
    Closure,
    Constant,
    Either,
    Instance,
    Items,
    Method,
    Super,
    Tensor,
    Value,
    as_tensor,
    literal,
)

_TENSOR_LIBRARIES = ("keras", "tensorflow", "torch", "jax", "numpy", "optax", "theano", "masklint")
_CONSTANTS = {"newaxis": NONE, "inf": Constant(math.inf)}
_SAME_TENSOR = ("values", "data", "T")


def attribute(owner: Value, name: str, site: Site) -> Value:
    flow = site.frame.flow
    if isinstance(owner, External) and name in _CONSTANTS:
        return _CONSTANTS[name]
    if isinstance(owner, External | Package | Class):
        found = flow.value_of(flow.project.member(owner, name), site)
    elif isinstance(owner, Instance):
        found = flow.attribute(owner, name, site)
    elif isinstance(owner, Tensor) and name == "_keras_mask":
        return masks.attached_mask(site)
    elif name in ("shape", "size", "ndim"):
        masks.mark_foreign(owner, site)  # Code that asks a mask's rank expects several.
        return Tensor(is_size=True)
    elif isinstance(owner, Tensor) and name in _SAME_TENSOR:
        return owner
    else:
        is_plain = name in ("dtype", "device")
        found = (
            UNKNOWN
            if is_plain
            else Tensor(inputs=frozenset({name} if as_tensor(owner).inputs else ()))
        )
    return named(found, name, site)


def named(value: Value, name: str, site: Site, is_parameter: bool = False) -> Value:
    """What a name tells of a value that nothing else is known about."""
    if isinstance(value, Tensor | Constant | Package) and names.PAD_VALUE.search(name):
        is_number = isinstance(value, Constant) and isinstance(value.value, int | float)
        is_blank = not isinstance(value, Constant) and not as_tensor(value).is_touched
        is_scalar = names.mask_evidence(name) is None and not names.PADDED_DATA.search(name)
        if is_scalar and is_blank:
            return as_tensor(value)._replace(is_pad_value=True)
        if is_scalar and is_number:
            return Constant(literal(value), is_pad_value=True)
    return masks.by_name(value, name, site, is_parameter)


def call_attribute(owner: Value, name: str, arguments: Arguments, site: Site) -> Value:
    """`owner.name(...)`"""
    flow = site.frame.flow
    if isinstance(owner, Either):
        return join_all(call_attribute(option, name, arguments, site) for option in owner.options)
    if isinstance(owner, Items):
        return _container_method(owner, name, arguments, site)
    if isinstance(owner, Super):
        return flow.call_inherited(owner, name, arguments, site)
    if isinstance(owner, Builtin):
        return _named_result(models.call_method(owner, name, arguments, site), name, site)
    if isinstance(owner, Tensor | Constant):
        return _tensor_method(owner, name, arguments, site)
    callee = attribute(owner, name, site)
    if isinstance(owner, Instance) and isinstance(callee, Tensor):
        masks.mark_handed_on(arguments, site)
        return _named_result(models.call_method(owner, name, arguments, site), name, site)
    if isinstance(callee, Package | Tensor) and name in HANDLERS and arguments.all:
        return operations.apply(Operation(name, arguments, site, "unknown"))
    if name == "__init__" and isinstance(arguments.get(0), Instance) and site.frame.instance:
        rest = arguments._replace(positional=arguments.positional[1:])
        return flow.call_inherited(flow.super_of(site.frame), name, rest, site)
    return call_named(callee, name, arguments, site)


def call_named(callee: Value, name: str, arguments: Arguments, site: Site) -> Value:
    return _named_result(call(callee, arguments, site), name, site)


def _tensor_method(owner: Tensor | Constant, name: str, arguments: Arguments, site: Site) -> Value:
    if name == "get" and isinstance(literal(arguments.get(0) or UNKNOWN), str):
        return named(opaque([owner])._replace(is_raw=True), str(literal(arguments.all[0])), site)
    if name == "compute_mask":
        return masks.attached_mask(site)
    operation = name.removesuffix("_")
    if operation not in HANDLERS:
        return _named_result(opaque([owner, *arguments.all]), name, site)
    if owner is UNKNOWN and as_tensor(arguments.get(0)).inputs:  # Such as `self.backend.mean(x)`.
        return operations.apply(Operation(operation, arguments, site, "unknown"))
    with_owner = arguments._replace(positional=[owner, *arguments.positional])
    return operations.apply(Operation(operation, with_owner, site, ""))


def _named_result(result: Value, name: str, site: Site) -> Value:
    """Takes what an unknown `create_padding_mask(...)` returns for a mask."""
    is_blank = isinstance(result, Tensor) and not (result.is_touched or result.is_soft)
    return masks.by_name(UNKNOWN, name, site) if is_blank and names.mask_evidence(name) else result


def _container_method(items: Items, name: str, arguments: Arguments, site: Site) -> Value:
    masks.use(arguments.all)
    if name in ("append", "extend", "insert", "add") and arguments.positional:
        added = arguments.positional[-1]
        if len(items.values) < MAX_ITEMS and items.keys is None:
            items.values += (
                added.values if name == "extend" and isinstance(added, Items) else [added]
            )
        items.is_open |= site.frame.conditions > 0 or site.frame.loops > 0 or name != "append"
        return NONE
    if name == "values":
        return Items(items.values, items.is_open)
    if name == "items":
        return Items((Items([UNKNOWN, value]) for value in items.values), items.is_open)
    if name in ("get", "pop"):
        return item(items, literal(arguments.get(0) or UNKNOWN))
    items.is_open = True
    return opaque([items])


def item(items: Items, key: object) -> Value:
    if items.keys is not None and key is not UNCLEAR:
        if key in items.keys:
            return items.values[items.keys.index(key)]
        if not items.is_open:
            return UNKNOWN
    if isinstance(key, int) and not items.is_open and -len(items.values) <= key < len(items.values):
        return items.values[key]
    return join_all(items.values)


def store_item(items: Items, key: object, value: Value) -> None:
    if items.keys is not None and key is not UNCLEAR and key in items.keys:
        items.values[items.keys.index(key)] = value
    elif len(items.values) < MAX_ITEMS:
        items.values.append(value)
        items.is_open |= items.keys is None or key is UNCLEAR
        if items.keys is not None:
            items.keys = [*items.keys, key]


def call(callee: Value, arguments: Arguments, site: Site) -> Value:
    flow = site.frame.flow
    if isinstance(callee, External):
        return _call_library(callee, arguments, site)
    if isinstance(callee, Builtin | Instance) and callee.is_altered:
        return opaque(arguments.all)
    if isinstance(callee, Builtin):
        if callee.kind.last == "Sequential":
            masks.use(arguments.all)
            return models.run_sequential(callee, arguments.get(0, "inputs") or UNKNOWN, site)
        if callee.kind.last in LAYERS:
            return apply_builtin(callee, arguments, site)
        return costs.call_object(callee, arguments, site)
    if isinstance(callee, Class):
        masks.use(arguments.all)
        return Instance(flow.classes.of(callee), arguments, site)
    if isinstance(callee, Instance) and callee.lineage.is_layer:
        return models.apply_custom(callee, arguments, site)
    if isinstance(callee, Method):
        return flow.follow(callee.function, callee.receiver, arguments, site)
    if isinstance(callee, Function):
        return flow.follow(callee, None, arguments, site)
    if isinstance(callee, Closure):
        return flow.call_closure(callee, arguments, site)
    if isinstance(callee, Either):
        with site.frame.branch():
            return join_all([call(option, arguments, site) for option in callee.options])
    masks.mark_handed_on(arguments, site)
    return opaque(arguments.all)


def _call_library(callee: External, arguments: Arguments, site: Site) -> Value:
    name, library = callee.last, callee.library
    if library == "keras":
        if name in LAYERS or costs.is_loss_class(callee):
            return _construct(callee, arguments, site)
        if name == "Input":
            return models.MODEL_INPUT._replace(inputs=frozenset({id(site.node)}))
        if name in MERGE_FUNCTIONS and ".layers." in callee.name:
            options = arguments._replace(positional=arguments.positional[1:])
            merge = Builtin(External(f"keras.{MERGE_FUNCTIONS[name]}"), options, site)
            return apply_builtin(merge, Arguments(arguments.all[:1], {}), site)
        if name == "epsilon":
            return Constant(1e-7)
    if library in _TENSOR_LIBRARIES:
        if costs.is_loss_class(callee):
            return Builtin(callee, arguments, site)
        if costs.is_loss_function(callee):
            return costs.call_function(callee, arguments, site)
        if name in HANDLERS and ".ma." not in callee.name:
            return operations.apply(Operation(name, arguments, site, library))
    result = opaque(arguments.all)
    return result._replace(is_soft=".random." in callee.name, library=library)


def _construct(callee: External, arguments: Arguments, site: Site) -> Builtin:
    built = Builtin(callee, arguments, site)
    if callee.last == "Sequential":
        layers = arguments.get(0, "layers")
        if layers is not None:
            built.layers = list(layers.values) if isinstance(layers, Items) else [UNKNOWN]
            built.is_uncertain = isinstance(layers, Items) and layers.is_open
        site.frame.flow.sequentials.append(built)
    return built


def call_python(name: str, arguments: Arguments, site: Site) -> Value:
    """A call of one of Python's built-in functions, or of a name that could not be resolved."""
    first = arguments.get(0)
    if name == "super":
        return site.frame.flow.super_of(site.frame)
    if name in ("float", "int", "abs", "len"):
        return operations.apply(Operation(name, arguments, site, ""))
    if name in ("max", "min") and len(arguments.all) == 2:
        return operations.apply(Operation(f"{name}imum", arguments, site, ""))
    if name == "getattr" and first is not None and isinstance(arguments.constant(1), str):
        return attribute(first, str(arguments.constant(1)), site)
    if name in ("list", "tuple", "dict") and not arguments.all:
        return Items()
    if isinstance(first, Items) and name in ("list", "tuple", "sorted"):
        return Items(first.values, first.is_open or name == "sorted")
    if isinstance(first, Items) and name == "enumerate":
        return Items((Items([UNKNOWN, value]) for value in first.values), first.is_open)
    if name in ("isinstance", "hasattr", "print"):
        return UNKNOWN
    return call_named(UNKNOWN, name, arguments, site)
