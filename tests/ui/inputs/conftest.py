"""The open panel of the user's operands."""

import pytest

from tests.ui.inputs.helpers import picker


@pytest.fixture
def inputs(ui):
    inputs = ui.page.inputs
    inputs.open()
    yield inputs
    for _ in range(4):  # a list's slots move up
        for name in list(inputs.model.operands)[:1] if ui.session.state.experiment.variadic else inputs.model.operands:
            picker(ui, name).head.press("clear")
