"""Runs the lines of a recording that matter through the engine, within a time budget."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from warnings import catch_warnings

import numpy as np
import threadpoolctl

from explorer.core import host, units
from explorer.core.arrays import HostArray
from explorer.core.errors import Cancelled, ExplorerError, InsufficientMemoryError
from explorer.core.progress import Progress
from explorer.core.records import MethodResult
from explorer.devices import DeviceProperties, device_name, open_device
from explorer.engine import compute, pipeline, planner, timing
from explorer.engine.placement import cpu_is_faster
from explorer.estimates import Gpu
from explorer.profiling import estimates, startup
from explorer.profiling.calls import CallSite, Variant, call_sites
from explorer.profiling.forecast import forecast
from explorer.profiling.jobs import Job
from explorer.profiling.recorder import Recording
from explorer.profiling.records import Line, Profile

BUDGET_S = 30
_NEGLIGIBLE = 0.01  # benchmarking stops when the covered lines that are left take less than this share of the run
_CLEARLY_FASTER = 1.5  # a benchmark's calls are warm, and the script's may not have been
_MAX_VARIANTS, _ENOUGH = 3, 0.9  # of one line, and the share of its time after which no more are benchmarked
_MAX_ESTIMATED = 100  # lines
_GENERATED_BYTES_PER_S = 4e8  # an estimate


@dataclass(frozen=True)
class Times:
    """The totals for a variant's calls."""

    cpu_s: float | None = None  # of the CPU replacement, if it was right
    gpu_s: float | None = None
    with_transfers_s: float | None = None
    method: MethodResult | None = None
    note: str = ""


def profile(
    recording: Recording,
    script: str,
    exit_status: int,
    device: str = "auto",
    budget_s: float = BUDGET_S,
    on_stage: Callable[[str, float], None] | None = None,
    needs_startup: bool = True,
    gpus: Sequence[Gpu] = (),
) -> tuple[Profile, bool]:
    """The profile, and whether Ctrl-C cut the benchmarks short. `gpus` are those to estimate for."""
    sites, props = call_sites(recording), open_device(device).properties
    lines, warnings, is_interrupted = [_recorded(site, props) for site in sites], _warnings(recording), False
    left_s, has_gpu, startup_s = sum(line.cpu_s for line in lines if line.experiment), props.info.kind == "cuda", 0.0
    gpu = device_name(props.info) if has_gpu else ""  # named, because "auto" would keep a small job on the CPU
    runner = _Runner(gpu, budget_s, on_stage or (lambda stage, fraction: None))
    try:
        with threadpoolctl.threadpool_limits(recording.blas_threads, "blas"):
            for position, (site, line) in enumerate(zip(sites, lines, strict=True)):
                if line.experiment and left_s > _NEGLIGIBLE * recording.total_s:
                    lines[position] = runner.benchmarked(site, line)
                    left_s -= line.cpu_s
    except (Cancelled, KeyboardInterrupt) as stop:
        is_interrupted = isinstance(stop, KeyboardInterrupt)
        cause = "Ctrl-C stopped the benchmarks" if is_interrupted else f"The budget of {budget_s:g} s ran out"
        hint = "" if is_interrupted else " Raise it with --budget."
        warnings.append(f"{cause} before lines that take {units.percent(left_s / recording.total_s)} of the run.{hint}")
    if needs_startup and runner.gpu_jobs and not is_interrupted:  # last, so that the kernels are in the cache folder
        try:
            startup_s = startup.measure(list(runner.gpu_jobs.items()))
        except (ExplorerError, KeyboardInterrupt) as error:
            is_interrupted = isinstance(error, KeyboardInterrupt)
            warnings.append(f"The forecast leaves out the GPU's start-up. {error}".strip())
    for position, (site, line) in enumerate(zip(sites[:_MAX_ESTIMATED], lines, strict=False)):
        if line.experiment:
            lines[position] = line.replace(estimates=[estimates.for_line(site, other) for other in gpus])
    if exit_status:
        warnings.append("The code did not finish normally. The profile covers what it did until it stopped.")
    return Profile(
        script=script,
        exit_status=exit_status,
        total_s=recording.total_s,
        not_covered_s=max(0.0, recording.total_s - sum(line.cpu_s for line in lines if line.experiment)),
        children_s=recording.children_s,
        device=props.info,
        lines=lines,
        forecast=forecast(lines, recording.total_s, startup_s if has_gpu else None),
        estimates=[estimates.for_script(lines, recording.total_s, other, needs_startup) for other in gpus],
        warnings=warnings,
    ), is_interrupted


def _warnings(recording: Recording) -> list[str]:
    ended = "The script's process ended abruptly, so the end of its run is missing from the profile."
    threads = (
        "Calls were made on other threads. Their shares may be too high, because they include waiting for the GIL."
    )
    return [ended] * (not recording.is_complete) + [threads] * recording.has_threads


def _recorded(site: CallSite, props: DeviceProperties) -> Line:
    first = site.variants[0]
    line = Line(
        file=site.place.file,
        line=site.place.span[0],
        source=site.source,
        function=site.function,
        calls=site.calls,
        cpu_s=site.seconds,
        shapes=[view.shape for view in first.arrays],
        dtypes=[view.dtype.name for view in first.arrays],
        notes=first.notes,
    )
    if first.job is None:
        return line
    request = first.job.request()
    code = first.job.gpu_code(upload=cpu_is_faster(request, props))
    varied = "The sizes of its arrays vary. Those shown here took the most time."
    return line.replace(
        experiment=first.job.experiment,
        params=request.problem.params.model_dump(mode="json"),
        batch=first.batch,
        gpu_replacement=first.line_with(code),
        notes=[*first.notes, *[varied] * (first.calls < site.calls and first.template is not None)],
    )


def with_times(line: Line, site: CallSite, measured: Sequence[tuple[Variant, Times]]) -> Line:
    """The line with the totals of its benchmarked variants, extended to its other calls."""
    variants = [variant for variant, _ in measured]
    rest_s = site.seconds - sum(variant.seconds for variant in variants)

    def total(name: str) -> float | None:
        parts = [getattr(times, name) for _, times in measured]
        return site.total(variants, sum(parts)) if parts and None not in parts else None

    methods = [times.method for _, times in measured if times.method]
    worst = next((method for method in methods if method.status != "ok"), methods[0] if methods else None)
    cpu_s, first = total("cpu_s"), site.variants[0]
    is_faster = cpu_s is not None and _CLEARLY_FASTER * cpu_s < site.seconds
    views = [view for variant, _ in measured if variant.benchmarked for view in variant.benchmarked.operands.values()]
    notes = [times.note for _, times in measured if times.note][:1]
    notes += [worst.reason] if worst and worst.status != "ok" else []
    if first.job and (total("with_transfers_s") or 0) > site.seconds:  # the line is then for arrays that are on the GPU
        line = line.replace(gpu_replacement=first.line_with(first.job.gpu_code()))
    if worst and rest_s > (1 - _ENOUGH) * site.seconds:
        how = "are assumed to gain as much" if site.is_like_the_rest(variants) else "are counted as unchanged"
        notes.append(f"Calls with other shapes take {units.percent(rest_s / site.seconds)} of its time, and {how}.")
    return line.replace(
        cpu_replacement=first.line_with(first.job.cpu_code()) if is_faster and first.job else "",
        cpu_replacement_s=cpu_s if is_faster else None,
        gpu_s=total("gpu_s"),
        gpu_with_transfers_s=total("with_transfers_s"),
        status=worst and worst.status,
        values=worst and ("real" if all(view.sample for view in views) else "generated"),
        notes=(*line.notes, *notes),
    )


def call_seconds(job: Job, arguments: Mapping[str, Any]) -> float:
    """The time of a warm call on host arrays, with the casts, copies and transfers that the replacement line makes."""
    call = partial(compute.compute, job.experiment, arguments)
    with catch_warnings(action="ignore"):
        return sorted(timing.wall(open_device("cpu"), call) for _ in range(3))[1]


class _Runner:
    def __init__(self, gpu: str, budget_s: float, on_stage: Callable[[str, float], None]) -> None:
        """`gpu` is the device's name, or empty if there is no GPU."""
        self._gpu, self._budget_s, self._on_stage, self._stage = gpu, budget_s, on_stage, ""
        self.gpu_jobs: dict[str, dict[str, Any]] = {}  # the arguments of each experiment's first job on the GPU
        self._deadline = time.monotonic() + budget_s

    def benchmarked(self, site: CallSite, line: Line) -> Line:
        self._stage = f"Benchmarking line {line.line}"
        measured: list[tuple[Variant, Times]] = []
        try:
            for variant in site.variants[:_MAX_VARIANTS]:
                if variant.benchmarked and sum(done.seconds for done, _ in measured) < _ENOUGH * site.seconds:
                    measured.append((variant, self._times(variant.benchmarked, variant.repeats)))
        except (ExplorerError, MemoryError) as error:
            return line.replace(notes=(*line.notes, f"It was not benchmarked. {error}"))
        return with_times(line, site, measured)

    def _times(self, job: Job, repeats: float) -> Times:
        if not (job.numpy_code or self._gpu):
            return Times()
        arrays, prepare_s = self._operands(job)
        times, arguments = Times(), job.arguments(arrays)
        if job.numpy_code:
            method = self._run(job, on_cpu := arguments | {"device": "cpu", "method": job.numpy_method})
            is_ok = method.status == "ok"
            times = Times(repeats * (call_seconds(job, on_cpu) + prepare_s) if is_ok else None, method=method)
        if not self._gpu:
            return times
        try:
            arguments["device"] = self._gpu
            method = self._run(job, arguments | {"method": planner.plan(job.experiment, arguments).default})
            if method.time is None:
                return replace(times, method=method)
            gpu_s, whole_s = method.time.call_s or method.time.median_s, call_seconds(job, arguments) + prepare_s
            likes = job.arguments([startup.Like(x.shape, x.dtype) for x in arrays])
            self.gpu_jobs.setdefault(job.experiment, likes | {"device": self._gpu})
            return Times(times.cpu_s, repeats * min(gpu_s, whole_s), repeats * whole_s, method)
        except ExplorerError as error:
            return replace(times, note=f"It was not benchmarked on the GPU. {error}")

    def _operands(self, job: Job) -> tuple[list[HostArray], float]:
        self._check_budget()
        nbytes = sum(view.origin.nbytes for view in job.operands.values())
        if 2 * nbytes > host.free_memory():
            raise InsufficientMemoryError(f"Its operands of {units.size(nbytes)} do not fit in the free memory.")
        if nbytes > _GENERATED_BYTES_PER_S * self._budget_s:
            raise ExplorerError(f"Generating {units.size(nbytes)} of operands would take too long. Raise --budget.")
        rng = np.random.default_rng(0)
        originals = [view.values(rng) for view in job.operands.values()]
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            arrays = [view.apply(x) for view, x in zip(job.operands.values(), originals, strict=True)]
            seconds.append(time.perf_counter() - start)
        return arrays, min(seconds)

    def _run(self, job: Job, arguments: dict[str, Any]) -> MethodResult:
        result = pipeline.execute(job.experiment, arguments, self._check_budget, keep_output=False, baselines=False)
        return result.methods[0]

    def _check_budget(self, _: Progress | None = None) -> None:
        if (left_s := self._deadline - time.monotonic()) < 0:
            raise Cancelled
        self._on_stage(self._stage, 1 - left_s / self._budget_s)
