"""Make a batch from what a model declares, for an audit that was given no data."""

from importlib import import_module
from typing import Any

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.data.batch import Array, Batch, Shape
from masklint.runtime.data.nested import map_leaves
from masklint.runtime.data.readings import LENGTHS_NAME, MASK_NAME, Hints
from masklint.runtime.subjects.framework import is_from_keras
from masklint.runtime.subjects.model import ModelSubject
from masklint.runtime.subjects.subject import Subject

_FREE_LENGTH = 11
_REAL_SHARES = (0.3, 0.55, 0.75, 1.0)


def make_inputs(subject: Subject, hints: Hints) -> Any:
    if not isinstance(subject, ModelSubject) or not (inputs := subject.declared_inputs):
        raise UsageError(
            f"{type(subject.owner).__name__} does not declare its inputs with `keras.Input`, "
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

    def make(tensor: Any) -> Any:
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
        if getattr(tensor, "ragged", False) or "Ragged" in type(tensor).__name__:
            lengths = real_steps(tensor).sum(1)
            return import_module("tensorflow").RaggedTensor.from_tensor(
                values.astype(dtype), lengths
            )
        return values.astype(dtype)

    structure = getattr(subject.model, "input", None)
    is_nested = isinstance(structure, (dict, list, tuple)) and len(inputs) > 1
    return map_leaves(make, structure if is_nested or isinstance(structure, dict) else inputs[0])


def _table_for(subject: ModelSubject, tensor: Any) -> int | None:
    """The size of the vocabulary that this input is looked up in."""
    consumers = subject.framework.consumers(tensor)
    tables = (layer for layer in consumers if subject.framework.is_a(layer, "Embedding"))
    return min((int(layer.input_dim) for layer in tables), default=None)


def _is_sequence(subject: ModelSubject, tensor: Any) -> bool:
    """A fixed second dimension may just as well be features, unless something masks it."""
    if len(tensor.shape) < 2 or tensor.shape[1] == 1:
        return False
    if tensor.shape[1] is None or MASK_NAME.search(tensor.name):
        return True
    masked = any(
        getattr(layer, "mask_zero", False) or subject.framework.is_a(layer, "Masking")
        for layer in subject.framework.consumers(tensor)
    )
    others = [other for other in subject.declared_inputs if other.shape[1:2] == tensor.shape[1:2]]
    return masked or any(MASK_NAME.search(other.name) for other in others)


def make_targets(subject: ModelSubject, batch: Batch, outputs: list[Shape]) -> Array | None:
    """Targets for one output and one built-in loss. Any other loss has its own idea of padding."""
    loss = getattr(subject.model, "loss", None)
    is_plain = loss and not isinstance(loss, (dict, list, tuple)) and len(outputs) == 1
    code = [*subject.loss_functions(False), *subject.loss_functions(True)]
    if not is_plain or not all(isinstance(part, str) or is_from_keras(part) for part in code):
        return None
    name = (
        loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    ).lower()
    shape, rng = outputs[0], np.random.default_rng(0)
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
