"""Wraps a user's function as an ordinary method."""

from collections.abc import Callable
from typing import Any

from explorer.core.arrays import Array
from explorer.devices import Device
from explorer.engine.conversion import as_array
from explorer.experiments import Method, Plan, Problem


def as_method(name: str, function: Callable[..., Any], dtypes: tuple[str, ...]) -> Method[Any]:
    """The method's workspace holds the copies of the operands that the function gets, and their later comparison."""

    def prepare(problem: Problem[Any], device: Device) -> Plan:
        def run(*operands: Array) -> Array:
            try:
                output = function(*operands)
            except SystemExit as error:
                raise RuntimeError(f"it called sys.exit({error.code!r})") from None
            except TypeError as error:
                if error.__traceback__ and error.__traceback__.tb_next:  # raised inside the function, not by the call
                    raise
                raise TypeError(f"{error}. It is called with ({', '.join(problem.inputs)})") from None
            if output is None:
                raise TypeError("it returned None; it must return the output")
            return device.to_device(as_array("its output", output))

        return Plan(run)

    return Method(
        name,
        name,
        "Your function.",
        prepare,
        dtypes=dtypes,
        arithmetic=lambda problem, props: None,
        workspace=lambda problem: 2 * problem.input_bytes,
        trusted=False,
    )
