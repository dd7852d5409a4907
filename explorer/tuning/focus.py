"""Spends most of the tuning time on the problems whose fastest method is still in doubt."""

from typing import Any

import numpy as np

from explorer.devices import DeviceProperties
from explorer.engine.profiles.records import Model
from explorer.experiments import Problem
from explorer.tuning.measure import candidates

# A problem is in doubt if so many standard deviations between the networks would make another method clearly faster.
_DEVIATIONS, _CLEARLY = 4, 0.03
_KEPT = 0.12  # of the other problems, in case the networks are all wrong


def wants(problem: Problem[Any], model: Model | None, props: DeviceProperties, rng: np.random.Generator) -> bool:
    """`model` is a rough one, from the measurements so far. Without one, every problem is wanted."""
    if model is None or rng.random() < _KEPT:
        return True
    methods = [method for method in candidates(problem, props) if method.name in model.methods]
    times = model.log_times(problem)[:, [model.methods.index(method.name) for method in methods]]
    native = np.array([not method.emulated for method in methods], bool)
    if not native.any():
        return True
    best = np.where(native, times.mean(axis=0), np.inf).argmin()
    leads = np.delete(times - times[:, [best]], best, axis=1)
    return bool((np.abs(leads.mean(axis=0)) + _CLEARLY < _DEVIATIONS * leads.std(axis=0)).any())
