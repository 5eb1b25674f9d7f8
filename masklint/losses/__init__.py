"""Masked losses for Keras 3 on any backend. A mask is true for real positions."""

try:
    import keras.ops  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"masklint.losses needs Keras 3 and a backend ({error}). In a clone of masklint, run "
        '`pip install ".[tensorflow]"`; or install `keras` with JAX or torch, and set '
        "KERAS_BACKEND."
    ) from error

from masklint.losses.fused_model import FusedOutputModel
from masklint.losses.kernels.cross_entropy import masked_cross_entropy
from masklint.losses.kernels.ctc import masked_ctc
from masklint.losses.kernels.linear_cross_entropy import masked_linear_cross_entropy
from masklint.losses.loss_objects import MaskedCrossEntropy, MaskedCTC, MaskedLoss
from masklint.losses.masks import masked_mean, sequence_mask
from masklint.losses.metrics import MaskedAccuracy, MaskedMetric, MaskedPerplexity

__all__ = [
    "FusedOutputModel",
    "MaskedAccuracy",
    "MaskedCTC",
    "MaskedCrossEntropy",
    "MaskedLoss",
    "MaskedMetric",
    "MaskedPerplexity",
    "masked_cross_entropy",
    "masked_ctc",
    "masked_linear_cross_entropy",
    "masked_mean",
    "sequence_mask",
]
