"""Fits a profile's networks to measured times."""

import base64
from collections.abc import Callable

import numpy as np

from explorer.core.arrays import HostArray, Shape
from explorer.engine.profiles.networks import STORED, Networks, activations, shapes_of
from explorer.tuning.processes import Pool

_COUNT, _HIDDEN, _BATCH = 6, (48, 48), 128
_RATE, _DECAY, _WARM_UP = 0.01, 0.2, 50  # of Adam with weight decay
_JITTER = 0.05  # noise on the inputs, in standard deviations, so that a network does not memorise single problems
_COMMON = 0.25  # the weight of an error that all of an example's outputs share, which changes no choice


def start(
    features: HostArray, targets: HostArray, importance: HostArray, steps: int, pool: Pool
) -> Callable[[], Networks]:
    """Returns a function that waits for the networks. An example is a row of features, of targets, and of weights."""
    logs = np.log1p(features)
    mean, scale = logs.mean(axis=0), 1 / np.maximum(logs.std(axis=0), 0.05)
    examples = [x.astype(np.float32) for x in ((logs - mean) * scale, targets, importance)]
    widths = (features.shape[1], *_HIDDEN, targets.shape[1])
    ranges = np.stack([logs.min(axis=0), logs.max(axis=0), mean, scale], axis=1).round(5).tolist()
    count = 1 if pool.size > 1 else _COUNT  # in one process, the networks are quicker to train side by side
    parts = [pool.submit(_fit, *examples, shapes_of(count, widths), steps, seed) for seed in range(_COUNT // count)]

    def finish() -> Networks:
        arrays = map(np.concatenate, zip(*map(pool.result, parts), strict=True))
        packed = base64.b64encode(b"".join(array.astype(STORED).tobytes() for array in arrays)).decode()
        return Networks(count=_COUNT, widths=widths, inputs=ranges, weights=packed)

    return finish


def _fit(
    inputs: HostArray, targets: HostArray, importance: HostArray, shapes: list[Shape], steps: int, seed: int
) -> list[HostArray]:
    """Least squares, by Adam."""
    rng = np.random.default_rng(seed)
    weights = [rng.standard_normal(s, np.float32) * (0.7 / s[1] ** 0.5) * (at % 2 == 0) for at, s in enumerate(shapes)]
    weights[-2] /= 7
    weights[-1] += (importance * targets).sum(axis=0) / (importance.sum(axis=0) + 1e-6)
    momenta, squares = ([np.zeros_like(array) for array in weights] for _ in range(2))
    for step in range(1, steps + 1):
        rows = rng.integers(len(inputs), size=(shapes[0][0], _BATCH))
        noise = _JITTER * rng.standard_normal((*rows.shape, inputs.shape[1]), np.float32)
        gradients = _gradients(weights, inputs[rows] + noise, targets[rows], importance[rows])
        rate = _RATE * min(step / _WARM_UP, 1) * (1 - step / steps)
        for at, (array, momentum, square) in enumerate(zip(weights, momenta, squares, strict=True)):
            momentum += 0.1 * (gradients[at] - momentum)
            square += 0.01 * (gradients[at] ** 2 - square)
            array *= 1 - rate * _DECAY * (at % 2 == 0)
            array -= rate * momentum / (np.sqrt(square / (1 - 0.99**step)) + 1e-6)
    return weights


def _gradients(
    weights: list[HostArray], inputs: HostArray, targets: HostArray, importance: HostArray
) -> list[HostArray]:
    *values, outputs = activations(weights, inputs)
    errors, shares = outputs - targets, importance / importance.sum(axis=-1, keepdims=True)
    slope = importance * (errors - (1 - _COMMON) * (shares * errors).sum(axis=-1, keepdims=True))
    gradients: list[HostArray] = []
    for layer in reversed(range(len(values))):
        gradients[:0] = values[layer].swapaxes(1, 2) @ slope, slope.sum(axis=1, keepdims=True)
        if layer:
            slope = slope @ weights[2 * layer].swapaxes(1, 2) * (values[layer] > 0)
    return gradients
