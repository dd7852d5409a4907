"""The `kernel` method of fft against NumPy, and its choice of kernels on GPUs with little shared memory."""

import math
from dataclasses import replace

import numpy as np
import pytest

import explorer
from explorer.core.arrays import Spec, to_host
from explorer.core.fft_lengths import with_length, with_lengths
from explorer.devices import Transform, open_device
from explorer.experiments.common.block_fft import roots
from explorer.experiments.fft import kernels, routes
from tests.harness import LAYOUTS, assert_all, bits, checked, laid_out

KINDS = ("fft", "ifft", "rfft", "irfft")
SMALL = 48 << 10


def noise(rng, shape, kind, real):
    x = rng.standard_normal(shape).astype(real)
    return x if kind == "rfft" else (x + 1j * rng.standard_normal(shape)).astype(real.upper())


def natural_shape(shape, axes, kind):
    """The shape of x for a signal of this shape."""
    return with_length(shape, axes[-1], shape[axes[-1]] // 2 + 1) if kind == "irfft" else shape


def error_in_eps(output, x, kind, lengths, axes, norm=None):
    expected = getattr(np.fft, f"{kind}n")(x.astype(np.result_type(x, np.longdouble)), lengths, axes, norm)
    assert output.shape == expected.shape
    return float(np.linalg.norm(to_host(output) - expected) / np.linalg.norm(expected) / np.finfo(output.dtype).eps)


def compute(x, kind, lengths, axes, method="kernel", **options):
    with open_device("cuda").nan_filled():
        return explorer.compute("fft", x=x, kind=kind, axes=axes, length=lengths, method=method, **options)


class Smaller:
    """The GPU, with less shared memory for planning."""

    def __init__(self):
        self._gpu = open_device("cuda")
        self.properties = replace(self._gpu.properties, shared_bytes=SMALL)

    def __getattr__(self, name):
        return getattr(self._gpu, name)


@pytest.mark.gpu
@pytest.mark.parametrize("real", "fd")
@pytest.mark.parametrize("start", range(1, 1025, 64))
def test_every_length_to_1024(real, start):
    """Each length has one kind and one axis, which take turns. The error is at most twice cuFFT's, or under one eps."""
    rng, faults = np.random.default_rng(0), []
    for n in range(start, start + 64):
        turn = n // 2 + (real == "d")
        kind, axis = KINDS[turn % 4], turn // 4 % 2
        x = noise(rng, natural_shape(with_length((max(3, 600 // n),) * 2, axis, n), (axis,), kind), kind, real)
        ours = error_in_eps(compute(x, kind, n, axis, device="cuda"), x, kind, (n,), (axis,))
        if not ours <= 1.5:  # a cuFFT plan takes long to make, so it is made only where it could matter
            theirs = error_in_eps(compute(x, kind, n, axis, "cufft", device="cuda"), x, kind, (n,), (axis,))
            faults += [(n, kind, axis, ours, theirs)] * (not ours <= min(2 * theirs, 3))
    assert faults == []


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(4))
def test_longer_lengths(seed):
    rng, faults = np.random.default_rng(seed), []
    for n in np.exp(rng.uniform(math.log(1025), math.log(kernels.MAX_LENGTH), 8)).astype(int).tolist():
        kind, real, axis = KINDS[seed], str(rng.choice(list("fd"))), int(rng.integers(2))
        x = noise(rng, natural_shape(with_length((3, 3), axis, n), (axis,), kind), kind, real)
        ours, theirs = (
            error_in_eps(compute(x, kind, n, axis, method, device="cuda"), x, kind, (n,), (axis,))
            for method in ("kernel", "cufft")
        )
        faults += [(n, kind, real, axis, ours, theirs)] * (not ours <= min(2 * theirs, 4))
    assert faults == []


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_random_axes_layouts_padding_and_out(kind):
    rng, faults = np.random.default_rng(KINDS.index(kind)), []
    for _ in range(40):
        ndim, real = int(rng.integers(1, 6)), str(rng.choice(list("fd")))
        axes = tuple(rng.permutation(ndim)[: rng.integers(1, 4)].tolist())
        lengths = (int(rng.choice([30, 64, 34, 323, 127, 131])), *rng.integers(1, 9, len(axes) - 1).tolist())
        lengths = tuple(rng.permutation(lengths).tolist())
        shape = natural_shape(with_lengths(tuple(rng.integers(1, 5, ndim).tolist()), axes, lengths), axes, kind)
        shape = with_lengths(shape, axes, [max(1, shape[axis] + int(rng.choice([0, 0, -3, 2]))) for axis in axes])
        x, layout, norm = noise(rng, shape, kind, real), str(rng.choice(["c", *LAYOUTS])), rng.choice(["ortho", None])
        view, buffer = laid_out(x, layout, "cuda")
        before, output = bits(buffer), compute(view, kind, lengths, axes, norm=norm)
        out = open_device("cuda").empty(output.shape, output.dtype)
        explorer.prepare("fft", x=view, kind=kind, axes=axes, length=lengths, norm=norm, method="kernel")(view, out=out)
        error = error_in_eps(output, x, kind, lengths, axes, norm)
        if not (error < 4 and bits(buffer) == before and np.array_equal(to_host(out), to_host(output))):
            faults.append((shape, axes, lengths, layout, real, norm, error))
    assert faults == []


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *(((700, n), 1) for n in (12, 13, 26)),
        *(((n, 9), 0) for n in (16, 646, 393, 6 * 1009)),
        *(((3, n), 1) for n in (131, 1001, 8192, 4099)),
    ],
    ids=str,
)
def test_each_route_with_48_kb_of_shared_memory_sanitized(kind, shape, axis):
    gpu, x = Smaller(), noise(np.random.default_rng(0), natural_shape(shape, (axis,), kind), kind, "f")
    n, out = shape[axis], natural_shape(shape, (axis,), "irfft" * (kind == "rfft"))
    transform = Transform(kind, (axis,), (n,), n**-0.5)
    job = kernels.Job(transform, Spec(x.shape, x.dtype), Spec(out, np.dtype("f" if kind == "irfft" else "F")))
    with gpu.nan_filled():
        output = kernels.prepare(job, gpu)(gpu.to_device(x))
    assert error_in_eps(output, x, kind, (n,), (axis,), "ortho") < 3


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [30, 131, 323])
def test_a_nan_or_a_huge_line_does_not_reach_its_neighbours(kind, n):
    x = noise(np.random.default_rng(0), natural_shape((900, n), (1,), kind), kind, "f")
    clean = to_host(compute(x, kind, n, 1, device="cuda"))
    x[0::3, 2], x[1::3] = np.nan, 1e20 * x[1::3]
    output = to_host(compute(x, kind, n, 1, device="cuda"))
    np.testing.assert_array_equal(output[2::3], clean[2::3])
    assert np.isnan(output[0::3]).all()


@pytest.mark.gpu
@pytest.mark.parametrize("n", [30, 31, 131, 262, 65536])
def test_irfft_ignores_huge_imaginary_parts_that_have_no_mirror_image(n):
    x = noise(np.random.default_rng(0), (3, n // 2 + 1), "irfft", "f")
    clean = to_host(compute(x, "irfft", n, 1, device="cuda"))
    x.imag[:, [0] if n % 2 else [0, -1]] = 1e30
    np.testing.assert_array_equal(to_host(compute(x, "irfft", n, 1, device="cuda")), clean)


@pytest.mark.gpu
@pytest.mark.parametrize("data", ["uniform", "constant", "ill-conditioned"])
@pytest.mark.parametrize("n", [127, 1009, 1064, 19308])
def test_the_accuracy_check_accepts_it(n, data):
    assert_all(checked("fft", "cuda", method="kernel", shape=n, batch=40, data=data))


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["kernel", "cufft"])
def test_a_complex_view_that_starts_half_a_value_into_its_buffer(method):
    x = noise(np.random.default_rng(0), (61,), "rfft", "f")
    view = open_device("cuda").to_device(x)[1:].view(np.complex64)
    assert error_in_eps(compute(view, "fft", 30, 0, method), x[1:].view(np.complex64), "fft", (30,), (0,)) < 2


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["cufft", "strided_input", "transposed"])
@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft"])
def test_each_cufft_plan_along_the_first_axes(method, kind):
    rng = np.random.default_rng(0)
    for shape, axes, lengths in [
        ((1080, 7), (0,), (1080,)),
        ((101, 3, 5), (0,), (128,)),
        ((12, 9, 5), (0, 1), (12, 9)),
        ((12, 9, 5), (1, 0), (8, 15)),
        ((6, 5, 4, 3), (0, 1, 2), (6, 5, 4)),
    ]:
        for real in "fd":
            x = open_device("cuda").to_device(host := noise(rng, shape, kind, real))
            assert (
                error_in_eps(compute(x, kind, lengths, axes, method, norm="ortho"), host, kind, lengths, axes, "ortho")
                < 4
            )
            np.testing.assert_array_equal(to_host(x), host)


@pytest.mark.gpu
def test_old_tables_are_freed_and_made_again(monkeypatch):
    monkeypatch.setattr(kernels, "_MAX_TABLE_BYTES", 1 << 20)
    gpu = open_device("cuda")
    x, pool = gpu.to_device(noise(np.random.default_rng(0), (4000,), "fft", "f")), gpu.xp.get_default_memory_pool()
    first, before = to_host(compute(x, "fft", 4001, 0)), pool.used_bytes()
    for n in range(4002, 4050):
        compute(x, "fft", n, 0)
    assert pool.used_bytes() - before < 1.2 * kernels._MAX_TABLE_BYTES
    np.testing.assert_array_equal(to_host(compute(x, "fft", 4001, 0)), first)


@pytest.mark.gpu
def test_a_captured_call_with_out_outlives_the_tables_of_other_plans(monkeypatch):
    monkeypatch.setattr(kernels, "_MAX_TABLE_BYTES", 1 << 16)
    gpu, host = open_device("cuda"), noise(np.random.default_rng(0), (1080, 24), "fft", "f")
    x, out, stream = gpu.to_device(host), gpu.empty(host.shape, host.dtype), gpu.xp.cuda.Stream(non_blocking=True)
    transform = explorer.prepare("fft", x=x, axes=0, method="kernel")
    with stream:
        stream.begin_capture()
        transform(x, out=out)
        graph = stream.end_capture()
    for n in (1000, 1024, 1050, 1100, 1120, 1152, 1200, 1250, 1280):
        compute(x, "fft", n, 0)
    assert transform._computation.plan.run.__self__._built  # freed memory often keeps its contents
    graph.launch(stream)
    stream.synchronize()
    assert error_in_eps(out, host, "fft", (1080,), (0,)) < 2


@pytest.mark.parametrize("shared_bytes", [SMALL, 64 << 10, 99 << 10, 227 << 10])
@pytest.mark.parametrize("itemsize", [8, 16])
def test_every_route_fits_its_gpu(shared_bytes, itemsize):
    gpu, rng = routes.Hardware(itemsize, shared_bytes, 40), np.random.default_rng(0)
    for n in (*range(1, 1025), *rng.integers(1025, 30_000, 150).tolist(), 262_139, 3**11, kernels.MAX_LENGTH):
        is_real, across = rng.random() < 0.5, routes.Across(rng.integers(3))
        outputs = n // 2 + 1 if is_real else n
        route = routes.route(n, n, outputs, is_real, across, gpu)
        assert route.points == n or route.points >= n + outputs - 1
        for kernel in route.kernels:
            lines, threads = routes.tiling(kernel, int(rng.choice([1, 3, 10**6])), across, gpu)
            assert 0 < kernel.shared_bytes(lines, across, itemsize) <= shared_bytes
            assert 0 < threads <= kernel.max_threads(itemsize)


def test_few_bluestein_kernels_serve_every_length():
    gpu = routes.Hardware(8, 227 << 10, 132)
    used = [kernel for n in range(1, 1025) for kernel in routes.route(n, n, n, False, routes.Across.NONE, gpu).kernels]
    assert 0 < len({kernel.radices for kernel in used if kernel.is_bluestein}) <= 20


def test_roots_are_exact_at_quarter_turns_and_accurate_elsewhere():
    assert roots(np.arange(0, 1000, 250), 1000).tolist() == [1, -1j, -1, 1j]
    steps = np.arange(100_003)
    exact = np.exp(-2j * np.arccos(np.longdouble(-1)) * steps / len(steps))
    assert abs(roots(steps, len(steps)) - exact).max() < 3e-16 + 8 * np.finfo(np.longdouble).eps
