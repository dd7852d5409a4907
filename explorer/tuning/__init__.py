"""Measures a device, so that the default methods are those that are fastest on it."""

import math
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from explorer.core import units
from explorer.core.errors import DeviceError, ParameterError
from explorer.core.progress import Observer, Progress
from explorer.devices import Device, open_device
from explorer.engine import compute, inputs
from explorer.engine.memory import out_of_memory
from explorer.engine.planner import schedule
from explorer.engine.profiles import Profile, store
from explorer.engine.profiles.records import Picks, pick_key
from explorer.engine.request import parse
from explorer.io import output_files
from explorer.tuning import hardware, learning, measure, survey
from explorer.tuning.focus import Focus

SECONDS, _MOST_SECONDS = 150, 3600
_MEASURING = 0.92  # the share of those seconds that is not left for learning
_PICK_SAMPLES = 21
_BUSY = "Another process was using the GPU, so the times may be wrong. Tune again when the GPU is idle."
PROFILE_FILE = output_files.OutputFormat("a tuning profile", (".json",), rb'\{\s*"format":.*"kernels":.*"peaks":')


def tune(observe: Observer | None, device_name: str, seconds: object = SECONDS, out: object = None) -> Profile:
    """Stores the device's profile, and a copy at `out`. If it is interrupted, nothing is stored."""
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 1 <= seconds <= _MOST_SECONDS:
        raise ParameterError(f"seconds must be a number from 1 to {_MOST_SECONDS}; got {seconds!r}.", "seconds")
    device = _open(device_name)
    copy = None if out is None else output_files.checked_path(out, PROFILE_FILE, {})
    path = store.writable_path(Profile, device.properties)

    def report(stage: str, fraction: float) -> None:
        if observe:
            observe(Progress(stage, fraction))

    with device.active():
        try:
            report("Measuring the peak rates and the transfers", 0.0)
            peaks, transfers = hardware.peaks(device), hardware.transfers(device)
            seconds *= _MEASURING
            families = survey.every_family(device.query(), seed=0)
            found, focus, start = [], Focus(device.properties, peaks), time.perf_counter()
            with closing(survey.survey(device, families, seconds, wants=focus.wants)) as measurements:
                for item in measurements:
                    found.append(item)
                    share = min(1, (time.perf_counter() - start) / seconds)
                    report(f"Checked and timed {len(found):,} problems", 0.04 + 0.86 * share)
                    focus.advance(found, share)
            is_busy = device.conditions(cold=True).busy and device.info.kind == "cuda"
        finally:
            device.release()
    faults = learning.faults(found)
    profile = Profile(
        **store.stamp(device.properties),
        peaks=peaks,
        transfers=transfers,
        families=learning.summaries(found[: focus.unbiased]),
        faulty={experiment: tuple(methods) for experiment, methods in faults.items()},
        warnings=(*(text for methods in faults.values() for text in methods.values()), *[_BUSY] * is_busy),
        models=learning.models(found, peaks, lambda share: report("Learning from the times", 0.9 + 0.1 * share)),
    )
    store.write(profile, path)
    store.delete_stale_picks(device.properties)
    reload()
    if copy:
        with output_files.open_checked(copy, PROFILE_FILE) as file:
            file.write(path.read_bytes())
    return profile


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
