"""The tilings of the kernel for weighted sums."""

import numpy as np
import pytest

import explorer
from explorer.core.arrays import to_host
from explorer.devices import open_device
from explorer.devices.protocol import BLOCK_COUNTERS
from explorer.experiments.common.skinny_tiling import THREADS, MatrixView, for_sums
from tests.gpu_specs import gpu, small_gpu


def sizes(rng, most):
    elements = int(np.exp(rng.uniform(np.log(100), np.log(most))))
    rows = int(np.exp(rng.uniform(0, np.log(elements))))
    step = int(rng.choice([1, 2, 4, 8]))
    return rows, max(1, elements // rows // step) * step


@pytest.mark.parametrize("props", [gpu(), small_gpu()], ids=["large", "small"])
def test_every_tiling_is_one_that_the_kernel_can_run(props):
    rng = np.random.default_rng(0)
    for _ in range(1500):
        (rows, cols), size, order = sizes(rng, 1e9), int(rng.choice([2, 4, 8, 16])), int(rng.choice([1, -1]))
        view = MatrixView.of((rows, cols)[::order], (cols * size, size)[::order], 0, size)
        tiling = for_sums(view, view.vector, rng.random() < 0.5, props)
        assert tiling.groups * tiling.lanes_q == THREADS
        assert (tiling.unroll if view.depth_fast else tiling.tile_q) % tiling.vector == 0
        assert tiling.tile_q * tiling.lanes_q * (tiling.groups + 1) * max(size, 4) <= 48 << 10
        assert 1 <= tiling.shares <= tiling.rounds(view)
        assert tiling.shares == 1 or (tiling.groups > 1 and tiling.ranges(view) <= BLOCK_COUNTERS)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("method", ["kernel", "blocked"])
def test_sums_of_small_integers_are_exact_sanitized(dtype, method):
    rng, device = np.random.default_rng(len(dtype) + ord(dtype[-1])), open_device("cuda")
    for _ in range(14 if method == "kernel" else 5):
        shape, axis = sizes(rng, 3e6), int(rng.integers(2))
        a = rng.integers(-2, 3, shape) + (1j * rng.integers(-2, 3, shape) if "complex" in dtype else 0)
        weights = rng.integers(-1, 2, shape[axis]) if rng.random() < 0.5 else None
        expected = a.sum(axis) if weights is None else np.tensordot(a, weights, (axis, 0))
        operands = {"a": a.astype(dtype)} | ({} if weights is None else {"weights": weights.astype(dtype)})
        with device.nan_filled():
            output = explorer.compute("sums", **operands, axis=axis, method=method, device="cuda")
        np.testing.assert_array_equal(to_host(output), expected.astype(dtype), err_msg=f"{shape} {axis}")
