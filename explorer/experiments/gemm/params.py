"""gemm's parameters."""

from typing import Annotated, Literal

from explorer.experiments.common import params
from explorer.experiments.common.method import Problem
from explorer.experiments.common.params import Count, Dtype, Params, Scalar, Size, batch_param, dtype_param, param


class GemmParams(Params):
    m: Size = param(512, "Rows of op(A) and of the result.")
    n: Size = param(512, "Columns of op(B) and of the result.")
    k: Size = param(512, "Columns of op(A) and rows of op(B): the length of each sum.")
    batch: Count = batch_param()
    alpha: Scalar = param(1.0, "Multiplies the product.", label="α")
    beta: Scalar = param(0.0, "Multiplies C, which is then added. With 0, C is not read.", label="β")
    trans_a: params.Transpose = params.transpose_param("A")
    trans_b: params.Transpose = params.transpose_param("B")
    tile: Annotated[Literal[8, 16, 32], params.Numbered] = param(16, "Side of the tiled kernel's tile.", advanced=True)
    dtype: Dtype = dtype_param()

    @property
    def dims(self) -> tuple[int, int, int]:
        """The sizes as those of a chain of two matrices."""
        return self.m, self.k, self.n

    @property
    def conjugate(self) -> tuple[bool, bool]:
        is_complex = self.dtype.startswith("complex")
        return is_complex and self.trans_a == "C", is_complex and self.trans_b == "C"


GemmProblem = Problem[GemmParams]
