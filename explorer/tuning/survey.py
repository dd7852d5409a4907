"""Measures problems that are drawn from every family, for as long as there is time."""

import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from itertools import islice
from typing import Any, cast

from explorer.core import host
from explorer.core.arrays import Spec
from explorer.core.dtypes import BFLOAT16, PRECISIONS
from explorer.core.errors import DeviceError
from explorer.devices import Device, DeviceProperties
from explorer.engine import inputs
from explorer.engine.compiling import CompilingDevice, NotCompiled
from explorer.experiments import Experiment, Problem, catalog, find
from explorer.experiments.common.families import Sampler
from explorer.tuning.measure import Measurement, candidates, measure

_LONGEST_S = 0.04  # a problem that is predicted to take longer on this device is left out
_MOST_CHARGED_S = 0.2  # for one problem; a longer one has set up a library, for other families too
_MOST_PROBLEMS = 5000  # that are drawn from one family
_MOST_REJECTED = 200  # draws in a row, after which a family has nothing for this device

Stream = Iterator[Problem[Any]]
Streams = Mapping[tuple[str, str], Stream]  # by the names of the experiment and the family


def _suitable(experiment: Experiment[Any], family: str, props: DeviceProperties, sampler: Sampler) -> Stream:
    """The family's problems that have a candidate method, fit in memory with room to spare, and do not take long."""
    rejected = 0
    while (rejected := rejected + 1) < _MOST_REJECTED:
        params, shapes = experiment.families[family](sampler)
        dtype = PRECISIONS[params["dtype"]].storage
        problem = experiment.describe(params, {name: Spec(shape, dtype) for name, shape in (shapes or {}).items()})
        methods = candidates(problem, props) if props.bfloat16 or dtype != BFLOAT16 else []
        needed = problem.bytes + (len(methods) + 4) * problem.output.nbytes
        needed += max((method.workspace(problem) for method in methods), default=0)
        if methods and 2 * needed <= props.free_bytes and problem.predicted_s(props) <= _LONGEST_S:
            rejected = 0
            yield replace(problem, budget=props.free_bytes // 2)


def measure_generated(problem: Problem[Any], device: Device) -> Measurement:
    operands = inputs.prepare_inputs(find(problem.experiment), problem, {}, device)[0]
    return measure(problem, candidates(problem, device.properties), operands, device)


def every_family(props: DeviceProperties, seed: int) -> Streams:
    """The suitable problems of each family of each experiment."""
    families = [(experiment, name) for experiment in catalog().values() for name in experiment.families]
    return {
        (experiment.name, name): islice(_suitable(experiment, name, props, Sampler((seed, number))), _MOST_PROBLEMS)
        for number, (experiment, name) in enumerate(families)
    }


def survey(
    device: Device,
    streams: Streams,
    seconds: float,
    measure_one: Callable[[Problem[Any], Device], Measurement] = measure_generated,
    wants: Callable[[Problem[Any]], bool] = lambda problem: True,
) -> Generator[tuple[str, Measurement], None, None]:
    """Yields each measurement with the name of its family. A problem is left out unless `wants` is true for it."""
    deadline, threads = time.perf_counter() + seconds, max(1, host.cores() - 2)
    spent, unfinished = dict.fromkeys(streams, 0.0), set(streams)
    drawn: Counter[tuple[str, str]] = Counter()
    waiting: list[tuple[Future[float], tuple[str, str], Problem[Any]]] = []  # for a kernel to be compiled
    pool = ThreadPoolExecutor(threads, "explorer-compile")

    def progress(family: tuple[str, str]) -> float:
        """A family whose problems cost eight times as much gets four times the time, and so half as many problems."""
        return spent[family] * (drawn[family] + 1) ** 2

    def problems() -> Iterator[tuple[tuple[str, str], Problem[Any]]]:
        while (left := deadline - time.perf_counter()) > 0 and (unfinished or waiting):
            if entry := next((entry for entry in waiting if entry[0].done()), None):
                waiting.remove(entry)
                compiled, family, problem = entry
                spent[family] += 0 if compiled.exception() else compiled.result() / threads
                yield family, problem
            elif len(waiting) > 2 * threads or not unfinished:
                wait([compiled for compiled, *_ in waiting], min(left, 1), FIRST_COMPLETED)
            elif new := next(streams[family := min(sorted(unfinished), key=progress)], None):
                drawn[family] += 1
                if wants(new):
                    yield family, new
            else:
                unfinished.remove(family)

    compiling, kept_bytes = cast(Device, CompilingDevice(device, pool, 0.002)), device.query().free_bytes // 4
    try:
        for family, problem in problems():
            start = time.perf_counter()
            try:
                found = measure_one(problem, compiling)
            except NotCompiled as pending:
                waiting.append((pending.compiled, family, problem))
            except MemoryError:  # another program may have taken the memory
                pass
            else:
                if found.faults and not device.healthy():
                    raise DeviceError(f"Tuning stopped, and changed nothing. {found.fault_text([*found.faults][-1])}")
                yield family[1], found
            device.release(kept_bytes)
            spent[family] += min(time.perf_counter() - start, _MOST_CHARGED_S)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
