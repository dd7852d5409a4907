"""The code that does a Result's job. It needs only the Result, so it serves one from a file or another GPU."""

from typing import Any

import numpy as np

from explorer.analysis import metrics
from explorer.codegen import scripts, sources
from explorer.core.arrays import Spec
from explorer.core.errors import ExplorerError, ParameterError, unknown
from explorer.core.result import Result
from explorer.experiments import Experiment, find
from explorer.experiments.common.code import LAYOUTS, Snippet
from explorer.experiments.common.method import Method, Problem

__all__ = ["Snippet", "snippets"]


def snippets(result: Result, method: str | None = None) -> list[Snippet]:
    """Python through `compute`, plain CuPy or NumPy, the C calls, and the method's kernels, in that order.

    `method` is by default the best one, or failing that the default. No two snippets share a title.
    """
    if not isinstance(result, Result):
        raise ExplorerError(f"code takes one Result, from run, sweep or load; got {type(result).__name__}.")
    experiment = find(result.experiment)
    problem = _problem(experiment, result)
    chosen, forced, remark = _choose(experiment, result, method)
    on_gpu = (result.device.kind if chosen.needs == "any" else chosen.needs) == "cuda"
    writer = scripts.Writer(experiment, problem, chosen, on_gpu, result.operands)
    has_work = all(spec.size for spec in problem.inputs.values())
    calls = [call for layout in LAYOUTS if has_work for call in experiment.code.c(problem, chosen.name, layout)]
    return [writer.through_compute(forced, remark), *writer.plain(), *calls, *(sources.of(chosen) if on_gpu else [])]


def _problem(experiment: Experiment[Any], result: Result) -> Problem[Any]:
    """A file may hold anything, so only what the experiment validates and names itself reaches the code."""
    own = [operand for operand in result.operands if operand.source != "generated"]
    names = experiment.operand_names
    known = [f"{names[0]}[{i}]" for i in range(len(own))] if experiment.variadic else names
    try:
        for operand in own:
            if operand.name not in known:
                raise unknown("operand", operand.name, known)
        shapes = {operand.name: operand for operand in own}
        specs = {name: Spec(shapes[name].shape, np.dtype(shapes[name].dtype)) for name in known if name in shapes}
        return experiment.describe(result.params, specs)
    except (ExplorerError, TypeError, ValueError, SyntaxError) as error:
        raise ExplorerError(f"This result is damaged, or from a newer version, so it has no code: {error}") from None


def _choose(experiment: Experiment[Any], result: Result, name: str | None) -> tuple[Method[Any], bool, str]:
    """The method to write about, whether `compute` can be told to use it, and what the run said against it."""
    methods = {method.name: method for method in experiment.methods}
    here = [method for method in experiment.methods if method.needs in ("any", result.device.kind)]
    default = methods.get(result.default or "", here[0])
    name = (result.best or default.name) if name is None else name
    record = metrics.named(result, name)
    if not isinstance(name, str) or name not in methods:
        if record is None:
            raise ParameterError(str(unknown("method", name, methods)), "method")
        return default, False, f"{name!r} is not one of {experiment.name}'s own methods, so this uses the default."
    if record is None:
        return methods[name], True, f"{name} did not run in this result."
    if record.status == "skipped":
        return methods[name], False, f"This uses the default method, since {name} was skipped: {record.reason}"
    return methods[name], True, "" if record.status == "ok" else f"{name} was {record.status} here: {record.reason}"
