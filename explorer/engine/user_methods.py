"""The user's own functions, as methods."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from explorer.core.arrays import Array, module_of
from explorer.devices import Device
from explorer.engine.converting import as_array
from explorer.experiments.common.method import Method, Plan, Problem


def as_method(name: str, function: Callable[..., Any]) -> Method[Any]:
    """Its workspace is for the copies of the operands that it is given, and for comparing them afterwards."""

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

    return Method(name, name, "Your own function.", prepare, workspace=lambda problem: 2 * problem.input_bytes)


def changed(names: Sequence[str], originals: Sequence[Array], copies: Sequence[Array]) -> list[str]:
    """The operands whose bits differ from their originals'."""

    def bits(array: Array) -> Array:
        return module_of(array).ascontiguousarray(array).reshape(-1).view(np.uint8)

    triples = zip(names, originals, copies, strict=True)
    return [name for name, x, y in triples if x.shape != y.shape or not bool((bits(x) == bits(y)).all())]
