"""expm_product's methods, against a SciPy loop."""

from functools import partial, reduce

import numpy as np
import pytest
import scipy.linalg

import explorer
from explorer.core import progress
from explorer.core.arrays import to_host
from explorer.core.errors import Cancelled
from explorer.devices import open_device
from explorer.engine.planner import schedule
from explorer.engine.request import parse
from explorer.experiments.expm_product import chebyshev, factors
from explorer.experiments.expm_product.batched_ops import ops_for
from explorer.experiments.expm_product.methods import LOOP
from explorer.experiments.expm_product.pencil import make_pencil
from explorer.experiments.expm_product.problem import Costs
from tests.gpu_specs import gpu

DTYPES = ["float32", "float64", "complex64", "complex128"]
METHODS = ["interpolated", "batched", "taylor", "loop"]


def skew(n, norm, dtype, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, n)) + (1j * rng.standard_normal((n, n)) if "complex" in dtype else 0)
    x = x - x.conj().T
    return (x * norm / np.linalg.norm(x, 2)).astype(dtype)


def operands(n, steps, dtype="float64"):
    v = np.random.default_rng(3).uniform(-1, 1, steps).astype(np.dtype(dtype).char.lower())
    return {"a": skew(n, 1, dtype, 1), "b": skew(n, 0.5, dtype, 2), "v": v}


def repeating(values, steps):
    """A random sequence of few values, for which the reference needs few exponentials."""
    return np.random.default_rng(4).choice(values, steps)


def expected(a, b, v):
    a, b, product = a.astype(complex), b.astype(complex), np.eye(len(a))
    by_value = {value: scipy.linalg.expm(a + value * b) for value in set(v.tolist())}
    for value in v.tolist():
        product = product @ by_value[value]
    return product


def error(got, given):
    reference = expected(**given)
    top = np.abs(reference).max()
    return np.linalg.norm((got - reference) / top) / np.linalg.norm(reference / top)


def noted(device, given, method="interpolated", **options):
    """A method's output and its note."""
    request, where = (
        parse("expm_product", {**given, **options, "device": device, "method": method}),
        open_device(device),
    )
    planned = schedule(request, where.query(), all_methods=False)
    with where.active(), where.nan_filled():
        call = request.experiment.prepare(planned.methods[0][0], planned.problem, where)
        output = call(*(where.to_device(given[name].astype(planned.problem.output.dtype)) for name in "abv"))
    return to_host(output), call.note()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_matches_scipy(device, method, dtype):
    for n, steps in ((3, 1), (13, 2), (37, 11)):
        given = operands(n, steps, dtype)
        got = explorer.compute("expm_product", **given, method=method, device=device)
        assert got.dtype == dtype
        assert error(got, given) < 50 * np.finfo(dtype).eps


def test_the_first_value_gives_the_leftmost_factor(device):
    a, b = np.array([[0.0, 1], [0, 0]]), np.array([[0.0, -1], [1, 0]])
    upper, lower = np.array([[1, 1], [0, 1]]), np.array([[1, 0], [1, 1]])
    for method in [None, *METHODS]:
        got = explorer.compute("expm_product", a=a, b=b, v=np.array([0.0, 1]), method=method, device=device)
        np.testing.assert_allclose(got, upper @ lower, atol=1e-14)


def test_reversing_v_reverses_time():
    a, b, v = operands(4, 9).values()
    state = np.eye(4)
    for value in v:
        state = scipy.linalg.expm(a + value * b) @ state
    np.testing.assert_allclose(explorer.compute("expm_product", a=a, b=b, v=v[::-1], device="cpu"), state, atol=1e-13)


@pytest.fixture
def long_job(device, monkeypatch):
    """Operands for which pairs pay. A CPU would need a far larger job for that, so it is told that series are free."""
    if device == "cpu":
        monkeypatch.setattr(Costs, "series", lambda costs, terms: 0.0)
    return partial(operands, *((20, 4001) if device == "cpu" else (64, 100_001)))


def against_batched(device, given, **options):
    """SciPy would take too long over a job that is long for a GPU."""
    got, note = noted(device, given, **options)
    reference = explorer.compute("expm_product", **given, method="batched", device=device)
    return np.linalg.norm(got - reference) / np.linalg.norm(reference), note


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_long_product_is_interpolated(device, long_job, dtype):
    given = long_job(dtype)
    difference, note = against_batched(device, given)
    assert note.startswith("Interpolated in pairs" if dtype == "float64" else "Interpolated")
    assert difference < len(given["v"]) * np.finfo(dtype).eps


def test_the_degree_follows_the_data():
    given = operands(8, 2000)
    notes = [noted("cpu", given | {"b": given["b"] * scale})[1] for scale in (1e-4, 1, 10)]
    small, usual, large = (int(note.split("degree ")[1].split()[0].strip(".,")) for note in notes)
    assert small <= 4 < usual <= 13 < large


def test_outliers_are_computed_directly(device, long_job, monkeypatch):
    monkeypatch.setattr(factors, "_PAIRING_S", 0.0)  # whether pairs repay their set-up here depends on the GPU
    given = long_job()
    given["v"][[0, 777, 778, -1]] = 900, -2000, 5000, 300
    difference, note = against_batched(device, given)
    assert "in pairs" in note
    assert "computed directly" in note
    assert difference < 1e-10, note


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_pairs_with_outliers_take_a_last_chunk_of_any_length(monkeypatch, steps):
    monkeypatch.setattr(Costs, "series", lambda costs, terms: 0.0)
    given = operands(20, 4001)
    a, b, v = given.values()
    v[-1] = 300
    pencil = make_pencil(ops_for(open_device("cpu")), a, b[None], v)
    source = factors.interpolated(pencil, Costs(parse("expm_product", given).problem, open_device("cpu").properties))
    assert source.singles
    assert error(reduce(np.matmul, source.make(pencil.v[-steps:])), given | {"v": v[-steps:]}) < 1e-12


def test_a_wide_range_is_split(device, long_job):
    given = long_job()
    given["v"] *= 50
    difference, note = against_batched(device, given)
    assert note.endswith("over 4 intervals of v.")
    assert difference < 1e-9


def test_a_heavy_tail_gets_intervals_where_it_is_dense(device, long_job):
    given = long_job()
    given["v"] = 10 * np.random.default_rng(0).standard_cauchy(len(given["v"])).clip(-1000, 1000)
    difference, note = against_batched(device, given)
    assert "intervals of v" in note
    assert "computed directly" in note
    assert difference < 1e-9


def test_factors_of_very_different_sizes_keep_their_digits():
    """The factors range from e⁻³⁰ to e³⁰, so one series would leave nothing of the small ones."""
    given = operands(16, 0)
    half = repeating(np.linspace(0, 1, 301), 10_000)
    given |= {"b": given["b"] + 30 * np.eye(16), "v": np.stack([half, -half], axis=1).ravel()}
    got, note = noted("cpu", given)
    assert "intervals of v" in note
    assert error(got, given) < 1e-9


def test_a_mode_that_is_tiny_in_some_factors_keeps_its_digits():
    """Near v = −1 the second mode is e⁻⁵⁰ of the first, which does not depend on v. Near +1 it grows back."""
    low = repeating(np.linspace(-1.01, -1, 40), 4000)
    given = {"a": np.zeros((8, 8)), "b": np.diag([0.0] * 7 + [50])}
    given["v"] = np.stack([low, np.full(4000, -low.mean())], axis=1).ravel()
    got, note = noted("cpu", given)
    assert "Interpolated" in note
    np.testing.assert_allclose(got, np.eye(8), atol=1e-9)


def test_two_distant_values():
    given = operands(12, 0) | {"v": repeating([0.0, 500.0], 3000)}
    got, note = noted("cpu", given)
    assert "degree 0, over 2 intervals" in note
    assert error(got, given) < 1e-9


@pytest.mark.parametrize("change", [{"v": np.full(1001, 0.3)}, {"b": np.zeros((6, 6))}], ids=["constant v", "zero B"])
def test_equal_factors_are_a_power(device, change):
    given = operands(6, 1001) | change
    got, note = noted(device, given)
    assert "power" in note
    assert error(got, given) < 1e-12


def test_a_short_product_falls_back(device):
    got, note = noted(device, given := operands(6, 5))
    assert "too few values of v" in note
    assert error(got, given) < 1e-14


def test_a_series_that_fails_its_test_is_not_used(monkeypatch):
    monkeypatch.setattr(chebyshev, "_bounds", lambda pencil, radius: [np.ones(3)])
    got, note = noted("cpu", given := operands(12, 0) | {"v": repeating(np.linspace(-1, 1, 200), 5000)})
    assert "no series matched" in note
    assert error(got, given) < 1e-12


def test_complex_v(device):
    given = operands(5, 40, "complex128")
    given["v"] = given["v"] * (1 + 0.3j)
    got, note = noted(device, given)
    assert "v is complex" in note
    assert error(got, given) < 1e-13


@pytest.mark.parametrize("method", METHODS[:3])
def test_a_memory_limit_only_shortens_the_chunks(device, method):
    given = operands(20, 0) | {"v": repeating(np.linspace(-1, 1, 50), 1237)}
    got, _ = noted(device, given, method, memory_limit=600_000)
    assert error(got, given) < 1e-12


def test_strided_operands_are_read_and_left_alone(device):
    where, given = open_device(device), operands(4, 60)
    wide = {name: where.to_device(np.repeat(x, 2, axis=-1)) for name, x in given.items()}
    views = {"a": wide["a"][:, ::2].T, "b": wide["b"][:, 1::2], "v": wide["v"][::-2]}
    for method in (None, "batched"):
        got = explorer.compute("expm_product", **views, method=method, device=device)
        assert error(np.array(got.tolist()), given | {"a": given["a"].T, "v": given["v"][::-1]}) < 1e-13
    assert all(wide[name][..., ::2].tolist() == x.tolist() for name, x in given.items())


def test_no_steps_give_the_identity(device):
    result = explorer.run("expm_product", **operands(3, 0), device=device, method="interpolated")
    assert result.methods[0].status == "ok"
    assert np.array_equal(result.output, np.eye(3))


@pytest.mark.parametrize(
    ("name", "value", "text"), [("a", np.nan, r"a\[1, 2\] is NaN"), ("v", np.inf, r"v\[5\] is inf")]
)
@pytest.mark.parametrize("call", [explorer.run, explorer.compute])
def test_values_that_are_not_finite_are_rejected(device, call, name, value, text):
    given = operands(3, 10)
    given[name].flat[5] = value
    with pytest.raises(explorer.ExplorerError, match=text):
        call("expm_product", **given, device=device)


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"a": np.ones((3, 4))}, "a must be one square matrix"),
        ({"b": np.ones((2, 3, 4))}, "b must be one square matrix"),
        ({"b": np.ones((4, 4))}, "same size"),
        ({"b": np.ones((3, 3, 2))}, "axis first"),
        ({"b": np.ones((0, 3, 3))}, "one for each control"),
        ({"b": [np.eye(3), np.eye(4)]}, "one shape"),
        ({"b": np.ones((2, 3, 3))}, "v must be steps×2"),
        ({"b": np.ones((2, 3, 3)), "v": np.ones((2, 10))}, "Swap its last two axes"),
        ({"v": np.float64(1)}, "one value for each step"),
        ({"steps": 11}, "contradicts"),
        ({"dtype": "float16"}, "dtype"),
    ],
)
def test_operands_that_do_not_go_together_are_rejected(change, text):
    with pytest.raises(explorer.ExplorerError, match=text):
        explorer.compute("expm_product", **operands(3, 10) | change, device="cpu")


@pytest.mark.parametrize("method", METHODS)
def test_progress_rises_and_cancel_stops_it(method):
    seen = []

    def listener(fraction):
        seen.append(fraction)
        if len(seen) == 3:
            raise Cancelled

    with progress.listening(listener), pytest.raises(Cancelled):
        explorer.compute("expm_product", **operands(20, 5000), method=method, device="cpu", memory_limit=2_000_000)
    assert 0 == seen[0] < seen[1] < seen[2] < 1


@pytest.mark.gpu
def test_progress_follows_the_gpu():
    stream, reports = open_device("cuda").xp.cuda.get_current_stream(), []
    with progress.listening(lambda fraction: reports.append((fraction, stream.done))):
        explorer.compute("expm_product", **operands(200, 400_000), device="cuda")
    first_seen = dict(reversed(reports))
    assert len(first_seen) >= 3
    assert all(idle for fraction, idle in first_seen.items() if fraction > 0)


def test_the_plan_stays_under_four_gibibytes():
    plan = explorer.plan("expm_product", n=200, steps=1_000_000, device="cpu")
    assert plan.device_bytes < 4 << 30


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "n"),
    [("float64", 1), ("float64", 2), ("float64", 4), ("float32", 5), ("complex64", 2), ("complex128", 3)],
)
def test_the_fused_kernel(dtype, n):
    rng = np.random.default_rng(5)
    for steps in (1, 129, 70_001):
        a, b = (rng.standard_normal((n, n)) / steps**0.5 / 50 for _ in "ab")
        if n > 1:
            a, b = a / steps**0.5 + skew(n, 1, dtype, 1), b + skew(n, 0.5, dtype, 2)
        given = {
            "a": a.astype(dtype),
            "b": b.astype(dtype),
            "v": repeating([-1, -0.25, 0.5, 0.75], steps).astype(dtype),
        }
        got = explorer.compute("expm_product", **given, method="fused", device="cuda")
        assert error(got, given) < (20 + 2 * steps) * np.finfo(dtype).eps


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("method", "n", "dtype"), [("fused", 3, "float64"), ("taylor", 13, "float32"), ("batched", 37, "complex64")]
)
def test_direct_kernels_sanitized(method, n, dtype):
    given = operands(n, 131, dtype)
    got = explorer.compute("expm_product", **given, method=method, device="cuda")
    assert error(got, given) < 200 * np.finfo(dtype).eps


@pytest.mark.gpu
def test_series_kernels_sanitized():
    device, given = open_device("cuda"), operands(5, 262)
    pencil = make_pencil(ops_for(device), *map(device.to_device, (given["a"], given["b"][None], given["v"])))
    series = chebyshev.paired(pencil, chebyshev.fit(pencil, chebyshev.Box(pencil.low, pencil.high), 100))
    series.evaluate(pencil.ops, pencil.v, out := device.empty((131, 5, 5), pencil.dtype))
    assert error(out[-1].get(), given | {"v": given["v"][-2:]}) < 1e-14


def test_costs_follow_what_a_gpu_can_do():
    job = parse("expm_product", {"n": 2, "steps": 1000}).problem
    usual = Costs(job, gpu())
    assert Costs(job, gpu(product_s=1.0)).product == 1 / gpu().sm_count
    assert usual.tree_product < usual.product == Costs(job, gpu(capability=0)).tree_product
    assert LOOP.seconds(job, gpu(host_arrays=True)) == LOOP.seconds(job, open_device("cpu").query())
    assert LOOP.seconds(job, gpu(host_arrays=True)) < LOOP.seconds(job, gpu())
