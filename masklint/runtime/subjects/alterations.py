"""Make a layer act, for the length of one run, as if it had been written otherwise."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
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
def as_class(layer: Any, kind: type, fresh: Mapping[str, Any] | None = None) -> Iterator[None]:
    """The layer keeps its weights. `fresh` holds the attributes of a new layer of that class."""
    own, original = vars(layer), type(layer)
    # Keras reads the signature of `call` once, when a layer is made.
    taken = {
        name: value
        for name, value in (fresh or {}).items()
        if name not in own or name.lstrip("_").startswith(("call_", "expects_"))
    }
    with patch.dict(own, taken):
        object.__setattr__(layer, "__class__", kind)
        try:
            yield
        finally:
            object.__setattr__(layer, "__class__", original)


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
