"""Private names that the losses and layers use, and the public way to take when one has gone."""

import importlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import keras


def private(module: str, name: str, public_way: Any) -> Any:
    """`module.name` if the installed release has it, else `public_way`."""
    try:
        return getattr(importlib.import_module(module), name)
    except ImportError, AttributeError:
        return public_way


class _MaskReader(keras.Layer):  # type: ignore[misc]
    """Keras hands a tensor's mask to any layer that asks for it."""

    def __init__(self, found: list[Any]) -> None:
        super().__init__(autocast=False, name="mask_reader")
        self.supports_masking, self.built, self._report = True, True, found.append

    def call(self, inputs: Any, mask: Any = None) -> Any:
        self._report(mask)
        return inputs


class _MaskWriter(keras.Layer):  # type: ignore[misc]
    """Keras attaches a layer's mask to its output, which here is the input itself."""

    def __init__(self, mask: Any) -> None:
        super().__init__(autocast=False, name="mask_writer")
        self.built = True
        # In a function, so that Keras does not take the mask for a part of the layer.
        self._mask: Callable[[], Any] = lambda: mask

    def call(self, inputs: Any) -> Any:
        return inputs

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        return self._mask()


def _read_mask(tensor: Any) -> Any:
    found = [None]
    if keras.ops.is_tensor(tensor):
        _MaskReader(found)(tensor)
    return found[-1]


def _write_mask(tensor: Any, mask: Any) -> None:
    _MaskWriter(mask)(tensor)


_MASKING = "keras.src.backend.common.masking"
get_keras_mask = private(_MASKING, "get_keras_mask", _read_mask)
set_keras_mask = private(_MASKING, "set_keras_mask", _write_mask)


def mask_in_loss(variables: dict[str, Any]) -> Any:
    """The prediction's mask, from the local variables of a running `keras.Loss.__call__`."""
    # It replaces `y_pred` with a cast, which under mixed precision has lost the mask.
    return variables.get("in_mask", get_keras_mask(variables.get("y_pred")))


def inferring_shapes() -> bool:
    """Whether Keras is running this code on placeholders, which carry no mask."""
    with keras.SymbolicScope() as scope:
        return scope.original_scope is not None


def logits_behind(tensor: Any) -> Any:
    """What a Keras softmax or sigmoid turned into `tensor`, where Keras has kept that."""
    return getattr(tensor, "_keras_logits", None)


def set_logits_behind(tensor: Any, logits: Any) -> None:
    tensor._keras_logits = logits


@contextmanager
def keeping_added_losses(candidates: Iterable[object]) -> Iterator[None]:
    """Afterwards, the layers among `candidates` hold what `add_loss` had given them before."""
    layers = layers_in(*(each for each in candidates if issubclass(type(each), keras.Layer)))
    lists = [getattr(layer, "_losses", []) for layer in layers]
    before = [list(each) for each in lists]
    yield
    for each, content in zip(lists, before, strict=True):
        each[:] = content


def layers_in(*layers: keras.Layer) -> Iterator[keras.Layer]:
    """`layers` and every layer inside them, each once."""
    waiting, seen = list(layers), set()
    while waiting:
        found = waiting.pop()
        if id(found) in seen:
            continue
        seen.add(id(found))
        if isinstance(found, keras.Layer):
            yield found
            waiting += vars(found).values()
        elif isinstance(found, dict | list | tuple | set):
            waiting += found.values() if isinstance(found, dict) else found
