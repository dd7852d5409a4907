"""The verdicts on products that are too hard for SciPy, or for the dtype, against mpmath."""

import mpmath
import numpy as np
import pytest

from explorer.experiments.expm_product import checker
from explorer.experiments.expm_product.reference import by_series
from tests.experiments.test_expm_checking import FAULTS, coverage, product  # noqa: F401  (coverage is a fixture)
from tests.experiments.test_expm_hard import HARD, case, error
from tests.harness import checked, statuses, verdict_on

SOUND = ["interpolated", "batched", "taylor"]


def operands(kind, n, size, steps, seed=0):
    """`size` is that of the elements off the diagonal. v takes few values, which spares mpmath."""
    rng = np.random.default_rng(seed)
    rotation, order = np.linalg.qr(rng.standard_normal((n, n)))[0], rng.permutation(n)
    a, b = (
        {
            "nearly Jordan": size * np.eye(n, k=1) + 1e-3 * np.diag(x.diagonal()) + 1e-9 * x,
            "shuffled triangle": (size * np.triu(x, 1) + np.diag(x.diagonal()))[order][:, order],
            "rotated nilpotent": rotation @ (size * np.triu(x, 1)) @ rotation.T,
            "fast rotation": size * (x - x.T),
        }[kind]
        for x in rng.standard_normal((2, n, n))
    )
    return {"a": a, "b": b, "v": rng.choice(rng.uniform(-1, 1, 12), steps)}


def exact(a, b, v):
    with mpmath.workdps(80):
        a, b, product = mpmath.matrix(a.tolist()), mpmath.matrix(b.tolist()), mpmath.eye(len(a))
        factors = {value: mpmath.expm(a + value * b) for value in set(v.tolist())}
        for value in v.tolist():
            product *= factors[value]
        return np.array(product.tolist(), float)


@pytest.mark.parametrize("name", HARD)
def test_the_checkers_taylor_exponential_is_as_good_as_scipys(name):
    a, reference, allowed = case(name)
    assert error(by_series(np.stack([a / 1000, a]))[1], reference) <= allowed


TOO_HARD_FOR_SCIPY = [
    ("nearly Jordan", 4, 10, 300, 4),
    ("nearly Jordan", 5, 100, 100, 3),
    ("shuffled triangle", 5, 3000, 40, 2),
    ("shuffled triangle", 8, 300, 5, 2),
]


@pytest.mark.parametrize("given", TOO_HARD_FOR_SCIPY, ids=str)
def test_the_reference_is_right_where_scipy_is_not(given):
    given = operands(*given)
    verdict = verdict_on("expm_product", exact(**given), **given)
    assert verdict.status == "ok"
    assert verdict.error.relative < 1e-12


@pytest.mark.usefixtures("coverage")
@pytest.mark.parametrize("given", TOO_HARD_FOR_SCIPY, ids=str)
def test_sound_methods_pass_and_faults_do_not_where_scipy_is_off(given):
    faults = {name: FAULTS[name] for name in ("dropped", "transposed", "zeros", "single")}
    found = statuses(checked("expm_product", "cpu", **operands(*given), method=SOUND, extra=faults))
    assert [found.pop(name) for name in SOUND] == ["ok"] * 3
    assert found.pop("single") in ("wrong", "imprecise")
    assert found == dict.fromkeys(["dropped", "transposed", "zeros"], "wrong")


@pytest.mark.parametrize(
    "given",
    [("rotated nilpotent", 8, 300, 1), ("rotated nilpotent", 5, 1000, 3), ("rotated nilpotent", 6, 300, 40)],
    ids=str,
)
def test_no_answer_is_checked_by_a_reference_without_digits(given):
    """SciPy's loop would agree with itself, and the exact product with nothing."""
    given = operands(*given)
    reference, result = exact(**given), checked("expm_product", "cpu", **given)
    assert np.isfinite(reference).all()
    assert verdict_on("expm_product", reference, **given).status == "unchecked"
    assert set(statuses(result).values()) <= {"unchecked", "imprecise"}
    assert all("even in double precision" in method.reason for method in result.methods if method.error)


@pytest.mark.parametrize(
    "given", [("rotated nilpotent", 8, 100, 1), ("fast rotation", 4, 1e6, 300), ("fast rotation", 4, 1e7, 40)], ids=str
)
def test_rounding_that_leaves_no_digits_is_not_called_a_fault(given):
    result = checked("expm_product", "cpu", **operands(*given), dtype="float32", method=SOUND)
    assert set(statuses(result).values()) == {"imprecise"}
    assert all("Use double precision" in method.reason for method in result.methods)


def test_a_verdict_on_a_segment_says_so(monkeypatch):
    monkeypatch.setattr(checker, "_WHOLE_S", 0.0)
    monkeypatch.setattr(checker, "_SEGMENTS_S", 0.002)
    extra = {"short": lambda a, b, v: product(a, b, v) * (1 if len(v) == 200 else 2)}
    result = checked("expm_product", "cpu", n=3, steps=200, method="short", extra=extra)
    assert result.methods[0].status == "wrong"
    assert "This applies to v[" in result.methods[0].reason


@pytest.mark.parametrize("n", [2, 4])
def test_scipys_everyday_error_is_ok(n):
    """Just under the norm at which it starts to scale, SciPy is tens of times less accurate than the series."""
    a, b = (x - x.T for x in np.random.default_rng(n + 5).standard_normal((2, n, n)))
    given = {"a": 4 * a / np.linalg.norm(a, 2), "b": 0.8 * b / np.linalg.norm(b, 2), "v": np.full(5, 0.3)}
    assert statuses(checked("expm_product", "cpu", **given, method="loop")) == {"loop": "ok"}
