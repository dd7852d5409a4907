"""What each method launched, and how that fills the card."""

import math
from functools import partial

from explorer.analysis import launches, metrics
from explorer.core.records import Kernel, MethodResult
from explorer.core.result import Result
from explorer.report import html_tables
from explorer.ui.questions.panel import Gallery
from explorer.ui.results.base import ResultPanel
from explorer.ui.state.model import RunState
from explorer.ui.state.session import Session
from explorer.ui.widgets.basic import Markup, cell, join, swatch, tag
from explorer.ui.widgets.clickable_html import ClickableHtml, button

_MOST_ROWS = 6  # of a method, until the user asks for all
_MOST_WAVES = 12  # that are drawn one by one
_ABOUT = (
    "A wave is as many blocks as the card's {} multiprocessors (SMs) hold at once. "
    "A last wave that is nearly empty can take as long as a full one."
)
_ON_CPU = "On a GPU this lists what each method launched: grid, block, registers, shared memory and waves."


class KernelsPanel(ResultPanel):
    def __init__(self, session: Session, gallery: Gallery) -> None:
        self._session, self._gallery = session, gallery
        self._unfolded: set[str] = set()
        super().__init__(
            ClickableHtml("gx-pane gx-kernels gx-stacking", tag("p", "gx-muted", "Each method's launches appear here."))
        )

    def draw(self, run: RunState, result: Result) -> bool:
        if result.device.kind != "cuda":
            invitation = self._gallery.invitation("gx-button", "See them in a GPU recording")
            words = tag("p", "gx-muted", f"This ran on the CPU, which launches no kernels. {_ON_CPU}")
            self.widget.fill(
                tag("div", "gx-placeholder", words, invitation), actions={"recording": self._gallery.prefer}
            )
            return True
        listed = [m for m in result.methods if m.kernels or m.kernels_note or (run.done and m.time)]
        if listed:
            head = tag(
                "thead", "", tag("tr", "", *(tag("th", "", _capital(name)) for name in html_tables.KERNEL_COLUMNS))
            )
            bodies = [_method(result, m, run.palette[m.name], m.name in self._unfolded) for m in listed]
            folds = {f"fold:{method.name}": partial(self._fold, method.name) for method in listed}
            about = tag("p", "gx-about", _ABOUT.format(result.device.processors))
            self.widget.fill(tag("div", "gx-scroll", tag("table", "", head, *bodies)), about, actions=folds)
        elif run.done:
            self.widget.fill(tag("p", "gx-muted", "No method ran. The Methods tab says why."))
        return bool(listed) or run.done

    def _fold(self, name: str) -> None:
        with self._session.runner.lock:
            self._unfolded ^= {name}
            self.redraw()


def _capital(words: str) -> str:
    return words[0].upper() + words[1:]


def _method(result: Result, method: MethodResult, colour: str, unfolded: bool) -> Markup:
    span = str(len(html_tables.KERNEL_COLUMNS))
    time = tag("span", "gx-muted", metrics.duration(method.time) if method.time else "")
    title = tag("tr", "gx-method-row", tag("th", "", swatch(colour), method.title or method.name, time, colspan=span))
    rows = [_row(result, kernel, colour) for kernel in method.kernels[: None if unfolded else _MOST_ROWS]]
    words = "Show fewer" if unfolded else f"Show all {len(method.kernels)}"
    fold = button("gx-link", f"fold:{method.name}", words) if len(method.kernels) > _MOST_ROWS else ""
    remark = join([fold, _remark(result, method)])
    return tag("tbody", "", title, *rows, tag("tr", "gx-remark", tag("td", "", remark, colspan=span)) if remark else "")


def _row(result: Result, kernel: Kernel, colour: str) -> Markup:
    name, *figures, waves = html_tables.kernel_row(kernel)
    filling = launches.occupancy(kernel, result.device.processors)
    figures.append(tag("span", "", waves, _waves(kernel, colour), title=filling) if waves else "")
    cells = map(cell, html_tables.KERNEL_COLUMNS[1:], figures)
    return tag("tr", "", tag("td", "", tag("code", "", name, title=name)), *cells)


def _remark(result: Result, method: MethodResult) -> str:
    if not method.kernels:
        return launches.describe(result, method)
    grids = [kernel for kernel in method.kernels if kernel.grid]
    filling = launches.occupancy(grids[0], result.device.processors) if len(grids) == 1 else ""
    return f"{filling} {method.kernels_note}".strip()


def _waves(kernel: Kernel, colour: str) -> Markup:
    """A cell for each wave, the last filled as far as that wave is. Of very many, only the last few."""
    if not (kernel.waves and 0 < kernel.waves < math.inf):
        return Markup()
    count = math.ceil(kernel.waves)
    fills = [1.0] * (min(count, _MOST_WAVES) - 1) + [kernel.waves - count + 1]
    cells = [tag("i", "", style=f"--fill:{100 * fill:.1f}%") for fill in fills]
    return tag("span", "gx-waves" + " gx-many" * (count > _MOST_WAVES), *cells, style=f"--ink:{colour}")
