"""One point, in whichever process runs it."""

import threading
from datetime import UTC, datetime

from explorer.core import progress
from explorer.core.errors import InsufficientMemoryError, ParameterError
from explorer.core.records import Conditions, DeviceInfo, MethodResult, Status
from explorer.core.result import Result
from explorer.devices import Device, open_device
from explorer.engine import pipeline
from explorer.experiments import find
from explorer.sweeps.grid import Point

_timing_lock = threading.RLock()  # the threads of a pool would spoil each other's timings


def device_of(point: Point) -> Device:
    return open_device(point.arguments.get("device", "auto"))


def measure(point: Point, observe: progress.Observer | None = None) -> Result:
    """A point that cannot run gives a result too, whose methods are skipped with the reason."""
    device = device_of(point).info
    if point.rejection:
        return not_run(point, device, "skipped", point.rejection)
    try:
        with _timing_lock:
            result = pipeline.execute(point.experiment, point.arguments, observe, keep_output=False)
    except (InsufficientMemoryError, ParameterError) as error:
        return not_run(point, device, "skipped", str(error))
    return result.replace(sweep=point.record)


def not_run(point: Point, device: DeviceInfo, status: Status, reason: str) -> Result:
    titles = {m.name: m.title for m in find(point.experiment).methods if m.needs in ("any", device.kind)}
    chosen = point.arguments.get("method")
    names = [*([chosen] if isinstance(chosen, str) else chosen or titles), *point.arguments.get("extra", ())]
    return Result(
        experiment=point.experiment,
        params=point.params,
        device=device,
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
        methods=tuple(
            MethodResult(name=name, title=titles.get(name, name), status=status, reason=reason)
            for name in dict.fromkeys(names)
        ),
        conditions=Conditions(cache=point.arguments.get("cache", "cold") if device.kind == "cuda" else "warm"),
        sweep=point.record,
    )


def was_skipped(result: Result) -> bool:
    return all(method.status == "skipped" for method in result.methods)
