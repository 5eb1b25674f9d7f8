"""Make a layer act, for the length of one run, as if it had been written otherwise."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from masklint.runtime.subjects.framework import Framework


@contextmanager
def with_attributes(thing: Any, **attributes: Any) -> Iterator[None]:
    """Through the object's own setters, since Keras keeps some of these under other names."""
    with patch.dict(vars(thing)):
        for name, value in attributes.items():
            setattr(thing, name, value)
        yield


@contextmanager
def _of_class(thing: Any, kind: type) -> Iterator[None]:
    original = type(thing)
    object.__setattr__(thing, "__class__", kind)
    try:
        yield
    finally:
        object.__setattr__(thing, "__class__", original)


@contextmanager
def as_class(layer: Any, kind: type, fresh: Mapping[str, Any]) -> Iterator[None]:
    """The layer keeps its weights. `fresh` holds the attributes of a new layer of that class."""
    own = vars(layer)
    # Keras reads the signature of `call` once, when a layer is made.
    taken = {
        name: value
        for name, value in fresh.items()
        if name not in own or name.lstrip("_").startswith(("call_", "expects_"))
    }
    with patch.dict(own, taken), _of_class(layer, kind):
        yield


@contextmanager
def calling(thing: Any, instead: Callable[..., Any]) -> Iterator[None]:
    """Whoever calls this layer or loss calls `instead`."""
    kind: Any = type(thing)
    members = {"__call__": staticmethod(instead), "__module__": kind.__module__}
    with _of_class(thing, type(kind)(kind.__name__, (kind,), members)):
        yield


@contextmanager
def with_new_signature(framework: Framework, layer: Any) -> Iterator[None]:
    """Have Keras read the signature of `call` again."""
    with patch.dict(vars(layer)):
        if framework.is_keras_2:
            layer._init_call_fn_args()
        else:
            signature = inspect.signature(layer.call)
            has_mask = "mask" in signature.parameters
            vars(layer).update(_call_signature=signature, _call_has_mask_arg=has_mask)
        yield


@contextmanager
def computing_in(framework: Framework, layer: Any, dtype: str) -> Iterator[None]:
    policy = framework.keras.mixed_precision.Policy(dtype)
    with ExitStack() as stack:
        for inner in framework.sublayers(layer):
            stack.enter_context(patch.dict(vars(inner)))
            if framework.is_keras_2:
                inner._set_dtype_policy(policy)
            else:
                inner.dtype_policy = policy
        yield


def compile_settings(model: Any) -> dict[str, Any]:
    """The arguments of `compile` as they were given. The public config cannot hold a lambda."""
    return dict(model._compile_config.config)


def lambda_arguments(layer: Any) -> dict[str, Any]:
    """Those of a `Lambda`, whose config holds byte code and loses the function's globals."""
    names = ("function", "mask", "arguments", "name", "trainable")
    arguments = {name: getattr(layer, name) for name in names}
    return {**arguments, "output_shape": layer._output_shape, "dtype": layer.dtype_policy}
