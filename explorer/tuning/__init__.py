"""Measures a device, so that the default methods are those that are fastest on it."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from explorer.core import units
from explorer.core.errors import DeviceError, ParameterError
from explorer.core.progress import Observer, Progress
from explorer.devices import Device, DeviceProperties, open_device
from explorer.engine import compute, inputs
from explorer.engine.memory import out_of_memory
from explorer.engine.planner import schedule
from explorer.engine.profiles import Profile, store
from explorer.engine.profiles.records import Model, Peaks, Picks, pick_key
from explorer.engine.request import parse
from explorer.io import output_files
from explorer.tuning import hardware, learning, measure, processes, survey

SECONDS, _MOST_SECONDS = 150, 3600
_MEASURING = 0.92  # the share of those seconds that is not left for learning
_ROUGH_FITS_AT = (0.3, 0.5, 0.75)  # the shares of the measuring time after which it learns from what it has so far
_SHARED_FROM_S = 20  # a shorter run would gain nothing from more processes, which take seconds to start
_PICK_SAMPLES = 21
_LEARNING = "Learning from the times"
_BUSY = "Another process was using the GPU, so the times may be wrong. Tune again when the GPU is idle."
PROFILE_FILE = output_files.OutputFormat("a tuning profile", (".json",), rb'\{\s*"format":.*"kernels":.*"peaks":')


def tune(observe: Observer | None, device_name: str, seconds: object = SECONDS, out: object = None) -> Profile:
    """Stores the device's profile, and a copy at `out`. If it is interrupted, nothing is stored."""
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 1 <= seconds <= _MOST_SECONDS:
        raise ParameterError(f"seconds must be a number from 1 to {_MOST_SECONDS}; got {seconds!r}.", "seconds")
    device = _open(device_name)
    copy = None if out is None else output_files.checked_path(out, PROFILE_FILE, {})
    path = store.writable_path(Profile, device.properties)

    latest: list[Progress] = []

    def report(stage: str, fraction: float) -> None:
        latest[:] = [Progress(stage, fraction)]
        report_again()

    def report_again() -> None:  # which is a chance to cancel
        if observe:
            observe(latest[0])

    with device.active():
        try:
            report("Measuring the peak rates and the transfers", 0.0)
            peaks, transfers = hardware.peaks(device), hardware.transfers(device)
            is_busy = _is_busy(device)
        finally:
            device.release()
    props = device.query()
    count = processes.count_for(props) if seconds >= _SHARED_FROM_S else 1
    folder = TemporaryDirectory(prefix="gpu-explorer-", ignore_cleanup_errors=True)
    with folder as locks, processes.started(count, props, report_again) as pool:
        try:
            found, early = _measurements(props, peaks, pool, Path(locks), seconds * _MEASURING, report)
            models = learning.models(found, peaks, lambda share: report(_LEARNING, 0.9 + 0.1 * share), pool)
        except DeviceError as error:
            raise DeviceError(f"Tuning stopped, and changed nothing. {error}") from error
        finally:
            with device.active():
                device.release()
    is_busy = is_busy or _is_busy(device)
    faults = learning.faults(found)
    profile = Profile(
        **store.stamp(device.properties),
        peaks=peaks,
        transfers=transfers,
        families=learning.summaries(found[:early]),
        faulty={experiment: tuple(methods) for experiment, methods in faults.items()},
        warnings=(*(text for methods in faults.values() for text in methods.values()), *[_BUSY] * is_busy),
        models=models,
    )
    store.write(profile, path)
    store.delete_stale_picks(device.properties)
    reload()
    if copy:
        with output_files.open_checked(copy, PROFILE_FILE) as file:
            file.write(path.read_bytes())
    return profile


def _measurements(
    props: DeviceProperties,
    peaks: Peaks,
    pool: processes.Pool,
    locks: Path,
    seconds: float,
    report: Callable[[str, float], None],
) -> tuple[learning.Found, int | None]:
    """Also returns how many measurements there were before it began to prefer the doubtful problems."""
    rough: dict[str, Model] = {}
    found, early, fits_at, start = [], None, list(_ROUGH_FITS_AT), time.perf_counter()
    with closing(survey.survey(props, pool, locks, seconds, rough)) as measurements:
        for item in measurements:
            found.append(item)
            share = min(1, (time.perf_counter() - start) / seconds)
            report(f"Checked and timed {len(found):,} problems", 0.04 + 0.86 * share)
            if fits_at and share >= fits_at[0]:
                del fits_at[0]
                early = early or len(found)
                rough |= learning.models(found, peaks, lambda share: None, pool, effort=0.25)
    return found, early


def _is_busy(device: Device) -> bool:
    with device.active():
        return device.info.kind == "cuda" and device.conditions(cold=True).busy


def reset(observe: Observer | None, device_name: str) -> str:
    """Goes back to the built-in defaults, and returns a sentence on what was deleted."""
    props = _open(device_name).properties
    deleted = " and ".join(map(str, store.delete(props)))
    reload()
    return f"{f'Deleted {deleted}' if deleted else 'Nothing was tuned'}. {props.info.name} has the built-in defaults."


def pick(observe: Observer | None, experiment: str, arguments: Mapping[str, Any], only: str = "") -> str:
    """Checks and times the candidates for one job, and makes the fastest its default. Returns a sentence on that.

    With `only`, the candidates are that method and the present default.
    """
    request = parse(experiment, arguments)
    if request.methods:
        raise ParameterError(
            "Tuning chooses the method, so it cannot be combined with method. Leave one out.", "method"
        )
    device = open_device(request.device)
    planned = schedule(request, device.query(), keep_output=False)
    default, problem = planned.require_fit(), planned.problem
    able = [method for method, skip in planned.methods if method.tunable and not skip]
    emulate = any(method.emulated and (request.emulate or method.name == only) for method in able)
    methods = [m for m in able if (m.name in (only, default.name) if only else emulate or not m.emulated)]
    if len(methods) < 2 or problem.is_empty:
        return f"{default.title} stays the default, because there is no other candidate for this job."
    path = store.writable_path(Picks, device.properties)
    with device.active():
        try:
            operands = inputs.prepare_inputs(request.experiment, problem, request.user_arrays, device)[0]
            times = measure.measure(problem, methods, operands, device, _PICK_SAMPLES).seconds
        except MemoryError as error:
            raise out_of_memory(error) from None
        finally:
            device.release()
    best = min(methods, key=lambda method: times[method.name])
    if times[best.name] == math.inf or (only and best.name != only):
        return f"{default.title} stays the default: in a whole call, no other method was both right and faster."
    store.add_pick(device.properties, pick_key(problem, emulate), best.name, path)
    reload()
    opt_in = " with emulate=True" * emulate
    return f"{best.title} is now the default for this job{opt_in}. It took {units.seconds(times[best.name])}."


def _open(name: str) -> Device:
    device = open_device(name)
    if device.info.kind == "cpu" and name != "cpu":
        reason = device.info.note.removeprefix("Running on the CPU. ")
        raise DeviceError(f"There is no GPU to tune. {reason} To tune the CPU's methods, give the device as cpu.")
    return device


def reload() -> None:
    """Makes this process follow the files as they are now."""
    store.forget()
    compute.forget_plans()
