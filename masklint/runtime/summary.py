"""Fill in the report from what an investigation found."""

from contextlib import suppress

from masklint.runtime.experiments.outcomes import (
    ALL_CHECKS,
    NEED_LOSS,
    OUTPUTS,
    Check,
    Note,
    Outcome,
)
from masklint.runtime.investigation import Investigation
from masklint.runtime.report.report import Report
from masklint.runtime.report.results import LayerRow
from masklint.runtime.report.table import layer_rows
from masklint.runtime.subjects.subject import RunFailed

_WORST_LAST: tuple[Outcome, ...] = ("passed", "not run", "warned", "skipped", "failed")


def summarise(investigation: Investigation, no_loss: Check | None, report: Report) -> None:
    """`no_loss` says why there was no loss to check, if there was none."""
    remarks = [*investigation.padding.remarks, *investigation.remarks]
    report.inferred = list(dict.fromkeys(r.text for r in remarks if isinstance(r, Note)))
    report.causes = sorted(
        investigation.causes, key=lambda cause: cause.finding.severity != "error"
    )
    report.unused_ignores = investigation.ignored.unused
    found = [*(remark for remark in remarks if isinstance(remark, Check)), *investigation.faults]
    if no_loss:
        found = [
            check for check in found if check.name not in NEED_LOSS or check.outcome != "skipped"
        ]
    errors = [cause for cause in report.causes if cause.finding.severity == "error"]
    for name in ALL_CHECKS:
        own = [check for check in found if check.name == name]
        worst = max(own, key=lambda check: _WORST_LAST.index(check.outcome), default=None)
        is_open = worst is None or worst.outcome == "passed"
        if no_loss and name in NEED_LOSS and is_open:
            worst = Check(name, no_loss.outcome, no_loss.reason)
        elif is_open and not investigation.is_complete and not (worst and name in OUTPUTS.values()):
            # The checks stopped early, so what passed until then is not proven.
            is_hidden = not errors and not any(check.outcome == "skipped" for check in found)
            worst = Check(
                name, "skipped" if is_hidden else "not run", "mend what comes before it first"
            )
        elif worst and is_open and errors:
            worst = Check(name, "passed", "apart from the errors above")
        report.checks += [worst] if worst else []
    is_proven = investigation.is_complete and not any(check.outcome == "skipped" for check in found)
    report.passes_once_mended = (
        bool(errors) and is_proven and all(cause.is_cured for cause in errors)
    )
    report.layers = _layers(investigation)


def _layers(investigation: Investigation) -> list[LayerRow]:
    """As the model is, in the experiment that shows its first fault."""
    lab, symptom = investigation.lab, investigation.first_symptom
    excused = investigation.excused
    framework, training = lab.subject.framework, lab.subject.modes[0]
    with suppress(RunFailed):
        if symptom and symptom.kind == "results" and not symptom.lab.mending.changes:
            comparison = symptom.experiment.comparison(symptom.training)
            return layer_rows(framework, comparison.changed.root, comparison)
        if lab.padded_rows:
            comparison = (
                (lab.mended(excused) if excused.kept_padded else lab)
                .unpadding()
                .comparison(training)
            )
            return layer_rows(framework, comparison.changed.root, comparison)
    try:
        return layer_rows(framework, lab.mixed.trace(training).root, None)
    except RunFailed as failure:
        return layer_rows(framework, failure.root, None) if failure.root else []
