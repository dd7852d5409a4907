"""Runs a script in a process of its own, so that its settings, its memory and its crashes stay there."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from explorer.core.errors import ParameterError, ReadError

_PACKAGE_PARENT = str(Path(__file__).resolve().parents[2])


def python_command(code: str) -> list[str]:
    """The command that runs `code` in a new process, which finds this package wherever it is."""
    return [sys.executable, "-c", f"import sys; sys.path[0] = {_PACKAGE_PARENT!r}; {code}"]


def require_script(name: str) -> None:
    if name.lower().endswith(".ipynb"):
        raise ParameterError(
            f"{name} is a notebook. In the notebook, run `%load_ext explorer`, and start a cell with %%gpu_profile."
        )
    if Path(name).name in ("python", "python3", "python.exe"):
        raise ParameterError(f"Leave out {name}, as in `gpu-explorer profile script.py`.")
    try:
        Path(name).open("rb").close()
    except OSError as error:
        raise ReadError(f"{name} cannot be read ({error.strerror}). Give the path of a Python script.") from None


def run(arguments: Sequence[str], folder: Path, to_stderr: bool) -> int:
    """Records the script `arguments[0]` in `folder`, and returns its exit status as a shell would.

    With `to_stderr`, the script's standard output goes to standard error.
    """
    command = python_command("from explorer.profiling.child import main; main()")
    process = subprocess.Popen([*command, str(folder), *arguments], stdout=2 if to_stderr else None)

    def pass_on(number: int, _: object) -> None:
        if number != signal.SIGINT or not any(map(os.isatty, range(3))):  # a terminal sends Ctrl-C to both processes
            process.send_signal(number)

    handlers = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        status = process.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status
