"""Decides whether NumPy arrays are worth the trip to the GPU and back."""

from dataclasses import replace

from explorer.devices import DeviceProperties, open_device
from explorer.engine.profiles import defaults_for
from explorer.engine.request import Request

# Estimates, on the cautious side of what a PCIe 4 GPU does. The copies depend on the host, so only a profile that was
# measured on this machine replaces them.
_TRIP_S = 1e-4  # the fixed cost of the copies and the launch
_PAGEABLE_BYTES_PER_S, PINNED_BYTES_PER_S = 5e9, 1.2e10
_THREADS_S = 5e-4  # the fixed cost of a copy through pinned buffers
_NUMPY_MATRIX_S = 5e-8  # the least that NumPy spends on each matrix of a batch
_ONE_THREAD_MARGIN = 5  # `numpy_seconds` allows for a slow core, and SciPy's FFT can be this much faster


def cpu_is_faster(request: Request, gpu: DeviceProperties) -> bool:
    """False whenever the user has asked for a device, a method, a memory limit, or arithmetic that only a GPU has."""
    problem, experiment = request.problem, request.experiment
    is_free_to_choose = request.device == "auto" and not request.methods and request.memory_limit is None
    if (
        not (gpu.info.kind == "cuda" and request.all_on_host and is_free_to_choose)
        or problem.precision.arithmetic.input_roundoff
    ):
        return False
    sizes = [spec.nbytes for spec in (*problem.inputs.values(), problem.output)]
    defaults = defaults_for(gpu)
    if defaults.source == "tuned" and (profile := defaults.profile) and profile.transfers:
        copies_s = sum(profile.transfer_seconds(n, upload=at < len(problem.inputs)) for at, n in enumerate(sizes))
    else:
        copies_s = sum(min(n / _PAGEABLE_BYTES_PER_S, _THREADS_S + n / PINNED_BYTES_PER_S) for n in sizes)
    # BLAS's threads read the host's memory at least as fast as a transfer does.
    cpu = replace(open_device("cpu").properties, bytes_per_s=2 * PINNED_BYTES_PER_S)
    cpu_s = experiment.numpy_seconds(problem, cpu) / (_ONE_THREAD_MARGIN if experiment.numpy_threads == 1 else 1)
    cpu_s += _NUMPY_MATRIX_S * getattr(problem.params, "batch", 1)
    return cpu_s < _TRIP_S + copies_s + problem.predicted_s(gpu)
