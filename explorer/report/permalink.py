"""Converts a job's settings to and from a URL's query string, which never holds a path or a token."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlencode

from explorer.core.errors import ExplorerError
from explorer.core.options import check_mode, chosen_methods, memory_limit
from explorer.core.result import Result
from explorer.engine import peers
from explorer.engine.request import parse
from explorer.experiments import Experiment, find

_OPTIONS = ("method", "check", "cache", "memory_limit")
_DEFAULTS: dict[str, Any] = {"check": "auto", "cache": "cold"}
_PAGE_KEYS = ("experiment", "token", "theme")
_MAX_LENGTH = 4000


@dataclass(frozen=True)
class LinkSettings:
    experiment: str
    arguments: dict[str, Any]
    note: str = ""  # what could not be restored


def to_query(experiment: Experiment[Any], params: Mapping[str, Any], arguments: Mapping[str, Any]) -> str:
    """The parameters that are not at their defaults, and the run's options."""
    values = {f.name: params[f.name] for f in experiment.fields if params.get(f.name, f.default) != f.default}
    known = [method.name for method in peers.with_built_in(experiment)]
    methods = ",".join(name for name in chosen_methods(arguments) if name in known)
    options = {"method": methods, "check": check_mode(arguments), "cache": arguments.get("cache")}
    options["memory_limit"] = memory_limit(arguments) and arguments["memory_limit"]
    values |= {name: value for name, value in options.items() if value not in (None, "", True, _DEFAULTS.get(name))}
    return urlencode({"experiment": experiment.name} | {name: _text(value) for name, value in values.items()}, safe=",")


def from_link(link: str) -> LinkSettings | None:
    """None for a link without settings. Keys other than parameters and options are ignored, and listed in `note`."""
    if len(link) > _MAX_LENGTH:
        raise ExplorerError("The link is too long to be a GPU Explorer link.")
    given = dict(parse_qsl(link.strip().partition("#")[0].partition("?")[2]))
    if "experiment" not in given:
        return None
    experiment = find(given["experiment"])
    allowed = ("size", *(field.name for field in experiment.fields), *_OPTIONS)
    arguments: dict[str, Any] = {name: value for name, value in given.items() if name in allowed}
    if "method" in arguments:
        arguments["method"] = arguments["method"].split(",")
    parse(experiment.name, arguments, header_only=True)
    dropped = [repr(name[:40]) for name in given if name not in (*allowed, *_PAGE_KEYS)]
    note = f"A link can set only parameters. Ignored: {', '.join(dropped[:8])}." if dropped else ""
    return LinkSettings(experiment.name, _DEFAULTS | arguments, note)


def from_result(result: Result) -> LinkSettings:
    """The settings that repeat a stored result's job, on generated operands.

    Rejects a result whose `params` hold anything but parameters, so that a file can never name a path to read.
    """
    experiment = find(result.experiment)
    params = experiment.params.parse(result.params)
    arguments = {name: value for name, value in params if value is not None}
    if result.device.kind == "cuda":
        arguments["cache"] = result.conditions.cache
    return LinkSettings(experiment.name, arguments)


def _text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return "x".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value).strip("()")
