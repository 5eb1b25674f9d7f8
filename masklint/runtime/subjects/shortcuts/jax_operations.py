"""Work JAX's simplest operations out with NumPy while an audit runs.

Run eagerly, JAX compiles each operation for each new shape, which takes a thousand times longer
than running it on a small array. An audit tries several lengths, and would do little else.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from typing import Any
from unittest.mock import patch

import numpy as np

from masklint.runtime.data.batch import Array

# Compiling pays beyond this many elements, or this many uses, as in a recurrent layer's loop.
_LARGEST, _OFTEN = 2**15, 120
# What each is computed in. XLA too widens 16-bit floats on a CPU.
_DTYPES = {"bool": "?", "int32": "i4", "float32": "f4", "float16": "f4", "bfloat16": "f4"}
# NumPy's name follows a colon where it differs from JAX's.
_ELEMENTWISE = (
    "abs add cos exp log log1p sign sin sqrt square tanh add_jaxvals:add sub:subtract "
    "mul:multiply neg:negative max:maximum min:minimum is_finite:isfinite and:bitwise_and "
    "or:bitwise_or not:invert eq:equal ne:not_equal lt:less le:less_equal gt:greater "
    "ge:greater_equal copy:asarray stop_gradient:asarray"
)
_REDUCTIONS = {"sum": np.sum, "max": np.max, "min": np.min, "and": np.all, "or": np.any}


def _broadcast(x: Array, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Array:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(d, 1) for d in range(len(shape))]), shape)


def _dot(a: Array, b: Array, *, dimension_numbers: Any, **_: Any) -> Any:
    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
    shared = dict(zip((*summed_b, *batch_b), (*summed_a, *batch_a), strict=True))
    axes_b = [shared.get(d, a.ndim + d) for d in range(b.ndim)]
    free = [d for d in (*range(a.ndim), *axes_b) if d not in shared.values()]
    return np.einsum(a, list(range(a.ndim)), b, axes_b, [*batch_a, *free])


def _slice(x: Array, *, start_indices: Any, limit_indices: Any, strides: Any) -> Array:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim, strict=False))]


def _dynamic_slice(x: Array, *starts: Array, slice_sizes: Any) -> Array:
    firsts = np.clip(starts, 0, np.subtract(x.shape, slice_sizes))
    return x[tuple(map(slice, firsts, firsts + slice_sizes, strict=False))]


def _pad(x: Array, value: Array, *, padding_config: Any) -> Array:
    if any(between for _, _, between in padding_config):
        raise ValueError("left to XLA, like a negative width")
    return np.pad(x, [widths[:2] for widths in padding_config], constant_values=value)


def _convert(x: Array, *, new_dtype: Any, **_: Any) -> Array:
    if x.dtype.kind == "f" and new_dtype.kind == "i" and not (np.abs(x) < 2**30).all():
        raise ValueError("XLA and NumPy differ in what is out of range")
    return x


def _formulas() -> Iterator[tuple[str, Callable[..., Any]]]:
    """Each takes a primitive's arguments. The result is then given the shape that JAX expects."""
    for names in (entry.split(":") for entry in _ELEMENTWISE.split()):
        function = getattr(np, names[-1])
        yield names[0], lambda *xs, _f=function, **_: _f(*xs)
    for name, function in _REDUCTIONS.items():
        yield f"reduce_{name}", lambda x, *, axes, _f=function, **_: _f(x, axis=tuple(axes))
    others: dict[str, Callable[..., Any]] = {
        "broadcast_in_dim": _broadcast,
        "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
        "convert_element_type": _convert,
        "div": lambda a, b, **_: a / b if a.dtype.kind == "f" else np.fix(a / b),
        "dot_general": _dot,
        "dynamic_slice": _dynamic_slice,
        "integer_pow": lambda x, *, y: x**y,
        "iota": lambda *, shape, dimension, **_: np.indices(shape)[dimension],
        "logistic": lambda x, **_: 1 / (1 + np.exp(-x)),
        "pad": _pad,
        "reshape": lambda x, *, dimensions, **_: x.transpose(dimensions or range(x.ndim)),
        "rev": lambda x, *, dimensions: np.flip(x, tuple(dimensions)),
        "rsqrt": lambda x, **_: 1 / np.sqrt(x),
        "select_n": lambda which, *cases: np.choose(which, cases),
        "slice": _slice,
        "squeeze": lambda x, **_: x,
        "transpose": lambda x, *, permutation: x.transpose(permutation),
    }
    yield from others.items()


@cache
def _shortcuts(jax: Any) -> list[tuple[Any, Callable[..., Any]]]:
    from jax.extend.core import primitives

    def shortcut(primitive: Any, formula: Callable[..., Any]) -> Callable[..., Any]:
        compiled = primitive.impl
        uses = Counter[object]()

        @lru_cache(1024)
        def result_type(types: tuple[Any, ...], parameters: tuple[Any, ...]) -> Any:
            wanted = primitive.abstract_eval(*types, **dict(parameters))[0]
            is_plain = all(t.dtype.name in _DTYPES and t.size <= _LARGEST for t in (*types, wanted))
            return wanted if is_plain and not wanted.weak_type else None

        def run(*tensors: Any, **parameters: Any) -> Any:
            # On any failure JAX says what is wrong, or does what this release does otherwise.
            with suppress(Exception):
                key = tuple(map(jax.typeof, tensors)), tuple(parameters.items())
                uses[key] += 1
                if uses[key] < _OFTEN and (wanted := result_type(*key)) is not None:
                    dtypes = (_DTYPES[t.dtype.name] for t in key[0])
                    arrays = map(np.asarray, tensors, dtypes, strict=True)
                    with np.errstate(all="ignore"):
                        result = np.array(formula(*arrays, **parameters), wanted.dtype)
                    return jax.device_put(result.reshape(wanted.shape))
            return compiled(*tensors, **parameters)

        return run

    found = ((getattr(primitives, f"{name}_p", None), formula) for name, formula in _formulas())
    return [(primitive, shortcut(primitive, formula)) for primitive, formula in found if primitive]


@contextmanager
def with_shortcuts(jax: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for primitive, run in _shortcuts(jax) if jax.default_backend() == "cpu" else ():
            stack.enter_context(patch.dict(vars(primitive), impl=run))
        yield
