"""`explorer.prepare`: a job that is planned once, and then called with any arrays like those it was planned for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from explorer.core import units
from explorer.core.arrays import Array
from explorer.core.errors import InvalidTypeError, InvalidValueError, ShapeError, unknown
from explorer.devices import as_gpu
from explorer.engine import inputs, libraries
from explorer.engine.compute import computation, split_settings
from explorer.engine.memory import out_of_memory
from explorer.experiments import find


class PreparedPlan:
    """What `explorer.prepare` returns. Call it with the operands by position, and optionally `out`, α and β."""

    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        experiment = find(name)
        operands = inputs.load(experiment, arguments)
        arrays = [operand.array for operand in operands.values()]
        settings, scalars = split_settings(experiment, arguments)
        self._computation = computation(
            experiment, operands, arrays, inputs.file_defaults(experiment, operands) | settings
        )
        self._scalars = experiment.parse_scalars(self._computation.problem, scalars)
        self._names, self._expected = list(operands), [(type(x), x.shape, x.dtype) for x in arrays]
        self._several_gpus = not self._computation.device.is_always_active
        self._kind: Any = type(arrays[0])
        self._captured: list[object] = []  # the memory of every CUDA graph that has captured a call
        self._device_id = next((x.data.device_id for x in arrays if not isinstance(x, np.ndarray)), None)
        self._packed: list[tuple[Any, ...]] = []  # set if a call can go straight to the plan
        self._gpu_id = self._computation.device.info.index  # None on the CPU
        if self._gpu_id is not None:
            self._current_stream = self._computation.device.xp.cuda.get_current_stream
        elif self._device_id is not None:
            raise InvalidValueError("A plan for the CPU takes arrays in host memory. Copy them there, or omit device.")
        if self._device_id is not None:  # one call compiles and loads all that a capture could not
            self._computation(arrays, None, scalars)
            self._computation.device.synchronize()
            if self._computation.is_direct and self._computation.plan.out_spec:
                problem = self._computation.problem
                self._packed = [(s.shape, s.dtype, s.nbytes) for s in (*problem.inputs.values(), problem.output)]
                self._current_device = self._computation.device.xp.cuda.runtime.getDevice

    @property
    def method(self) -> str:
        """The name of the method that the plan uses."""
        return self._computation.method.name

    def __call__(self, *operands: Any, out: Any = None, **scalars: complex) -> Any:
        if not scalars and out is not None and self._needs_no_conversion(operands, out):
            try:
                return self._computation.plan.run(*operands, out=out, **self._scalars)
            except MemoryError as error:
                raise out_of_memory(error) from None

        def work(arrays: list[Array], out: Array | None) -> Array:
            return self._run(arrays, out, self._with_defaults(scalars) if scalars else self._scalars)

        result = libraries.call(work, operands, out) if operands else work([], None)
        if result is None:
            raise InvalidTypeError(
                "A plan takes plain NumPy, CuPy, PyTorch or JAX arrays on one device, with `out` from the same "
                "library (and not from JAX). It computes no gradients: use torch.no_grad(), or explorer.matmul."
            )
        return result

    def __repr__(self) -> str:
        job = self._computation
        operands = ", ".join(
            f"{name} {_describe(*found)}" for name, found in zip(self._names, self._expected, strict=True)
        )
        return f"<{job.experiment.name} by {self.method} on {job.device.info.name}, for {operands}>"

    def _needs_no_conversion(self, operands: tuple[Any, ...], out: Any) -> bool:
        """Whether all are C-contiguous CuPy arrays like the examples, `out` overlaps none, and no graph is capturing.

        This test is a good part of a small job's time, so it is written for speed.
        """
        packed, kind, device_id, several_gpus = self._packed, self._kind, self._device_id, self._several_gpus
        if len(operands) + 1 != len(packed) or type(out) is not kind:
            return False
        start = out.data.ptr
        end, overlapping, position = start + packed[-1][2], 0, 0
        for x in (*operands, out):
            shape, dtype, nbytes = packed[position]
            if type(x) is not kind or x.dtype is not dtype or not x._c_contiguous or x.shape != shape:
                return False
            memory = x.data
            if several_gpus and memory.device_id != device_id:
                return False
            overlapping += start - nbytes < memory.ptr < end
            position += 1  # noqa: SIM113 - quicker than enumerate or zip
        if overlapping != 1 or start % 16:  # `out` overlaps itself
            return False
        if several_gpus and self._current_device() != device_id:
            return False
        stream: Any = self._current_stream()
        return not (stream.ptr and stream.is_capturing())

    def _with_defaults(self, scalars: Mapping[str, complex]) -> dict[str, complex]:
        known = self._computation.experiment.scalar_defaults
        for name in scalars.keys() - known.keys():
            raise InvalidTypeError(str(unknown("keyword", name, ["out", *known])))
        return {**self._scalars, **scalars}

    def _run(self, arrays: list[Array], out: Array | None, scalars: Mapping[str, complex]) -> Array:
        if [(type(x), x.shape, x.dtype) for x in arrays] != self._expected:
            raise self._mismatch(arrays)
        try:
            if self._gpu_id is None:
                return self._computation(arrays, out, scalars)
            for x in arrays:
                if not isinstance(x, np.ndarray) and x.data.device_id != self._device_id:
                    raise InvalidValueError(f"This plan is for cuda:{self._device_id}. Prepare another for each GPU.")
            stream: Any = self._current_stream(self._gpu_id)
            if not (stream.ptr and stream.is_capturing()):
                return self._computation(arrays, out, scalars)
            if np.ndarray in map(type, arrays):
                raise InvalidValueError(
                    "A CUDA graph cannot capture the upload of an operand. Prepare the plan with all on the GPU."
                )
            with as_gpu(self._computation.device).capturing(self._captured):
                return self._computation(arrays, out, scalars)
        except ShapeError as error:  # of `out`
            raise InvalidValueError(str(error)) from None

    def _mismatch(self, arrays: list[Array]) -> Exception:
        if len(arrays) != len(self._names):
            return InvalidTypeError(
                f"This plan takes {len(self._names)} operands ({', '.join(self._names)}), not {len(arrays)}."
            )
        triples = zip(self._names, self._expected, ((type(x), x.shape, x.dtype) for x in arrays), strict=True)
        name, wanted, found = next(triple for triple in triples if triple[1] != triple[2])
        return InvalidValueError(
            f"{name} is {_describe(*found)}, but this plan is for {_describe(*wanted)}. Prepare another plan for it."
        )


def _describe(kind: type, shape: tuple[int, ...], dtype: np.dtype[Any]) -> str:
    return f"{units.shape(shape)} {dtype} {'in host memory' if kind is np.ndarray else 'on the GPU'}"
