"""The verdicts on expm_product: no false alarm on sound methods, and no planted fault passed."""

import numpy as np
import pytest

import explorer
from explorer.experiments.expm_product import checker


@pytest.fixture(params=["whole", "segments"])
def coverage(request, monkeypatch):
    """Makes a short job count as too long for SciPy."""
    if request.param == "segments":
        monkeypatch.setattr(checker, "_WHOLE_S", 0.0)
        monkeypatch.setattr(checker, "_SEGMENTS_S", 0.002)
    return request.param


def product(a, b, v):
    return explorer.compute("expm_product", a=a, b=b, v=v, method="taylor", device="cpu")


def statuses(result):
    return {method.name: method.status for method in result.methods if method.status != "skipped"}


def swapped(a, b, v):
    """Only in the whole job, and away from its ends, so that no segment shows it."""
    v = v.copy()
    if len(v) > 900:
        v[[600, 601]] = v[[601, 600]]
    return product(a, b, v)


def one_element(value):
    def faulty(a, b, v):
        out = product(a, b, v)
        out[-1, 0] += value
        return out

    return faulty


FAULTS = {
    "swapped": swapped,
    "dropped": lambda a, b, v: product(a, b, v[:-1]),
    "reversed": lambda a, b, v: product(a, b, v[::-1]),
    "transposed": lambda a, b, v: product(a, b, v).T,
    "zeros": lambda a, b, v: 0 * a,
    "nan": one_element(np.nan),
    "element": one_element(1e-6),
    "single": lambda a, b, v: product(*(x.astype("float32") for x in (a, b, v))).astype("float64"),
}


def test_no_planted_fault_is_ok(coverage):
    result = explorer.run("expm_product", n=6, steps=1000, method="interpolated", extra=FAULTS, device="cpu")
    found = statuses(result)
    assert found.pop("interpolated") == "ok"
    assert found == dict.fromkeys(FAULTS, "wrong")


def test_a_swap_shows_in_small_time_steps(coverage):
    a, b = np.random.default_rng(0).standard_normal((2, 6, 6)) * 1e-4
    v = np.random.default_rng(1).uniform(-1, 1, 1000)
    result = explorer.run("expm_product", a=a, b=b, v=v, method="batched", extra={"swapped": swapped}, device="cpu")
    assert statuses(result)["batched"] == "ok"
    assert statuses(result)["swapped"] in ("wrong", "imprecise")


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_coverage_and_the_loss_of_orthogonality_are_stated(device, coverage, dtype):
    result = explorer.run("expm_product", n=7, steps=1001, dtype=dtype, method="interpolated", device=device)
    (method,) = result.methods
    assert method.status == "ok"
    assert "Loss of orthogonality" in method.error.note
    assert (method.error.coverage == 1) == (coverage == "whole")
    assert ("cross-checked" in method.error.note) == (coverage == "segments")
    assert 0 < method.error.relative < 1001 * np.finfo(dtype).eps


def test_a_full_check_compares_every_step(coverage):
    result = explorer.run("expm_product", n=3, steps=200, method="taylor", check="full", device="cpu")
    assert result.methods[0].error.coverage == 1


def test_a_product_that_is_not_unitary_has_no_such_note():
    result = explorer.run("expm_product", a=np.eye(2), b=np.eye(2), v=np.ones(3), method="taylor", device="cpu")
    assert result.methods[0].error.note == ""


@pytest.mark.parametrize(
    ("dtype", "v"),
    [
        ("float32", np.linspace(0.5, 1, 200)),
        ("float64", np.linspace(0.5, 1, 2000)),
        ("float64", np.full(50, 1000.0)),
        ("float64", np.r_[np.full(1024, 1.0), np.full(1024, -1.0)]),
        ("float32", np.full(50, 3e38)),
    ],
    ids=["the product", "beyond double", "one factor", "an intermediate value", "A + vB"],
)
def test_overflow_is_reported(coverage, dtype, v):
    a, b = np.array([[0, 0.01], [-0.01, 0]]), 2 * np.eye(2)
    result = explorer.run("expm_product", a=a, b=b, v=v, dtype=dtype, device="cpu")
    assert set(statuses(result).values()) == {"overflow"}
    assert "does not fit" in result.methods[0].reason


@pytest.mark.gpu
def test_overflow_is_reported_on_the_gpu():
    given = {"a": np.eye(2), "b": np.array([[0, 1.0], [-1, 0]]), "v": np.linspace(0, 1, 800)}
    result = explorer.run("expm_product", **given, method=["fused", "interpolated", "batched"], device="cuda")
    assert set(statuses(result).values()) == {"overflow"}


def test_a_product_that_decays_to_nothing_is_ok(coverage):
    result = explorer.run("expm_product", a=-np.eye(3), b=np.eye(3, k=1), v=np.linspace(0, 1, 2000), device="cpu")
    assert set(statuses(result).values()) == {"ok"}
    assert not result.output.any()


def awkward(kind, rng, n):
    x = rng.standard_normal((n, n))
    rates, scales = np.abs(x) * 10 ** rng.uniform(-2, 4, (n, n)), 10.0 ** (2 * np.arange(n))
    basis = np.eye(n) + 3 * np.eye(n, k=1)
    return {
        "stiff": rates - np.diag(rates.sum(axis=1)),
        "non-normal": basis @ (x - x.T) @ np.linalg.inv(basis),
        "badly scaled": (x - x.T) * scales[:, None] / scales,
        "large": 300 * (x - x.T),
        "growing": x / 20,
    }[kind]


@pytest.mark.parametrize("kind", ["stiff", "non-normal", "badly scaled", "large", "growing"])
def test_awkward_operands_raise_no_false_alarm(coverage, kind):
    rng = np.random.default_rng(0)
    a, b, v = awkward(kind, rng, 5), awkward(kind, rng, 5), rng.random(400)
    result = explorer.run("expm_product", a=a, b=b, v=v, method=["interpolated", "batched"], device="cpu")
    assert set(statuses(result).values()) == {"ok"}


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_method_is_not_flagged_for_scipys_error(shuffled):
    rng = np.random.default_rng(0)
    order = rng.permutation(16) if shuffled else np.arange(16)
    a, b = ((np.triu(x, 1) * 300 + np.diag(x.diagonal()))[order][:, order] for x in rng.standard_normal((2, 16, 16)))
    (method,) = explorer.run("expm_product", a=a, b=b, v=rng.random(5), method="batched", device="cpu").methods
    assert method.status == "ok"
    assert method.error.relative < 1e-9
