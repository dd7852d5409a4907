"""The definition of a question and of its runs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from explorer.core.arrays import HostArray


@dataclass(frozen=True)
class Run:
    """One run of a question."""

    label: str  # "β=0"
    experiment: str
    arguments: dict[str, Any]  # for `explorer.run`: plain values, which a form or a link can hold
    operands: Callable[[], dict[str, HostArray]] | None = None  # makes operands to use in place of generated ones
    needs_gpu: bool = False  # the run is left out on a CPU
    may_not_fit: bool = False  # being rejected is part of the answer, so the sizes are not reduced for it


@dataclass(frozen=True)
class Question:
    """`runs(1)` are the runs at full size. `runs(2)`, `runs(4)`, … divide the sizes, for smaller devices.

    `words` takes the runs' results, in order, and yields the answer's sentences. It leaves out, or yields as an
    empty string, whatever the results do not show.
    """

    name: str
    topic: str
    text: str
    runs: Callable[[int], Sequence[Run]]
    words: Callable[..., Iterable[str]]


def run(label: str, experiment: str, **arguments: Any) -> Run:
    return Run(label, experiment, arguments)
