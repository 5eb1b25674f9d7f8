"""One description of each operation: its names, its signatures and its effect on facts.

Triage is derived from the traits given here, and a test compares the signatures with those of the
installed libraries.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from masklint.analysis.facts.origins import Input
from masklint.analysis.facts.shapes import ANY_SHAPE, Shape
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import (
    INDEPENDENT,
    UNKNOWN,
    UNMASKED,
    UNSCALED,
    Attached,
    Carried,
    Content,
    Dependence,
    Dropped,
    Fate,
    Kind,
    Scale,
    Tensor,
    Timeline,
    Unmasked,
    Way,
    escape,
    use,
)
from masklint.analysis.facts.values import Arguments, Bound, Value, signature, tensors_in

# Traits, which are all that triage knows of an operation: it may make a mask, apply one to values,
# reduce over steps, give a loss, or pad data.
MAKES_MASK, APPLIES, REDUCES, SCORES, PADS = 1, 2, 4, 8, 16

# Libraries spell one parameter in many ways. Signatures use the first spelling.
_PARAMETERS = (
    "x x1 a input inputs input_tensor tensor t self logits features data m array arr prototype "
    "object mat1 params",
    "y x2 b other mat2 exponent",
    "axis dim axes dims reduction_indices dimension",
    "keepdims keepdim keep_dims",
    "xs values tensors arrays seq tup",
    "shape newshape size",
    "indices index",
    "perm pattern",
    "condition cond",
)
SYNONYMS = {name: row.split()[0] for row in _PARAMETERS for name in row.split()}


class Call(NamedTuple):
    """One call of an operation. A method's receiver is its first argument."""

    name: str
    arguments: Bound
    site: Site
    library: str  # Empty for a method.
    spelling: str = ""  # The function's whole name.

    @property
    def x(self) -> Tensor:
        return self.arguments.tensor("x")

    @property
    def all(self) -> list[Value]:
        return list(self.arguments.given.values())


Effect = Callable[[Call], Value]


class Operation(NamedTuple):
    effect: Effect
    signatures: dict[str, str]  # By library. "" holds for the rest.
    traits: int

    def signature_in(self, library: str) -> str:
        """`keras.backend` is called "backend", and is like the rest of Keras unless told apart."""
        usual = self.signatures.get("keras" if library == "backend" else "", self.signatures[""])
        return self.signatures.get(library, usual)

    def bind(self, arguments: Arguments, library: str) -> Bound:
        found = signature(self.signature_in(library))
        if not found.rest:  # What the effect does not read may do anything with a mask.
            escape(tensors_in(arguments.positional[len(found.positional) :]))
        if arguments.keywords:
            own = (*found.positional, *found.defaults)
            keywords = {
                name if name in own else SYNONYMS.get(name, name): value
                for name, value in arguments.keywords.items()
            }
            arguments = Arguments(arguments.positional, keywords, arguments.is_open)
        return found.bind(arguments)


OPERATIONS: dict[str, Operation] = {}


def operation(
    names: str, parameters: str = "x", traits: int = 0, **by_library: str
) -> Callable[[Effect], Effect]:
    """Registers an effect. A signature lists the parameters up to the last one that matters."""

    def register(effect: Effect) -> Effect:
        entry = Operation(effect, {"": parameters, **by_library}, traits)
        OPERATIONS.update(dict.fromkeys(names.split(), entry))
        return effect

    return register


def stripped(parts: Iterable[Tensor], site: Site) -> Attached:
    """A raw operation returns a new tensor, and Keras attaches no mask to it."""
    carried, entry, is_known = None, UNMASKED, False
    for part in parts:
        state = part.attached
        if part.timeline.fate is Fate.POOLED:
            is_known = True
        elif isinstance(state, Dropped):
            return state._replace(is_wired=False) if state.is_wired else state
        elif isinstance(state, Carried):
            carried = carried or state
        elif isinstance(state, Unmasked):
            # Where ids meet other inputs, it is the ids that were padded.
            is_better = not entry.site or (state.layer == "Embedding" != entry.layer)
            entry, is_known = state if is_better else entry, True
    return Dropped(carried, site) if carried else entry if is_known else None


def derived(parts: list[Tensor], site: Site, shape: Shape, kind: Kind | None = None) -> Tensor:
    """A new tensor that is computed from `parts`. A cost stays one unless `kind` says otherwise."""
    use(parts)
    dependence, timeline, library, highest = INDEPENDENT, Timeline(), "", Kind.COMPUTED
    for part in parts:
        dependence = dependence.join(part.dependence)
        library = library or part.content.library
        if part.timeline.fate > timeline.fate:
            timeline = part.timeline
        if part.content.is_cost:
            highest = max(highest, part.kind)
    content = Content(kind or highest, False, library)
    return Tensor(shape, content, dependence, UNSCALED, stripped(parts, site), timeline)


def make_good(tensor: Tensor) -> None:
    """Notes that whatever `tensor` took in of the padded length may be taken out again."""
    means = [one for one in tensor.dependence.mixings if one.counts_padding]
    # No factor mends a mean that has gone back among the steps, as in `x - mean(x)`.
    holders = [tensor, *(one.operand for one in tensor.dependence.mixings)] if means else []
    for mean in means:
        mean.is_made_good |= not any(
            one.is_sequence and mean in one.dependence.mixings for one in holders
        )


_COMPUTED = Tensor(content=Content(Kind.COMPUTED))


def opaque(values: Iterable[Value]) -> Tensor:
    """The result of a call that is not followed. It may have done anything with a mask."""
    parts = [part for part in tensors_in(values) if part is not UNKNOWN and part is not _COMPUTED]
    if not parts:
        return _COMPUTED
    escape(parts)
    dependence, fate = INDEPENDENT, Fate.UNRELATED
    for part in parts:
        dependence = dependence.join(part.dependence)
        fate = fate if part.timeline.fate is Fate.UNRELATED else Fate.UNTRACKED
    tools = [part for part in parts if part.mask or part.scale.counted or part.kind is Kind.SIZE]
    for part in parts:
        if any(tool is not part for tool in tools):
            for mixing in part.dependence.mixings:
                mixing.is_made_good |= mixing.way is not Way.RECURRENCE  # Nothing undoes that.
    is_rescaled = dependence.masks and (
        len(tools) == len(parts) or any(part.scale.power or part.scale.counted for part in parts)
    )
    return Tensor(
        ANY_SHAPE,
        Content(Kind.COMPUTED),
        Dependence(
            frozenset(map(_doubted, dependence.inputs)),
            dependence.masks,
            dependence.mixings,
            bool(dependence.masks),
        ),
        Scale(None) if is_rescaled else UNSCALED,
        None if dependence.masks else _still_unmasked(parts),
        Timeline(fate),
    )


def _still_unmasked(parts: list[Tensor]) -> Unmasked | None:
    """A layer in the middle of a model is unlikely to make the mask that its start did not."""
    in_model = [one for one in parts if one.timeline.fate not in (Fate.UNRELATED, Fate.POOLED)]
    states = [one.attached for one in in_model if isinstance(one.attached, Unmasked)]
    if not states or len(states) < len(in_model) or not states[0].site:
        return None
    return states[0]._replace(is_certain=False)


def _doubted(source: Input) -> Input:
    """Padded data may come out of an unknown call as it went in."""
    is_certain = any(padding.is_certain for padding in source.paddings)
    return source.changed(is_certain=False) if is_certain else source
