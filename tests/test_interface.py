"""The public interface stays compatible: every line of interface.txt must stay true.

An addition fails the test until it is recorded, so that it is protected too. Record it with:

    python tests/test_interface.py

That only adds lines. Taking one out of the file is a decision to break users' code.
"""

import contextlib
import inspect
import io
import json
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import get_args

import click

import explorer
from explorer.analysis.row_ranking import RowRanking
from explorer.cli import main
from explorer.cli.flags import ExperimentGroup
from explorer.cli.root import root
from explorer.core.records import SkipCode, Status
from explorer.engine import peers
from explorer.engine.planner import RunEstimate
from explorer.engine.request import CACHES, CHECKS, OPTIONS
from explorer.experiments import catalog
from explorer.io import csv_export
from explorer.io.matrices import ReadOptions
from explorer.profiling.records import Profile
from explorer.questions import Answer, gallery
from explorer.report.check_report import CheckReport
from explorer.report.comparison_text import ComparisonReport

RECORD = Path(__file__).with_name("interface.txt")


def library():
    modules = [name for name in explorer.__all__ if inspect.ismodule(getattr(explorer, name))]
    for name in [*explorer.__all__, *(f"{m}.{name}" for m in modules for name in getattr(explorer, m).__all__)]:
        value = attrgetter(name)(explorer)
        yield f"library {name}"
        if inspect.isfunction(value):
            parameters = [p for p in inspect.signature(value).parameters.values() if p.annotation != "Never"]
            required = [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
            yield f"library {name} requires ({', '.join(required)})"
            yield from (f"library {name} {p.kind.description} {p.replace(annotation=p.empty)}" for p in parameters)
    yield from (f"library Result.{name}" for name in ("output", "to_dict") if hasattr(explorer.Result, name))
    yield from (f"library ExplorerError.{name}" for name in ("code",) if hasattr(explorer.ExplorerError, name))
    yield from (f"option {name}" for name in OPTIONS)
    yield from (f"option check={value}" for value in CHECKS)
    yield from (f"option cache={value}" for value in CACHES)
    yield from (f"option read.{name}" for name in ReadOptions.model_fields)


def error_codes(error=explorer.ExplorerError):
    yield f"error code {error.code}"
    for subclass in error.__subclasses__():
        if subclass.__module__.startswith("explorer."):
            yield from error_codes(subclass)


def experiments():
    yield from (f"question {question.name}" for question in gallery())
    for name, experiment in catalog().items():
        yield f"experiment {name} operands {' '.join(experiment.operand_names)}"
        yield from (f"experiment {name} method {method.name}" for method in peers.with_built_in(experiment))
        for field in experiment.fields:
            yield f"experiment {name} parameter {field.name} default {field.default!r}"
            yield from (f"experiment {name} parameter {field.name} choice {choice}" for choice in field.choices)


def flags(command, path):
    yield f"command {path}"
    for option in command.params:
        takes = "" if getattr(option, "is_flag", False) else " VALUE"
        yield from (f"command {path} {spelling}{takes}" for spelling in option.opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        # Each experiment's flags are the same under every command, so run's stand for all.
        is_repeat = isinstance(command, ExperimentGroup) and command.name != "run"
        for name in ["gemm"] if is_repeat else command.list_commands(context):
            yield from flags(command.get_command(context, name), f"{path} {name}")


def keys(schema, path, definitions):
    """Each key of a JSON schema, with its types."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for variant in schema.get("anyOf", ()):
        yield from keys(variant, path, definitions)
    if schema.get("type") not in (None, "null"):
        yield f"json {path} {schema['type']}"
    for name, inner in schema.get("properties", {}).items():
        yield from keys(inner, f"{path}.{name}", definitions)
    if "items" in schema:
        yield from keys(schema["items"], f"{path}[]", definitions)


def documents():
    models = {"result": explorer.Result, "plan": RunEstimate, "answer": Answer}
    models |= {"check": CheckReport, "comparison": ComparisonReport, "ranking": RowRanking, "profile": Profile}
    for name, model in models.items():
        schema = model.model_json_schema()
        if model is not explorer.Result:
            schema["$defs"]["Result"] = {"type": "object"}  # its keys are listed once, under result
        yield from keys(schema, name, schema["$defs"])
    yield from (f"json result.methods[].status = {status}" for status in get_args(Status))
    yield from (f"json result.methods[].skip_code = {code}" for code in get_args(SkipCode))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["doctor", "--device", "cpu", "--json"])
    yield from (f"json doctor.{key}" for key in json.loads(printed.getvalue()))
    yield from (f"csv {column}" for column in csv_export.to_csv([]).decode("utf-8-sig").strip().split(","))


@cache
def interface():
    return {*library(), *error_codes(), *experiments(), *flags(root, "gpu-explorer"), *documents()}


def recorded():
    return set(RECORD.read_text("utf-8").splitlines())


def test_nothing_public_was_removed_or_changed():
    assert sorted(recorded() - interface()) == []


def test_every_public_addition_is_recorded():
    assert sorted(interface() - recorded()) == [], "Record the additions with: python tests/test_interface.py"


if __name__ == "__main__":
    RECORD.touch()
    RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded() | interface())), "utf-8")
