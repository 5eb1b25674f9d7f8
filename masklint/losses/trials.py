"""Tries a user's loss or metric on a few made-up numbers, to learn how it treats padding.

A function that fails on them may be right for the data it was written for, so a failure is never
held against it.
"""

import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from masklint.losses.backends import Kernel, Tensor, backend

_REAL_STEPS, _PADDED_STEPS = 4, 3


class _LabelsAndMask(dict[str, Any]):
    """Targets in the form that keras-rs takes, which note whether their mask is asked for."""

    asked = False

    def __getitem__(self, key: str) -> Any:
        if key == "mask":
            self.asked = True
            raise LookupError("The trial is over.")
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key == "mask" else super().get(key, default)


@backend.as_written
def reads_mask_from_targets(function: Kernel) -> bool:
    """Whether `function` takes `y_true={"labels": ..., "mask": ...}`."""
    values = np.ones((2, 3), "float32")
    targets = _LabelsAndMask(labels=values, mask=None)
    # Any other function could build a layer to fit the made-up prediction, so it gets none.
    names_the_key = "labels" in getattr(getattr(function, "__code__", None), "co_consts", ())
    _attempt(lambda: function(targets, values if names_the_key else None))
    return targets.asked


@backend.as_written
def padded_and_not(function: Kernel, y_true: Tensor, y_pred: Tensor, rank: int) -> Any:
    """`function(y_true, y_pred, mask)` on real steps alone, and with zeros after them.

    The first `rank` axes are batch and steps. `None` if the function fails or is random.
    """
    real = _made_up(y_true, y_pred, (2, *[_REAL_STEPS] * (rank - 1)))
    real.append(np.ones(real[1].shape[:rank], bool))
    padded = [_grown(each, axis=1) for each in real]
    results = _attempt(
        lambda: [function(*map(ops.convert_to_tensor, each)) for each in (real, real, padded)]
    )
    return results[1:] if results and same(*results[:2]) else None


@backend.as_written
def weighs_out_padding(
    metric: keras.Metric, y_true: Tensor, y_pred: Tensor, shape_weights: Kernel
) -> bool | None:
    """Whether a weight of 0 keeps a row out of a copy of `metric`. `None` if the copy fails."""
    real = _made_up(y_true, y_pred, (_REAL_STEPS,))
    padded = [_grown(each, axis=0) for each in (*real, np.ones(_REAL_STEPS, "float32"))]

    def result(y_true: Tensor, y_pred: Tensor, weights: Tensor | None = None) -> Any:
        copy = type(metric).from_config(metric.get_config())
        options = {} if weights is None else {"sample_weight": shape_weights(weights, y_pred)}
        copy.update_state(y_true, y_pred, **options)
        return keras.tree.flatten(copy.result())

    results = _attempt(
        lambda: [result(*map(ops.convert_to_tensor, each)) for each in (real, padded)]
    )
    return None if results is None else all(map(same, *results, strict=False))


def same(left: np.ndarray, right: np.ndarray) -> bool:
    return left.shape == right.shape and np.allclose(left, right, 2e-3, 1e-5, equal_nan=True)


def _made_up(y_true: Tensor, y_pred: Tensor, leading: tuple[int, ...]) -> list[np.ndarray]:
    """Targets and predictions with the features of the real ones, valid for nearly any loss."""
    random = np.random.default_rng(0)
    targets, predictions = (
        random.uniform(0.1, 0.9, (*leading, *(size or 3 for size in each.shape[len(leading) :])))
        for each in (y_true, y_pred)
    )
    # Class indices and yes-or-no labels must be whole. Rankings need labels without ties.
    if targets.shape != predictions.shape or len(leading) == 1:
        targets = targets.round()
    return [targets.astype("float32"), predictions.astype("float32")]


def _grown(array: np.ndarray, axis: int) -> np.ndarray:
    return np.pad(array, [(0, _PADDED_STEPS * (each == axis)) for each in range(array.ndim)])


@backend.uncompiled
def _attempt(trial: Callable[[], Any]) -> Any:
    """What `trial` gives, as NumPy arrays, or `None` if it fails. It can change no variable."""

    def isolated() -> Any:
        with keras.StatelessScope(), backend.without_replicas():
            return trial()

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return backend.run_now(isolated)
    except Exception:
        return None
