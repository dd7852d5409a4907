"""Jobs on NumPy arrays that are computed in parts, so that their transfers overlap their work."""

from dataclasses import replace

import numpy as np
import pytest

import explorer
from explorer.core.errors import UnsupportedMethodError
from explorer.devices import open_device
from explorer.engine import compute, overlap
from explorer.engine.request import parse
from explorer.engine.select import select
from explorer.experiments import find
from tests.gpu_specs import gpu, small_gpu

# The shapes of a, b and c, further arguments, and the positions of the operands that are divided.
PRODUCTS = [
    ([(700, 40), (40, 24)], {}, (0,)),
    ([(513, 513), (513, 513), (513,)], {"beta": 2}, (0,)),
    ([(600, 16), (24, 16), (600, 24)], {"trans_b": "T", "alpha": -3, "beta": 2}, (0, 2)),
    ([(600, 16), (16, 24), (600, 1)], {"beta": 1}, (0, 2)),
    ([(600, 16), (16, 24), (1, 24)], {"beta": 1}, (0,)),
    ([(11, 5, 3), (11, 3, 5)], {}, (0, 1)),
    ([(7, 7, 7), (7, 7), (7, 7)], {"beta": 1}, (0,)),
    ([(3, 5), (8, 3, 6)], {"trans_a": "T"}, (1,)),
    ([(5, 1, 4, 3), (5, 3, 2)], {}, (0,)),
    ([(1, 4, 3), (3, 2), (6, 4, 2)], {"beta": -1}, (2,)),
]


@pytest.fixture
def always_divided(monkeypatch):
    monkeypatch.setattr(overlap, "_LEAST_GAIN_S", 0)
    monkeypatch.setattr(overlap, "_LEAST_GAIN_SHARE", 0)
    compute.forget_plans()
    yield
    compute.forget_plans()


@pytest.fixture
def calls_in_parts(always_divided, monkeypatch):
    """Gets an item for each call that is done in parts."""
    calls, call = [], overlap.PlanInParts.__call__
    monkeypatch.setattr(overlap.PlanInParts, "__call__", lambda *arguments: calls.append(1) or call(*arguments))
    return calls


def whole_numbers(*shapes):
    """Their products are exact in any order of summation."""
    rng = np.random.default_rng(0)
    return [rng.integers(-2, 3, shape).astype(np.float32) for shape in shapes]


def product(arrays, alpha=1, beta=0, trans_a="N", trans_b="N"):
    a, b, *c = arrays
    a, b = (x if trans == "N" else x.swapaxes(-1, -2) for x, trans in ((a, trans_a), (b, trans_b)))
    return alpha * (a @ b) + beta * sum(c)


def parts_of(props, **arguments):
    request = parse("gemm", arguments)
    return overlap.divide(request.experiment, select(request.problem, props), request.problem, props)


def unstored(*shape):
    return np.broadcast_to(np.float32(0), shape)


@pytest.mark.parametrize(("shapes", "settings", "divided"), PRODUCTS)
@pytest.mark.usefixtures("always_divided")
def test_the_parts_of_a_product_make_up_the_whole(shapes, settings, divided):
    arrays, cpu = whole_numbers(*shapes), open_device("cpu")
    parts = parts_of(cpu.properties, **dict(zip("abc", arrays, strict=False)), **settings)
    assert parts.divided == divided
    results = []
    for part in parts.slices:
        problem = parts.problems[part.stop - part.start]
        operands = [x[part] if at in divided else x for at, x in enumerate(arrays)]
        assert [x.shape for x in operands] == [spec.shape for spec in problem.inputs.values()]
        results.append(find("gemm").prepare(select(problem, cpu.properties), problem, cpu)(*operands))
    assert len(results) > 1
    assert np.array_equal(np.concatenate(results), product(arrays, **settings))


@pytest.mark.parametrize(
    ("a", "b", "settings", "is_divided"),
    [
        ((8192, 8192), (8192, 8192), {}, True),
        ((16, 2048, 2048), (2048, 2048), {}, True),
        ((1024, 1024), (1024, 1024), {}, False),
        ((10**6, 3, 3), (10**6, 3, 3), {}, False),  # the work takes no time beside the transfers
        ((256, 10**5), (10**5, 4096), {}, False),  # one row of tiles
        ((8192, 8192), (8192, 8192), {"trans_a": "T"}, False),
        ((0, 8192), (8192, 8192), {}, False),
    ],
)
def test_a_product_is_divided_only_where_that_gains_time(a, b, settings, is_divided):
    assert bool(parts_of(gpu(), a=unstored(*a), b=unstored(*b), **settings)) == is_divided


def test_a_product_is_not_divided_where_the_transfers_take_no_time_beside_the_work():
    x, slow = unstored(4096, 4096), small_gpu(watchdog=False)
    assert parts_of(slow, a=x, b=x)
    assert not parts_of(slow, a=x, b=x, dtype="float64")


def test_a_method_that_waits_for_its_own_work_is_not_divided():
    x = unstored(8192, 8192)
    request = parse("gemm", {"a": x, "b": x})
    installed = replace(select(request.problem, gpu()), library="numpy")
    assert not overlap.divide(request.experiment, installed, request.problem, gpu())


@pytest.mark.gpu
@pytest.mark.parametrize(("shapes", "settings", "_"), PRODUCTS)
def test_a_product_in_parts_is_right(shapes, settings, _, calls_in_parts):
    arrays = whole_numbers(*shapes)
    result = explorer.compute("gemm", **dict(zip("abc", arrays, strict=False)), **settings, method="cublas")
    assert np.array_equal(result, product(arrays, **settings))
    assert calls_in_parts == [1]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", find("gemm").dtypes)
def test_every_method_is_right_in_parts(dtype, calls_in_parts):
    for shapes in ([(1000, 48), (48, 32)], [(11, 16, 16), (11, 16, 16)]):
        a, b = whole_numbers(*shapes)
        for method in find("gemm").methods:
            calls_in_parts.clear()
            try:
                result = explorer.compute("gemm", a=a, b=b, dtype=dtype, method=method.name, device="cuda")
            except UnsupportedMethodError:
                continue
            assert np.array_equal(result.astype(np.complex64), a @ b), method.name
            assert bool(calls_in_parts) != method.on_host, method.name


@pytest.mark.gpu
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("out", ["new", "separate", "Fortran", "a", "b", "shifted a"])
def test_a_large_product_may_be_written_anywhere(order, out, calls_in_parts, monkeypatch):
    memory, b = whole_numbers((1700, 1100), (1100, 1100))
    a = np.asarray(memory[:1100], order=order)
    expected, plan = 2 * a @ b, explorer.prepare("gemm", a=a, b=b, device="cuda")
    targets = {"separate": np.empty_like(b), "Fortran": np.empty_like(b).T, "a": a, "b": b, "shifted a": memory[600:]}
    copied, write_out = [], compute.write_out
    monkeypatch.setattr(compute, "write_out", lambda *arguments: copied.append(1) or write_out(*arguments))
    result = plan(a, b, out=targets.get(out), alpha=2)
    assert np.array_equal(result, expected)
    assert result is targets.get(out, result)
    assert calls_in_parts == [1] * (order == "C")
    is_separate = out == "separate" or (out, order) == ("shifted a", "F")  # in Fortran order, a is a copy
    assert bool(copied) == (out != "new" and not is_separate)


@pytest.mark.gpu
def test_each_transfer_of_a_part_waits_only_for_the_work_that_uses_its_memory():
    import cupy

    from explorer.core.arrays import Spec
    from explorer.devices.cuda.timer import hold_stream

    device, x, was_busy = open_device("cuda"), np.arange(4000.0), []

    def work(part):
        was_busy.append(not stream.done)
        temporary = part * 2
        hold_stream(0.2)
        return temporary + part

    (cupy.asarray(x) * 2 + cupy.asarray(x)).fill(-1)  # compiling these kernels could outlast the hold
    with cupy.cuda.Stream(non_blocking=True) as stream:
        parts = [slice(start, start + 1000) for start in range(0, 4000, 1000)]
        freed = [cupy.zeros(1000) for _ in parts]
        hold_stream(0.2)
        for copy in freed:
            copy.fill(-1)  # this would overwrite an upload that reused the memory without waiting
        del freed, copy
        assert np.array_equal(device.run_in_parts(work, [x], [0], parts, Spec(x.shape, x.dtype)), 3 * x)
    assert was_busy == [False, True, True, True]
