"""What a rule needs to word a finding, and to have other functions confirm or excuse it."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import NamedTuple

from masklint.analysis.facts.origins import Mask, Origin
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import Fate
from masklint.analysis.index.classes import Lineage, name_span
from masklint.analysis.index.outline import Class, Function
from masklint.finding import Finding, Fix, Note, Severity, Span
from masklint.sources.releases import KERAS_2, Versions


class Excuse(IntEnum):
    NONE = 0
    PARTIAL = 1  # Enough for a warning.
    FULL = 2
    PROVEN = 3  # The whole model is in sight, and padding does not change it.


class Suspicion(NamedTuple):
    """A finding made without sight of the callers. It stands unless they all excuse it."""

    finding: Finding
    needs: Excuse = Excuse.FULL
    callers_of: str = ""  # A name whose users, in any file, are to be followed for it.
    is_kept: bool = False  # Once excused it is kept as harmless, and not dropped.


class Witness(NamedTuple):
    """What one caller shows about the code at `span`."""

    span: Span
    excuse: Excuse


Report = Finding | Suspicion | Witness


class LayerClass(NamedTuple):
    """What a rule about a class, and not about a flow, is given."""

    lineage: Lineage
    fate_of_steps: Callable[[], Fate]  # Follows `call`, so ask only when there is a finding.
    versions: Versions

    @property
    def is_on_keras_2(self) -> bool:
        return self.versions[-1] in KERAS_2

    @property
    def _is_masked_anyway(self) -> bool:
        lineage = self.lineage
        is_set = lineage.flag is not False and not self.is_on_keras_2
        return lineage.has_compute_mask or lineage.builtin_declares or is_set

    @property
    def loses_mask_without_flag(self) -> bool:
        is_harmless = self._is_masked_anyway or self.lineage.is_cell or not self.lineage.is_resolved
        return not is_harmless and self.fate_of_steps() is not Fate.POOLED

    @property
    def effect_without_flag(self) -> str:
        if self.loses_mask_without_flag:
            return (
                "The mask ends at this layer, so later layers and the loss take padding for data."
            )
        return "This probably changes no result here, but the line does not do what it seems to."

    @property
    def may_take_flag(self) -> bool:
        """Whether the flag cannot put a wrong mask on the layer's output."""
        return self.lineage.has_compute_mask or self.fate_of_steps() is Fate.KEPT


def name_of(definition: Class | Function) -> Span:
    return name_span(definition.module.source, definition.line)


def finding(
    place: Site | Span,
    message: str,
    *,
    is_error: object,
    label: str,
    effect: str,
    advice: str,
    notes: Iterable[Note] = (),
    fix: Fix | None = None,
) -> Finding:
    """The linter fills in the code, and drops a finding whose place is in another file."""
    span, path = (place.span, place.module.path) if isinstance(place, Site) else (place, "")
    distinct = tuple({note[:2]: note for note in notes if note.span != span}.values())
    severity: Severity = "error" if is_error else "warning"
    return Finding("", severity, message, path, span, label, effect, advice, distinct, fix)


def where_it_began(mask: Mask | Origin) -> Note:
    origin = mask.origin if isinstance(mask, Mask) else mask
    return origin.site.note("the mask starts here")
