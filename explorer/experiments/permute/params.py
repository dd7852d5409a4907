"""permute's parameters."""

from explorer.experiments.common.method import Problem
from explorer.experiments.common.params import Params, Size, StoredDtype, dtype_param, param


class PermuteParams(Params):
    m: Size = param(1024, "Rows of A.", largest=1 << 20)
    n: Size = param(1024, "Columns of A: the length of the order.", largest=1 << 16)
    dtype: StoredDtype = dtype_param()


PermuteProblem = Problem[PermuteParams]
