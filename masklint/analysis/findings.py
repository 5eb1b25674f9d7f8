"""What a rule needs to word a finding."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from masklint.analysis.classes import Lineage
from masklint.analysis.sites import Site
from masklint.analysis.values import Mask, Steps
from masklint.finding import Finding, Fix, Note, Severity, Span
from masklint.sources.versions import KERAS_2, Versions


class LayerClass(NamedTuple):
    """What a rule about a class, and not about a flow, is given."""

    lineage: Lineage
    output_steps: Callable[[], Steps]  # Follows `call`, so ask only when there is a finding.
    versions: Versions

    @property
    def _is_masked_anyway(self) -> bool:
        lineage = self.lineage
        is_set = lineage.flag is not False and self.versions != (KERAS_2,)
        return lineage.has_compute_mask or lineage.builtin_declares or is_set

    @property
    def loses_mask_without_flag(self) -> bool:
        is_harmless = self._is_masked_anyway or self.lineage.is_cell or not self.lineage.is_resolved
        return not is_harmless and self.output_steps() is not Steps.POOLED

    @property
    def effect_without_flag(self) -> str:
        if self.loses_mask_without_flag:
            return (
                "The mask ends at this layer, so later layers and the loss take padding for data."
            )
        return "No number is known to change, but the line misleads whoever reads it."

    @property
    def may_take_flag(self) -> bool:
        """Whether the flag cannot put a wrong mask on the layer's output."""
        return self.lineage.has_compute_mask or self.output_steps() is Steps.KEPT


def finding(
    place: Site | Span,
    message: str,
    *,
    is_error: bool,
    label: str,
    effect: str,
    advice: str,
    notes: Iterable[Note] = (),
    fix: Fix | None = None,
) -> Finding:
    """The linter fills in the code and the path."""
    span = place.span if isinstance(place, Site) else place
    distinct = tuple({note.span: note for note in notes if note.span != span}.values())
    severity: Severity = "error" if is_error else "warning"
    return Finding("", severity, message, "", span, label, effect, advice, distinct, fix)


def where_it_began(mask: Mask | Site) -> Note:
    site = mask if isinstance(mask, Site) else mask.origin.site
    return site.note("the mask starts here")
