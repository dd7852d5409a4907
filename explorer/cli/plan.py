"""The `plan` command: estimates one job without running it."""

from typing import Any

from explorer.cli import terminal
from explorer.cli.flags import ExperimentGroup, json_flag
from explorer.cli.hints import suggesting_sweep
from explorer.engine import planner
from explorer.experiments import Experiment


def _plan(experiment: Experiment[Any], arguments: dict[str, Any], as_json: bool) -> None:
    with suggesting_sweep(experiment, arguments, as_json), terminal.ProgressBar("Planning"):
        estimate = planner.plan(experiment.name, arguments)
    if as_json:
        terminal.echo_json(estimate.to_dict())
    else:
        terminal.echo(str(estimate))


plan = ExperimentGroup("plan", "Count a job's memory and FLOPs, without running it.", _plan, [json_flag("the plan")])
