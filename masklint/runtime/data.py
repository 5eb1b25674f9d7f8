"""Turn what the user passed, arrays or a dataset, into batches whose padding is known."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from masklint.errors import UsageError
from masklint.runtime.batch import Batch
from masklint.runtime.padding import Hints, infer_padding
from masklint.runtime.results import Waste
from masklint.runtime.subject import Subject
from masklint.runtime.waste import measure_waste

MOST_BATCHES = 200  # A dataset may be endless.
_MOST_BYTES = 256 * 2**20
_CANDIDATES = 8


def is_dataset(x: object) -> bool:
    is_array = isinstance(x, (list, tuple, Mapping, str, bytes)) or hasattr(x, "shape")
    return not is_array and (isinstance(x, Iterable) or hasattr(x, "__getitem__"))


def read_dataset(dataset: Any, subject: Subject, hints: Hints) -> tuple[Batch, Waste | None]:
    """The batch that is best to audit, and the padding of as many batches as were read."""
    indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "on_epoch_end")  # A PyDataset.
    elements = (dataset[i] for i in range(len(dataset))) if indexed else dataset
    batches: list[Batch] = []
    size = 0
    for element in islice(elements, MOST_BATCHES):
        parts = tuple(element) if isinstance(element, (tuple, list)) else (element,)
        if not 1 <= len(parts) <= 3:
            raise UsageError(
                f"a dataset must yield x, (x, y) or (x, y, sample_weight), not {len(parts)} items"
            )
        try:
            batches.append(Batch.of(*parts))
            subject.check_shapes(batches[-1])
        except UsageError as error:
            raise UsageError(f"{error}. Is the dataset batched, as by `padded_batch`?") from error
        size += sum(field.array.nbytes for field in batches[-1].fields)
        if size > _MOST_BYTES:
            break
    if not batches:
        raise UsageError("the dataset is empty")
    hints = with_declarations(hints, subject, batches[0])
    padded = (batch for batch in (infer_padding(b, hints) for b in batches) if batch.axes)
    best = max(
        islice(padded, _CANDIDATES),
        key=lambda batch: (len(batch.axes), min(len(batch), 4), batch.axes[0].padded_share),
        default=batches[0],
    )
    return best, measure_waste(batches, best) if best.axes else None


def with_declarations(hints: Hints, subject: Subject, batch: Batch) -> Hints:
    """Add what the model says: the values that its layers mask, and its names for the inputs."""
    layers = subject.framework.keras.layers
    declared = [0.0 for layer in subject.layers if getattr(layer, "mask_zero", False)]
    declared += [
        float(layer.mask_value) for layer in subject.layers if isinstance(layer, layers.Masking)
    ]
    names = {}
    if isinstance(batch.structure[0], (list, tuple)):
        inputs = zip(batch.fields, subject.declared_inputs, strict=False)
        names = {field.name: str(tensor.name) for field, tensor in inputs}
    return replace(hints, declared=tuple(dict.fromkeys(declared)), input_names=names)
