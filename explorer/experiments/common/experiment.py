"""The contract of an experiment: its parameters, shapes, plain expression, reference and methods."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Generic

from explorer.accuracy.sampling import Checker, Reference, SamplingChecker
from explorer.core import units
from explorer.core.arrays import Array, Module, Shape, Spec
from explorer.core.downsample import DisplayAxes
from explorer.core.dtypes import promote
from explorer.core.errors import ExplorerError, ParameterError
from explorer.devices import Device, DeviceProperties
from explorer.experiments.common.data import generate
from explorer.experiments.common.method import Function, Method, P, Plan, Problem
from explorer.experiments.common.params import Field, parse_size

Shapes = Mapping[str, Shape]


class Experiment(ABC, Generic[P]):
    name: ClassVar[str]
    title: ClassVar[str]
    formula: ClassVar[str]
    menu_order: ClassVar[int] = 100  # its place in menus
    operand_names: ClassVar[tuple[str, ...]]
    optional: ClassVar[tuple[str, ...]] = ()  # operands that the user's own set may lack
    vectors: ClassVar[tuple[str, ...]] = ()  # operands for which a file's single row or column serves
    indices: ClassVar[tuple[str, ...]] = ()  # operands that are not numbers of the job's dtype; see `admit`
    variadic: ClassVar[bool] = False  # its one operand is a list, whose items are named like "matrices[0]"
    product_sizes: ClassVar[tuple[str, ...]] = ()  # parameters that tensor cores want aligned; for the advice
    numpy_threads: ClassVar[int] = 0  # that the plain expression uses in NumPy; 0 for as many as BLAS does
    params: type[P]
    methods: tuple[Method[P], ...]

    @abstractmethod
    def infer(self, p: P, user_shapes: Shapes) -> dict[str, Any]:
        """The parameters that the user's operands imply. Rejects operands that do not go together.

        `p.model_fields_set` holds the parameters that the user gave.
        """

    @abstractmethod
    def problem(self, p: P, user_shapes: Shapes) -> Problem[P]:
        """The job's shapes and cost. `own` is empty when the operands are generated."""

    @abstractmethod
    def expression(self, xp: Module, problem: Problem[P]) -> Function:
        """The job as plain NumPy or CuPy."""

    @abstractmethod
    def checker(self, problem: Problem[P], operands: Sequence[Array], props: DeviceProperties, full: bool) -> Checker:
        """What judges this job's outputs. With `full`, NumPy sees every element."""

    def part(self, problem: Problem[P], operands: Sequence[Array], share: float) -> Sequence[Array]:
        """Operands for about `share` of the work, to estimate from. All of them, if it cannot be divided."""
        return operands

    def min_check_elements(self, problem: Problem[P]) -> int:
        """The output's elements that the check has to hold at once, such as one whole transform."""
        return 1

    def threads(self, problem: Problem[P]) -> int:
        """`numpy_threads`, for an experiment where it depends on the job."""
        return self.numpy_threads

    def numpy_seconds(self, problem: Problem[P], cpu: DeviceProperties) -> float:
        """A rough time for the plain expression in NumPy, to decide whether it does only a part."""
        if self.numpy_threads == 1:
            return problem.flops / 3e9 + problem.bytes / 2e9
        return problem.predicted_s(cpu)

    def generate(self, problem: Problem[P], device: Device) -> list[Array]:
        rng = device.generator(problem.params.seed)
        return [generate(device.xp, rng, spec, problem.params.data) for spec in problem.inputs.values()]

    def validate_inputs(self, problem: Problem[P], operands: list[Array], device: Device) -> tuple[str, ...]:
        """Rejects values that the job cannot take, and says what was understood.

        The operands named in `indices` arrive as the user gave them: it replaces them in the list.
        """
        return ()

    def prepare(self, method: Method[P], problem: Problem[P], device: Device) -> Plan:
        """No method has to handle an empty output."""
        if problem.output.size == 0:
            return Plan(lambda *operands: device.empty(problem.output.shape, problem.output.dtype))
        return method.prepare(problem, device)

    def frame(self, problem: Problem[P]) -> DisplayAxes:
        shape = problem.output.shape
        return DisplayAxes(shape, tuple(range(len(shape)))[-2:], "matrix" if len(shape) > 1 else "vector")

    def smaller(self, problem: Problem[P]) -> str:
        """What to do instead of a job that does not fit, where there is better advice than smaller sizes."""
        return ""

    def fft_lengths(self, problem: Problem[P]) -> dict[int, int]:
        """The lengths that are transformed, by their place in the `shape` parameter; for the advice."""
        return {}

    def signal_defaults(self, axes: Shape) -> dict[str, Any]:
        """Default parameters for an operand whose file says that these axes are time."""
        return {}

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        return self.params.fields()

    @cached_property
    def scalar_names(self) -> frozenset[str]:
        return frozenset(field.name for field in self.fields if field.kind == "scalar")

    def describe(self, given: Mapping[str, Any], user_shapes: Mapping[str, Spec]) -> Problem[P]:
        """The job for the user's parameters and, if there are any, own operands."""
        values = self._with_size(given)
        if not user_shapes:
            return self._generated(self.params.parse(values))
        self._require_all(user_shapes)
        numbers = {name: spec for name, spec in user_shapes.items() if name not in self.indices}
        p = self.params.parse({"dtype": self._dtype_of(numbers)} | values)
        shapes = {name: spec.shape for name, spec in user_shapes.items()}
        implied = self.infer(p, shapes)
        for name, value in implied.items():
            if name in values and getattr(p, name) != value:
                operands = " and ".join(f"{key} ({units.shape(shape)})" for key, shape in shapes.items())
                culprit = name if name in given else "size"
                raise ParameterError(
                    f"{culprit}={given[culprit]} contradicts {operands}, where {name} is {value}. "
                    "Leave it out: sizes come from your operands.",
                    culprit,
                )
        problem = self.problem(p.replace(**implied), shapes)
        return replace(
            problem, notes=(*_casts(problem, numbers, "dtype" in given), *problem.notes), inferred=tuple(implied)
        )

    def resized(self, problem: Problem[P], operands: Sequence[Array]) -> Problem[P]:
        """The same job on a part of its operands."""
        shapes = {name: x.shape for name, x in zip(problem.inputs, operands, strict=True)}
        return replace(
            self.problem(problem.params.replace(**self.infer(problem.params, shapes)), shapes), budget=problem.budget
        )

    def _with_size(self, given: Mapping[str, Any]) -> dict[str, Any]:
        values = {name: value for name, value in given.items() if name != "size"}
        if "size" not in given:
            return values
        size = parse_size(given["size"])
        sized = {
            field.name: size if field.kind == "size" else (size,) * len(field.default)
            for field in self.fields
            if field.kind in ("size", "shape")
        }
        if sized.keys() <= values.keys():
            raise ParameterError(f"size has nothing left to set, given {' and '.join(sized)}. Leave it out.", "size")
        return sized | values

    def _generated(self, p: P) -> Problem[P]:
        for field in self.fields:
            value = getattr(p, field.name)
            if field.kind in ("size", "count", "shape") and 0 in (value if field.kind == "shape" else [value]):
                raise ParameterError(f"{field.name} must be at least 1; got {value}.", field.name)
        return self.problem(p, {})

    def _require_all(self, user_shapes: Mapping[str, Spec]) -> None:
        missing = [name for name in self.operand_names if name not in user_shapes and name not in self.optional]
        if missing and not self.variadic:
            raise ExplorerError(
                f"{self.name} was given {' and '.join(user_shapes)} but not {' or '.join(missing)}. "
                "Give every operand, or none to have them generated."
            )

    def _dtype_of(self, user_shapes: Mapping[str, Spec]) -> str:
        """The operands' common dtype, or the next wider one that the experiment has."""
        name = promote(spec.dtype for spec in user_shapes.values())
        choices = next(field.choices for field in self.fields if field.name == "dtype")
        return name if name in choices else "float32"


class SampledExperiment(Experiment[P]):
    """An experiment whose true result can be computed a piece at a time."""

    @abstractmethod
    def reference(self, problem: Problem[P], operands: Sequence[Array]) -> Reference: ...

    def checker(self, problem: Problem[P], operands: Sequence[Array], props: DeviceProperties, full: bool) -> Checker:
        budget_bytes = problem.budget - problem.output.nbytes
        return SamplingChecker(
            self.reference(problem, operands), self.frame(problem), problem.precision, props, budget_bytes, full
        )


def _casts(problem: Problem[P], user_shapes: Mapping[str, Spec], explicit: bool) -> list[str]:
    """Notes on the operands that change dtype. Rejects to drop an imaginary part."""
    notes = []
    for name, spec in user_shapes.items():
        target = problem.inputs[name].dtype
        if spec.dtype.kind == "c" and target.kind != "c":
            raise ParameterError(
                f"{name} is complex, and {target} would drop its imaginary part. "
                f"Choose a complex dtype, or pass {name}.real.",
                "dtype",
            )
        if spec.dtype.name != target.name:
            notes.append(f"{name} was {'cast' if explicit else 'promoted'} from {spec.dtype.name} to {target}.")
    return notes
