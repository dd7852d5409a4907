"""gemv's parameters."""

from explorer.experiments.common.method import Problem
from explorer.experiments.common.params import (
    Count,
    Dtype,
    Params,
    Scalar,
    Size,
    Transpose,
    batch_param,
    dtype_param,
    param,
)


class GemvParams(Params):
    m: Size = param(1024, "Rows of op(A): the length of the result.", largest=32_000_000)
    n: Size = param(1024, "Columns of op(A): the length of x.", largest=65536)
    batch: Count = batch_param()
    alpha: Scalar = param(1.0, "Multiplies the product.", label="α")
    beta: Scalar = param(0.0, "Multiplies y, which is then added. With 0, y is not read.", label="β")
    trans: Transpose = param("N", "A as it is (N), transposed (T) or conjugated too (C).", label="op(A)", advanced=True)
    dtype: Dtype = dtype_param()

    @property
    def conjugate(self) -> bool:
        return self.trans == "C" and self.dtype.startswith("complex")


GemvProblem = Problem[GemvParams]
