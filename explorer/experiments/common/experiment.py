"""The base class of the experiments: their parameters, shapes, NumPy expression, reference and methods."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple

from explorer.accuracy.sampling import Checker, Reference, SamplingChecker
from explorer.core import units
from explorer.core.arrays import Array, Module, Shape, Spec
from explorer.core.downsample import DisplayAxes
from explorer.core.dtypes import PRECISIONS, promote
from explorer.core.errors import DtypeError, OperandError, ParameterError
from explorer.devices import Device, DeviceProperties, open_device
from explorer.experiments.common.blas_common import accumulating
from explorer.experiments.common.data import generate
from explorer.experiments.common.families import Family
from explorer.experiments.common.method import Function, Method, P, Plan, Problem
from explorer.experiments.common.params import Field, parse_scalar, parse_size

Shapes = Mapping[str, Shape]


class Division(NamedTuple):
    """`output[i:j]` is the result of the same job on `[i:j]` of these operands, and on the whole of the others."""

    operands: tuple[str, ...]
    step: int = 1  # a part is computed as efficiently as the whole if its length is a multiple of this


class Experiment(ABC, Generic[P]):
    name: ClassVar[str]
    title: ClassVar[str]
    formula: ClassVar[str]
    menu_order: ClassVar[int] = 100  # its place in menus
    operand_names: ClassVar[tuple[str, ...]]
    optional: ClassVar[tuple[str, ...]] = ()  # operands that the user may omit
    vectors: ClassVar[tuple[str, ...]] = ()  # operands that may be read from a file's single row or column
    stacks: ClassVar[tuple[str, ...]] = ()  # operands that may be a list of matrices, from any library or from files
    indices: ClassVar[tuple[str, ...]] = ()  # operands that are not cast to the job's dtype; see `validate_inputs`
    addend: ClassVar[str] = ""  # the optional operand that β multiplies
    variadic: ClassVar[bool] = False  # its one operand is a list, whose items are named like "matrices[0]"
    product_sizes: ClassVar[tuple[str, ...]] = ()  # sizes that tensor cores need aligned; used for advice
    label_params: ClassVar[tuple[str, ...]] = ()  # parameters that only label the output, and do not change the job
    numpy_threads: ClassVar[int] = 0  # threads that the NumPy expression uses; 0 means as many as BLAS uses
    families: ClassVar[Mapping[str, Family]] = {}  # the problems on which tuning measures the tunable methods
    params: type[P]
    methods: tuple[Method[P], ...]

    @abstractmethod
    def infer(self, p: P, user_shapes: Shapes) -> dict[str, Any]:
        """The parameters that the user's operands imply. Rejects operands that do not go together.

        `p.model_fields_set` holds the parameters that the user gave.
        """

    @abstractmethod
    def problem(self, p: P, user_shapes: Shapes) -> Problem[P]:
        """The job's shapes and cost. `user_shapes` is empty if the operands are generated."""

    @abstractmethod
    def expression(self, xp: Module, problem: Problem[P]) -> Function:
        """The job as plain NumPy or CuPy."""

    @abstractmethod
    def checker(self, problem: Problem[P], operands: Sequence[Array], props: DeviceProperties, full: bool) -> Checker:
        """The checker of this job's outputs. With `full`, NumPy compares every element."""

    def features(self, problem: Problem[P]) -> dict[str, float]:
        """What decides which method is fastest, besides the dtype, the bytes and the FLOP count.

        A tuning profile generalises between shapes by comparing each of these with thresholds that it has learnt.
        """
        return {}

    def subproblem_operands(self, problem: Problem[P], operands: Sequence[Array], share: float) -> Sequence[Array]:
        """The operands for about `share` of the work, to estimate a time from. By default, the job is not divided."""
        return operands

    def division(self, problem: Problem[P]) -> Division | None:
        """How to divide the job so that its transfers can overlap its work. It pays only with heavy arithmetic.

        A job that is divided does not go through `validate_inputs`, so return None for one that has to.
        """
        return None

    def min_check_elements(self, problem: Problem[P]) -> int:
        """The number of output elements that the check must hold at once, such as those of one whole transform."""
        return 1

    def threads(self, problem: Problem[P]) -> int:
        """`numpy_threads`, for an experiment where it depends on the job."""
        return self.numpy_threads

    def numpy_seconds(self, problem: Problem[P], cpu: DeviceProperties) -> float:
        """A rough time for the NumPy expression, which decides whether NumPy is timed on a subproblem."""
        if self.numpy_threads == 1:
            return problem.flops / 3e9 + problem.bytes / 2e9
        return problem.predicted_s(cpu)

    def generate(self, problem: Problem[P], device: Device) -> list[Array]:
        rng = device.generator(problem.params.seed)
        return [generate(device.xp, rng, spec, problem.params.data) for spec in problem.inputs.values()]

    def validate_inputs(self, problem: Problem[P], operands: list[Array], device: Device) -> tuple[str, ...]:
        """Rejects values that the job cannot take, and returns notes on how the operands were interpreted.

        The operands named in `indices` arrive as the user gave them, and this method replaces them in the list.
        """
        return ()

    def prepare(self, method: Method[P], problem: Problem[P], device: Device) -> Plan:
        """The method's plan. A built-in method never has to handle an empty operand or an empty output."""
        if method.trusted and problem.is_empty:
            return self.empty_plan(problem, open_device("cpu") if method.on_host else device)
        return method.prepare(problem, device)

    def empty_plan(self, problem: Problem[P], device: Device) -> Plan:
        """The plan for a problem with an empty operand or output. A sum of no terms is 0."""
        if self.addend:
            return accumulating(problem, device, None)
        return Plan(lambda *operands, **scalars: device.xp.zeros(problem.output.shape, problem.output.dtype))

    def display_axes(self, problem: Problem[P]) -> DisplayAxes:
        shape = problem.output.shape
        return DisplayAxes(shape, tuple(range(len(shape)))[-2:], "matrix" if len(shape) > 1 else "vector")

    def memory_hint(self, problem: Problem[P]) -> str:
        """Advice for a job that does not fit in memory, if there is better advice than to use smaller sizes."""
        return ""

    def fft_lengths(self, problem: Problem[P]) -> dict[int, int]:
        """The transformed lengths, by their index in the `shape` parameter. They are used for advice."""
        return {}

    def size_step(self, given: Mapping[str, Any]) -> int:
        """The output's shape follows from the operands' shapes only if the last size is a multiple of this."""
        return 1

    def signal_defaults(self, axes: Shape, sample_rate: float | None) -> dict[str, Any]:
        """Default parameters for an operand whose file says that these axes are time."""
        return {}

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        return self.params.fields()

    @cached_property
    def dimensions(self) -> dict[str, Field]:
        """The fields that `size` sets, by name."""
        return {field.name: field for field in self.fields if field.kind in ("size", "shape")}

    @cached_property
    def scalar_defaults(self) -> dict[str, complex]:
        """The parameters that a plan takes with each call: α and β."""
        return {field.name: field.default for field in self.fields if field.kind == "scalar"}

    @cached_property
    def dtypes(self) -> tuple[str, ...]:
        return next(field.choices for field in self.fields if field.name == "dtype")

    def describe(self, given: Mapping[str, Any], specs: Mapping[str, Spec]) -> Problem[P]:
        """The problem for the user's parameters and operands. With no `specs`, the operands will be generated."""
        values = self._with_size(given)
        problem = self._for_operands(values, given, specs) if specs else self._generated(self.params.parse(values))
        self.parse_scalars(problem, {name: getattr(problem.params, name) for name in self.scalar_defaults})
        return problem

    def common_dtype(self, specs: Mapping[str, Spec], given: Mapping[str, Any]) -> str:
        """The job's dtype, if the user gives none."""
        return promote(frozenset(spec.dtype for spec in specs.values()))

    def parse_scalars(self, problem: Problem[P], given: Mapping[str, object]) -> dict[str, complex]:
        """α and β as Python numbers. Rejects a value that this problem cannot take."""
        precision, scalars = problem.precision, {name: parse_scalar(name, value) for name, value in given.items()}
        for name, value in scalars.items():
            if isinstance(value, complex) and not precision.is_complex:
                raise DtypeError(f"{name} is complex, but dtype is {precision.name}. Choose a complex dtype.", name)
            if not precision.is_double and max(abs(value.real), abs(value.imag)) > PRECISIONS["float32"].largest:
                raise DtypeError(f"{name}={value:g} does not fit {precision.accumulator}. Use double precision.", name)
        if scalars.get("beta") and (addend := self.addend) not in problem.inputs:
            message = f"beta is {scalars['beta']:g}, but there is no {addend}. Give {addend}, or leave beta out."
            raise ParameterError(message, "beta")
        return scalars

    def resized(self, problem: Problem[P], operands: Sequence[Array | Spec]) -> Problem[P]:
        """The same problem for operands of other sizes, such as those from `subproblem_operands`."""
        shapes = {name: x.shape for name, x in zip(problem.inputs, operands, strict=True)}
        smaller = self.problem(problem.params.replace(**self.infer(problem.params, shapes)), shapes)
        return replace(smaller, experiment=self.name, budget=problem.budget)

    def _for_operands(self, values: dict[str, Any], given: Mapping[str, Any], specs: Mapping[str, Spec]) -> Problem[P]:
        missing = [name for name in self.operand_names if name not in specs and name not in self.optional]
        if missing and not self.variadic:
            raise OperandError(
                f"{self.name} was given {' and '.join(specs)} but not {' or '.join(missing)}. "
                "Give every operand, or none to have them generated."
            )
        numbers = {name: spec for name, spec in specs.items() if name not in self.indices}
        common = self.common_dtype(numbers, values)
        p = self.params.parse({"dtype": common if common in self.dtypes else "float32"} | values)
        shapes = {name: spec.shape for name, spec in specs.items()}
        inferred = self.infer(p, shapes)
        for name, value in inferred.items():
            if name in values and getattr(p, name) != value:
                operands = " and ".join(f"{key} ({units.shape(shape)})" for key, shape in shapes.items())
                culprit = name if name in given else "size"
                raise ParameterError(
                    f"{culprit}={given[culprit]} contradicts {operands}, where {name} is {value}. "
                    f"Remove {culprit}: the sizes come from your operands.",
                    culprit,
                )
        problem = self.problem(p.replace(**inferred), shapes)
        notes = (*_cast_notes(problem, numbers, "dtype" in given), *problem.notes)
        return replace(problem, notes=notes, experiment=self.name, inferred=tuple(inferred))

    def _with_size(self, given: Mapping[str, Any]) -> dict[str, Any]:
        values = {name: value for name, value in given.items() if name != "size"}
        if "size" not in given:
            return values
        size = parse_size(given["size"])
        fields = self.dimensions.values()
        sized = {field.name: size if field.kind == "size" else (size,) * len(field.default) for field in fields}
        if sized.keys() <= values.keys():
            raise ParameterError(
                f"size has no effect when every dimension ({', '.join(sized)}) is given. Remove it.", "size"
            )
        return sized | values

    def _generated(self, p: P) -> Problem[P]:
        for field in self.fields:
            value = getattr(p, field.name)
            if field.kind in ("size", "count", "shape") and 0 in (value if field.kind == "shape" else [value]):
                raise ParameterError(f"{field.name} must be at least 1; got {value}.", field.name)
        return replace(self.problem(p, {}), experiment=self.name)


class SampledExperiment(Experiment[P]):
    """An experiment whose reference result can be computed one piece at a time."""

    @abstractmethod
    def reference(self, problem: Problem[P], operands: Sequence[Array]) -> Reference: ...

    def checker(self, problem: Problem[P], operands: Sequence[Array], props: DeviceProperties, full: bool) -> Checker:
        reference, budget = self.reference(problem, operands), problem.budget - problem.output.nbytes
        return SamplingChecker(reference, self.display_axes(problem), problem.output_precision, props, budget, full)


def _cast_notes(problem: Problem[P], specs: Mapping[str, Spec], explicit: bool) -> list[str]:
    """Notes on the operands whose dtype changes. Rejects a cast that would drop an imaginary part."""
    notes = []
    for name, spec in specs.items():
        target = problem.inputs[name].dtype
        if spec.dtype.kind == "c" and target.kind != "c":
            raise DtypeError(
                f"{name} is complex, and {target} would drop its imaginary part. "
                f"Choose a complex dtype, or pass {name}.real.",
                "dtype",
            )
        if spec.dtype != target and (note := cast_note(name, spec.dtype.name, target.name, explicit)):
            notes.append(note)
    return notes


def cast_note(name: str, source: str, target: str, explicit: bool) -> str:
    """Takes the dtypes' names, so that a change of byte order alone gives no note."""
    return f"{name} was {'cast' if explicit else 'promoted'} from {source} to {target}." if source != target else ""
