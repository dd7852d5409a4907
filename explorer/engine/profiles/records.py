"""What tuning stores. The fields are those of the JSON files."""

import math
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from explorer.core.arrays import HostArray
from explorer.core.dtypes import FULL_DTYPES
from explorer.core.records import Record
from explorer.devices import DeviceProperties
from explorer.engine.profiles.networks import Networks
from explorer.experiments import Problem, find

NEGLIGIBLE_S = 2e-6  # it is added to both times of a ratio, so that a difference of a microsecond counts for little
_CAUTION = 0.8  # standard deviations between the networks, which count against a method that would displace another


def features_of(problem: Problem[Any]) -> dict[str, float]:
    precision = problem.precision
    return find(problem.experiment).features(problem) | {
        "bytes": problem.bytes,
        "FLOPs": problem.flops,
        "FLOP/byte": problem.flops / problem.bytes,
        "itemsize": problem.output.dtype.itemsize,
        "complex": problem.output.dtype.kind == "c",
        "double": precision.is_double,
        "tensor cores": precision.arithmetic.tensor_cores,
    }


class Peaks(Record):
    bytes_per_s: PositiveFloat
    flops_per_s: dict[str, PositiveFloat]  # by dtype
    launch_s: PositiveFloat

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if missing := [dtype for dtype in FULL_DTYPES if dtype not in self.flops_per_s]:
            raise ValueError(f"the rate of {missing[0]} is missing")
        return self

    def least_seconds(self, problem: Problem[Any]) -> float:
        """A launch, and the time that the bytes or the FLOPs take at the peak rate."""
        rate = self.flops_per_s.get(problem.precision.arithmetic.peak, self.flops_per_s["float32"])
        return self.launch_s + max(problem.bytes / self.bytes_per_s, problem.flops / rate)


class TransferTime(Record):
    """The wall time to copy a NumPy array of this size to the GPU, and to copy one back into a new array."""

    bytes: PositiveInt
    upload_s: PositiveFloat
    download_s: PositiveFloat


class Model(Record):
    """What was learnt about one experiment's methods."""

    methods: tuple[str, ...]
    features: tuple[str, ...]
    networks: Networks  # with an output for each method, and one for the fastest that does not emulate

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.networks.widths[0], self.networks.widths[-1]) != (len(self.features), len(self.methods) + 1):
            raise ValueError("the networks do not match the methods and the features")
        return self

    def log_times(self, problem: Problem[Any]) -> HostArray:
        """For each network and each output, the logarithm of a time divided by `Peaks.least_seconds`."""
        features = features_of(problem)
        return self.networks.predict([features.get(name, 0) for name in self.features])

    def log_slowdowns(self, problem: Problem[Any], baseline: str) -> dict[str, float]:
        """A cautious estimate of the logarithm of each method's time divided by the baseline method's."""
        times = self.log_times(problem)
        if baseline in self.methods:
            times = times - times[:, self.methods.index(baseline), None]
        mean = times.sum(axis=0) / len(times)
        spread = np.sqrt(np.square(times - mean).sum(axis=0) / len(times))
        return dict(zip(self.methods, (mean + _CAUTION * spread).tolist(), strict=False))


class FamilySummary(Record):
    experiment: str
    family: str
    problems: int
    speedup: float  # the geometric mean, of the fastest method that does not emulate over the library's
    fastest: dict[str, int]  # how many of the problems each of those methods won


class Stored(Record):
    """The start of both kinds of file: what the contents were measured with."""

    format: Literal[1] = 1
    created: str  # ISO 8601, UTC
    device: DeviceProperties
    kernels: str  # a hash of the kernels' source files


class Profile(Stored):
    """One device's measured peaks and transfers, and a model of its methods' times. It prints as a table."""

    peaks: Peaks
    transfers: tuple[TransferTime, ...] = ()  # by increasing size; none for a CPU
    families: tuple[FamilySummary, ...] = ()
    faulty: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # each experiment's methods that were wrong
    warnings: tuple[str, ...] = ()  # on those methods, and on anything that disturbed the times
    models: dict[str, Model] = Field(default_factory=dict)  # by experiment

    def seconds(self, problem: Problem[Any]) -> float | None:
        """An estimate of the device time of the fastest method. None if the experiment was not measured."""
        if (model := self.models.get(problem.experiment)) is None or problem.is_empty:
            return None
        least, ratio = self.peaks.least_seconds(problem), math.exp(model.log_times(problem)[:, -1].mean().clip(-5, 12))
        # The ratio was learnt with NEGLIGIBLE_S added to both times. Taking it off must leave a short time positive.
        return max((least + NEGLIGIBLE_S) * ratio - NEGLIGIBLE_S, least * ratio / 2)

    def transfer_seconds(self, nbytes: int, upload: bool) -> float:
        """Interpolates between the measured sizes, and is proportional to the size beyond them."""
        sizes = [transfer.bytes for transfer in self.transfers]
        times = [transfer.upload_s if upload else transfer.download_s for transfer in self.transfers]
        return float(np.interp(nbytes, sizes, times)) * max(1, nbytes / sizes[-1])

    def __repr__(self) -> str:
        from explorer.report.tuning_text import as_text

        return as_text(self)

    __str__ = __repr__


class Picks(Stored):
    """The methods that the user has made the default, for single problems."""

    methods: dict[str, str]  # by `pick_key`


def pick_key(problem: Problem[Any], emulate: bool) -> str:
    """It is the same for generated operands as for the user's, and whatever α, β and the seed are."""
    arrays = " ".join(f"{spec.dtype}{list(spec.shape)}" for spec in (*problem.inputs.values(), problem.output))
    features = ",".join(f"{value:g}" for value in find(problem.experiment).features(problem).values())
    return f"{problem.experiment} {problem.precision.arithmetic.name}{' emulated' * emulate} {arrays} {features}"
