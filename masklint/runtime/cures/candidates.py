"""The changes that are worth trying for a fault, the plainest first."""

from __future__ import annotations

from collections.abc import Iterator

from masklint.runtime.cures.cure import Cure, drop_in, setting
from masklint.runtime.diagnosis.blame import Blame
from masklint.runtime.diagnosis.words import is_users_own, name_of
from masklint.runtime.experiments.lab import Lab


def candidates(blame: Blame, lab: Lab) -> Iterator[Cure]:
    framework, call = lab.subject.framework, blame.call
    if call is None or not framework.is_a(call.layer, "Layer"):
        return
    layer, name = call.layer, name_of(framework, call)
    if blame.fault == "never made" and framework.is_a(layer, "Embedding"):
        yield setting(layer, f"give {name} `mask_zero=True`", mask_zero=True, supports_masking=True)
    elif blame.fault == "dropped" and framework.is_a(layer, "Lambda"):
        advice = f"give {name} `mask=lambda inputs, mask: mask`"
        yield setting(layer, advice, mask=lambda _inputs, mask: mask, supports_masking=True)
    elif blame.fault == "dropped" and is_users_own(call):
        advice = "set `self.supports_masking = True` in `__init__`, after `super().__init__()`"
        yield setting(layer, advice, supports_masking=True)
    yield from drop_in(framework, call)
