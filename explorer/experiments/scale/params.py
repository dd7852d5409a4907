"""scale's parameters."""

from explorer.experiments.common.method import Problem
from explorer.experiments.common.params import Params, Scalar, Size, StoredDtype, dtype_param, param


class ScaleParams(Params):
    m: Size = param(1024, "Rows of A.", largest=65536)
    n: Size = param(1024, "Columns of A.", largest=65536)
    alpha: Scalar = param(1.0, "Multiplies every element. With 0, A is not read.", label="α")
    dtype: StoredDtype = dtype_param()


ScaleProblem = Problem[ScaleParams]
