"""`explorer.prepare`, and the transfers of large NumPy arrays."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import explorer
from explorer.core.arrays import to_host
from explorer.devices import open_device
from tests.harness import bits

A = np.arange(16.0).reshape(4, 4)


def test_a_plan_takes_new_arrays_out_and_scalars(device):
    a, b, c = (open_device(device).to_device(A + i) for i in range(3))
    plan = explorer.prepare("gemm", a=a, b=a, c=a, beta=2, device=device)
    assert plan(a, b, c).tolist() == (A @ (A + 1) + 2 * (A + 2)).tolist()
    assert plan(a.T, b, c, alpha=-1, beta=0).tolist() == (-A.T @ (A + 1)).tolist()
    assert plan(a, b, c, out=c, alpha=0.5) is c
    assert c.tolist() == (0.5 * A @ (A + 1) + 2 * (A + 2)).tolist()
    assert plan.method == explorer.plan("gemm", a=a, b=a, c=a, beta=2, device=device).default


def test_an_out_that_overlaps_an_operand_in_part_gives_the_right_answer(device):
    buffer = open_device(device).to_device(np.arange(600.0 * 400).reshape(600, 400) % 7)
    a, out, before = buffer[:400], buffer[200:], to_host(buffer[:400]).copy()
    assert explorer.prepare("gemm", a=a, b=a, device=device)(a, a, out=out).tolist() == (before @ before).tolist()


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda plan, a: plan(a), TypeError),
        (lambda plan, a: plan(), TypeError),
        (lambda plan, a: plan(a, a, gamma=1), TypeError),
        (lambda plan, a: plan(a, a[:3]), ValueError),
        (lambda plan, a: plan(a, a.astype("f")), ValueError),
        (lambda plan, a: plan(a, a, out=a[:3].copy()), ValueError),
        (lambda plan, a: plan(a, a, out=a.astype("f")), ValueError),
        (lambda plan, a: plan(a, a, beta=1), explorer.ExplorerError),
    ],
)
def test_a_call_unlike_the_examples_is_rejected(device, call, kind):
    a = open_device(device).to_device(A)
    with pytest.raises(kind) as caught:
        call(explorer.prepare("gemm", a=a, b=a, device=device), a)
    assert isinstance(caught.value, explorer.ExplorerError)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "shapes", "settings"),
    [
        ("gemm", {"a": (64, 9000), "b": (9000, 64)}, {}),
        ("gemm", {"a": (63, 63), "b": (63, 63), "c": (63,)}, {"method": "padded", "beta": 1}),
        ("gemm", {"a": (999, 3, 3), "b": (999, 3, 3)}, {"method": "small"}),
        ("sums", {"a": (200_000, 3)}, {"method": "kernel"}),
        ("fft", {"x": (40, 4099)}, {"axes": -1}),
        ("fft", {"x": (100, 50)}, {"axes": 0, "method": "transposed", "kind": "ifft"}),
        ("fft", {"x": (100, 50)}, {"axes": 0, "method": "strided_input"}),
    ],
)
def test_a_call_can_be_captured_in_a_graph(name, shapes, settings):
    import cupy

    rng = cupy.random.default_rng(0)
    operands = {key: rng.random(shape, "f") for key, shape in shapes.items()}
    plan = explorer.prepare(name, **operands, **settings)
    out = cupy.ascontiguousarray(plan(*operands.values()))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        plan(*operands.values(), out=out)
        graph = stream.end_capture()
        bystanders = [cupy.full(size, 7, np.uint8) for size in 2 ** np.arange(9, 26)]  # would reuse freed temporaries
        for _ in range(2):
            for x in operands.values():
                x += 1
            expected = plan(*operands.values())
            graph.launch(stream)
            assert bits(out) == bits(expected)
        assert all((x == 7).all() for x in bystanders)


@pytest.mark.gpu
def test_a_call_can_be_captured_by_pytorch():
    torch = pytest.importorskip("torch")
    a, out, graph = torch.ones(64, 64, device="cuda"), torch.zeros(64, 64, device="cuda"), torch.cuda.CUDAGraph()
    plan = explorer.prepare("gemm", a=a, b=a)
    with torch.cuda.graph(graph):
        plan(plan(a, a), a, out=out)
    a.fill_(2)
    graph.replay()
    assert out.unique().tolist() == [8 * 64 * 64]


@pytest.mark.gpu
def test_pytorchs_capture_survives_the_upload_of_a_large_table(monkeypatch):
    """The first call with `out` builds its own tables, which the transfer threads move."""
    torch = pytest.importorskip("torch")
    from explorer.devices.cuda.transfers import TransferPool

    x, graph = torch.randn(262_139, dtype=torch.complex128, device="cuda"), torch.cuda.CUDAGraph()
    plan, out = explorer.prepare("fft", x=x, method="kernel"), torch.zeros_like(x)
    uploads, upload = [], TransferPool.upload
    monkeypatch.setattr(TransferPool, "upload", lambda *arguments: uploads.append(1) or upload(*arguments))
    with torch.cuda.graph(graph):
        plan(x, out=out)
    graph.replay()
    assert uploads
    assert (out - torch.fft.fft(x)).abs().max() < 1e-9


@pytest.mark.gpu
def test_a_plan_for_the_cpu_rejects_operands_on_the_gpu():
    a = open_device("cuda").to_device(np.ones((8, 8)))
    with pytest.raises(ValueError, match="takes arrays in host memory"):
        explorer.prepare("gemm", a=a, b=a, device="cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("place_of_a", ["cpu", "cuda"])
def test_an_operand_in_host_memory_is_rejected_during_a_capture(place_of_a):
    import cupy

    a, b = open_device(place_of_a).to_device(np.ones((8, 8))), np.ones((8, 8))
    plan = explorer.prepare("gemm", a=a, b=b, device="cuda")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(ValueError, match="cannot capture the upload"):
            plan(a, b)
        stream.end_capture()


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(512, 512), (1001, 777), (3, 5_000_001), (4100, 4099)])
def test_large_arrays_make_the_round_trip_from_several_threads(shape):
    gpu, values = open_device("cuda"), np.random.default_rng(0).random(shape)

    def survives(x):
        return np.array_equal(gpu.to_host(gpu.to_device(x) + 1), x + 1)

    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(survives, [values, values.T, values[::-1, 1:], values.astype("f")]))
    assert np.array_equal(gpu.to_host(gpu.to_device(values)[::-1, 1:]), values[::-1, 1:])


@pytest.mark.gpu
def test_a_download_waits_for_the_work_and_the_result_names_its_path():
    ones = np.ones((4096, 4096), np.float32)
    assert np.unique(explorer.compute("gemm", a=ones, b=ones, device="cuda")).tolist() == [4096]
    paths = [explorer.run("scale", size=n, device="cuda", method="kernel").transfers.memory for n in (100, 3000)]
    assert paths == ["pageable", "pinned"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
@pytest.mark.parametrize("addend", [(7,), (16,), (5, 16), (5, 1), (1,)])
def test_a_broadcast_addend_reaches_every_element(device, dtype, addend):
    on, n = open_device(device), max(addend[-1], 3)
    c = np.arange(1 + np.prod(addend)).astype(dtype)
    for offset in (0, 1):  # aligned or not
        view = on.to_device(c)[offset:][: c.size - 1].reshape(addend)
        a, b = on.xp.ones((300, 5, 2), dtype), on.xp.ones((2, n), dtype)
        assert (
            explorer.compute("gemm", a=a, b=b, c=view, beta=1, device=device).tolist() == to_host(a @ b + view).tolist()
        )
