"""Masked losses for Keras 3 on any backend. A mask is true for real positions."""

_INSTALL = (
    "masklint.losses needs Keras 3 and a backend. From a clone of masklint, run "
    '`pip install ".[tensorflow]"`; or install `keras` with JAX or torch and set KERAS_BACKEND.'
)

try:
    import keras
except ImportError as error:
    raise ImportError(f"{_INSTALL} Importing Keras failed: {error}") from error
if not hasattr(keras, "ops"):
    raise ImportError(f"{_INSTALL} The installed Keras is {keras.__version__}.")

from masklint.losses.cross_entropy import masked_cross_entropy
from masklint.losses.linear_cross_entropy import masked_linear_cross_entropy
from masklint.losses.masks import masked_mean, sequence_mask

__all__ = [
    "masked_cross_entropy",
    "masked_linear_cross_entropy",
    "masked_mean",
    "sequence_mask",
]
