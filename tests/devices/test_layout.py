"""The arguments that we give cuBLAS, run through a NumPy model of its column-major routines. It needs no GPU."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from explorer.devices.cuda.layout import C, N, T, gemm_layout, gemv_layout

ITEM = 16  # bytes in a complex128
HOW = ("packed", "transposed", "padded", "padded transposed", "stepped", "reversed", "batch stepped")


def stored(shape, how, rng):
    """A flat buffer of small whole numbers, and a view of it with that shape."""
    *batch, rows, cols = shape
    full, view = {
        "packed": (shape, lambda x: x),
        "transposed": ((*batch, cols, rows), lambda x: x.mT),
        "padded": ((*batch, rows + 1, cols + 3), lambda x: x[..., 1:, 2:-1]),
        "padded transposed": ((*batch, cols, rows + 2), lambda x: x[..., :rows].mT),
        "stepped": ((*batch, rows, 2 * cols), lambda x: x[..., ::2]),
        "reversed": (shape, lambda x: x[::-1]),
        "batch stepped": ((2 * shape[0], *shape[1:]), lambda x: x[::2]),
    }[how]
    buffer = rng.integers(-9, 10, 2 * np.prod(full)).astype(float).view(complex)
    return buffer, view(buffer.reshape(full))


def start(view, buffer):
    return (view.ctypes.data - buffer.ctypes.data) // ITEM


def column_major(buffer, first, rows, cols, lead):
    """What BLAS reads: element (i, j) is at first + i + j·lead. It rejects a leading dimension below the rows."""
    assert lead >= max(1, rows)
    assert 0 <= first <= first + rows - 1 + (cols - 1) * lead < len(buffer)
    return as_strided(buffer[first:], (rows, cols), (ITEM, lead * ITEM))


def operand(operation, buffer, first, rows, cols, lead):
    """op(X), which is rows × cols."""
    if operation == N:
        return column_major(buffer, first, rows, cols, lead)
    matrix = column_major(buffer, first, cols, rows, lead).T
    return {T: matrix, C: matrix.conj()}[operation]


def batch_offsets(layout):
    """Each product's offsets into a, b and out, in elements, as the strided or the pointer-array call finds them."""
    if layout.strides:
        assert min(layout.strides) > 0  # cuBLAS forbids a batch stride of 0
        return [entry * np.array(layout.strides) for entry in range(layout.count)]
    steps = np.array([strides for _, strides in layout.levels], int).reshape(-1, 3) // ITEM
    offsets = [np.array(place, int) @ steps for place in np.ndindex(*(length for length, _ in layout.levels))]
    assert len(offsets) == layout.count
    return offsets


def view_of(array):
    return array.shape, array.strides


def model_gemm(a, b, out, conjugate):
    """Each argument is a (buffer, view) pair. Returns False if the layout asks for a copy of a or b instead."""
    layout = gemm_layout(*(view_of(view) for _, view in (a, b, out)), (ITEM,) * 3, conjugate)
    if layout.a is None or layout.b is None:
        return False
    first_op, second_op, m, n, k = layout.leading_arguments
    for offsets in batch_offsets(layout):
        at_a, at_b, at_out = offsets + [start(view, buffer) for buffer, view in (a, b, out)]
        first = operand(first_op, b[0], at_b, m, k, layout.b[1])
        second = operand(second_op, a[0], at_a, k, n, layout.a[1])
        column_major(out[0], at_out, m, n, layout.ldc)[...] = first @ second
    return True


sides = st.integers(1, 5)
batches = st.sampled_from(
    [((), ()), ((3,), (3,)), ((3,), ()), ((), (3,)), ((1,), (4,)), ((2, 3), (3,)), ((2, 1), (1, 3)), ((2, 3), ())]
)


@settings(max_examples=1000)
@given(
    sides,
    sides,
    sides,
    batches,
    st.sampled_from(HOW),
    st.sampled_from(HOW),
    st.tuples(st.booleans(), st.booleans()),
    st.booleans(),
)
def test_gemm_arguments_give_numpys_product(m, n, k, batch, how_a, how_b, conjugate, padded_out):
    rng = np.random.default_rng(0)
    a, b = stored((*batch[0], m, k), how_a, rng), stored((*batch[1], k, n), how_b, rng)
    left, right = (x.conj() if flag else x for (_, x), flag in zip((a, b), conjugate, strict=True))
    expected = left @ right
    out = stored(expected.shape, "padded" if padded_out else "packed", rng)
    wanted = out[0].copy()
    as_strided(wanted[start(out[1], out[0]) :], *view_of(out[1]))[...] = expected
    if model_gemm(a, b, out, conjugate):
        assert out[0].tolist() == wanted.tolist()  # and nothing outside the view was written
    else:  # BLAS needs a unit stride, and conjugates only what it also transposes
        hows = zip((how_a, how_b), conjugate, strict=True)
        assert any(how in ("stepped", "reversed") or (flag and "transposed" not in how) for how, flag in hows)


@pytest.mark.parametrize("conjugate", [False, True])
@pytest.mark.parametrize("how", ["packed", "transposed", "padded", "padded transposed"])
@pytest.mark.parametrize("shape", [(4, 3), (1, 3), (4, 1), (1, 1)])
def test_gemv_arguments_give_numpys_product(shape, how, conjugate):
    buffer, a = stored(shape, how, np.random.default_rng(0))
    x, found = np.arange(1.0, shape[1] + 1), gemv_layout(view_of(a), ITEM, conjugate)
    if found is None:
        assert conjugate
        assert "transposed" in how
        return
    operation, rows, cols, lead = found
    matrix = column_major(buffer, start(a, buffer), rows, cols, lead)
    assert ({N: matrix, T: matrix.T, C: matrix.T.conj()}[operation] @ x).tolist() == (
        (a.conj() if conjugate else a) @ x
    ).tolist()


def test_one_b_for_a_packed_stack_is_a_single_taller_product():
    a, b, out = np.empty((6, 4, 3), complex), np.empty((3, 2), complex), np.empty((6, 4, 2), complex)
    layout = gemm_layout(*map(view_of, (a, b, out)), (ITEM,) * 3, (False, False))
    assert (layout.m, layout.count) == (24, 1)
