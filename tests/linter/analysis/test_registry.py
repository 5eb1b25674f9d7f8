"""The registry's signatures, and those of the layers, against the installed libraries."""

import importlib
import inspect

import pytest

from masklint.analysis.facts.values import signature
from masklint.analysis.keras.table import LAYERS
from masklint.analysis.operations.registry import OPERATIONS, SYNONYMS

PLACES = {
    "keras": "keras.ops keras.losses keras.utils tf_keras.losses tf_keras.utils",
    "backend": "tf_keras.backend",
    "tensorflow": "tensorflow tensorflow.math tensorflow.nn tensorflow.linalg",
    "numpy": "numpy",
    "jax": "jax.numpy jax.nn",
    "optax": "optax",
    "torch": "torch torch.nn torch.nn.functional",
}
# A layer that shares its name with a loss, and the private form of a function of `nn.functional`.
NOT_OURS = {("torch.nn", "CosineSimilarity"), ("torch", "binary_cross_entropy_with_logits")}
# The parameters that effects read by name. Any other only holds a place.
READ = {"axis", "keepdims", "reduction", "weights", "ignore_index", "ignore_class", "padding"}
READ |= {"value", "strides", "transpose_a", "transpose_b", "start_dim", "indices", "perm"}


def real_signatures(function, name, library):
    """Lists of positional parameters with their defaults. torch's built-ins have overloads."""
    if library == "torch" and inspect.isbuiltin(function):
        packet = getattr(importlib.import_module("torch").ops.aten, name, None)
        for overload in packet.overloads() if packet else ():
            arguments = getattr(packet, overload)._schema.arguments
            yield [
                (one.name, one.default_value if one.has_default_value() else ...)
                for one in arguments
                if not one.kwarg_only
            ]
        return
    try:
        parameters = inspect.signature(function).parameters.values()
    except TypeError, ValueError:
        return
    if not any(one.kind is one.VAR_POSITIONAL for one in parameters):
        yield [
            (one.name, ... if one.default is one.empty else one.default)
            for one in parameters
            if one.kind < one.VAR_POSITIONAL
        ]


def agrees(declared, real):
    own = (*declared.positional, *declared.defaults)
    # The operands come first, and libraries name them as they please.
    for place, ((name, default), ours) in enumerate(zip(real, declared.positional, strict=False)):
        if (place, ours) in ((0, "x"), (1, "y")) and SYNONYMS.get(name) != "axis":
            continue
        theirs = name if name in own else SYNONYMS.get(name, name)
        if theirs != ours and {theirs, ours} & READ:
            return False
        is_plain = isinstance(default, bool | int | str | None) and default != "auto"
        default = bool(default) if ours == "keepdims" and is_plain else default
        if ours in READ and is_plain and declared.defaults.get(ours, default) != default:
            return False
    return True


@pytest.mark.parametrize("library", PLACES)
def test_each_signature_is_the_real_one(library):
    pytest.importorskip(PLACES[library].split()[0].partition(".")[0])
    checked, wrong = 0, []
    for place in PLACES[library].split():
        top, *rest = place.split(".")
        module = importlib.import_module(top)
        for part in rest:
            module = getattr(module, part)
        for name, operation in OPERATIONS.items():
            function = getattr(module, name, None)
            text = operation.signature_in(library)
            reals = list(real_signatures(function, name, library)) if callable(function) else []
            if (place, name) in NOT_OURS:
                continue
            checked += bool(reals)
            telling = [real for real in reals if len(real) > 1] or reals
            if reals and not any(agrees(signature(text), real) for real in telling):
                wrong.append(f"{place}.{name}({text}) is {telling[0]}")
    assert checked > 5
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_each_layers_signature_is_the_real_one(package):
    layers = importlib.import_module(package).layers
    for name, facts in LAYERS.items():
        if hasattr(layers, name) and facts.signature:
            ours = signature(facts.signature)
            real = inspect.signature(getattr(layers, name).__init__).parameters
            assert tuple(real)[1 : len(ours.positional) + 1] == ours.positional, name
            for parameter, default in ours.defaults.items():
                found = real[parameter].default if parameter in real else default
                assert found == default or found == (default,), (name, parameter)
