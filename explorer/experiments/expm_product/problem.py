"""expm_product's parameters, and the rough cost model that chooses between its algorithms."""

from dataclasses import dataclass

from explorer.devices import DeviceProperties
from explorer.experiments.common.method import Problem
from explorer.experiments.common.params import FullDtype, Params, Size, dtype_param, param
from explorer.experiments.expm_product.batched_ops import MAX_IN_RUNS
from explorer.experiments.expm_product.exponentials import STACKS_HELD


class ExpmParams(Params):
    n: Size = param(16, "Rows and columns of A and B.", largest=1024)
    steps: Size = param(2000, "Factors in the product: the length of v.", largest=1_000_000)
    dtype: FullDtype = dtype_param("float64")


ExpmProblem = Problem[ExpmParams]


LAUNCH_S = 2e-5  # the overhead of one call from Python, on either device
_MAX_BYTES = 2 << 30  # larger chunks are no quicker
_CHUNK_S = 0.1  # the time for one chunk; short, so that progress is reported and Cancel responds
_MIN_MATRICES, _AMPLE_MATRICES = 2 * STACKS_HELD, 96
_SMALL_BYTES = 64  # for each step of a chunk: indices, scales and the like


def budget_bytes(problem: ExpmProblem) -> int:
    """The memory that the stacks of matrices may take."""
    matrix = max(problem.output.nbytes, 1)
    wanted = min(max(_MAX_BYTES, _AMPLE_MATRICES * matrix), (problem.params.steps + 1) * 16 * (matrix + _SMALL_BYTES))
    return max(_MIN_MATRICES * (matrix + _SMALL_BYTES), min(wanted, problem.budget - matrix - problem.input_bytes))


def workspace(problem: ExpmProblem) -> int:
    """The stacks of matrices, and copies of strided operands and of v's real part."""
    return budget_bytes(problem) + problem.input_bytes


def scipy_seconds(problem: ExpmProblem) -> float:
    """The time for one step of a SciPy loop on one core."""
    return 3e-5 + 2e-8 * problem.output.size + problem.precision.flops_per_term * problem.params.n**3 / 2e9


@dataclass(frozen=True)
class Costs:
    """The cost model: estimated seconds per matrix of a large stack, and chunk sizes."""

    problem: ExpmProblem
    props: DeviceProperties

    @property
    def budget(self) -> int:
        return budget_bytes(self.problem)

    @property
    def _rate(self) -> float:
        return self.props.rate(self.problem.precision)

    @property
    def _flops(self) -> int:
        return self.problem.precision.flops_per_term * self.problem.params.n**3

    @property
    def traffic(self) -> float:
        """The time to read or write a matrix once."""
        return self.problem.output.nbytes / self.props.bytes_per_s

    @property
    def product(self) -> float:
        overhead = self.props.product_s / self.props.sm_count
        return max(self._flops / (0.8 * self._rate), 3 * self.traffic, overhead)

    @property
    def tree_product(self) -> float:
        """The time for a product in the reduction tree, which has a custom kernel for small matrices."""
        has_kernel = self.props.runs_kernels and self.problem.params.n <= MAX_IN_RUNS
        return max(1.5 * self.traffic, self._flops / (0.5 * self._rate)) if has_kernel else self.product

    def exponential(self, products: int = 7) -> float:
        return products * (self.product + 2 * self.traffic)

    def series(self, terms: int) -> float:
        """The time for a linear combination of `terms` matrices."""
        reals = self.problem.output.size * (1 + self.problem.precision.is_complex)
        weights = 3 * terms * self.problem.output.dtype.itemsize / self.props.bytes_per_s
        return max(2 * terms * reals / (1.2 * self._rate), self.traffic) + weights

    def chunk(self, seconds: float, stacks: float, budget_bytes: int, more_bytes: int = 0) -> int:
        """How many factors to compute at a time, if each takes `seconds` and needs memory for `stacks` matrices."""
        fitting = budget_bytes // (stacks * self.problem.output.nbytes + more_bytes + _SMALL_BYTES)
        count = max(1, int(min(fitting, max(8, _CHUNK_S / seconds))))
        return count - count % (1 << max(0, count.bit_length() - 3))  # rounded, to halve evenly
