"""fft_filter's parameters."""

from explorer.experiments.common.method import Problem
from explorer.experiments.common.params import Dims, FullDtype, Params, param


class FilterParams(Params):
    shape: Dims = param((512, 512), "Rows and columns of x. Any axes before them are a batch.", largest=16384)
    dtype: FullDtype = param("float32", "Picks only the precision: single or double. The result is complex.")


FilterProblem = Problem[FilterParams]
