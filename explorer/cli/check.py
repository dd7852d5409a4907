"""The `check` command: checks an output file or a Python function, without timing it."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from explorer.cli import terminal
from explorer.cli.exit_codes import FAILED
from explorer.cli.flags import ExperimentGroup, SectionFlag, json_flag
from explorer.cli.hints import command_line
from explorer.core import units
from explorer.core.errors import ParameterError, ReadError, unknown
from explorer.engine import checking
from explorer.experiments import Experiment
from explorer.report.check_report import report_of

_MODULE = "_checked_by_gpu_explorer"  # not "__main__", so that the file's own script does not run


def _check(
    experiment: Experiment[Any], arguments: dict[str, Any], output: str | None, function: str | None, as_json: bool
) -> int:
    if (output is None) == (function is None):
        raise ParameterError("Give one thing to check: either --output FILE or --function FILE.py:NAME.")

    def write_command(found: Mapping[str, Any]) -> str:
        texts = {key: units.setting(list(value) if isinstance(value, tuple) else value) for key, value in found.items()}
        return command_line("check", experiment, {"function": function, **arguments, **texts})

    with redirect_stdout(sys.stderr), terminal.ProgressBar("Checking") as bar:  # the function may print
        candidate = output if function is None else _load_function(function)
        report = report_of(checking.check(experiment.name, candidate, arguments, bar.update), write_command)
    if as_json:
        terminal.echo_json(report.to_dict())
    else:
        terminal.echo(str(report))
    return 0 if report.ok else FAILED


def _load_function(text: str) -> Callable[..., Any]:
    file, _, name = text.rpartition(":")
    if not (file and name.isidentifier()):  # the colon may be that of a Windows drive
        file, name = text, ""
    checking.reject_cuda_source(file)
    if not file.endswith(".py"):
        raise ParameterError(f"--function takes FILE.py:NAME, such as mine.py:matmul, not {text!r}.", "function")
    members = vars(_import(Path(file)))
    if callable(found := members.get(name)):
        return found  # type: ignore[no-any-return]
    if name in members:
        raise ParameterError(f"{name} in {file} is of type {type(found).__name__}. Name a function.", "function")
    defined = [key for key, value in members.items() if inspect.isfunction(value) and value.__module__ == _MODULE]
    if not defined:
        raise ParameterError(f"{file} defines no function{f' named {name}' if name else ''}.", "function")
    if not name:
        raise ParameterError(f"Name the function, as in {file}:{defined[0]}. Choose from: {', '.join(defined)}.")
    raise unknown(f"function in {file}:", name, defined, "function")


def _import(path: Path) -> ModuleType:
    """Runs the file. As with `python FILE`, it can import the modules beside it."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise ReadError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = str(path.resolve())
    sys.path.insert(0, str(path.resolve().parent))
    try:
        exec(compile(source, module.__file__, "exec"), vars(module))
    except SystemExit:
        raise ReadError(
            f'{path} exits when it is imported. Put its script under `if __name__ == "__main__":`.'
        ) from None
    except Exception as error:
        raise ReadError(f"{path} cannot be imported. {type(error).__name__}: {error}") from None
    return module


check = ExperimentGroup(
    "check",
    "Check your own output or function against NumPy, without timing it.",
    _check,
    [
        SectionFlag("What to check", "output", "FILE", "An output, which needs the operands that it came from."),
        SectionFlag(
            "What to check",
            "function",
            "FILE.py:NAME",
            "A function of the operands. Unless you give those or every size, it is tried on awkward cases.",
        ),
        json_flag("the report"),
    ],
    "Exit status: 0 if the status is ok, 1 for any other status, and 2 if the input was rejected.",
    omitted=checking.BENCHMARK_OPTIONS,
)
