"""Draws the problems of a family that a device can measure."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from explorer.core.arrays import Spec
from explorer.core.dtypes import BFLOAT16, PRECISIONS
from explorer.devices import DeviceProperties
from explorer.experiments import Problem, catalog, find
from explorer.experiments.common.families import Sampler
from explorer.tuning.measure import candidates

Family = tuple[str, str]  # the names of the experiment and of its family

_LONGEST_S = 0.04  # a problem that is predicted to take longer on this device is left out
_MOST_REJECTED = 200  # draws in a row, after which a family has nothing for this device


def families() -> list[Family]:
    return [(experiment.name, name) for experiment in catalog().values() for name in experiment.families]


def needed_bytes(problem: Problem[Any], props: DeviceProperties) -> int:
    """To hold every candidate's output at once, and to compare them."""
    methods = candidates(problem, props)
    workspace = max((method.workspace(problem) for method in methods), default=0)
    return problem.bytes + (len(methods) + 4) * problem.output.nbytes + workspace


def drawn(family: Family, props: DeviceProperties, seed: Sequence[int]) -> Iterator[Problem[Any]]:
    """The family's problems that have a candidate method, fit in memory with room to spare, and do not take long."""
    experiment, sampler, rejected = find(family[0]), Sampler(seed), 0
    while (rejected := rejected + 1) < _MOST_REJECTED:
        params, shapes = experiment.families[family[1]](sampler)
        dtype = PRECISIONS[params["dtype"]].storage
        problem = experiment.describe(params, {name: Spec(shape, dtype) for name, shape in (shapes or {}).items()})
        if (
            (props.bfloat16 or dtype != BFLOAT16)
            and candidates(problem, props)
            and 2 * needed_bytes(problem, props) <= props.free_bytes
            and problem.predicted_s(props) <= _LONGEST_S
        ):
            rejected = 0
            yield replace(problem, budget=props.free_bytes // 2)


def every_family(props: DeviceProperties, seed: int) -> dict[Family, Iterator[Problem[Any]]]:
    """An endless stream of problems for each family. Those of tuning have seeds that start with 0."""
    return {family: drawn(family, props, (seed, number)) for number, family in enumerate(families())}
