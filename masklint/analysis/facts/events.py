"""What is recorded while code is followed, besides each `Mixing` and each mask's `Origin`."""

from typing import NamedTuple

from masklint.analysis.facts.origins import Input, Mask
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import Attached, Mixing, Tensor
from masklint.analysis.facts.values import Builtin, Instance


class Arithmetic(NamedTuple):
    """A product with a mask, or a quotient with a count, on the right."""

    operator: str
    left: Tensor
    right: Tensor
    site: Site


class Combination(NamedTuple):
    """An operator is applied to two tensors that carry the same Keras mask."""

    site: Site


class WeightedLoss(NamedTuple):
    """A library's loss is given weights, and averages over every position."""

    loss: Builtin | None  # None when `compile` was given its name.
    costs: Tensor
    weights: Tensor
    mean: Mixing


class Alignment(NamedTuple):
    """A CTC loss is computed."""

    label_lengths: Tensor
    site: Site


class LayerCall(NamedTuple):
    layer: Builtin | Instance
    input: Tensor
    site: Site
    handed: Tensor | None = None  # What the caller itself passes as the mask.
    is_mask_withheld: bool = False  # Keras has a mask for it, but leaves `mask` as None.

    @property
    def attached(self) -> Attached:
        return self.input.attached


class Wiring(NamedTuple):
    """A model is put together."""

    inputs: frozenset[Input]
    outputs: list[Tensor]


class TruthTest(NamedTuple):
    mask: Mask
    site: Site


class Returned(NamedTuple):
    """The result of the followed function, or of one of its inner functions."""

    value: Tensor
    site: Site


class Unpacking(NamedTuple):
    """A value is taken apart as a list would be."""

    value: Tensor


class Pick(NamedTuple):
    """One step is taken from each row, as in `states[:, 0]`."""

    site: Site
