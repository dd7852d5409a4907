"""Run matrix and FFT jobs on your own GPU: checked against NumPy, timed, and explained.

The names in `__all__` are public. Every submodule is internal.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Never, overload

from explorer.core.errors import ExplorerError

# The rest is imported on first use, so that the command and the dashboard's worker start before NumPy loads.
if TYPE_CHECKING:
    from collections.abc import Iterator
    from concurrent.futures import Executor
    from os import PathLike

    from explorer.codegen.snippet import Snippet
    from explorer.core.result import Result
    from explorer.engine.planner import RunEstimate
    from explorer.questions import Answer
    from explorer.ui import Dashboard

__all__ = ["ExplorerError", "Result", "ask", "code", "compute", "dashboard", "load", "plan", "run", "sweep"]


# A `*refused` only lets a value passed by position get a message that names its keyword.
def run(experiment: str, /, *rejected: Never, **arguments: Any) -> Result:
    """Gives every method the same operands, checks each against NumPy, and times it.

    `arguments` are the experiment's parameters, your own operands (arrays or paths; otherwise they are
    generated), and these options:

    - device: "auto", "cpu", "cuda" or "cuda:N".
    - method: a name or a list of names, to run only those.
    - extra: {"name": function}, to race your own functions of the operands.
    - check: "auto", "full" to compare every element with NumPy, or "none".
    - cache: "cold" or "warm", the state of the GPU's L2 cache for each sample.
    - memory_limit: the most device memory to use, in bytes or as text such as "4GiB".
    - read: options for the file readers.
    """
    from explorer import _error_hints
    from explorer.engine import pipeline

    if rejected:
        raise _error_hints.needs_keywords("run", experiment)
    with _error_hints.several_values(experiment, arguments):
        return pipeline.execute(experiment, arguments)


def compute(experiment: str, /, *rejected: Never, **arguments: Any) -> Any:
    """Only the answer, by the default method or by `method`, with no check and no timing.

    NumPy arrays give a NumPy array. Arrays on the GPU give a CuPy array, computed on the current stream.
    No operand is changed.
    """
    import explorer.engine.compute as computing  # the quickest form of import, on a hot path

    if rejected:
        from explorer import _error_hints

        raise _error_hints.needs_keywords("compute", experiment)
    return computing.compute(experiment, arguments)


def code(result: Result, /, method: str | None = None) -> list[Snippet]:
    """Source files that do a Result's job by its best method, or by `method`: Python, C, and that method's kernels.

    Each has a `title`, a `language`, a `text` and a `note`, and prints as a whole. It needs no GPU.
    """
    from explorer.codegen.generate import snippets

    return snippets(result, method)


def plan(experiment: str, /, *rejected: Never, **arguments: Any) -> RunEstimate:
    """The memory, FLOPs and methods of what `run` would do. Allocates nothing; see `.fits` and `.to_dict()`."""
    from explorer import _error_hints
    from explorer.engine import planner

    if rejected:
        raise _error_hints.needs_keywords("plan", experiment)
    with _error_hints.several_values(experiment, arguments):
        return planner.plan(experiment, arguments)


def sweep(
    experiment: str,
    /,
    *rejected: Never,
    out: str | PathLike[str] | None = None,
    executor: Executor | None = None,
    **arguments: Any,
) -> Iterator[Result]:
    """Yields a Result for each combination of the listed values. A point runs when the iteration reaches it.

    `arguments` are `run`'s. A list, a range or text such as "64:4096:x2" sweeps; a tuple is one value; operands
    never sweep. A point that does not fit gives a Result whose methods are skipped with the reason.

    - out: a JSON Lines file, to which each point is added as it finishes. Points found there are not run again.
    - executor: any concurrent.futures.Executor, or a Dask Client. Results then come in the order they finish.
    """
    from explorer import _error_hints
    from explorer.sweeps import grid, runner

    if rejected:
        raise _error_hints.needs_keywords("sweep", experiment)
    with _error_hints.several_values(experiment, arguments, sweeping=True):
        swept = grid.expand(experiment, arguments)
    return runner.execute(swept, out=out, executor=executor)


@overload
def ask() -> dict[str, str]: ...
@overload
def ask(question: str, /, *, device: str = "auto", replay: bool = False) -> Answer: ...
def ask(question: str | None = None, /, *, device: str = "auto", replay: bool = False) -> Answer | dict[str, str]:
    """Answers a question of the gallery by measuring; see `.text`, `.results` and `.to_dict()`.

    With no question, gives each question's name and words. With `replay`, nothing runs: the answer is from the
    H100 recording.
    """
    from explorer import questions

    if question is None:
        return {entry.name: entry.text for entry in questions.gallery()}
    if replay and device != "auto":
        raise ExplorerError("replay runs nothing, so it takes no device. Leave one of them out.")
    return questions.recording.replay(question) if replay else questions.ask(None, question, device)


def load(path: str | PathLike[str], /) -> list[Result]:
    """The Results in a file that a sweep, or the command's --json, wrote. A damaged line is left out with a warning."""
    import warnings

    from explorer.io import output_files, paths, store

    contents = store.read(paths.as_path(path))
    if contents.warning:
        warnings.warn(contents.warning, stacklevel=2)
    return contents.results


def dashboard(experiment: str = "gemm", /, *rejected: Never, **arguments: Any) -> Dashboard:
    """The dashboard as a notebook widget, starting from `run`'s arguments. Its `result` is the latest Result."""
    from explorer.ui import Dashboard

    if rejected:
        from explorer import _error_hints

        raise _error_hints.needs_keywords("dashboard", experiment)
    return Dashboard(experiment, **arguments)


def __getattr__(name: str) -> Any:
    if name != "Result":
        raise AttributeError(f"module 'explorer' has no attribute {name!r}")
    from explorer.core.result import Result

    return Result


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
