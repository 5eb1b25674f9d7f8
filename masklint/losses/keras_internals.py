"""All that the losses import from inside Keras.

Keras has no public way to read or attach a tensor's mask, or to tell that it is only inferring
shapes.
"""

from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

__all__ = ["get_keras_mask", "in_symbolic_scope", "set_keras_mask"]
