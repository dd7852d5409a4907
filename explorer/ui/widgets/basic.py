"""Helpers that create, style and close widgets. The style sheets are in static/, and the templates in templates/."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ipywidgets
import jinja2
from markupsafe import Markup

from explorer.report.html import TEMPLATES, join, swatch, tag

Widget = Any  # ipywidgets has no type annotations

_templates = TEMPLATES.overlay(loader=jinja2.PackageLoader("explorer.ui"))
_shared: dict[type, Widget] = {}


def render(template: str, **values: object) -> Markup:
    """Fills in a file of ui/templates/, which can call `swatch` and `pill`."""
    return Markup(_templates.get_template(template).render(values, swatch=swatch, pill=pill))


def button(classes: str, action: str, *content: str, disabled: bool = False, **attributes: str) -> Markup:
    """A button for a ClickableHtml. Underscores in the names of `attributes` become hyphens."""
    named = {name.replace("_", "-"): value for name, value in {"data_action": action, **attributes}.items()}
    return tag("button", classes, *content, type="button", disabled="disabled" if disabled else "", **named)


def pill(action: str, chosen: bool, *content: str, **attributes: Any) -> Markup:
    """One button of a row of choices."""
    return button("gx-pill", action, *content, aria_pressed=str(chosen).lower(), **attributes)


def progress_bar(fraction: float) -> Markup:
    return tag("div", "gx-meter", tag("i", "", style=f"width:{100 * min(max(fraction, 0.0), 1.0):.1f}%"))


def new(kind: type, *arguments: Any, **traits: Any) -> Widget:
    """Creates a widget with a shared layout and style. Separate ones would treble what the browser must load."""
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
    """Closes a widget and all its descendants."""
    for widget in list(walk(root)):
        for part in (getattr(widget, "layout", None), getattr(widget, "style", None), widget):
            if part is not None and part not in _shared.values():
                part.close()


class Input:
    """An input widget that calls `changed` for the user's edits, but not for values set with `show`.

    Give each one a `description`, which is its name for a screen reader. Only a checkbox displays it.
    """

    def __init__(self, kind: type, changed: Callable[[Any], None], **traits: Any) -> None:
        self.widget = new(kind, **traits)
        self._showing = False
        self.widget.observe(lambda change: None if self._showing else changed(change.new), "value")

    def show(self, value: Any, options: Sequence[Any] | None = None) -> None:
        self._showing = True
        try:
            if options is not None and tuple(options) != tuple(self.widget.options):
                self.widget.options = tuple(options)
            self.widget.value = value
        finally:
            self._showing = False
