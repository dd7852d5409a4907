"""A question's answer, from the results of its runs."""

import textwrap
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from explorer.analysis import metrics
from explorer.core.errors import ExplorerError
from explorer.core.records import Record
from explorer.core.result import Result
from explorer.core.text import printable, sanitize
from explorer.experiments import find as find_experiment
from explorer.questions.catalog import find
from explorer.questions.model import Question
from explorer.questions.text import beside_numpy, listed


class Answer(Record):
    """Each of `results` has its run's label in `question.label`."""

    name: str
    question: str
    text: str
    notes: tuple[str, ...]  # that it is a recording, NumPy's time, how the sizes shrank, and what was left out
    results: tuple[Result, ...]

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"results"}) | {"results": [r.to_dict() for r in self.results]}

    def __repr__(self) -> str:
        paragraphs = (self.question, self.text, *self.notes)
        return printable(sanitize("\n\n".join(textwrap.fill(paragraph, 100) for paragraph in paragraphs)))

    __str__ = __repr__

    def _repr_html_(self) -> str:
        notes = "<br>".join(map(escape, self.notes))
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:56em"><b>{escape(self.question)}</b>'
            f'<p style="font-size:1.1em;margin:.6em 0">{escape(self.text)}</p>'
            f'<div style="opacity:.7;font-size:.9em">{notes}</div></div>'
        )


def answer(results: Sequence[Result]) -> Answer:
    """`results` are those of one question's runs, whole and in order, as `ask` gave or saved them."""
    place = results[0].question if results else None
    if place is None or not is_whole(find(place.name), results):
        raise ExplorerError("These are not the results of one whole question. Ask it again.")
    question = find(place.name)
    text = " ".join(filter(None, question.words(*results))) or "No method gave a time that can be trusted."
    numpy = next(filter(None, map(beside_numpy, results)), "")
    notes = (metrics.provenance(results[0]), numpy, place.note, *_caveats(results))
    return Answer(
        name=question.name,
        question=question.text,
        text=text,
        notes=tuple(dict.fromkeys(filter(None, notes))),
        results=tuple(results),
    )


def is_whole(question: Question, results: Sequence[Result]) -> bool:
    """Whether these are the results of each of its runs, in order."""
    on_gpu = any(result.device.kind == "cuda" for result in results)
    runs = [run for run in question.runs(1) if on_gpu or not run.needs_gpu]
    found = [(r.experiment, r.question and (r.question.name, r.question.run)) for r in results]
    return found == [(run.experiment, (question.name, position)) for position, run in enumerate(runs)]


def _caveats(results: Sequence[Result]) -> Iterator[str]:
    absent: dict[str, None] = {}
    for result in results:
        yield from result.warnings
        gpu_only = {method.name for method in find_experiment(result.experiment).methods if method.needs == "cuda"}
        for method in result.methods:
            if method.status not in ("ok", "skipped"):
                yield f"{method.title} is left out, since its status is {method.status}. {method.reason}"
            elif result.device.kind == "cpu" and method.name in gpu_only:
                absent[method.title] = None
    if results[0].device.kind == "cpu":
        skipped = f", so {listed(list(absent))} did not run" if absent else ""
        yield f"This was measured on the CPU{skipped}. A GPU's answer may be very different."
