"""Reads and operates a dashboard's widgets."""

import html
import re

from explorer.ui.widgets.basic import walk


def control(ui, name):
    return ui.page.form.fields.controls[name]


def enter(ui, name, text):
    control(ui, name).box.widget.value = text


def sizes(result):
    return [result.params[name] for name in "mnk"]


def words(widget):
    return " ".join(part.value for part in walk(widget) if type(part).__name__ == "HTML")


def dimmed(panel):
    return "gx-outdated" in panel.widget._dom_classes


def text(widget):
    return html.unescape(re.sub(r"<[^>]*>", "", widget.value))


def box(ui, name):
    return ui.page.form.fields.controls[name].box.widget


def ask(ui, name):
    ui.page.gallery.widget.press("here")
    ui.page.gallery.widget.press(f"ask:{name}")
    ui.wait()
    assert ui.session.state.failure is None
    return ui.session.state.mode.answer
