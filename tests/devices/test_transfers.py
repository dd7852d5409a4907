"""Large transfers, which threads share out among pinned buffers."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import explorer
from explorer.devices import open_device
from explorer.devices.protocol import PINNED_BYTES

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("nbytes", [PINNED_BYTES, PINNED_BYTES + 4100, 17_000_004, 36_000_000, 150_000_004])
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


@pytest.mark.parametrize("axis", [0, 1])
def test_a_large_result_is_written_to_out_whichever_order_it_has(axis):
    x = np.random.default_rng(0).standard_normal((1024, 2 * 2100), np.float32).view(np.complex64)
    plan, out = explorer.prepare("fft", x=x, axes=axis, method="kernel", device="cuda"), np.zeros_like(x)
    assert plan(x, out=out) is out
    assert np.array_equal(out, plan(x))


def test_several_threads_may_transfer_at_once():
    gpu = open_device("cuda")

    def round_trips(number):
        host = np.arange(number, 3_000_000 * (1 + number % 4), dtype=np.uint32)
        return all(np.array_equal(gpu.to_host(gpu.to_device(host)), host) for _ in range(3))

    with ThreadPoolExecutor(12) as threads:
        assert all(threads.map(round_trips, range(12)))


def test_a_transfer_waits_for_the_work_on_the_current_stream():
    import cupy

    from explorer.devices.cuda.timer import hold_stream

    gpu, ones = open_device("cuda"), np.ones(PINNED_BYTES, np.uint8)
    with cupy.cuda.Stream(non_blocking=True):
        on_gpu = gpu.to_device(ones)
        on_gpu.fill(1)  # compiling this kernel could outlast the hold
        hold_stream(0.1)
        on_gpu.fill(2)
        assert (gpu.to_host(on_gpu) == 2).all()
        hold_stream(0.1)
        on_gpu.fill(3)
        address = on_gpu.data.ptr
        del on_gpu
        again = gpu.to_device(ones)
        assert again.data.ptr == address  # so an upload that did not wait would be overwritten
        assert (again.get() == 1).all()


def test_no_thread_keeps_an_array_alive():
    a = np.ones((3000, 3000), np.float32)
    result = explorer.compute("scale", a=a, alpha=2, device="cuda")
    references = weakref.ref(a), weakref.ref(result)
    del a, result
    assert [reference() for reference in references] == [None, None]
