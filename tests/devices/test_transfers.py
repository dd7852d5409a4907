"""Large transfers, which threads share out among pinned buffers."""

import numpy as np
import pytest

import explorer
from explorer.devices import open_device
from explorer.devices.protocol import PINNED_BYTES

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("nbytes", [PINNED_BYTES, PINNED_BYTES + 4100, 36_000_000, 150_000_004])
def test_every_byte_arrives(nbytes, order):
    gpu = open_device("cuda")
    host = np.arange(nbytes // 4, dtype=np.uint32).view(np.uint16).reshape((-1, 2), order=order)
    on_gpu = gpu.to_device(host)
    assert np.array_equal(on_gpu.get(), host)
    back = gpu.to_host(on_gpu)
    assert np.array_equal(back, host)
    assert back.strides == host.strides


@pytest.mark.parametrize("axis", [0, 1])
def test_a_large_result_comes_back_in_new_memory_whichever_order_it_has(axis):
    x = np.random.default_rng(0).standard_normal((2048, 2 * 2100), np.float32).view(np.complex64)
    first, second = (explorer.compute("fft", x=c * x, axes=axis, method="kernel", device="cuda") for c in (1, 2))
    np.testing.assert_allclose(first, np.fft.fft(x, axis=axis), atol=1e-3)
    assert np.array_equal(second, 2 * first)
