"""Run matrix and FFT jobs on your own GPU: checked against NumPy, timed, and explained.

The names in `__all__` are public. Every other submodule is internal.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, Never, overload

from explorer.core.errors import ExplorerError

# The rest is imported on first use, so that the command and the dashboard's worker start before NumPy loads.
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from concurrent.futures import Executor
    from os import PathLike

    from explorer import fft, linalg, signal, testing
    from explorer._results import compare, frontier, load, rank_rows
    from explorer.codegen.snippet import Snippet
    from explorer.core.result import Result
    from explorer.engine.planner import RunEstimate
    from explorer.engine.prepared import PreparedPlan
    from explorer.engine.profiles import Profile
    from explorer.linalg import matmul
    from explorer.questions import Answer
    from explorer.testing import check
    from explorer.ui import Dashboard

    Gpus = str | PathLike[str] | Iterable[str | PathLike[str]] | None

__all__ = [
    "ExplorerError", "Result", "ask", "check", "code", "compare", "compute", "dashboard", "fft", "frontier",
    "linalg", "load", "matmul", "plan", "prepare", "rank_rows", "run", "signal", "sweep", "testing", "tune",
]  # fmt: skip

_DEFINED_IN = {
    "Result": "explorer.core.result",
    "check": "explorer.testing",
    "compare": "explorer._results",
    "frontier": "explorer._results",
    "load": "explorer._results",
    "matmul": "explorer.linalg",
    "rank_rows": "explorer._results",
}


# A `*rejected` only lets a value passed by position get a message that names its keyword.
def run(experiment: str, /, *rejected: Never, estimate: Gpus = None, **arguments: Any) -> Result:
    """Benchmark every method of an experiment on the same operands.

    Each method's output is checked against NumPy in double precision, and then the method is timed.

    Parameters
    ----------
    experiment : str
        One of "gemm", "gemv", "fft", "convolve", "gram", "chain", "sums", "permute", "scale", "fft_filter", "expm" and
        "expm_product".
    **arguments
        The experiment's parameters (such as `m`, `size` and `dtype`), its operands (such as `a` and `b`), and the
        options below. Operands are arrays or file paths. If you give none, they are generated. An argument that is
        None counts as not given. `gpu-explorer run EXPERIMENT --help` lists an experiment's parameters.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"
        Where to run. "auto" uses the GPU if there is one; otherwise it uses the CPU, and the result says why.
        The other values never fall back to the CPU.
    method : str or list of str, optional
        Run only these methods. By default, all of them run.
    extra : dict of str to callable or path, optional
        Your own functions to benchmark, as in `{"mine": fn}`. Each takes the operands and returns the output. A value
        can also be a CUDA kernel, as "FILE.cu" or "FILE.cu:NAME".
    check : {"auto", "full", "none", "unrounded"}, default "auto"
        How much of each output is compared with NumPy. "auto" samples large outputs, and "full" compares every
        element. "unrounded" is "auto", and also sets `error.unrounded`, which counts the rounding of the operands.
    cache : {"cold", "warm"}, default "cold"
        The state of the GPU's L2 cache before each timed call.
    memory_limit : int or str, optional
        The most device memory that the job may use, in bytes or as text such as "4GiB". The default is all the
        free memory.
    read : dict, optional
        How to read operands that are text tables or spreadsheets: `separator`, `decimal`, `header`, `index`,
        `footer`, `range` and `encoding`.
    emulate : bool, default False
        Let a method that emulates the dtype on tensor cores be the default. Such methods run in either case.
    estimate : str, path-like or list of them, optional
        GPUs that you do not have, such as "h100,rtx4090", or the files of their tuning profiles. The result's
        `estimates` then has a range of times for each.

    Returns
    -------
    Result
        Each method's status, error and time, and the best method's output.

    Raises
    ------
    ExplorerError
        If an argument or operand is invalid, the device is unavailable, or the job does not fit in memory. A method
        that raises an exception does not stop the run: its status is "failed".

    Examples
    --------
    >>> import explorer
    >>> result = explorer.run("gemm", m=64, n=32, k=16, extra={"mine": lambda a, b: a @ b})
    >>> result.output.shape
    (64, 32)
    >>> {method.name: method.status for method in result.methods}["mine"]
    'ok'
    """
    from explorer import _error_hints
    from explorer.engine import pipeline
    from explorer.estimates import parse_gpus, suggesting_plan, with_estimates

    if rejected:
        raise _error_hints.needs_keywords("run", experiment)
    gpus = parse_gpus(estimate)
    with _error_hints.several_values(experiment, arguments), suggesting_plan(gpus):
        return with_estimates(pipeline.execute(experiment, arguments), gpus)


def compute(experiment: str, /, *rejected: Never, **arguments: Any) -> Any:
    """Compute an experiment's output from your arrays, without checking or timing it.

    The operands are never modified.

    Parameters
    ----------
    experiment : str
        The experiment's name, as for `run`.
    **arguments
        The operands, which are required, and the experiment's parameters. Sizes and the dtype come from the
        operands.
    method : str, optional
        The one method to use. By default it is chosen from the shapes, the dtype and the device.
    emulate : bool, default False
        Allow a method that emulates the dtype on tensor cores, where that is faster on this GPU. It applies to the
        products of gemm, gram and chain, and keeps about the dtype's own accuracy.
    device, memory_limit, read : optional
        As for `run`. Operands that are on a GPU select that GPU.

    Returns
    -------
    numpy.ndarray or cupy.ndarray
        A NumPy array if the operands are in host memory. If they are on the GPU, a CuPy array that is computed on
        the current stream.

    Raises
    ------
    ExplorerError
        If an argument or operand is missing or invalid, the device is unavailable, or the job does not fit in
        memory.

    Warns
    -----
    UserWarning
        If data may have been lost or misread, such as by a cast that underflows or an ambiguous table.

    Examples
    --------
    >>> import numpy as np
    >>> import explorer
    >>> explorer.compute("gemm", a=np.ones((2, 3)), b=np.ones((3, 2)), alpha=0.5)
    array([[1.5, 1.5],
           [1.5, 1.5]])
    """
    import explorer.engine.compute as computing  # the quickest form of import, on a hot path

    if rejected:
        from explorer import _error_hints

        raise _error_hints.needs_keywords("compute", experiment)
    return computing.compute(experiment, arguments)


def prepare(experiment: str, /, *rejected: Never, tune: bool = False, **arguments: Any) -> PreparedPlan:
    """Plan a job once, and return a function that does it for any arrays like the given ones.

    The function has less overhead than `compute`, and can be captured in a CUDA graph if its operands are on the GPU.
    Keep it for as long as such a graph is in use, since it holds the graph's temporary memory. For arrays on a GPU,
    `prepare` does the job once.

    Parameters
    ----------
    experiment : str
        The experiment's name, as for `run`.
    tune : bool, default False
        First check and time the candidate methods on these operands, and store the fastest as the default for every
        job like this one on this kind of GPU.
    **arguments
        Example operands, the experiment's parameters, and the options of `compute`.

    Returns
    -------
    callable
        `plan(*operands, out=None, alpha=..., beta=...)`. The operands come in the experiment's order, and must have
        the examples' shapes, dtypes and device. The result has their type: NumPy, CuPy, PyTorch or JAX. `out` may
        overlap an operand, and may be partly written after an error. `plan.method` names the method that it uses.

    Raises
    ------
    ExplorerError
        As `compute` does. The plan raises a ValueError or a TypeError, which is also an ExplorerError, if its
        operands are unlike the examples.

    Examples
    --------
    >>> import numpy as np
    >>> import explorer
    >>> a, c = np.ones((2, 2)), np.empty((2, 2))
    >>> multiply = explorer.prepare("gemm", a=a, b=a)
    >>> multiply(a, 3 * a, out=c, alpha=0.5)
    array([[3., 3.],
           [3., 3.]])
    """
    from explorer import _error_hints
    from explorer.engine.prepared import PreparedPlan

    if rejected:
        raise _error_hints.needs_keywords("prepare", experiment)
    if tune not in (True, False, None):
        raise ExplorerError(f"tune must be True or False; got {tune!r}.")
    prepared = PreparedPlan(experiment, arguments)  # which rejects bad arguments before anything is stored
    if not tune:
        return prepared
    from explorer import tuning

    tuning.pick(None, experiment, arguments)
    return PreparedPlan(experiment, arguments)


def tune(
    *, device: str = "auto", seconds: float = 150, out: str | PathLike[str] | None = None, reset: bool = False
) -> Profile | None:
    """Measure this GPU, so that the default methods are those that are fastest on it.

    It checks and times every candidate method on thousands of drawn problems, and stores what it learns as a profile
    in the data folder. It shows its progress on standard error. If it is interrupted, nothing changes.

    Parameters
    ----------
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"
        The device to tune. "auto" is the current GPU.
    seconds : float, default 150
        About how long to measure and learn for. More time gives better choices.
    out : str or path-like, optional
        A JSON file in which to save a copy of the profile.
    reset : bool, default False
        Measure nothing: delete the device's profile and picks, which restores the built-in defaults.

    Returns
    -------
    Profile or None
        The profile, which prints as a summary, and has a sentence in `warnings` for each method that was wrong. With
        `reset`, None.

    Raises
    ------
    ExplorerError
        If there is no GPU, an argument is invalid, or the profile cannot be written.

    Examples
    --------
    >>> import explorer
    >>> profile = explorer.tune(device="cpu", seconds=1)
    >>> profile.warnings
    ()
    >>> explorer.tune(device="cpu", reset=True)
    """
    from explorer import tuning
    from explorer.cli.terminal import ProgressBar

    if reset and out is not None:
        raise ExplorerError("reset measures nothing, so there is no profile to save. Leave out one of reset and out.")
    if reset:
        tuning.reset(None, device)
        return None
    with ProgressBar("Opening the device") as bar:
        return tuning.tune(lambda event: bar.update(event.stage, event.fraction), device, seconds, out)


def code(result: Result, /, method: str | None = None) -> list[Snippet]:
    """Generate Python, C and CUDA source code that does the job of a result.

    No GPU is needed, so the result may come from another machine.

    Parameters
    ----------
    result : Result
        A result from `run`, `sweep` or `load`.
    method : str, optional
        The method to generate code for. The default is the result's best method.

    Returns
    -------
    list of Snippet
        Each snippet is one source file, with the attributes `title`, `language` ("python", "c" or "cuda"), `text`
        and `note`. `print(snippet)` shows the whole snippet.

    Raises
    ------
    ExplorerError
        If `method` is unknown, or `result` is not a valid Result.

    Examples
    --------
    >>> import explorer
    >>> snippets = explorer.code(explorer.run("gemm", size=64))
    >>> snippets[0].language
    'python'
    >>> any("cublasSgemm" in snippet.text for snippet in snippets)
    True
    """
    from explorer.codegen.generate import snippets

    return snippets(result, method)


def plan(experiment: str, /, *rejected: Never, estimate: Gpus = None, **arguments: Any) -> RunEstimate:
    """Estimate the memory and arithmetic that `run` would need, without allocating anything.

    Parameters
    ----------
    experiment : str
        The experiment's name, as for `run`.
    **arguments
        The same parameters, operands and options as for `run`.
    estimate : str, path-like or list of them, optional
        Other GPUs, as for `run`. The `estimates` attribute says whether the job fits on each, and about how long it
        would take.

    Returns
    -------
    RunEstimate
        `fits` says whether the job fits in memory and, if it does not, `reason` says why. `flops`, `device_bytes`
        and `host_bytes` are what the job needs. `methods` lists the methods, with the reason for each that would
        be skipped. `to_dict()` returns all of this as JSON-compatible values.

    Raises
    ------
    ExplorerError
        If an argument or operand is invalid, or the device is unavailable. A job that does not fit is not an error.

    Examples
    --------
    >>> import explorer
    >>> explorer.plan("gemm", size=100).flops
    2000000.0
    >>> explorer.plan("gram", rows=800_000, cols=3, side="outer").fits
    False
    """
    from explorer import _error_hints
    from explorer.estimates import plan_with_estimates

    if rejected:
        raise _error_hints.needs_keywords("plan", experiment)
    with _error_hints.several_values(experiment, arguments):
        return plan_with_estimates(experiment, arguments, estimate)


def sweep(
    experiment: str,
    /,
    *rejected: Never,
    points: str | PathLike[str] | Iterable[Mapping[str, Any]] | None = None,
    out: str | PathLike[str] | None = None,
    fresh: bool = False,
    executor: Executor | None = None,
    estimate: Gpus = None,
    **arguments: Any,
) -> Iterator[Result]:
    """Call `run` for every combination of the listed parameter values, or for every row of a table.

    The arguments are validated immediately. Each combination, or point, runs when the iteration reaches it.

    Parameters
    ----------
    experiment : str
        The experiment's name, as for `run`.
    points : str, path-like, list of dict or DataFrame, optional
        A table with a row for each job, such as a CSV file of a model's layers. Its columns are parameters, and
        optionally "name" and "count". The other arguments apply to every row that does not set them. Each result
        has its `row`, and `rank_rows` ranks them.
    out : str or path-like, optional
        A JSON Lines file to which each result is appended as it finishes. Points that are already in the file are
        not run again, unless they were skipped, a method failed, or a function in `extra` has been edited.
    fresh : bool, default False
        Measure every point again, even if it is in `out`. The file keeps its earlier results, and reports and
        comparisons use the later ones.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the points in parallel. Results then arrive in the order in which they finish.
    estimate : str, path-like or list of them, optional
        Other GPUs, as for `run`. The estimates are not saved in `out`, but resumed points get them too.
    **arguments
        The same arguments as for `run`. A list, a range or text such as "64:4096:x2" gives the values to sweep
        over. A tuple is one value, such as a shape. Operands are never swept. `dtype="all"` runs every
        precision with `check="unrounded"`, for `frontier`.

    Returns
    -------
    iterator of Result
        One result for each point, without an `output`. If a point does not fit in memory, or its row is invalid,
        its methods have the status "skipped".

    Raises
    ------
    ExplorerError
        If an argument is invalid at every point, there are too many points, or `out` cannot be used as a results
        file.

    Warns
    -----
    UserWarning
        If a row of `points` is invalid, or if a column or a line is not used. The other rows still run.

    Examples
    --------
    >>> import explorer
    >>> [result.sweep.point for result in explorer.sweep("gemm", size="16:64:x2")]
    [{'size': 16}, {'size': 32}, {'size': 64}]
    """
    import warnings

    from explorer import _error_hints
    from explorer.estimates import parse_gpus, with_estimates
    from explorer.sweeps import grid, runner

    if rejected:
        raise _error_hints.needs_keywords("sweep", experiment)
    with _error_hints.several_values(experiment, arguments, sweeping=True):
        swept = grid.expand(experiment, {**arguments, "points": points})
    for warning in [*grid.table_warnings(swept), *grid.bad_rows(swept)]:
        warnings.warn(warning, stacklevel=2)
    gpus = parse_gpus(estimate)
    results = runner.execute(swept, out=out, executor=executor, fresh=fresh)
    return (with_estimates(result, gpus) for result in results) if gpus else results


@overload
def ask() -> dict[str, str]: ...
@overload
def ask(question: str, /, *, device: str = "auto", replay: bool = False) -> Answer: ...
def ask(question: str | None = None, /, *, device: str = "auto", replay: bool = False) -> Answer | dict[str, str]:
    """Answer a common performance question by running benchmarks, or list the questions.

    Parameters
    ----------
    question : str, optional
        The name of a question, such as "prime". Omit it to list the questions.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"
        Where to run the benchmarks, as for `run`.
    replay : bool, default False
        Run nothing, and answer from the results that were recorded on an H100.

    Returns
    -------
    Answer or dict of str to str
        An Answer has the attributes `text`, `notes` and `results` (a Result for each benchmark), and the method
        `to_dict()`. With no question, the dict maps each question's name to its text.

    Raises
    ------
    ExplorerError
        If the question is unknown, the device is unavailable, or both `replay` and `device` are given.

    Examples
    --------
    >>> import explorer
    >>> "prime" in explorer.ask()
    True
    >>> answer = explorer.ask("prime", replay=True)
    >>> [result.params["shape"] for result in answer.results]
    [[1048573], [1048576]]
    """
    from explorer import questions

    if question is None:
        return {entry.name: entry.text for entry in questions.gallery()}
    if replay and device != "auto":
        raise ExplorerError("replay runs nothing, so it takes no device. Leave one of them out.")
    return questions.recording.replay(question) if replay else questions.ask(None, question, device)


def dashboard(experiment: str = "gemm", /, *rejected: Never, **arguments: Any) -> Dashboard:
    """Create the dashboard as a notebook widget. To show it, make it the last expression of a cell.

    Parameters
    ----------
    experiment : str, default "gemm"
        The experiment to start with.
    **arguments
        The initial settings: the same arguments as for `run`, including your own arrays and functions.

    Returns
    -------
    Dashboard
        Its `result` attribute is the Result on screen, or None before the first. `wait(timeout=120)` blocks until
        nothing is running and returns that result, or raises TimeoutError after `timeout` seconds. `close()` stops
        the dashboard's worker process, which frees its GPU memory.

    Raises
    ------
    ExplorerError
        If an argument or operand is invalid.

    Examples
    --------
    >>> import explorer
    >>> ui = explorer.dashboard("gemm", size=64)
    >>> ui.wait().params["n"]
    64
    >>> ui.close()
    """
    from explorer.ui import Dashboard

    if rejected:
        from explorer import _error_hints

        raise _error_hints.needs_keywords("dashboard", experiment)
    return Dashboard(experiment, **arguments)


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext explorer` calls this, to add the cell magic `%%gpu_profile`."""
    from explorer.cli.magic import gpu_profile

    shell.register_magic_function(gpu_profile, "cell")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'explorer' has no attribute {name!r}")
    home = _DEFINED_IN.get(name)
    globals()[name] = getattr(import_module(home), name) if home else import_module(f"explorer.{name}")
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
