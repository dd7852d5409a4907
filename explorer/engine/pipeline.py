"""Runs a job: parses the request, plans it, prepares the operands, and checks and times each method."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any, cast

from explorer.analysis import advice, metrics, roofline
from explorer.analysis.ranking import rank, too_noisy
from explorer.core import progress
from explorer.core.arrays import Array, HostArray, module_of
from explorer.core.downsample import thumbnail
from explorer.core.progress import Observer, Progress
from explorer.core.records import FAULTY, Conditions, MethodResult, Work
from explorer.core.result import Result, with_output
from explorer.devices import Device, open_device
from explorer.engine import baseline, casting, inputs, peaks, profiles
from explorer.engine.compiling import CachedOnlyDevice, NotCompiled
from explorer.engine.memory import out_of_memory
from explorer.engine.method_run import MethodRun, RunContext
from explorer.engine.planner import Schedule, schedule
from explorer.engine.request import parse
from explorer.engine.select import Skip, library_method, tuning_of
from explorer.engine.unrounded import Unrounded
from explorer.experiments import Method

_EXTRA_ROUNDS, _LONGEST_RESAMPLED_S = 2, 0.25
_COMPILERS = ThreadPoolExecutor(2, "explorer-compile")
_POLL_S = 0.03


def execute(
    experiment: str,
    arguments: Mapping[str, Any],
    observe: Observer | None = None,
    *,
    thumbnails: bool = False,
    keep_output: bool = True,
    timed: bool = True,
    quick: bool = False,
    baselines: bool = True,
    keep_bytes: int = 0,
) -> Result:
    """Runs a job. `observe` is called often, and may raise Cancelled to stop it.

    Without `timed`, every method is only checked, so none is the best. With `quick`, less time goes on NumPy
    and on the transfers, and NumPy's own error is left out. Without `baselines`, only the methods are timed. Up to
    `keep_bytes` of GPU memory stay cached for the next run.
    """
    request = parse(experiment, arguments)
    device = open_device(request.device)
    planned = schedule(request, device.query(), keep_output=keep_output)
    planned.require_fit()
    with device.active():
        try:
            return _Run(planned, device, observe, thumbnails, keep_output).finish(timed, quick, baselines)
        except MemoryError as error:
            raise out_of_memory(error) from None
        finally:
            device.release(0 if request.memory_limit else keep_bytes)


@cache
def _package_version() -> str:
    try:
        return version("gpu-explorer")
    except PackageNotFoundError:  # run from a checkout
        return "source"


class _Run:
    def __init__(
        self, planned: Schedule, device: Device, observe: Observer | None, thumbnails: bool, keep_output: bool
    ) -> None:
        request, props, problem = planned.memory.request, planned.memory.props, planned.problem
        self._request, self._planned, self._device, self._props = request, planned, device, props
        self._observe, self._thumbnails, self._keep_output = observe, thumbnails, keep_output
        self._entries = planned.methods
        self._stage, self._step, self._default_done = "", 0, False
        self._unsent: dict[str, Any] = {}
        self._output: HostArray | None = None
        self._output_of = self._running = ""
        self._unrounded = Unrounded() if request.check == "unrounded" else None
        display = request.experiment.display_axes(problem)
        # Generated data is noise, whose peaks are of no interest unless a sample rate asks for them.
        self._wants_peaks = bool(
            display.signal_length and problem.output.size and (request.specs or display.sample_rate)
        )
        libraries = {m.library: version(m.library) for m, skip in planned.methods if m.library and not skip}
        self._result = Result(
            experiment=problem.experiment,
            params=problem.params.model_dump(mode="json"),
            device=props.info,
            versions={"explorer": _package_version(), **device.versions(), **libraries},
            created=datetime.now(UTC).isoformat(timespec="milliseconds"),
            default=(default := planned.compute_default()),
            tuning=tuning_of(problem, props, default),
            work=Work(flops=problem.flops, bytes=problem.bytes, memory_bytes=planned.device_bytes),
            conditions=Conditions(cache=props.info.cache_state("cold" if request.cold else "warm")),
            notes=(*problem.notes, *profiles.notes(props)),
        )

    def finish(self, timed: bool, quick: bool, baselines: bool) -> Result:
        with progress.listening(self._send if self._observe else None):
            context = self._prepare_inputs(timed)
            done = self._run_first(context)
            for method, skip in self._entries:
                if method not in done:
                    self._run_method(context, method, skip)
            if timed and self._device.healthy():
                self._sample_more(context)
                if baselines:
                    self._measure_baselines(context, quick)
        self._add_warnings()
        self._explain()
        if self._observe:
            self._observe(Progress("Done", 1.0, self._result, default_done=True, finished=True, **self._unsent))
        return with_output(self._result, self._output)

    def _update(self, **changes: Any) -> None:
        self._result = self._result.replace(**changes)

    def _send(self, within: float, result: Result | None = None, **images: Any) -> None:
        if self._observe:
            fraction = (self._step + within) / (1 + sum(not skip for _, skip in self._entries))
            event = Progress(self._stage, fraction, result, self._running, default_done=self._default_done, **images)
            self._observe(event)

    def _publish(self, stage: str) -> None:
        self._stage, unsent, self._unsent = stage, self._unsent, {}
        self._send(0, self._result if self._result.methods else None, **unsent)

    def _prepare_inputs(self, timed: bool) -> RunContext:
        self._publish("Preparing the operands")
        request, input_device = self._request, open_device("cpu") if self._planned.memory.streams else self._device
        given = self._unrounded.operands(request, self._device) if self._unrounded else request.user_arrays
        arrays, records, notes = inputs.prepare_inputs(request.experiment, request.problem, given, input_device)
        scalars = {name: getattr(request.problem.params, name) for name in request.experiment.scalar_defaults}
        warnings = [
            *(text for record in records for text in record.warnings),
            *casting.scalar_warnings(request.problem, scalars),
        ]
        self._update(operands=records, notes=(*self._result.notes, *notes), warnings=warnings)
        return RunContext(self._request, self._planned.problem, self._device, self._props, arrays, timed)

    def _run_first(self, context: RunContext) -> list[Method[Any]]:
        """Runs the default or, while its kernel compiles, the library's method. Returns the methods that it has run."""
        default, default_skip = self._entries[0]
        library = library_method([m for m, skip in self._entries if m.tunable and not skip] or [default])
        if not self._observe or default_skip or library is default or not default.sources:
            return []
        try:
            self._run_method(context, default, None, CachedOnlyDevice(self._device))
        except NotCompiled as pending:
            compiled = _COMPILERS.submit(pending.compile)
        else:
            return [default]
        try:
            self._run_method(context, library, None)
            self._publish(f"Compiling {default.title}")
            while not wait([compiled], _POLL_S).done:
                self._send(0)  # a chance to cancel
        finally:
            compiled.cancel()
        return [library]

    def _run_method(
        self, context: RunContext, method: Method[Any], skip: Skip | None, cached_only: CachedOnlyDevice | None = None
    ) -> None:
        default, earlier = self._entries[0][0], self._result.methods

        def with_earlier(result: MethodResult) -> tuple[MethodResult, ...]:
            """The default comes first, even if the library's method ran while it was compiled."""
            return (result, *earlier) if method is default else (*earlier, result)

        if not skip and any(m.status == "failed" for m in earlier) and not self._device.healthy():
            skip = Skip("device_lost", "an earlier method left the GPU unusable.")
        if skip:
            return self._update(methods=with_earlier(skip.record(method)))
        run, self._running = MethodRun(context, method, default, cast(Device | None, cached_only)), method.name
        for number, stage in enumerate(run.steps(lambda out: self._on_output(context, run, out, method is default))):
            if cached_only and number:  # its first call has returned, so it is too late to start again
                cached_only.may_compile = True
            if run.result.error or run.result.time:
                self._update(methods=with_earlier(run.result))
            self._publish(stage)
        self._keep_if_best(run, earlier)
        methods = with_earlier(run.result)
        self._update(methods=methods, best=_best(methods))
        self._default_done, self._running = True, ""
        self._publish(self._stage)
        if run.result.time or (context.timed and method is default):
            self._note_conditions()
            self._send(1.0)  # a chance to cancel before the kernels are listed
        if run.list_kernels():
            self._update(methods=with_earlier(run.result))
        if (
            self._wants_peaks
            and method.trusted
            and run.is_whole
            and run.result.status in ("ok", "imprecise", "unchecked")
        ):
            self._wants_peaks = False
            self._measure("spectral_peaks", "Finding the spectrum's peaks", run.spectral_peaks)
        self._step += 1
        self._trim()

    def _sample_more(self, context: RunContext) -> None:
        """Times the best method and its closest competitor again, for as long as they are too noisy to rank."""
        by_name = {method.name: method for method, _ in self._entries}
        for extra_round in range(_EXTRA_ROUNDS + 1):
            best = metrics.named(self._result, self._result.best)
            if best is None or best.time is None:
                return
            if self._keep_output and best.name != self._output_of:  # the new samples changed the order
                self._output, self._output_of = MethodRun(context, by_name[best.name]).output(), best.name
            others = metrics.alternatives(self._result, best)
            other = next((m for m, time in others if too_noisy(best.time, time) and not time.estimate), None)
            if other is None or extra_round == _EXTRA_ROUNDS or best.time.median_s > _LONGEST_RESAMPLED_S:
                return
            for earlier in (best, other):
                self._running = earlier.name
                self._publish(f"Timing {earlier.title} again")
                run = MethodRun(context, by_name[earlier.name])
                run.add_samples(earlier)
                methods = tuple(run.result if m.name == earlier.name else m for m in self._result.methods)
                self._update(methods=methods, best=_best(methods))
                self._trim()
            self._running = ""

    def _keep_if_best(self, run: MethodRun, earlier: tuple[MethodResult, ...]) -> None:
        name = run.result.name
        if self._keep_output and _best((*earlier, run.result)) == name != self._output_of:
            if (output := run.output()) is not None:
                self._output, self._output_of = output, name
        elif name == self._output_of and run.result.status in FAULTY:  # found in timing
            self._output, self._output_of = None, ""

    def _note_conditions(self) -> None:
        """Records the clocks of the default method's timing, and any disturbance to any method's timing."""
        if not self._device.healthy():
            return
        now, before = self._device.conditions(self._request.cold), self._result.conditions
        if len(self._result.methods) > 1:
            now = before.replace(busy=before.busy or now.busy, throttle=sorted({*before.throttle, *now.throttle}))
        self._update(conditions=now)

    def _trim(self) -> None:
        """Frees the memory that the pool has cached, which would otherwise count against memory_limit."""
        if self._request.memory_limit:
            self._device.release()

    def _on_output(self, context: RunContext, run: MethodRun, output: Array, is_default: bool) -> None:
        if self._unrounded and run.is_whole:
            run.result = self._unrounded.measured(run.result, output)
        if self._thumbnails and run.is_whole and run.verdict and run.verdict.map:
            self._unsent["error_maps"] = {run.result.name: run.verdict.map}
        if self._thumbnails and (is_default or not self._default_done) and run.is_whole:
            display = self._request.experiment.display_axes(self._planned.problem)
            self._unsent["thumbnail"] = thumbnail(module_of(output), output, display, context.operands[0])
        if self._keep_output and is_default and run.result.status != "wrong":
            self._output, self._output_of = self._device.to_host(output), run.result.name

    def _measure_baselines(self, context: RunContext, quick: bool) -> None:
        """Measures the transfers, the peak rates and NumPy. These come last, so as not to delay a method's result."""
        problem, device, checks = context.problem, self._device, self._request.check != "none" and not quick
        on_gpu = device.info.kind == "cuda"
        if on_gpu:
            free_bytes = min(problem.budget, 64 << 20) if quick else problem.budget
            self._measure("transfers", "Timing the transfers", lambda: baseline.transfers(problem, device, free_bytes))
        # The peak is that of the fastest arithmetic. An emulated one counts only if the best method is emulated.
        best = metrics.primary_method(self._result)
        arithmetics = [used for used in context.arithmetics if used.passes == 1 or (best and best.emulated)]
        arithmetic = max(arithmetics, key=lambda used: (used.passes, used.tensor_cores), default=None)
        measure_peaks = partial(peaks.limit_of, problem, device, problem.budget, arithmetic)
        self._measure("limit", "Measuring the device's peak rates", measure_peaks)
        if on_gpu:
            time_numpy = partial(baseline.numpy_baseline, self._request.experiment, problem, context.operands)
            self._measure("baseline", "Timing NumPy", lambda: time_numpy(checks, quick))
            if self._result.baseline is None:
                missing = "NumPy was not timed, because it would take too long or too much memory."
                self._update(notes=(*self._result.notes, missing))

    def _measure(self, name: str, stage: str, measure: Callable[[], object]) -> None:
        """Sets a field of the result.

        If memory runs out, the field is omitted, so that the methods' results survive.
        """
        self._publish(stage)
        with suppress(MemoryError):
            self._update(**{name: measure()})
        self._trim()

    def _explain(self) -> None:
        suggestions = advice.advise(self._request.experiment, self._planned.problem, self._props, self._result)
        self._update(limit=roofline.explained(self._result), advice=suggestions)

    def _add_warnings(self) -> None:
        result, warnings = self._result, list(self._result.warnings)
        if result.conditions.busy:
            what = "GPU" if result.device.kind == "cuda" else "CPU"
            warnings.append(f"The {what} was busy with another process, so these times may be too long.")
        if result.conditions.throttle:
            warnings.append(f"The GPU was throttled ({', '.join(result.conditions.throttle)}).")
        if result.conditions.environment:
            warnings.append(f"{', '.join(result.conditions.environment)} in the environment may change the arithmetic.")
        self._update(warnings=warnings, notes=(*result.notes, *_default_not_fastest(result)))


def _best(methods: tuple[MethodResult, ...]) -> str | None:
    timed = [(m.time.median_s, i) for i, m in enumerate(methods) if m.status == "ok" and m.time and not m.time.estimate]
    return methods[min(timed)[1]].name if timed else None


def _default_not_fastest(result: Result) -> list[str]:
    """A note, if another method was clearly faster than the one that `compute` would use."""
    best, default = metrics.faster_than_default(result), metrics.named(result, result.default)
    if not (best and default and best.time and default.time):
        return []
    return [f"On this device {best.name} is {rank(best.time, default.time).versus(default.name)}, the default method."]
