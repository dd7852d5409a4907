"""Shows a plotly figure. Unlike plotly's FigureWidget, all plots share one copy of plotly.js."""

import json
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import anywidget
import traitlets

from explorer.report.charts import Figure
from explorer.report.html import static


class Plot(anywidget.AnyWidget):  # type: ignore[misc]
    _esm = static("plot.js")
    # As text, which is compared and sent faster than nested lists.
    spec = traitlets.Unicode("null").tag(sync=True)
    message = traitlets.Unicode("").tag(sync=True)  # shown while there is no figure

    def __init__(self, clicked: Callable[[dict[str, Any]], None] | None = None) -> None:
        """`clicked` gets a point's `trace`, `point`, `x` and `y`, unchecked, as the browser sent them."""
        super().__init__(_dom_classes=["gx-plot"])
        self._clicked = clicked
        self.on_msg(self._on_message)

    @property
    def figure(self) -> Figure | None:
        figure: Figure | None = json.loads(self.spec)
        return figure

    def draw(self, figure: Figure | None, message: str = "") -> None:
        with self.hold_sync():
            self.spec = json.dumps(figure, separators=(",", ":"))
            self.message = "" if figure else message

    def _on_message(self, _: object, content: object, buffers: object) -> None:
        if content == "plotly":
            self.send("plotly", [(files("plotly") / "package_data" / "plotly.min.js").read_bytes()])
        elif isinstance(content, dict) and self._clicked:
            self._clicked(content)
