"""The functions that pad data, and those that it passes through on its way to a model."""

from typing import Any

from masklint.analysis.facts.origins import Input, Padding, Side
from masklint.analysis.facts.shapes import ANY_SHAPE
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import UNMASKED, Kind, Tensor
from masklint.analysis.facts.values import (
    Items,
    Stream,
    Value,
    as_tensor,
    join_all,
    new_input,
    number,
)
from masklint.analysis.operations.registry import PADS, Call, opaque, operation

SIDES: dict[object, Side] = {"pre": "left", "post": "right"}


def padded(site: Site, side: Side | None, value: float | None, **facts: Any) -> Tensor:
    source = Input("data", Padding(site, side, value, **facts))
    return new_input(source, ANY_SHAPE.as_sequence())._replace(attached=UNMASKED)


@operation("pad_sequences", "sequences, maxlen, dtype, padding='pre', truncating, value=0.0", PADS)
def _pad_sequences(call: Call) -> Value:
    side = SIDES.get(call.arguments.literal("padding"))
    value = call.arguments.value("value")
    return padded(call.site, side, number(value), is_last_id=as_tensor(value).kind is Kind.SIZE)


@operation("to_tensor", "x, default_value=0", PADS)
def _to_tensor(call: Call) -> Value:
    if call.library:  # Other libraries use the name for a plain conversion.
        return opaque(call.all)
    return padded(call.site, "right", number(call.arguments.value("default_value")))


@operation("padded_batch", "x, batch_size, padded_shapes, padding_values=0", PADS)
@operation(
    "bucket_by_sequence_length",
    "x, element_length_func, bucket_boundaries, bucket_batch_sizes, padded_shapes, "
    "padding_values=0",
    PADS,
)
def _padded_batch(call: Call) -> Value:
    dataset, values = call.arguments.value("x"), call.arguments.value("padding_values")

    def pad(element: Value, value: Value) -> Value:
        several = element if isinstance(element, Items) else value
        if isinstance(several, Items) and several.values:
            keys = several.keys or range(len(several.values))
            parts = (
                pad(*(one.get(key) if isinstance(one, Items) else one for one in (element, value)))
                for key in keys
            )
            return Items(parts, several.is_open, several.keys)
        return element if as_tensor(element).paddings else padded(call.site, "right", number(value))

    return Stream(pad(dataset.element if isinstance(dataset, Stream) else Tensor(), values))


def tokenized(options: dict[str, Value], site: Site) -> Value | None:
    """What a Hugging Face tokenizer returns when it is told to pad, or None for any other call."""
    asked = options.get("padding") or options.get("pad_to_max_length")
    if getattr(asked, "value", None) not in (True, "max_length", "longest"):
        return None
    ids = padded(site, "right", None)
    return Items([ids], is_open=False, keys=["input_ids"])


@operation("train_test_split", "*xs")
def _train_test_split(call: Call) -> Value:
    arrays = call.arguments.value("xs")
    if not isinstance(arrays, Items) or arrays.is_open:
        return opaque(call.all)
    return Items(array for array in arrays.values for _ in range(2))


@operation("shuffle resample", "*xs")
def _shuffle(call: Call) -> Value:
    arrays = call.arguments.value("xs")
    if not isinstance(arrays, Items) or not arrays.values:
        return opaque(call.all)
    return arrays if call.library == "sklearn" and len(arrays.values) > 1 else arrays.values[0]


@operation("from_tensor_slices from_tensors", "xs")
def _dataset(call: Call) -> Value:
    return Stream(call.arguments.value("xs"))


def element_of(iterable: Value) -> Value:
    """Any one of the values that a loop over it would get."""
    if isinstance(iterable, Stream):
        return iterable.element
    if isinstance(iterable, Items):
        return join_all(iterable.values) if iterable.keys is None else Tensor()
    tensor = as_tensor(iterable)
    return tensor if tensor.paddings else opaque([iterable]).as_kind(Tensor().kind)
