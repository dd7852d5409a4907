"""The experiments. Each is a module or folder here that defines EXPERIMENT; nothing else registers it."""

import importlib
import pkgutil
from functools import cache
from typing import Any

from explorer.core.errors import unknown
from explorer.experiments.common.experiment import Experiment

__all__ = ["Experiment", "catalog", "find"]


@cache
def catalog() -> dict[str, Experiment[Any]]:
    modules = (importlib.import_module(found.name) for found in pkgutil.iter_modules(__path__, f"{__name__}."))
    experiments = [module.EXPERIMENT for module in modules if hasattr(module, "EXPERIMENT")]
    return {experiment.name: experiment for experiment in sorted(experiments, key=lambda e: (e.menu_order, e.name))}


def find(name: object) -> Experiment[Any]:
    if isinstance(name, str) and name in catalog():
        return catalog()[name]
    raise unknown("experiment", name, catalog())
