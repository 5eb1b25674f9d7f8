"""Before Keras 3.16, a Functional model works masks out in its graph and passes them by name.

Such a mask hides where it came from, and would not follow a cure. So it is taken out of the call
where Keras would fill in the same mask from the input, as later releases always do.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from masklint.runtime.data.nested import leaves
from masklint.runtime.subjects.framework import Framework

Arguments = dict[str, Any]


class WiredMasks:
    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self._is_mended = False
        self._differing: set[tuple[int, str]] = set()  # From the input's mask, with no cure made.

    @contextmanager
    def following_cures(self) -> Iterator[None]:
        """With a cure, the graph would be wired anew, so the input's mask is what counts."""
        self._is_mended = True
        try:
            yield
        finally:
            self._is_mended = False

    def taken_out(self, layer: Any, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        """`kwargs` without them, for a layer that a Functional model calls."""
        framework, spare = self.framework, set()
        for name, given, attached in self._fillable(
            layer, args, kwargs, framework.backend.is_tensor
        ):
            if (id(layer), name) in self._differing or all(mask is None for mask in attached):
                continue
            if self._is_mended:
                spare |= {name} if self._is_wired(layer, name) else set()
            elif all(map(self._are_equal, given, attached, strict=False)):
                spare.add(name)
            elif all(framework.backend.to_numpy(m) is not None for m in framework.tensors(given)):
                self._differing.add((id(layer), name))
        return {name: value for name, value in kwargs.items() if name not in spare}

    def _are_equal(self, given: Any, attached: Any) -> bool:
        if given is None or attached is None:
            return given is attached
        one, other = map(self.framework.backend.to_numpy, (given, attached))
        return one is not None and other is not None and np.array_equal(one, other)

    def _is_wired(self, layer: Any, name: str) -> bool:
        """Whether Keras put this argument there, and not the user."""
        is_symbolic = self.framework.keras.backend.is_keras_tensor
        calls = [node.arguments for node in layer._inbound_nodes if name in node.arguments.kwargs]
        wired = (
            all(one is other for one, other in zip(given, attached, strict=True))
            for call in calls
            for found, given, attached in self._fillable(layer, call.args, call.kwargs, is_symbolic)
            if found == name
        )
        return sum(wired) == len(calls) > 0

    def _fillable(
        self, layer: Any, args: tuple[Any, ...], kwargs: Arguments, is_tensor: Callable[[Any], bool]
    ) -> Iterator[tuple[str, list[Any], list[Any]]]:
        """Each mask argument that Keras could fill in: its name, its value, and Keras' value."""
        bound = {
            **dict(zip(inspect.signature(layer.call).parameters, args, strict=False)),
            **kwargs,
        }
        tensors = {name: v for name, v in bound.items() if any(map(is_tensor, leaves(v)))}
        masks = [name for name in kwargs if name in tensors and name.endswith("mask")]
        data = [name for name in tensors if name not in masks]
        # With one tensor Keras fills in `mask`, and with several `query_mask` and the like.
        sources = {f"{name}_mask": name for name in data} if len(data) > 1 else {}
        sources |= {"mask": data[0]} if data and len(tensors) == 2 else {}
        for name in masks:
            if name in sources:
                given = list(leaves(kwargs[name]))
                attached = [self.framework.mask_of(t) for t in leaves(tensors[sources[name]])]
                if len(given) == len(attached):
                    yield name, given, attached
