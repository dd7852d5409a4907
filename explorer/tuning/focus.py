"""Spends most of the tuning time on the problems whose fastest method is still in doubt."""

from typing import Any

import numpy as np

from explorer.devices import DeviceProperties
from explorer.engine.profiles.records import Model, Peaks
from explorer.experiments import Problem
from explorer.tuning import learning
from explorer.tuning.measure import candidates

_FITS_AT = (0.35, 0.65)  # the shares of the time after which it learns from what has been measured so far
# A problem is in doubt if so many standard deviations between the networks would make another method clearly faster.
_DEVIATIONS, _CLEARLY = 4, 0.03
_KEPT = 0.12  # of the other problems, in case the networks are all wrong


class Focus:
    """Fits rough models while the measurements come in. Until the first fit, it wants every problem."""

    def __init__(self, props: DeviceProperties, peaks: Peaks) -> None:
        self._props, self._peaks, self._fits_at = props, peaks, list(_FITS_AT)
        self._models: dict[str, Model] = {}
        self._rng = np.random.default_rng(0)
        self.unbiased: int | None = None  # how many measurements there were before any problem was left out

    def advance(self, found: learning.Found, share: float) -> None:
        """Call it after each measurement, with the share of the time that has gone."""
        if self._fits_at and share >= self._fits_at[0]:
            del self._fits_at[0]
            self.unbiased = self.unbiased or len(found)
            self._models = learning.models(found, self._peaks, lambda share: None, effort=0.25)

    def wants(self, problem: Problem[Any]) -> bool:
        if (model := self._models.get(problem.experiment)) is None or self._rng.random() < _KEPT:
            return True
        methods = [method for method in candidates(problem, self._props) if method.name in model.methods]
        times = model.log_times(problem)[:, [model.methods.index(method.name) for method in methods]]
        native = np.array([not method.emulated for method in methods], bool)
        if not native.any():
            return True
        best = np.where(native, times.mean(axis=0), np.inf).argmin()
        leads = np.delete(times - times[:, [best]], best, axis=1)
        return bool((np.abs(leads.mean(axis=0)) + _CLEARLY < _DEVIATIONS * leads.std(axis=0)).any())
