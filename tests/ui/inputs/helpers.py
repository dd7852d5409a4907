"""Operates the pickers of the user's operands."""

import io

import numpy as np

from explorer.ui.widgets.basic import walk
from tests.ui.browserless import upload

A, B = np.arange(12.0).reshape(3, 4), np.arange(20.0).reshape(4, 5)
HOSTILE = "<img src=x onerror=alert(1)>"


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def npz(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def picker(ui, name):
    return ui.page.inputs.pickers[ui.page.inputs.model.operands[name]]


def give(ui, operand, name, content):
    upload(picker(ui, operand).upload, name, content)
    return ui.wait()


def pick(menu, label):
    menu.widget.label = label


def facts(ui, operand):
    return picker(ui, operand).facts.value


def sources(result):
    return [operand.source for operand in result.operands]


def markup(ui):
    return " ".join(part.value for part in walk(ui.page.widget) if type(part).__name__ in ("HTML", "ClickableHtml"))
