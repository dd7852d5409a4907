"""What the experiments share: parameters, the method contract, generated data and checking."""

from explorer.experiments.common.data import generate
from explorer.experiments.common.experiment import SampledExperiment, Shapes
from explorer.experiments.common.library_methods import array_api_methods

__all__ = ["SampledExperiment", "Shapes", "array_api_methods", "generate"]
