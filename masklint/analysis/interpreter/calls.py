"""Calls and attributes: finds out what is called, and hands it to the part that knows it."""

import ast
import math
import os

from masklint.analysis import heuristics
from masklint.analysis.facts.origins import Mask
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import UNKNOWN, Carried, Dependence, Fate, Kind, Tensor, escape
from masklint.analysis.facts.values import (
    NONE,
    Arguments,
    Builtin,
    Closure,
    Constant,
    Either,
    Instance,
    Items,
    Method,
    Partial,
    Stream,
    Super,
    Value,
    as_tensor,
    join_all,
    literal,
    signature,
    tensors_in,
)
from masklint.analysis.index.outline import Class, Function
from masklint.analysis.index.project import External, Package
from masklint.analysis.interpreter import containers
from masklint.analysis.interpreter.expressions import named
from masklint.analysis.interpreter.frame import Frame
from masklint.analysis.interpreter.functions import Functions
from masklint.analysis.keras import custom, models
from masklint.analysis.keras.exact import apply_exact
from masklint.analysis.keras.layers import apply_builtin
from masklint.analysis.keras.table import (
    DROP_INS,
    HUB_LAYERS,
    LAYERS,
    MERGE_FUNCTIONS,
    OUR_OWN,
    Job,
)
from masklint.analysis.operations import losses, masks
from masklint.analysis.operations.data import element_of, tokenized
from masklint.analysis.operations.elementwise import shape_of
from masklint.analysis.operations.layout import lost
from masklint.analysis.operations.products import learned
from masklint.analysis.operations.registry import OPERATIONS, Call, opaque

_WITH_OPERATIONS = frozenset(
    {"keras", "tensorflow", "torch", "jax", "numpy", "optax", "theano", "sklearn", "scipy"}
    | {"keras_preprocessing", "flax"}
)
_CONSTANTS = {"newaxis": NONE, "inf": Constant(math.inf)}
_LIMITS = {"min": Constant(-1e38), "max": Constant(1e38)}  # As in `x.dtype.min`.
_PYTHON_OPERATIONS = {"float": "float", "int": "int", "abs": "abs", "len": "len"}


class Interpreter(Functions):
    def attribute(self, owner: Value, name: str, site: Site) -> Value:
        if isinstance(owner, External) and name in _CONSTANTS:
            return _CONSTANTS[name]
        if isinstance(owner, External | Package | Class):
            found = self.value_of(self.project.member(owner, name), site)
        elif isinstance(owner, Instance):
            found = self.instance_attribute(owner, name, site)
        elif isinstance(owner, Either):
            found = join_all(self.attribute(option, name, site) for option in owner.options)
        elif isinstance(owner, Items) and owner.keys:
            found = owner.get(name)
        elif isinstance(owner, Builtin) and name in ("input", "inputs", "output", "layers"):
            owner.is_altered |= name == "layers"
            if owner.is_altered or owner.name not in ("Sequential", "Model"):
                return UNKNOWN
            models.wire(self, owner, site)
            return owner.model.output if name == "output" else owner.model.inputs or UNKNOWN
        else:
            found = _tensor_attribute(as_tensor(owner), name, site)
        return named(found, name, site)

    def call_expression(self, node: ast.Call, frame: Frame) -> Value:
        site, function = Site(node, frame), node.func
        if isinstance(function, ast.Attribute):
            owner, name = self.evaluate(function.value, frame), function.attr
            result = self._call_attribute(owner, name, self.arguments(node, frame), site, frame)
            if name[-1] == "_" != name[0] and isinstance(function.value, ast.Name):
                frame.set(function.value.id, result)  # torch's in-place methods
            return result
        if not isinstance(function, ast.Name):
            return self.call(self.evaluate(function, frame), self.arguments(node, frame), site)
        name, arguments = function.id, self.arguments(node, frame)
        callee = frame.get(name) or self.lookup(name, site)
        if callee is None:
            return self._call_python(name, arguments, site, frame)
        return _named_result(self.call(callee, arguments, site), name, site)

    def _call_attribute(
        self, owner: Value, name: str, arguments: Arguments, site: Site, frame: Frame
    ) -> Value:
        if isinstance(owner, Either):
            with frame.branch():
                return join_all(
                    [
                        self._call_attribute(one, name, arguments, site, frame)
                        for one in owner.options
                    ]
                )
        if isinstance(owner, Items) and (name not in OPERATIONS or name == "add"):
            return containers.items_method(
                owner, name, arguments, bool(frame.conditions or frame.loops)
            )
        if isinstance(owner, Super):
            return self._call_inherited(owner, name, arguments, site)
        if isinstance(owner, Builtin):
            return _named_result(models.call_method(self, owner, name, arguments, site), name, site)
        if isinstance(owner, Tensor | Constant | Stream | Items):
            return self._tensor_method(owner, name, arguments, site)
        callee = self.attribute(owner, name, site)
        if isinstance(owner, Instance) and isinstance(callee, Tensor):
            custom.mark_handed_on(arguments)
            return _named_result(models.call_method(self, owner, name, arguments, site), name, site)
        if name == "__init__" and isinstance(arguments.get(0), Instance) and frame.instance:
            rest = arguments._replace(positional=arguments.positional[1:])
            return self._call_inherited(_super_of(frame), name, rest, site)
        if isinstance(callee, Tensor) and name in OPERATIONS and arguments.all:
            return self._operate(name, arguments, site, "unknown")
        return _named_result(self.call(callee, arguments, site), name, site)

    def _tensor_method(self, owner: Value, name: str, arguments: Arguments, site: Site) -> Value:
        if name == "get" and isinstance(key := literal(arguments.get(0) or UNKNOWN), str):
            return named(opaque([owner]).as_kind(Kind.RAW), key, site)
        if name == "compute_mask":
            return masks.new_mask(site, masks.PER_STEP, evidence=heuristics.Evidence.PADDING)[0]
        if name == "apply" and isinstance(applied := arguments.get(0), Stream):
            return applied  # As in `dataset.apply(bucket_by_sequence_length(...))`.
        if name == "map" and not self.follows_data:
            return opaque([owner, *arguments.all])
        found = containers.dataset_method(
            owner, name, arguments, lambda f, given: self.call(f, given, site)
        )
        if found is not None:
            return found
        operation = name.removesuffix("_")
        if operation not in OPERATIONS or (
            isinstance(owner, Constant) and isinstance(owner.value, str)
        ):
            return tokenized(arguments.keywords, site) or _named_result(
                opaque([owner, *arguments.all]), name, site
            )
        if owner is UNKNOWN and as_tensor(arguments.get(0)).inputs and operation != "padded_batch":
            return self._operate(operation, arguments, site, "unknown")  # `self.backend.mean(x)`
        with_owner = arguments._replace(positional=[owner, *arguments.positional])
        return self._operate(operation, with_owner, site, "")

    def _operate(
        self, name: str, arguments: Arguments, site: Site, library: str, spelling: str = ""
    ) -> Value:
        operation, dialect = OPERATIONS[name], "backend" if ".backend." in spelling else library
        if not library:  # A method is NumPy's or torch's.
            dialect = as_tensor(arguments.get(0)).content.library
            if dialect not in ("torch", "numpy", "jax"):
                dialect = "torch" if site.module.mentions_torch else "numpy"
        result = operation.effect(
            Call(name, operation.bind(arguments, dialect), site, library, spelling)
        )
        if (
            isinstance(result, Tensor)
            and library
            and result.content.library not in (library, "array")
        ):
            return result._replace(content=result.content._replace(library=library))
        return result

    def call(self, callee: Value, arguments: Arguments, site: Site) -> Value:
        if isinstance(callee, External):
            return self._call_library(callee, arguments, site)
        if isinstance(callee, Builtin | Instance) and callee.is_altered:
            return opaque(arguments.all).obscured()
        if isinstance(callee, Builtin):
            if callee.name in ("Sequential", "Model", "Functional"):
                return models.call_model(self, callee, arguments, site)
            if callee.kind.library == "masklint":
                return apply_exact(self, callee, arguments, site)
            if callee.name in LAYERS:
                return apply_builtin(self, callee, arguments, site)
            return losses.call_object(callee, arguments, site)
        if isinstance(callee, Class):
            escape(tensors_in(arguments.all))
            return Instance(self.classes.of(callee), arguments, site)
        if isinstance(callee, Instance) and callee.lineage.is_layer:
            return custom.apply_custom(self, callee, arguments, site)
        if isinstance(callee, Instance) and (method := callee.lineage.method("__call__")):
            return self.follow(method, callee, arguments, site)
        if isinstance(callee, Method):
            return self.follow(callee.function, callee.receiver, arguments, site)
        if isinstance(callee, Function):
            return self.follow(callee, None, arguments, site)
        if isinstance(callee, Closure):
            return self.call_closure(callee, arguments, site)
        if isinstance(callee, Partial):
            first = callee.arguments
            joined = Arguments(
                first.positional + arguments.positional,
                first.keywords | arguments.keywords,
                first.is_open or arguments.is_open,
            )
            return self.call(callee.function, joined, site)
        if isinstance(callee, Either):
            site.context.conditions += 1
            results = [self.call(option, arguments, site) for option in callee.options]
            site.context.conditions -= 1
            return join_all(results)
        if isinstance(callee, Package) and arguments.all:  # A library that is not known here.
            *_, library, area, name = ("", "", *callee.paths[0].split(os.sep))
            if library in ("keras_hub", "keras_nlp") and area == "layers" and name in HUB_LAYERS:
                return self._construct(External(f"{library}.{HUB_LAYERS[name]}"), arguments, site)
            if name in OPERATIONS:
                return self._operate(name, arguments, site, "unknown")
            if name == "tqdm":
                return arguments.all[0]
        custom.mark_handed_on(arguments)
        for given in map(as_tensor, arguments.all):
            for mixing in given.dependence.mixings if given.timeline.fate is Fate.POOLED else ():
                mixing.is_optional = False  # As when an encoder's last state goes to a decoder.
        return tokenized(arguments.keywords, site) or opaque(arguments.all)

    def _call_library(self, callee: External, arguments: Arguments, site: Site) -> Value:
        name, library = callee.last, callee.library
        if callee.name.startswith("masklint.layers.") and name in (*DROP_INS, *OUR_OWN):
            return self._construct(callee, arguments, site)
        if library == "keras":
            if name in LAYERS:
                return self._construct(callee, arguments, site)
            if name in ("Input", "InputLayer"):
                return models.keras_input(arguments)
            if name in MERGE_FUNCTIONS and ".layers." in callee.name:
                options = arguments._replace(positional=arguments.positional[1:])
                merge = self._construct(External(f"keras.{MERGE_FUNCTIONS[name]}"), options, site)
                return apply_builtin(
                    self, merge, Arguments([arguments.get(0, "inputs") or UNKNOWN], {}), site
                )
        if callee.spelling == "functools.partial" and arguments.positional:
            return Partial(
                arguments.positional[0], arguments._replace(positional=arguments.positional[1:])
            )
        if callee.name.endswith("Dataset.zip") and arguments.all:
            parts = arguments.all[0] if len(arguments.all) == 1 else Items(arguments.all)
            return (
                Stream(Items(map(element_of, parts.values)))
                if isinstance(parts, Items)
                else UNKNOWN
            )
        if name == "from_generator" and self.follows_data and arguments.all:
            return self.call(arguments.all[0], Arguments([], {}, is_open=True), site)
        if name == "bucket_by_sequence_length" and ".experimental." in callee.name:
            arguments = arguments._replace(positional=[UNKNOWN, *arguments.positional])
        if (
            name in OPERATIONS
            and library in _WITH_OPERATIONS
            and not {"ma", "random", "strings", "ragged", "sparse"} & set(callee.name.split("."))
        ):
            return self._operate(name, arguments, site, library, callee.name)
        result = opaque(arguments.all)
        if ".random." in callee.name:
            is_drawn = name in ("normal", "uniform", "truncated_normal")
            result = learned(result, arguments.get(0, "shape") if is_drawn else None)
        return result._replace(content=result.content._replace(library=library))

    def _construct(self, callee: External, arguments: Arguments, site: Site) -> Builtin:
        facts = LAYERS.get(callee.last, LAYERS["Layer"])
        parameters = {
            "Sequential": "layers",
            "Model": "inputs, outputs",
            "Functional": "inputs, outputs",
        }.get(callee.last, facts.signature)
        built = Builtin(callee, signature(parameters).bind(arguments), site)
        self.has_keras_mask |= facts.job is Job.MASK or built.options.has("mask_zero")
        if callee.last == "Sequential" and built.options.has("layers"):
            layers = built.options.value("layers")
            built.layers = list(layers.values) if isinstance(layers, Items) else [UNKNOWN]
            built.is_uncertain = isinstance(layers, Items) and layers.is_open
        if callee.last == "Sequential":
            self.sequentials.append(built)
        elif built.options.given and callee.last in ("Model", "Functional"):
            models.wire(self, built, site)
        return built

    def _call_inherited(self, parent: Value, name: str, arguments: Arguments, site: Site) -> Value:
        if not isinstance(parent, Super):
            return opaque(arguments.all)
        instance = parent.instance
        method = instance.lineage.method(name, after=parent.after)
        if method:
            instance.has_run.add(method)
            return self.invoke(method, instance, arguments, site)
        if name == "__init__":
            instance.base_arguments = arguments
        elif name == "call" and instance.lineage.is_layer:
            result = custom.apply_base(self, instance, arguments, site)
            return result._replace(attached=None) if isinstance(result, Tensor) else result
        return opaque(arguments.all)

    def _call_python(self, name: str, arguments: Arguments, site: Site, frame: Frame) -> Value:
        """One of Python's built-in functions, or a name that could not be resolved."""
        first = arguments.get(0)
        if name == "super":
            return _super_of(frame)
        if name in _PYTHON_OPERATIONS and first is not None:
            return self._operate(name, arguments, site, "")
        if name in ("max", "min") and len(arguments.positional) == 2:
            return self._operate(f"{name}imum", arguments, site, "")
        if (
            name == "getattr"
            and first is not None
            and isinstance(key := literal(arguments.get(1) or UNKNOWN), str)
        ):
            return self.attribute(first, key, site)
        if (
            name in OPERATIONS
            and (libraries := self.project.starred(site.module))
            and name not in ("range", "sum", "max", "min", "any", "all", "type", "bool")
        ):
            return self._call_library(External(f"{libraries[-1].spelling}.{name}"), arguments, site)
        found = containers.builtin(name, arguments)
        return (
            _named_result(self.call(UNKNOWN, arguments, site), name, site)
            if found is None
            else found
        )


def _super_of(frame: Frame) -> Super | Tensor:
    owner = frame.scope.parent
    return Super(frame.instance, owner) if frame.instance and isinstance(owner, Class) else UNKNOWN


def _tensor_attribute(tensor: Tensor, name: str, site: Site) -> Value:
    if name == "shape":
        return shape_of(tensor)
    if name == "size":
        return OPERATIONS["numel"].effect(
            Call("numel", signature("x").bind(Arguments([tensor], {})), site, "")
        )
    if name in ("values", "data"):
        return tensor
    if name in ("T", "mT"):
        return lost(tensor, site)
    if name == "_keras_mask":
        state = tensor.attached
        return (
            masks.mask_tensor(Mask(state.origin), masks.PER_STEP)
            if isinstance(state, Carried)
            else masks.attached_mask(site)[0]
        )
    if name in _LIMITS and not tensor.inputs:
        return _LIMITS[name]
    if name in ("dtype", "device", "ndim") or not tensor.inputs:
        return UNKNOWN
    inputs = frozenset(one.part(name) for one in tensor.inputs)
    return Tensor(dependence=Dependence(inputs, is_obscured=tensor.is_masked))


def _named_result(result: Value, name: str, site: Site) -> Value:
    """Takes what an unknown `create_padding_mask(...)` returns for a mask."""
    if not (isinstance(result, Tensor) and heuristics.mask_evidence(name)):
        return result
    is_blank = not result.dependence.masks and result.kind is not Kind.SOFT
    return masks.by_name(UNKNOWN, name, site) if is_blank else result
