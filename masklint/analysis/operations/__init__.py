"""The functions of TensorFlow, Keras, NumPy, JAX and torch. Importing this fills the registry."""

from masklint.analysis.operations import (  # noqa: F401
    arithmetic,
    data,
    elementwise,
    indexing,
    layout,
    losses,
    masks,
    products,
    reductions,
    selection,
)
