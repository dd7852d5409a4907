"""The result of one run."""

import json
from typing import Any, Literal

from pydantic import PrivateAttr

from explorer.core.arrays import Array
from explorer.core.records import (
    Advice,
    Asked,
    Baseline,
    Conditions,
    DeviceInfo,
    Limit,
    MethodResult,
    Operand,
    Record,
    SweepPoint,
    Transfers,
    Work,
)

FORMAT: Literal[1] = 1


class Result(Record):
    """What a run found. Its attributes mirror the keys of the result JSON, as in `.best` and `.methods[0].time`.

    Those are public, with `to_dict()`, `output` and the printed forms.
    """

    format: Literal[1] = FORMAT
    experiment: str
    params: dict[str, Any]  # as JSON: shapes are lists, a complex number is [re, im]
    operands: tuple[Operand, ...] = ()
    device: DeviceInfo
    versions: dict[str, str] = {}
    created: str = ""  # ISO 8601, UTC
    default: str | None = None  # the method that `compute` uses for this job
    best: str | None = None
    methods: tuple[MethodResult, ...] = ()
    baseline: Baseline | None = None
    transfers: Transfers | None = None
    work: Work | None = None
    limit: Limit | None = None
    conditions: Conditions = Conditions()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    advice: tuple[Advice, ...] = ()
    sweep: SweepPoint | None = None
    question: Asked | None = None
    recording: bool = False  # made earlier, to be shown on other machines

    _output: Array = PrivateAttr(default=None)

    @property
    def output(self) -> Array:
        """The best method's answer as a NumPy array, or the default method's when none is ok.

        None for the results of a sweep or a file, and when no method gave an answer that rounding explains.
        """
        return self._output

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON: a non-finite number is a string, a complex one is [re, im]."""
        document: dict[str, Any] = json.loads(self.model_dump_json())
        return document

    def __repr__(self) -> str:
        from explorer.report.plain_text import as_text

        return as_text(self)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        from explorer.report.html_tables import notebook_html

        return notebook_html(self)


def with_output(result: Result, output: Array) -> Result:
    holder = result.replace()
    holder._output = output
    return holder
