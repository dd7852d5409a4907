"""The method that uses our own kernels: one axis after another, each in one pass over memory if its lines fit."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from explorer.core.arrays import Array, HostArray, Shape, Spec
from explorer.core.fft_lengths import with_length, with_lengths
from explorer.devices import Device, DeviceProperties, Transform
from explorer.experiments.common.block_fft import roots
from explorer.experiments.common.method import Plan
from explorer.experiments.fft import routes
from explorer.experiments.fft.passes import (
    Form,
    Index,
    Launch,
    Pass,
    Passes,
    Side,
    StrideError,
    chirp,
    chirp_filter,
    table_precision,
)
from explorer.experiments.fft.routes import Across, Hardware, Route

MAX_LENGTH = 1 << 18  # a plan needs tables of up to ten times the length, which the CPU computes
_MAX_TABLE_BYTES = 128 << 20  # of all plans together
_SHORT_BYTES = 1024  # a block has so many lines of this size that it can write them as columns at full speed

Program = Callable[[Array, Array | None], Array]  # takes x and out


class Job(NamedTuple):
    transform: Transform
    x: Spec
    out: Spec

    @property
    def used(self) -> Shape:
        """The shape of the part of x that is not cut off."""
        t = self.transform
        lengths = (*t.lengths[:-1], t.lengths[-1] // 2 + 1) if t.kind == "irfft" else t.lengths
        return tuple(map(min, self.x.shape, with_lengths(self.x.shape, t.axes, lengths)))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The complex dtype of the arithmetic."""
        return np.result_type(self.out.dtype, np.complex64)

    def hardware(self, props: DeviceProperties) -> Hardware:
        return Hardware(self.dtype.itemsize, props.shared_bytes, props.sm_count)


class Step(NamedTuple):
    """The transform of one axis. Memory has `inputs` of its points beforehand, and `outputs` afterwards."""

    kind: str
    axis: int
    length: int
    inputs: int
    outputs: int
    route: Route | None


class Layout(NamedTuple):
    shape: Shape
    strides: Shape  # in bytes


def _dense(shape: Shape, order: Sequence[int], itemsize: int) -> Layout:
    """The layout whose axes are in this order in memory, the slowest first."""
    strides = {axis: itemsize * math.prod(shape[a] for a in order[i + 1 :]) for i, axis in enumerate(order)}
    return Layout(shape, tuple(strides[axis] for axis in range(len(shape))))


def _slowest_first(layout: Layout, last: int | None = None) -> list[int]:
    return sorted(range(len(layout.shape)), key=lambda axis: (axis == last, -abs(layout.strides[axis])))


def steps(job: Job, props: DeviceProperties) -> list[Step]:
    """A real signal's axis is the first of a forward transform, and the last of an inverse one."""
    t, shape = job.transform, job.out.shape
    found: list[Step] = []
    pairs = list(zip(t.axes, t.lengths, strict=True))
    real = [pairs.pop()] if "r" in t.kind else []
    pairs.sort(reverse=True)
    for axis, n in pairs + real if t.inverse else real + pairs:
        kind, sizes = t.kind if (axis, n) in real else t.kind.replace("r", ""), (n, job.used[axis], shape[axis])
        is_transposed = any(step.length * job.dtype.itemsize > _SHORT_BYTES for step in found)
        across = Across.LOADS if is_transposed or math.prod(shape[axis + 1 :]) > 1 else Across.NONE
        route = routes.route(*sizes, "r" in kind, across, job.hardware(props)) if n <= MAX_LENGTH else None
        found.append(Step(kind, axis, *sizes, route))
    return found


def skip(job: Job, props: DeviceProperties) -> str:
    for step in steps(job, props):
        if step.route is None:
            return f"it takes lengths up to {MAX_LENGTH:,}, not {step.length:,}."
        lines = _signal_bytes(job) // step.length // job.dtype.itemsize
        for kernel in step.route.kernels:  # line numbers, and the bytes between a line's points, have 32 bits
            if 2 * lines * step.route.points // kernel.length * job.dtype.itemsize >> 31:
                return f"the array is too large for so short a length as {step.length:,}."
    return ""


def _signal_bytes(job: Job) -> int:
    t = job.transform
    return math.prod(with_lengths(job.out.shape, t.axes, t.lengths)) * job.dtype.itemsize


def workspace(job: Job) -> int:
    """A copy of x, and for each axis its result and, if its lines are long, the padded matrix between its passes."""
    lengths = job.transform.lengths
    return _signal_bytes(job) * sum(1 if n <= 1024 else 4 for n in lengths) + 16 * sum(lengths) * job.dtype.itemsize


def _indices(source: Layout, target: Layout, axis: int) -> list[Index]:
    """The other axes, merged wherever both layouts allow."""
    merged: list[Index] = []
    for a in sorted(range(len(target.shape)), key=lambda a: abs(source.strides[a])):
        if a != axis and target.shape[a] > 1:
            index = Index(target.shape[a], (source.strides[a], target.strides[a]))
            if merged and index.strides == tuple(merged[-1].extent * stride for stride in merged[-1].strides):
                index = merged[-1]._replace(extent=merged.pop().extent * index.extent)
            merged.append(index)
    return merged


class _Axis(NamedTuple):
    """Builds the passes of a step. Each comes with its source and its target: 0 is the step's input, 1 its output, and
    2 a complex array of the layout `between`."""

    passes: Passes
    step: Step
    route: Route
    source: Layout
    target: Layout
    scale: float

    @property
    def inverse(self) -> bool:
        return self.step.kind.startswith("i")

    @property
    def between(self) -> Layout | None:
        """Two passes can use the output for this, if it is complex and has all the points."""
        if len(self.route.kernels) == 1 or ("r" not in self.step.kind and self.route.points == self.step.length):
            return None
        shape = with_length(self.target.shape, self.step.axis, self.route.points)
        return _dense(shape, _slowest_first(self.target), self.passes.dtype.itemsize)

    def launches(self) -> Iterator[tuple[Launch, int, int]]:
        if len(self.route.kernels) == 1:
            yield self._one_pass(), 0, 1
        else:
            yield from self._split() if self.route.points == self.step.length else self._convolved()

    def _input(self, rows: int = 1) -> Side:
        """The input as `rows` interleaved lines."""
        form = {"rfft": Form.REAL, "irfft": Form.HERMITIAN}.get(self.step.kind, Form.COMPLEX)
        return Side(form, self.source.strides[self.step.axis] * rows, *divmod(self.step.inputs, rows))

    def _output(self, rows: int = 1) -> Side:
        form = Form.REAL if self.step.kind == "irfft" else Form.COMPLEX
        return Side(form, self.target.strides[self.step.axis] * rows, *divmod(self.step.outputs, rows))

    def _nyquist(self, rows: int = 1) -> tuple[int, int]:
        point, row = divmod(0 if self.step.length % 2 else self.step.length // 2, rows)
        return row, point

    @property
    def _whole_scale(self) -> float:
        """irfft takes the real part of the sum over half the spectrum, twice."""
        return self.scale * (2 if self.step.kind == "irfft" else 1)

    def _roots(self, steps: HostArray, n: int, inverse: bool) -> HostArray:
        return roots((-steps if inverse else steps) % n, n, table_precision(self.passes.dtype))

    def _lines(self, source: Layout, target: Layout, rows: int, steps: tuple[int, int]) -> list[Index]:
        """The lines of a split signal: `rows` for each signal, which start `steps` points apart."""
        axis = self.step.axis
        row = Index(rows, (source.strides[axis] * steps[0], target.strides[axis] * steps[1]), is_row=True)
        return [*_indices(source, target, axis), row]

    def _one_pass(self) -> Launch:
        n, source, target, scale = self.step.length, self._input(), self._output(), self._whole_scale
        if self.route.paired:
            factors = self._roots(4 * np.arange(n // 2 + 1)[None] + n, 4 * n, self.inverse)
            if self.inverse:
                source, target = source._replace(form=Form.FOLDED, factors=factors), target._replace(form=Form.PAIRS)
            else:
                source, target = source._replace(form=Form.PAIRS), target._replace(form=Form.FOLDED, factors=factors)
            scale /= 2
        job = Pass(_indices(self.source, self.target, self.step.axis), source, target, self._nyquist())
        return self.passes.transform(self.route.kernels[0], job, self.inverse, scale)

    def _split(self) -> Iterator[tuple[Launch, int, int]]:
        """Transforms every rows-th point into a row of a matrix, and then that matrix's columns."""
        (first, second), middle, place = self.route.kernels, self.between or self.target, 2 if self.between else 1
        columns, rows, stride = first.length, second.length, middle.strides[self.step.axis]
        lines = self._lines(self.source, middle, rows, (1, columns))
        twiddles = self._roots(np.outer(np.arange(rows), np.arange(columns)), self.step.length, self.inverse)
        job = Pass(lines, self._input(rows), Side(Form.COMPLEX, stride, columns).times(twiddles), self._nyquist(rows))
        yield self.passes.transform(first, job, self.inverse), 0, place
        source = Side(Form.COMPLEX, stride * columns, rows)
        job = Pass(self._lines(middle, self.target, columns, (1, 1)), source, self._output(columns))
        yield self.passes.transform(second, job, self.inverse, self._whole_scale), place, 1

    def _convolved(self) -> Iterator[tuple[Launch, int, int]]:
        """Bluestein's method on a matrix: transforms its columns, convolves its rows, and inverts the columns."""
        (outer, inner), middle, step, padded = self.route.kernels, self.between, self.step, self.route.points
        assert middle is not None
        rows, columns, stride = outer.length, inner.length, middle.strides[step.axis]
        values = chirp(step.length, step.length, self.inverse, self.passes.dtype)
        factors = np.pad(values, (0, padded - step.length)).reshape(rows, columns).T
        column = Side(Form.COMPLEX, stride * columns, rows)
        lines = self._lines(self.source, middle, columns, (1, 1))
        job = Pass(lines, self._input(columns).times(factors), column, self._nyquist(columns))
        yield self.passes.transform(outer, job, False), 0, 2
        twiddles = self._roots(np.outer(np.arange(rows), np.arange(columns)), padded, False)
        row = Side(Form.COMPLEX, stride, columns)
        job = Pass(
            self._lines(middle, middle, rows, (columns, columns)), row.times(twiddles), row.times(twiddles.conj())
        )
        filters = chirp_filter(values, step.inputs, step.outputs, padded).reshape(columns, rows).T
        yield self.passes.convolution(inner, job, filters), 2, 2
        job = Pass(self._lines(middle, self.target, columns, (1, 1)), column, self._output(columns).times(factors))
        yield self.passes.transform(outer, job, True, self._whole_scale), 2, 1


def _program(job: Job, todo: list[Step], passes: Passes, strides: Shape, c_order: bool) -> Program:
    """For an x with these strides. Unless `c_order` is set, long lines are written contiguously, which is faster."""
    source, order = Layout(job.used, strides), list(range(len(strides)))
    arrays: list[tuple[Shape, np.dtype[Any]]] = []  # the ones to allocate, numbered from 1; 0 is x
    launches: list[tuple[Launch, int, int]] = []
    for step in todo:
        assert step.route is not None
        if not c_order:
            stays = step.length * job.dtype.itemsize <= _SHORT_BYTES or step.route.points > step.length
            order = _slowest_first(source, last=None if stays else step.axis)
        dtype, scale = (job.out.dtype, job.transform.factor) if step is todo[-1] else (job.dtype, 1.0)
        target = _dense(with_length(source.shape, step.axis, step.outputs), order, dtype.itemsize)
        axis = _Axis(passes, step, step.route, source, target, scale)
        places = [len(arrays), len(arrays) + 1 + bool(axis.between), len(arrays) + 1]
        arrays += [(axis.between.shape, job.dtype)] if axis.between else []
        arrays.append((tuple(target.shape[a] for a in order), dtype))
        launches += [(launch, places[before], places[after]) for launch, before, after in axis.launches()]
        source = target
    back, empty = None if order == sorted(order) else tuple(np.argsort(order).tolist()), passes.device.empty

    def run(x: Array, out: Array | None) -> Array:
        held = [x, *(empty(*spec) for spec in arrays[:-1]), empty(*arrays[-1]) if out is None else out]
        for launch, before, after in launches:
            launch(held[before], held[after])
        return held[-1] if back is None else held[-1].transpose(back)

    return run


class _Programs:
    """A plan's launches, for each layout that it meets.

    Plans are cached, so a loop over many lengths would fill the GPU with tables. The oldest are therefore dropped, and
    made again if they are needed. Those that a CUDA graph has captured stay for as long as their plan.
    """

    _oldest_first: ClassVar[WeakKeyDictionary["_Programs", int]] = WeakKeyDictionary()  # with their tables' bytes
    _lock = threading.Lock()

    def __init__(self, job: Job, todo: list[Step], device: Device) -> None:
        self._job, self._todo, self._device = job, todo, device
        self._built: dict[tuple[Shape, bool], Program] = {}
        self._cuda: Any = device.xp.cuda
        self._is_captured = False
        self._build(self._dense_strides(job.x.shape), False)

    def run(self, x: Array, out: Array | None = None) -> Array:
        if x.data.ptr % x.itemsize and x.flags.c_contiguous:  # a complex view of real numbers can start mid-value
            misaligned, x = x, self._device.empty(x.shape, x.dtype)
            self._device.copy(misaligned, x)
        key, stream = (x.strides, out is not None), self._cuda.get_current_stream()
        if stream.ptr and stream.is_capturing():
            with self._lock:
                self._is_captured = True
                self._oldest_first.pop(self, None)
            if key not in self._built:
                with self._cuda.Stream(non_blocking=True):  # uploading and waiting on this stream would end the capture
                    self._build(*key)
        return (self._built.get(key) or self._build(*key))(x, out)

    def _dense_strides(self, shape: Shape) -> Shape:
        return _dense(shape, range(len(shape)), self._job.x.dtype.itemsize).strides

    def _build(self, strides: Shape, c_order: bool) -> Program:
        job = self._job
        passes = Passes(self._device, job.dtype, job.hardware(self._device.properties))
        try:
            program = _program(job, self._todo, passes, strides, c_order)
        except StrideError:
            program = partial(_on_copy, _program(job, self._todo, passes, self._dense_strides(job.used), c_order), job)
        self._device.synchronize()  # later calls may use the tables on other streams
        with self._lock:
            if not self._is_captured:
                held = self._oldest_first
                if sum(held.values()) + passes.table_bytes > _MAX_TABLE_BYTES:
                    while sum(held.values()) > _MAX_TABLE_BYTES // 2:
                        next(iter(held))._drop()
                held[self] = held.pop(self, 0) + passes.table_bytes
            self._built[strides, c_order] = program
        return program

    def _drop(self) -> None:
        del self._oldest_first[self]
        dropped, self._built = self._built, {}
        with self._device.active():
            self._cuda.runtime.deviceSynchronize()  # a kernel on any stream may still be reading the tables
        dropped.clear()


def _on_copy(program: Program, job: Job, x: Array, out: Array | None) -> Array:
    return program(x[tuple(map(slice, job.used))].copy("C"), out)


def _note(step: Step) -> str:
    assert step.route is not None
    kernels = step.route.kernels
    if step.route.points > step.length:
        return (
            f"Length {step.length:,} took three passes, by Bluestein's method padded to {step.route.points:,} points."
        )
    ways = " and then ".join(
        f"Bluestein's method for {kernel.length:,} points, padded to {kernel.padded:,}"
        if kernel.is_bluestein
        else f"the radices {'·'.join(map(str, kernel.radices))}"
        for kernel in kernels
    )
    passes = "two passes" if len(kernels) > 1 else "one pass on pairs of points" if step.route.paired else "one pass"
    return f"Length {step.length:,} took {passes}, by {ways}."


def prepare(job: Job, device: Device) -> Plan:
    """Without `out`, the result may be a transposed view."""
    todo = steps(job, device.properties)
    return Plan(_Programs(job, todo, device).run, " ".join(dict.fromkeys(map(_note, todo))), job.out)
