"""The changes that are worth trying for a fault: the plainest first, and those at its root."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from masklint.runtime.cures import layer_cures as layers
from masklint.runtime.cures import loss_cures as losses
from masklint.runtime.cures import wiring_cures as wirings
from masklint.runtime.cures.cure import Case, Cure
from masklint.runtime.cures.source.edits import source_cures
from masklint.runtime.subjects.code import users_function
from masklint.runtime.subjects.tracing import Call

Maker = Callable[[Case, Call], Iterator[Cure]]


def _own_call(case: Case, call: Call) -> Iterator[Cure]:
    yield from source_cures(case, users_function(call.layer, "call"))


def _callers_code(case: Case, call: Call) -> Iterator[Cure]:
    yield from _own_call(case, call.parent) if call.parent else ()


def _flag_for_later_layers(case: Case, call: Call) -> Iterator[Cure]:
    """Keras puts the mask back on the output, whatever has become of it inside the layer."""
    if case.blame.reader is None or case.blame.reader.key not in {c.key for c in call.walk()}:
        yield from layers.flag(case, call)


def _at_the_start(case: Case, _call: Call) -> Iterator[Cure]:
    return wirings.masking_at_the_start(case)


def _embeddings(case: Case, call: Call) -> Iterator[Cure]:
    for earlier in call.parent.children[: call.position] if call.parent else ():
        yield from layers.mask_zero(case, earlier)


def _of_reader(maker: Maker) -> Maker:
    return lambda case, _call: maker(case, case.blame.reader) if case.blame.reader else iter(())


def _of_outer_layers(maker: Maker) -> Maker:
    def outer(case: Case, call: Call) -> Iterator[Cure]:
        while call.parent:
            call = call.parent
            yield from maker(case, call)

    return outer


_HANDING = (_of_reader(_callers_code), _of_reader(wirings.handed_mask))
_CARRYING = (
    layers.flag,
    layers.compute_mask,
    layers.drop_in,
    wirings.attach_behind_operations,
    wirings.as_merge_layer,
    wirings.keep_mask,
    wirings.attach_mask,
    *_HANDING,
    _of_outer_layers(wirings.keep_mask),
)
_READING = (
    layers.drop_in,
    wirings.stand_in,
    _own_call,
    _callers_code,
    wirings.handed_mask,
    wirings.filled_first,
)
_FOR_LAYERS: dict[str, tuple[Maker, ...]] = {
    "dropped": (*_CARRYING, wirings.filled_first),
    "erased": (wirings.copies_for_attention, layers.drop_in, *_HANDING),
    "stripped": (_flag_for_later_layers, _own_call, *_HANDING),
    "never made": (
        layers.mask_zero,
        _at_the_start,
        layers.compute_mask,
        *_HANDING,
        wirings.attach_mask,
    ),
    "not handed": (*_HANDING[:1], _embeddings, *_HANDING[1:], _own_call),
    "wrong steps": (layers.mask_value, wirings.masking_moved, *_CARRYING),
    "wrong shape": (wirings.masking_moved, *_CARRYING),
    "masks mixed up": (_callers_code, wirings.handed_mask),
    "reads": _READING,
    "statistics": _READING,
    "gradients": (_own_call, wirings.filled_first),
    "fixed layer reads": (wirings.stand_in, wirings.filled_first),
    "mask changes result": (_own_call,),
    "penalty": (wirings.regularizer_moved, _own_call),
    "adapted on padding": (layers.adapt_again,),
    "empty row": (layers.drop_in, _own_call),
    "overflows": (_own_call, layers.in_float32),
    "raises with mask": (layers.drop_in, _own_call, wirings.shaped_for_softmax),
    "raises on padding": (_own_call,),
    "raises in graph": (_own_call,),
}


def candidates(case: Case) -> Iterator[Cure]:
    for cures in _groups(case):
        # Making a cure reads and runs the user's code. If that fails, the finding still stands.
        with suppress(Exception):
            yield from cures


def _groups(case: Case) -> Iterator[Iterator[Cure]]:
    blame, subject = case.blame, case.lab.subject
    if blame.fault == "metric":
        yield losses.masked_metrics(case)
        yield source_cures(case, users_function(losses.metric_of(case), "update_state"))
    elif blame.call is not None:
        # Without Keras there are no layers to change, only the user's code.
        makers = _FOR_LAYERS.get(blame.fault, ()) if subject.framework.keras else (_own_call,)
        yield from (maker(case, blame.call) for maker in makers)
    elif not blame.in_metric:
        yield losses.stock_losses(case)
        for function in subject.loss_functions(case.symptom.training):
            yield source_cures(case, users_function(function, "call", "__call__"))
        yield losses.masked_losses(case)
