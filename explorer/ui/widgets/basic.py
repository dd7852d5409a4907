"""The small pieces that the page is built from. Their looks are in the style sheets under static/."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ipywidgets
from markupsafe import Markup as Markup

from explorer.report import html as report_html
from explorer.report.html import badge as badge
from explorer.report.html import join as join
from explorer.report.html import swatch as swatch
from explorer.report.html import tag as tag

Widget = Any  # ipywidgets has no type annotations

_shared: dict[type, Widget] = {}


def cell(column: str, content: str) -> Markup:
    """It carries its column's name, which a table of the class gx-stacking shows on a narrow page."""
    return tag("td", "", content, **{"data-column": column})


def progress_bar(share: float) -> Markup:
    return tag("div", "gx-meter", tag("i", "", style=f"width:{100 * min(max(share, 0.0), 1.0):.1f}%"))


def static(name: str) -> str:
    return report_html.static(name, "explorer.ui")


def new(kind: type, *arguments: Any, **traits: Any) -> Widget:
    """A widget without a layout and a style of its own, which would treble what the browser must load."""
    for name in ("layout", "style"):
        if hasattr(kind, name):
            part = getattr(kind, name).klass
            if part not in _shared or _shared[part].comm is None:
                _shared[part] = part()
            traits[name] = _shared[part]
    return kind(*arguments, **traits)


def box(classes: str, *children: Widget) -> Widget:
    return new(ipywidgets.Box, children, _dom_classes=classes.split())


def html(classes: str, *content: str) -> Widget:
    return new(ipywidgets.HTML, join(content), _dom_classes=classes.split())


def set_class(widget: Widget, name: str, on: bool) -> None:
    """Adds or removes a CSS class."""
    (widget.add_class if on else widget.remove_class)(name)


def walk(widget: Widget) -> Iterator[Widget]:
    yield widget
    for child in getattr(widget, "children", ()):
        yield from walk(child)


def dispose(root: Widget) -> None:
    for widget in list(walk(root)):
        for part in (getattr(widget, "layout", None), getattr(widget, "style", None), widget):
            if part is not None and part not in _shared.values():
                part.close()


class Input:
    """A widget whose `changed` hears the user, and never the page's own writes."""

    def __init__(self, widget: Widget, changed: Callable[[Any], None]) -> None:
        self.widget = widget
        self._quiet = False
        widget.observe(lambda change: None if self._quiet else changed(change.new), "value")

    def show(self, value: Any, options: Sequence[Any] | None = None) -> None:
        with self._quietly():
            if options is not None and tuple(options) != tuple(self.widget.options):
                self.widget.options = tuple(options)
            self.widget.value = value

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        self._quiet = True
        try:
            yield
        finally:
            self._quiet = False
