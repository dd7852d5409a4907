"""The `run` and `plan` commands."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from explorer.analysis import metrics
from explorer.cli import FAILED, terminal
from explorer.cli.flags import ExperimentGroup, SectionOption, json_flag
from explorer.cli.hints import suggesting_sweep
from explorer.codegen.generate import snippets
from explorer.core import units
from explorer.core.errors import ExplorerError
from explorer.core.result import Result
from explorer.engine import pipeline, planner
from explorer.engine.operand_files import read_files
from explorer.engine.request import flatten, parse
from explorer.experiments import Experiment
from explorer.io import output_files, paths
from explorer.report import plain_text


def exit_status(results: Iterable[Result]) -> int:
    failed = any(method.status in ("wrong", "failed") for result in results for method in result.methods)
    return FAILED if failed else 0


def output_path(text: str, suffix: str, experiment: Experiment[Any], arguments: Mapping[str, Any]) -> Path:
    """A path that can be written, and that is not one of the job's own operands."""
    path = paths.as_path(text)
    output_files.require_writable(path)
    if path.suffix.lower() != suffix:
        raise ExplorerError(f"{path} would hold {suffix} data. Name it {path.with_suffix(suffix)}.")
    for name, source in flatten(experiment, arguments).items():
        operand = paths.as_path(source)
        if path.exists() and operand.exists() and path.samefile(operand):
            raise ExplorerError(f"{path} is the operand {name}, which would be lost. Choose another path.")
    return path


def _run(experiment: Experiment[Any], arguments: dict[str, Any], as_json: bool, save: str | None, code: bool) -> int:
    if code and as_json:
        raise ExplorerError("With --json the output is only JSON, so it has no room for --code. Leave one of them out.")
    target = None if save is None else output_path(save, ".npy", experiment, arguments)
    with suggesting_sweep(experiment, arguments, as_json), terminal.ProgressBar("Starting") as bar:
        if target:
            arguments = read_files(experiment, arguments)
            _require_disk_space(target, experiment, arguments)
        result = pipeline.execute(
            experiment.name, arguments, lambda now: bar.update(now.stage, now.fraction), keep_output=bool(target)
        )
    try:
        if as_json:
            terminal.echo_json(result.to_dict())
        else:
            terminal.show(plain_text.renderable(result))
        for snippet in snippets(result) if code else ():
            terminal.echo(f"\n{snippet}")
    finally:  # a closed pipe must not cost the output
        if target:
            _save(result, target)
    return exit_status([result])


def _require_disk_space(target: Path, experiment: Experiment[Any], arguments: Mapping[str, Any]) -> None:
    if planner.plan(experiment.name, arguments).fits:  # otherwise the run's own refusal says more
        output = parse(experiment.name, arguments).problem.output
        output_files.require_writable(target, output.size * output_files.npy_dtype(output.dtype).itemsize)


def _save(result: Result, target: Path) -> None:
    output, method = result.output, metrics.primary_method(result)
    if output is None or method is None:
        return terminal.warn(f"Warning: no method gave an answer that can be trusted, so {target} was not written.")
    with output_files.open_atomic(target) as file:
        output_files.write_npy(file, output)
    dtype = output_files.npy_dtype(output.dtype)
    widened = f" (.npy has no {output.dtype}; no value changed)" * (dtype != output.dtype)
    terminal.warn(f"Saved {method.name}'s output, {units.shape(output.shape)} {dtype}{widened}, to {target}.")
    if method.status != "ok":
        terminal.warn(f"Warning: its status is {method.status}. {method.reason}")


def _plan(experiment: Experiment[Any], arguments: dict[str, Any], as_json: bool) -> int:
    with suggesting_sweep(experiment, arguments, as_json), terminal.ProgressBar("Planning"):
        planned = planner.plan(experiment.name, arguments)
    if as_json:
        terminal.echo_json(planned.to_dict())
    else:
        terminal.echo(str(planned))
    return 0


run = ExperimentGroup(
    "run",
    "Race a job's methods, each checked against NumPy and timed.",
    _run,
    [
        json_flag("the result"),
        SectionOption("Output", "save", "Write the best method's output.", metavar="FILE.npy"),
        SectionOption("Output", "code", "Print Python, C and kernels for the best method.", is_flag=True),
    ],
)
plan = ExperimentGroup("plan", "Count a job's memory and FLOPs, without running it.", _plan, [json_flag("the plan")])
