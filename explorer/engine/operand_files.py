"""Reads a job's operands once, for callers that use them more than once."""

import os
from collections.abc import Mapping
from typing import Any

from explorer.engine.converting import as_array
from explorer.engine.request import UserArray
from explorer.experiments import Experiment


def read_files(experiment: Experiment[Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The same arguments, with what each file holds in place of its path, and other operands as arrays."""

    def read(name: str, value: Any) -> Any:
        if not isinstance(value, str | os.PathLike):
            is_read = isinstance(value, UserArray) or hasattr(value, "signal_axes")
            return value if is_read else as_array(name, value)
        from explorer.io import matrices

        return matrices.read_matrix(value, matrices.ReadOptions.parse(arguments.get("read")))

    loaded = dict(arguments)
    for name in [name for name in experiment.operand_names if name in loaded]:
        several = experiment.variadic and isinstance(loaded[name], list | tuple)
        loaded[name] = [read(name, item) for item in loaded[name]] if several else read(name, loaded[name])
    return loaded
