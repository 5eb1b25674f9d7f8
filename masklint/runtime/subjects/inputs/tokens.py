"""A model that takes text pads it itself. Make its tokens part of the batch, where rows are cut."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.data.batch import Batch, Field
from masklint.runtime.data.nested import leaves, map_leaves
from masklint.runtime.subjects.subject import RunFailed, Subject
from masklint.runtime.subjects.tracing import Call, CallArguments, CallKey, Proceed

_MOST_ROWS = 512


class _Tokenised(BaseException):
    """The rest of the model need not run. Keras would catch and rewrite an `Exception`."""


def has_text(batch: Batch) -> bool:
    return any(field.array.dtype.kind in "OSU" for field in batch.inputs)


def preprocessed(subject: Subject, batches: list[Batch]) -> list[Batch]:
    """What a keras-hub task's `fit` would train on, unless the data is already that."""
    model, x = subject.owner, batches[0].structure[0]
    if getattr(model, "preprocessor", None) is None or not hasattr(model, "preprocess_samples"):
        return batches
    if isinstance(x, dict) and not has_text(batches[0]):
        return batches

    def convert(field: Field) -> Any:
        if field.array.dtype.kind not in "OSU":
            return field.array
        return map_leaves(lambda t: t.decode() if isinstance(t, bytes) else t, field.array.tolist())

    done = []
    for batch in batches[: max(1, _MOST_ROWS // len(batches[0]))]:
        try:
            parts = model.preprocess_samples(*_some_rows(batch).data(convert))
        except Exception as error:
            raise UsageError(f"the preprocessor raised {type(error).__name__}: {error}") from error
        done.append(Batch.of(*(parts if isinstance(parts, tuple) else [parts])))
    return done


def _some_rows(data: Batch) -> Batch:
    rows = data.take(range(0, len(data), 1 + len(data) // _MOST_ROWS))
    return replace(rows, ids=np.arange(len(rows)))


def with_tokens(subject: Subject, data: Batch, samples: Iterable[Batch]) -> Batch:
    """The data, with more inputs: what each tokeniser makes of it.

    From now on, the subject's runs take those from their batch and leave the tokenisers out.
    """
    found: dict[CallKey, tuple[str, Any]] = {}
    last: list[CallKey] = []

    def record(call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        result = proceed(arguments)
        if _is_tokeniser(call, arguments, result):
            for inner in call.walk():  # The outermost one is the last to pad.
                found.pop(inner.key, None)
            found[call.key] = call.layer.name, result
            if call.key in last:
                raise _Tokenised
        return result

    for sample in samples:
        with suppress(RunFailed):
            subject.forward(sample, subject.modes[0], [record])
            break
    if not found:
        return data
    last, rows = list(found)[-1:], _some_rows(data)
    found.clear()
    with suppress(_Tokenised, RunFailed):
        subject.forward(rows, subject.modes[0], [record])
    fields: list[Field] = []
    layouts: dict[CallKey, Any] = {}  # Each result, with the names of its fields as leaves.
    for key, (name, result) in found.items():
        with suppress(UsageError):
            tokens = Batch.of(result)
            place = f"the output of `{name}`" + f" in its call {key[1] + 1}" * bool(key[1])
            tokens = replace(
                tokens, fields=tuple(replace(f, name=place + f.name[1:]) for f in tokens.fields)
            )
            if len(tokens) == len(rows):
                fields += tokens.fields
                layouts[key] = tokens.data(lambda field: field.name)[0]

    def stand_in(call: Call, proceed: Proceed, arguments: CallArguments) -> Any:
        if call.key not in layouts:
            return proceed(arguments)
        by_name = {field.name: field for field in call.batch.fields}
        return map_leaves(lambda name: subject.framework.feed(by_name[name]), layouts[call.key])

    subject.stand_ins.append(stand_in)
    return replace(rows, fields=(*rows.fields, *fields))


def _is_tokeniser(call: Call, arguments: CallArguments, result: Any) -> bool:
    """Text goes in, and sequences of whole numbers come out that were not there before."""
    texts = [leaf for leaf in leaves(arguments) if "string" in str(getattr(leaf, "dtype", ""))]
    counts_words = getattr(call.layer, "_output_mode", "int") != "int"
    if not texts or not call.parent or counts_words or getattr(call.layer, "trainable_weights", 0):
        return False
    dtypes = [str(getattr(leaf, "dtype", "")) for leaf in leaves(result)]
    return all("int" in dtype or "bool" in dtype for dtype in dtypes) and any(
        len(leaf.shape) > 1 and tuple(leaf.shape) != tuple(texts[0].shape)
        for leaf in leaves(result)
    )
