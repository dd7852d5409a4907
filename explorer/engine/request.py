"""Sorts the arguments of a run into parameters, own operands and options."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from explorer.core import units
from explorer.core.arrays import Array, Spec
from explorer.core.errors import ExplorerError, ParameterError, unknown
from explorer.engine.converting import as_array
from explorer.experiments import Experiment, find
from explorer.experiments.common.method import Problem

OPTIONS = ("device", "method", "extra", "check", "cache", "memory_limit", "read")
CHECKS, CACHES = ("auto", "full", "none"), ("cold", "warm")


@dataclass(frozen=True)
class UserArray:
    """One of the user's operands, where they keep it."""

    array: Array
    source: str = "array"
    notes: tuple[str, ...] = ()

    @property
    def on_host(self) -> bool:
        return isinstance(self.array, np.ndarray)


@dataclass(frozen=True)
class Request:
    experiment: Experiment[Any]
    problem: Problem[Any]
    user_arrays: dict[str, UserArray]
    device: str = "auto"
    methods: tuple[str, ...] = ()  # empty for all of them
    extra: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    check: str = "auto"
    cold: bool = True
    memory_limit: int | None = None


def parse(
    name: str, arguments: Mapping[str, Any], *, header_only: bool = False, without: tuple[str, ...] = ()
) -> Request:
    """With `header_only`, files that declare their shape are not read: the request serves only to plan.

    `without` names the options that the caller does not take.
    """
    experiment = find(name)
    given = {key: value for key, value in arguments.items() if value is not None}
    taken = [option for option in OPTIONS if option not in without]
    known = [*(f.name for f in experiment.fields), "size", *experiment.operand_names, *taken]
    for key in given.keys() - set(known):
        raise unknown(f"argument of {name}:", key, known)
    options = {key: given.pop(key) for key in OPTIONS if key in given}
    user_arrays, defaults = _gather(experiment, given, options.get("read"), header_only)
    params = {key: value for key, value in given.items() if key not in experiment.operand_names}
    problem = experiment.describe(
        defaults | params, {k: Spec(v.array.shape, v.array.dtype) for k, v in user_arrays.items()}
    )
    extra = _extra(experiment, options.get("extra", {}))
    check = options.get("check", "auto")
    limit = options.get("memory_limit")
    return Request(
        experiment,
        problem,
        user_arrays,
        _device(options.get("device", "auto"), user_arrays),
        _methods(experiment, options.get("method", ()), extra),
        extra,
        _choice("check", ("none", "auto")[check] if isinstance(check, bool) else check, CHECKS),
        _choice("cache", options.get("cache", "cold"), CACHES) == "cold",
        None if limit is None else units.parse_size(limit, "memory_limit"),
    )


def flatten(experiment: Experiment[Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The operands among the arguments, in the experiment's order, with a list's items named one by one."""
    found = {name: arguments[name] for name in experiment.operand_names if arguments.get(name) is not None}
    if not (experiment.variadic and found):
        return found
    ((name, items),) = found.items()
    if not isinstance(items, list | tuple) or len(items) < 2:
        raise ParameterError(f"{name} must be a list of at least two arrays or files.", name)
    return {f"{name}[{position}]": item for position, item in enumerate(items)}


def _gather(
    experiment: Experiment[Any], given: Mapping[str, Any], read: Any, header_only: bool
) -> tuple[dict[str, UserArray], dict[str, Any]]:
    """The own operands, and the default parameters that their files imply."""
    user_arrays: dict[str, UserArray] = {}
    defaults: dict[str, Any] = {}
    if read is not None:
        from explorer.io.matrices import ReadOptions

        ReadOptions.parse(read)  # a mistake in it is rejected even where no file is read
    for name, value in flatten(experiment, given).items():
        if isinstance(value, UserArray):
            user_arrays[name] = value
        elif isinstance(value, str | os.PathLike) or hasattr(value, "signal_axes"):
            loaded = _read(value, read, header_only)
            array = loaded.array.reshape(-1) if loaded.vector and name in experiment.vectors else loaded.array
            user_arrays[name] = UserArray(as_array(name, array), loaded.source, loaded.notes)
            if loaded.signal_axes:
                defaults |= experiment.signal_defaults(loaded.signal_axes)
        else:
            user_arrays[name] = UserArray(as_array(name, value))
    return user_arrays, defaults


def _read(source: Any, read: Any, header_only: bool) -> Any:
    from explorer.io import matrices

    if isinstance(source, matrices.Loaded):
        return source
    return (matrices.read_header if header_only else matrices.read_matrix)(source, matrices.ReadOptions.parse(read))


def _device(name: Any, user_arrays: Mapping[str, UserArray]) -> Any:
    """Operands that are on a GPU choose it."""
    gpus = [operand.array.device.id for operand in user_arrays.values() if not operand.on_host]
    return f"cuda:{gpus[0]}" if gpus and name in ("auto", "cuda") else name


def _choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ParameterError(f"{name} must be one of {', '.join(choices)}; got {value!r}.", name)
    return value


def _extra(experiment: Experiment[Any], extra: Any) -> Mapping[str, Callable[..., Any]]:
    if not isinstance(extra, Mapping) or not all(isinstance(k, str) and k and callable(v) for k, v in extra.items()):
        raise ParameterError('extra must map names to functions, as in extra={"mine": fn}.', "extra")
    for method in experiment.methods:
        if method.name in extra:
            raise ExplorerError(f"{method.name!r} is one of {experiment.name}'s own methods. Give yours another name.")
    return extra


def _methods(experiment: Experiment[Any], chosen: Any, extra: Mapping[str, Any]) -> tuple[str, ...]:
    names = tuple(chosen) if isinstance(chosen, list | tuple) else (chosen,)
    known = [*(method.name for method in experiment.methods), *extra]
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise ParameterError(str(unknown("method", name, known)), "method")
    return tuple(dict.fromkeys(names))
