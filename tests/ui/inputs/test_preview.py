"""The first values of an operand, as its picker shows them."""

import numpy as np
import pytest

from explorer.ui.inputs.picker import preview


@pytest.mark.parametrize(
    ("array", "cell"),
    [
        (np.array(2.5), "2.5"),
        (np.array([True, False]), "1"),
        (np.full((2, 9, 9), -1.23456789e-12), "-1.2e-12"),
        (np.array([[np.nan + 2j]]), "NaN+2j"),
        (np.array([2**63], "uint64"), "9.2e18"),
    ],
)
def test_any_array_has_a_preview(array, cell):
    assert f">{cell}</td>" in preview(array)
