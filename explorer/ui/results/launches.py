"""The Kernels tab: the kernels that each method launched, and how well they fill the GPU."""

import math
from functools import partial

from markupsafe import Markup

from explorer.analysis import launches, metrics
from explorer.core.records import Kernel, MethodResult
from explorer.core.result import Result
from explorer.report import html_tables
from explorer.report.html import join, tag
from explorer.ui.questions.panel import Gallery
from explorer.ui.results.base import ResultPanel
from explorer.ui.state.model import RunState
from explorer.ui.state.session import Session
from explorer.ui.widgets.basic import button, render
from explorer.ui.widgets.clickable_html import ClickableHtml

_MAX_ROWS = 6  # for each method, until the user asks for all
_MAX_WAVES = 12  # that are drawn one by one
_ON_CPU = (
    "This job ran on the CPU, which launches no kernels. On a GPU, this tab lists each kernel that a method "
    "launched, with its grid, block, registers, shared memory and waves."
)


class KernelsPanel(ResultPanel):
    def __init__(self, session: Session, gallery: Gallery) -> None:
        self._session, self._gallery = session, gallery
        self._expanded: set[str] = set()
        placeholder = tag("p", "gx-muted", "Each method's kernel launches appear here.")
        super().__init__(ClickableHtml("gx-pane gx-kernels gx-stacking", placeholder))

    def draw(self, run: RunState, result: Result) -> bool:
        if result.device.kind != "cuda":
            link = self._gallery.recording_button("gx-button", "See them in a GPU recording")
            content = tag("div", "gx-placeholder", tag("p", "gx-muted", _ON_CPU), link)
            self.widget.fill(content, actions={"recording": self._gallery.use_recording})
            return True
        listed = [m for m in result.methods if m.kernels or m.kernels_note or (run.done and m.time)]
        if listed:
            methods = [_method(result, method, method.name in self._expanded) for method in listed]
            columns, sm_count = html_tables.KERNEL_COLUMNS, result.device.processors
            table = render("launches.html", methods=methods, columns=columns, palette=run.palette, sm_count=sm_count)
            self.widget.fill(table, actions={f"expand:{m.name}": partial(self._toggle, m.name) for m in listed})
        elif run.done:
            self.widget.fill(tag("p", "gx-muted", "No method ran. The Methods tab says why."))
        return bool(listed) or run.done

    def _toggle(self, name: str) -> None:
        with self._session.lock:
            self._expanded ^= {name}
            self.redraw()


def _method(result: Result, method: MethodResult, expanded: bool) -> tuple[MethodResult, str, list[list[str]], str]:
    """The method, its time, a row for each kernel, and the remark beneath the rows."""
    rows = [_row(result, kernel) for kernel in method.kernels[: None if expanded else _MAX_ROWS]]
    label = "Show fewer" if expanded else f"Show all {len(method.kernels)}"
    toggle = button("gx-link", f"expand:{method.name}", label) if len(method.kernels) > _MAX_ROWS else ""
    return method, metrics.duration(method.time) if method.time else "", rows, join([toggle, _remark(result, method)])


def _row(result: Result, kernel: Kernel) -> list[str]:
    *cells, waves = html_tables.kernel_row(kernel)
    tooltip = launches.occupancy(kernel, result.device.processors)
    return [*cells, tag("span", "", waves, _waves(kernel), title=tooltip) if waves else ""]


def _remark(result: Result, method: MethodResult) -> str:
    if not method.kernels:
        return launches.describe(result, method)
    grids = [kernel for kernel in method.kernels if kernel.grid]
    occupancy = launches.occupancy(grids[0], result.device.processors) if len(grids) == 1 else ""
    return f"{occupancy} {method.kernels_note}".strip()


def _waves(kernel: Kernel) -> Markup:
    """A cell for each wave, or for the last few of many. The last cell shows how full the last wave is."""
    if not (kernel.waves and 0 < kernel.waves < math.inf):
        return Markup()
    count = math.ceil(kernel.waves)
    fills = [1.0] * (min(count, _MAX_WAVES) - 1) + [kernel.waves - count + 1]
    cells = [tag("i", "", style=f"--fill:{100 * fill:.1f}%") for fill in fills]
    return tag("span", "gx-waves" + " gx-many" * (count > _MAX_WAVES), *cells)
