"""Measures problems that are drawn from every family, for as long as there is time."""

import time
from collections.abc import Generator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from explorer.core.errors import DeviceError
from explorer.devices import Device, DeviceProperties, device_name, open_device
from explorer.engine import inputs
from explorer.engine.compiling import CachedOnlyDevice, NotCompiled
from explorer.engine.profiles.records import Model
from explorer.experiments import Problem, find
from explorer.tuning import focus, problems, processes
from explorer.tuning.measure import Measurement, candidates, measure
from explorer.tuning.problems import Family
from explorer.tuning.sharing import Share

_BATCH_S = 0.3  # about how long a process stays with one family
_MOST_CHARGED_S = 1.0  # for one problem; a longer one has set up a library, for other families too
_MOST_PROBLEMS = 10_000  # that are drawn from one family
_HEAD_START = 0.25  # the share of the time that the sources which compile have to themselves


class _Batch(NamedTuple):
    found: list[Measurement]
    drawn: int
    cost_s: float  # time on the host, and time on the GPU for every process that it keeps waiting


@dataclass
class _Progress:
    """Of one source."""

    delay_s: float
    requested: int = 0  # problems, including those of batches that are still being measured
    drawn: int = 0
    cost_s: float = 0.0

    @property
    def each_s(self) -> float:
        return (self.cost_s + _BATCH_S) / (self.drawn + 1)

    @property
    def requested_s(self) -> float:
        """Every source gets the same time, so the one with the least goes next."""
        return self.delay_s + self.cost_s + (self.requested - self.drawn) * self.each_s


class _Source(NamedTuple):
    """Where a batch's problems come from. Each family is two sources, which get the same time.

    Compiling a kernel takes as long as measuring dozens of problems, so one of the two compiles nothing: it skips any
    problem whose kernels are not in the cache folder yet.
    """

    family: Family
    compiles: bool


def _measure_generated(problem: Problem[Any], device: Device, share: Share) -> Measurement:
    operands = inputs.prepare_inputs(find(problem.experiment), problem, {}, device)[0]
    found = measure(problem, candidates(problem, device.properties), operands, device, turn=share.timing)
    if found.faults and not device.healthy():
        raise DeviceError(found.fault_text([*found.faults][-1]))
    return found


def _try_to_measure(problem: Problem[Any], device: Device, share: Share, compiles: bool) -> list[Measurement]:
    """Returns nothing if the problem has to be skipped, for lack of room or of a compiled kernel.

    Kernels are compiled between the attempts, so that no lock is held meanwhile.
    """
    cached_only = cast(Device, CachedOnlyDevice(device))
    while True:
        compile_missing = None
        with suppress(TimeoutError), share.room_for(problem):
            try:
                return [_measure_generated(problem, cached_only, share)]
            except NotCompiled as missing:
                compile_missing = missing.with_traceback(None).compile  # the traceback holds the operands
            except MemoryError:  # another program may have taken the memory
                pass
            finally:
                device.release(share.kept_bytes)
        if not (compiles and compile_missing):
            return []
        with suppress(Exception):  # the next attempt meets the same error, and records it as the method's fault
            compile_missing()


def _measure_batch(source: _Source, number: int, size: int, model: Model | None, share: Share) -> _Batch:
    device, rng = open_device(device_name(share.props.info)), np.random.default_rng(number)
    found, drawn, cost_s, before = [], 0, 0.0, time.perf_counter()
    with device.active():
        for problem in islice(problems.drawn(source.family, share.props, (0, number)), size):
            if focus.wants(problem, model, share.props, rng):
                found += _try_to_measure(problem, device, share, source.compiles)
            now = time.perf_counter() - share.waited_s
            drawn, cost_s, before = drawn + 1, cost_s + min(now - before, _MOST_CHARGED_S), now
            if cost_s > 3 * _BATCH_S:
                break
    return _Batch(found, drawn, cost_s + (share.processes - 1) * share.timed_s)


def survey(
    props: DeviceProperties, pool: processes.Pool, locks: Path, seconds: float, models: Mapping[str, Model]
) -> Generator[tuple[str, Measurement], None, None]:
    """Yields each measurement with the name of its family.

    Once `models` has an experiment's model, most of the problems whose fastest method it knows are left out. `locks`
    is an empty folder.
    """
    deadline, numbers = time.perf_counter() + seconds, count()
    if pool.size > 1:
        props = replace(props, free_bytes=(props.free_bytes - processes.CONTEXT_BYTES * pool.size) * 9 // 10)
    modes = (True, False) if props.info.kind == "cuda" else (True,)
    delays = {True: 0.0, False: _HEAD_START * seconds * pool.size / len(families := problems.families())}
    progress = {_Source(family, compiles): _Progress(delays[compiles]) for compiles in modes for family in families}
    running: dict[Future[_Batch], tuple[_Source, int]] = {}
    most = _MOST_PROBLEMS // len(modes)
    while (left := deadline - time.perf_counter()) > 0:
        unfinished = [source for source, state in progress.items() if state.requested < most]
        if unfinished and len(running) < pool.size:
            state = progress[source := min(unfinished, key=lambda source: progress[source].requested_s)]
            size = min(1 + int(_BATCH_S / state.each_s), most - state.requested)
            state.requested += size
            model, share = models.get(source.family[0]), Share(locks, pool.size, props)
            running[pool.submit(_measure_batch, source, next(numbers), size, model, share)] = source, size
            if len(running) < pool.size:
                continue
        elif not running:
            return
        for future in pool.first_done(running, left):
            (source, size), batch = running.pop(future), future.result()
            state = progress[source]
            # A batch may stop early. If it drew nothing, the family has no problem for this device, and is finished.
            state.requested += batch.drawn - size if batch.drawn else most
            state.drawn, state.cost_s = state.drawn + batch.drawn, state.cost_s + batch.cost_s
            yield from ((source.family[1], measurement) for measurement in batch.found)
