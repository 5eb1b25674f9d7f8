"""Make a batch from what a model declares, for an audit that was given no data."""

from __future__ import annotations

from typing import Any

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.batch import Batch
from masklint.runtime.framework import Array
from masklint.runtime.loss_blame import own_loss
from masklint.runtime.padding import LENGTHS_NAME, MASK_NAME, Hints
from masklint.runtime.subject import Subject
from masklint.runtime.trace import Seen

_FREE_LENGTH = 11
_REAL_SHARES = (0.3, 0.55, 0.75, 1.0)


def make_inputs(subject: Subject, hints: Hints) -> Any:
    inputs = subject.declared_inputs
    if not inputs:
        raise UsageError(
            f"{type(subject.model).__name__} does not declare its inputs with `keras.Input`, "
            "so no batch can be made for it. Pass a padded batch as data"
        )
    layers, rng = subject.framework.keras.layers, np.random.default_rng(0)
    tables = [layer.input_dim for layer in subject.layers if isinstance(layer, layers.Embedding)]
    masking = [layer.mask_value for layer in subject.layers if isinstance(layer, layers.Masking)]
    sequences = [tensor for tensor in inputs if _is_sequence(subject, tensor)]
    if not sequences:
        raise UsageError(
            "none of the model's inputs is clearly a sequence. Pass a padded batch as data"
        )
    rows = subject.required_rows(len(_REAL_SHARES)) or len(_REAL_SHARES)

    def real_steps(tensor: Any) -> Array:
        width = tensor.shape[1] or _FREE_LENGTH
        lengths = np.ceil(np.resize(_REAL_SHARES, rows) * width)
        real: Array = np.arange(width) < lengths[:, None]
        return real[:, ::-1] if hints.side == "left" else real

    def make(tensor: Any) -> Array:
        dtype = str(getattr(tensor.dtype, "name", tensor.dtype))
        shape = (rows, *(size or _FREE_LENGTH for size in tensor.shape[1:]))
        table = _table_for(subject, tensor)
        if dtype == "string":
            raise UsageError(f"no text can be made up for the input `{tensor.name}`. Pass data")
        if LENGTHS_NAME.search(tensor.name) and np.prod(shape) == rows:
            return np.asarray(real_steps(sequences[0]).sum(1), dtype).reshape(shape)
        if MASK_NAME.search(tensor.name) or dtype == "bool":
            values, padding = np.ones(shape), 0.0
        elif table or "int" in dtype:
            limit = table or min(tables, default=2)
            values, padding = rng.integers(min(1, limit - 1), limit, shape).astype(float), 0.0
        else:  # Positive, in case of a square root or a logarithm.
            values, padding = rng.uniform(0.1, 2, shape), masking[0] if masking else 0.0
        if any(tensor is sequence for sequence in sequences):
            is_mask = MASK_NAME.search(tensor.name)
            values[~real_steps(tensor)] = (
                padding if hints.pad_value is None or is_mask else hints.pad_value
            )
        return values.astype(dtype)

    structure = getattr(subject.model, "input", None)
    tree = subject.framework.tree
    return tree.map_structure(make, structure) if tree.is_nested(structure) else make(inputs[0])


def _consumers(tensor: Any) -> list[Any]:
    nodes = tensor._keras_history[0]._outbound_nodes
    return [getattr(node, "operation", None) or node.layer for node in nodes]


def _table_for(subject: Subject, tensor: Any) -> int | None:
    """The size of the vocabulary that this input is looked up in."""
    for consumer in _consumers(tensor):
        if hasattr(consumer, "_flatten_layers"):
            inner = subject.framework.sublayers(consumer)
            kind = subject.framework.keras.layers.Embedding
            if sizes := [layer.input_dim for layer in inner if isinstance(layer, kind)]:
                return int(min(sizes))
    return None


def _is_sequence(subject: Subject, tensor: Any) -> bool:
    """A fixed second dimension may just as well be features, unless something masks it."""
    if len(tensor.shape) < 2 or tensor.shape[1] == 1:
        return False
    if tensor.shape[1] is None or MASK_NAME.search(tensor.name):
        return True
    layers = subject.framework.keras.layers
    inner = [
        layer
        for c in _consumers(tensor)
        if hasattr(c, "_flatten_layers")
        for layer in subject.framework.sublayers(c)
    ]
    masked = any(
        getattr(layer, "mask_zero", False) or isinstance(layer, layers.Masking) for layer in inner
    )
    others = [other for other in subject.declared_inputs if other.shape[1:2] == tensor.shape[1:2]]
    return masked or any(MASK_NAME.search(other.name) for other in others)


def make_targets(subject: Subject, batch: Batch, outputs: list[Seen]) -> Array | None:
    """Targets for one output and one built-in loss. Any other loss has its own idea of padding."""
    loss = getattr(subject.model, "loss", None)
    is_plain = loss and not subject.framework.tree.is_nested(loss) and len(outputs) == 1
    if not is_plain or own_loss(subject, False) or own_loss(subject, True):
        return None
    name = (
        loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    ).lower()
    shape, rng = outputs[0].shape, np.random.default_rng(0)
    if "ctc" in name or len(shape) < 2:
        return None
    if "sparse" not in name:
        return rng.uniform(0.1, 0.9, shape).astype("float32")
    config: dict[str, Any] = getattr(loss, "get_config", dict)()
    ignored = config.get("ignore_class")
    classes = [label for label in range(shape[-1]) if label != ignored]
    labels: Array = rng.choice(classes, shape[:-1]).astype("int32")
    axes = [axis for axis in batch.axes if axis.real.shape == labels.shape]
    if ignored is not None and axes:
        labels[~axes[-1].real] = ignored
    return labels
