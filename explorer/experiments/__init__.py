"""The experiments. Each is a module or folder here that defines EXPERIMENT; nothing else registers it."""

import importlib
import pkgutil
from functools import cache
from typing import Any

from explorer.core.errors import unknown
from explorer.experiments.common.experiment import Experiment
from explorer.experiments.common.method import Method, Plan, Problem

__all__ = ["Experiment", "Method", "Plan", "Problem", "catalog", "find"]

# Hints for the names of NumPy, SciPy and PyTorch functions, for which a similar spelling would be a bad guess.
_HINTS = {
    "matmul dot mm bmm": "Use 'gemm' for a matrix product, or 'gemv' for a matrix times a vector.",
    "matvec mv": "Use 'gemv' for a matrix times a vector.",
    "multi_dot": "Use 'chain' for a product of several matrices.",
    "einsum tensordot": "General contractions are not covered. For products, use 'gemm', 'gemv', 'gram' or 'chain'.",
    "solve lstsq inv pinv det slogdet svd svdvals eig eigh eigvals eigvalsh qr lu cholesky schur": (
        "GPU Explorer does not cover linear solvers, inverses, factorizations or eigenvalues."
    ),
    "sparse spmv spmm spgemm spsolve": "GPU Explorer does not cover sparse matrix operations.",
}


@cache
def catalog() -> dict[str, Experiment[Any]]:
    modules = (importlib.import_module(found.name) for found in pkgutil.iter_modules(__path__, f"{__name__}."))
    experiments = [module.EXPERIMENT for module in modules if hasattr(module, "EXPERIMENT")]
    return {experiment.name: experiment for experiment in sorted(experiments, key=lambda e: (e.menu_order, e.name))}


def find(name: object) -> Experiment[Any]:
    if isinstance(name, str) and name in catalog():
        return catalog()[name]
    function = str(name).lower().rpartition(".")[2]  # np.linalg.solve is solve
    hint = next((hint for names, hint in _HINTS.items() if function in names.split()), "")
    raise unknown("experiment", name, catalog(), hint=hint)
