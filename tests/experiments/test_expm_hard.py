"""Single exponentials of matrices that are known to be hard, against mpmath.

Sources: Moler and Van Loan, "Nineteen dubious ways" (2003); Ward, SIAM J. Numer. Anal. 14 (1977); Al-Mohy and
Higham, SIAM J. Matrix Anal. Appl. 31 (2009).
"""

from functools import cache

import mpmath
import numpy as np
import pytest
import scipy.linalg

import explorer


def similar(basis, core):
    basis = np.array(basis, float)
    return basis @ np.array(core, float) @ np.linalg.inv(basis)


def graded(n):
    scales = 10.0 ** (4 * np.arange(n))
    return np.random.default_rng(0).standard_normal((n, n)) * scales[:, None] / scales


HARD = {
    "hump": [[-0.97, 25], [0, -0.3]],
    "cancelling series": similar([[1, 3], [2, 4]], np.diag([-1, -17])).round(),
    "defective": [[4, 2, 0], [1, 4, 1], [1, 1, 4]],
    "eigenvalues 20, 30, 40": similar(scipy.linalg.helmert(3, full=True), np.diag([20, 30, 40])),
    "ill-conditioned eigenvectors": [[-131, 19, 18], [-390, 56, 54], [-387, 57, 52]],
    "perturbed Jordan block": np.eye(10, k=1) + 1e-10 * np.eye(10, k=-9),
    "overscaled": [[1, 1e8], [0, -1]],
    "overscaled further": [[1, 1e17], [0, -1]],
    "identity plus nilpotent": np.eye(2) + 5000 * np.array([[-1, 1], [-1, 1]]),
    "stiff diagonal": np.diag([-1.0, -2000]),
    "stiff triangle": [[-1, 1e4], [0, -1e9]],
    "all modes decay": [[-300, 1], [0, -320]],
    "stiff rates": [[-0.04, 1e4, 0], [0.04, -1e4 - 3e7, 1], [0, 3e7, -1]],
    "badly scaled": graded(4),
    "fast rotation": [[0, 1000], [-1000, 0]],
    "complex and non-normal": [[1j, 1e6, 0], [0, -2 + 5j, 1e6], [0, 0, 3]],
    "zero": np.zeros((3, 3)),
    "tiny": 1e-200 * np.ones((2, 2)),
}


@cache
def case(name):
    """The matrix, its exponential, and the error allowed."""
    a = np.array(HARD[name]) * 1.0
    with mpmath.workdps(100):
        reference = np.array(mpmath.expm(mpmath.matrix(a.tolist())).tolist(), complex)
    return a, reference, max(1e-11, 100 * error(scipy.linalg.expm(a), reference))


def error(got, reference):
    top = np.abs(reference).max()
    return np.linalg.norm((got - reference) / top) / np.linalg.norm(reference / top)


@pytest.mark.parametrize("method", [None, "interpolated", "batched", "taylor", "loop"])
def test_a_single_exponential_is_as_good_as_scipys(device, method):
    for name in HARD:
        a, reference, allowed = case(name)
        got = explorer.compute("expm_product", a=a, b=0 * a, v=np.zeros(1), method=method, device=device)
        assert error(got, reference) <= allowed, name


@pytest.mark.parametrize("name", HARD)
def test_the_check_raises_no_false_alarm(name):
    a, *_ = case(name)
    result = explorer.run("expm_product", a=a / 2, b=a / 4, v=np.array([2.0]), method="batched", device="cpu")
    assert result.methods[0].status == "ok"
