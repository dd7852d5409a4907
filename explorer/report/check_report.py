"""The report that `check` returns."""

import json
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

from explorer.core import units
from explorer.core.records import DeviceInfo, ErrorMetrics, Record, Status
from explorer.core.text import printable, sanitize
from explorer.engine.checking import Outcome
from explorer.report import plain_text


class CheckReport(Record):
    """The verdict on an array or a function. It prints as a few lines, and is true only if the verdict is "ok"."""

    ok: bool
    status: Status
    reason: str
    error: ErrorMetrics | None
    experiment: str
    params: dict[str, Any]  # of the case that `status`, `reason` and `error` describe
    device: DeviceInfo
    cases: int
    failed: int
    rule: str
    smallest: dict[str, Any] | None
    repeat: str
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self.model_dump_json())
        return document

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return _as_text(self)

    __str__ = __repr__


def report_of(outcome: Outcome, write_call: Callable[[Mapping[str, Any]], str]) -> CheckReport:
    """`write_call` gives the call or the command that repeats the check with these further arguments."""
    result, (method,) = outcome.result, outcome.result.methods
    read = [f"{operand.name}: {note}" for operand in result.operands for note in operand.notes]
    notes = [method.note, method.error.note if method.error else "", *outcome.notes, *read]
    is_generated = all(operand.source == "generated" for operand in result.operands)
    return CheckReport(
        ok=method.status == "ok",
        status=method.status,
        reason=method.reason,
        error=method.error,
        experiment=result.experiment,
        params=plain_text.effective(result),
        device=result.device,
        cases=outcome.cases,
        failed=outcome.failed,
        rule=outcome.rule,
        smallest=json.loads(json.dumps(outcome.smallest)) or None,
        repeat=write_call(outcome.smallest) if outcome.smallest else "",
        notes=tuple(filter(None, [*notes, *(() if is_generated else result.notes)])),
        warnings=result.warnings,
    )


def _as_text(report: CheckReport) -> str:
    lines = [f"Warning: {warning}" for warning in report.warnings]
    title = f"{report.experiment} on {'the CPU' if report.device.kind == 'cpu' else report.device.name}"
    settings = units.settings(report.params)
    if report.cases == 1:
        lines += [f"{title}: {report.status}", settings]
    elif report.ok:
        lines += [f"{title}: ok in all {report.cases} cases", f"Closest to the tolerance: {settings}"]
    else:
        lines.append(f"{title}: {report.rule or report.status} ({report.failed} of {report.cases} cases failed)")
        lines.append(f"First failure: {settings}")
    lines += [report.reason, _error(report.error) if report.error else "", *report.notes]
    if report.smallest:
        lines.append(f"Smallest failure: {units.settings(report.smallest)}")
    wrapped = [
        textwrap.fill(sanitize(line), 100, subsequent_indent="  ", break_on_hyphens=False) for line in lines if line
    ]
    if report.repeat:
        wrapped.append(sanitize(f"To repeat it: {report.repeat}"))
    return printable("\n".join(wrapped))


def _error(error: ErrorMetrics) -> str:
    if error.allowed is None or error.relative == float("inf") or error.max_abs == float("inf"):
        return ""
    allowed = f"up to {units.error(error.allowed)} is allowed" if error.allowed else "the output must be exact"
    return f"The relative error is {units.error(error.relative)}, and {allowed}."
