"""A few small neural networks with the same inputs and outputs, which is how a profile generalises between shapes.

Times are mostly powers of the sizes, so the inputs and the outputs are logarithms. The networks were trained from
different starting points, and they disagree where there were few measurements.
"""

import base64
import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from explorer.core.arrays import HostArray
from explorer.core.records import Record

STORED = np.dtype("<f2")
_Bounded = Annotated[float, Field(ge=0, le=200)]  # so that a damaged file cannot make a prediction overflow


def shapes_of(count: int, widths: Sequence[int]) -> list[tuple[int, int, int]]:
    """The shapes of each layer's weights and biases, for all the networks together."""
    return [(count, rows, after) for before, after in itertools.pairwise(widths) for rows in (before, 1)]


def activations(weights: Sequence[HostArray], inputs: HostArray) -> list[HostArray]:
    """The inputs, the values of each hidden layer, and the outputs."""
    values = [inputs]
    for at in range(0, len(weights), 2):
        sums = values[-1] @ weights[at] + weights[at + 1]
        values.append(np.maximum(sums, 0) if at + 2 < len(weights) else sums)
    return values


class Networks(Record):
    count: PositiveInt
    widths: tuple[PositiveInt, ...] = Field(min_length=2)  # of the inputs, the hidden layers and the outputs
    # Of log(1 + feature), for each feature: the least and the most that were measured, the mean, and a scale.
    inputs: tuple[tuple[_Bounded, _Bounded, _Bounded, _Bounded], ...]
    weights: str  # base64 of float16 values, in the order of `shapes_of`

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(self.inputs) != self.widths[0] or not all(np.isfinite(array).all() for array in self._arrays):
            raise ValueError("the networks are incomplete")
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Networks) and self.model_dump() == other.model_dump()  # and not the cached arrays

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        shapes, values = shapes_of(self.count, self.widths), np.frombuffer(base64.b64decode(self.weights), STORED)
        ends = list(itertools.accumulate(map(math.prod, shapes)))
        if ends.pop() != len(values):
            raise ValueError("the weights do not match the layers")
        parts = np.split(values.astype(float), ends)
        return *np.array(self.inputs).T, *map(np.reshape, parts, shapes)

    def predict(self, features: Sequence[float]) -> HostArray:
        """A row of outputs from each network. A feature beyond those that were measured counts as the nearest."""
        least, most, mean, scale, *weights = self._arrays
        inputs = (np.minimum(np.maximum(np.log1p(np.array([features], float)), least), most) - mean) * scale
        return activations(weights, inputs)[-1][:, 0]
