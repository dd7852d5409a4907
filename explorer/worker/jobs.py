"""The backend's jobs as the worker runs them. Each takes the observer first.

The backend is imported inside them, so that a caller can start its worker before it loads NumPy.
"""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from explorer.worker.messages import Observer

if TYPE_CHECKING:
    from explorer.core.records import DeviceInfo
    from explorer.core.result import Result
    from explorer.devices import Device, DeviceProperties
    from explorer.questions import Answer, Setup

_opened: "dict[str, Device]" = {}


@dataclass(frozen=True)
class DeviceQuery:
    props: "DeviceProperties"  # the device that was asked for
    gpus: "tuple[DeviceInfo, ...]"  # every GPU of the machine


def query_device(observe: Observer, device: str) -> DeviceQuery:
    """Opens a device, so that the next run finds it warm."""
    from explorer.devices import list_gpus

    return DeviceQuery(_open(device).query(), tuple(list_gpus()))


def run(
    observe: Observer, experiment: str, arguments: dict[str, Any], keep_output: bool
) -> "tuple[Result, DeviceProperties]":
    """Streams a run's Snapshots. Returns its result, and the device with the memory that is now free."""
    from explorer.engine.pipeline import execute

    device = _open(arguments.get("device", "auto"))
    return execute(experiment, arguments, observe, thumbnails=True, keep_output=keep_output), device.query()


def ask(observe: Observer, name: str, device: str) -> "Answer":
    """Runs a question. The first update holds its runs and the note on their sizes; the rest are Progress events."""
    from explorer import questions

    def announce(setup: "Setup") -> None:
        observe(([replace(run, operands=None) for run in setup.runs], setup.note))  # lambdas cannot be pickled

    return questions.ask(observe, name, device, thumbnails=True, on_setup=announce)


def preload() -> None:
    import_module("explorer.experiments")
    import_module("explorer.engine.pipeline")


def healthy() -> bool:
    return all(device.healthy() for device in _opened.values())


def _open(name: str) -> "Device":
    from explorer.devices import open_device

    if name not in _opened:
        _opened[name] = open_device(name)
    return _opened[name]
