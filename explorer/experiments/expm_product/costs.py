"""Rough times and memory, from the card's specification. They choose between ways, and are never reported."""

from dataclasses import dataclass

from explorer.devices import Card
from explorer.experiments.expm_product.batched_ops import MOST_IN_RUNS
from explorer.experiments.expm_product.exponentials import STACKS_HELD
from explorer.experiments.expm_product.params import ExpmJob

LAUNCH_S = 2e-5  # of one call from Python, on either device
_ROOM = 2 << 30  # larger chunks are no quicker
_CHUNK_S = 0.1  # so that progress moves, and Cancel is heard
_LEAST_MATRICES, _ROOMY_MATRICES = 2 * STACKS_HELD, 96
_SMALL_BYTES = 64  # for each step of a chunk: indices, scales and the like


def room(job: ExpmJob) -> int:
    """The memory that the stacks of matrices may take."""
    matrix = max(job.output.nbytes, 1)
    wanted = min(max(_ROOM, _ROOMY_MATRICES * matrix), (job.params.steps + 1) * 16 * (matrix + _SMALL_BYTES))
    return max(_LEAST_MATRICES * (matrix + _SMALL_BYTES), min(wanted, job.budget - matrix - _copies(job)))


def workspace(job: ExpmJob) -> int:
    return room(job) + _copies(job)


def _copies(job: ExpmJob) -> int:
    """Of operands that are strided, and of v's real part."""
    return job.input_bytes


def scipy_seconds(job: ExpmJob) -> float:
    """One step of a SciPy loop on one core."""
    return 3e-5 + 2e-8 * job.output.size + job.precision.flops_per_term * job.params.n**3 / 2e9


@dataclass(frozen=True)
class Costs:
    """Seconds for one matrix of a large stack, and chunk sizes."""

    job: ExpmJob
    card: Card

    @property
    def _rate(self) -> float:
        return self.card.rate(self.job.precision)

    @property
    def _flops(self) -> int:
        return self.job.precision.flops_per_term * self.job.params.n**3

    @property
    def traffic(self) -> float:
        """Reading or writing a matrix once."""
        return self.job.output.nbytes / self.card.bytes_per_s

    @property
    def product(self) -> float:
        overhead = self.card.product_s / self.card.processors
        return max(self._flops / (0.8 * self._rate), 3 * self.traffic, overhead)

    @property
    def link(self) -> float:
        """A product in the tree, where small matrices have a kernel of their own."""
        has_kernel = self.card.runs_kernels and self.job.params.n <= MOST_IN_RUNS
        return max(1.5 * self.traffic, self._flops / (0.5 * self._rate)) if has_kernel else self.product

    def exponential(self, products: int = 7) -> float:
        return products * (self.product + 2 * self.traffic)

    def series(self, terms: int) -> float:
        """A linear combination of so many matrices."""
        reals = self.job.output.size * (1 + self.job.precision.is_complex)
        weights = 3 * terms * self.job.output.dtype.itemsize / self.card.bytes_per_s
        return max(2 * terms * reals / (1.2 * self._rate), self.traffic) + weights

    def chunk(self, seconds: float, stacks: float, room: int, more_bytes: int = 0) -> int:
        """How many matrices to make at a time, if each takes `seconds` and holds `stacks` matrices meanwhile."""
        fitting = room // (stacks * self.job.output.nbytes + more_bytes + _SMALL_BYTES)
        count = max(1, int(min(fitting, max(8, _CHUNK_S / seconds))))
        return count - count % (1 << max(0, count.bit_length() - 3))  # so that it halves evenly
