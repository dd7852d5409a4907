"""expm_product's parameters."""

from explorer.experiments.common.method import Problem
from explorer.experiments.common.params import FullDtype, Params, Size, dtype_param, param


class ExpmParams(Params):
    n: Size = param(16, "Rows and columns of A and B.", largest=1024)
    steps: Size = param(2000, "Factors in the product: the length of v.", largest=1_000_000)
    dtype: FullDtype = dtype_param("float64")


ExpmProblem = Problem[ExpmParams]
