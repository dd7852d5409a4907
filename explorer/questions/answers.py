"""Builds a question's answer from the results of its runs."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from markupsafe import Markup

from explorer.analysis import metrics
from explorer.core.errors import ParameterError
from explorer.core.records import Record
from explorer.core.result import Result
from explorer.core.text import printable, sanitize
from explorer.experiments import find as find_experiment
from explorer.questions.catalog import find
from explorer.questions.model import Question
from explorer.questions.text import against_numpy, listed

# The two classes keep MathJax from reading text between dollar signs as TeX.
_HTML = Markup(
    '<div class="tex2jax_ignore mathjax_ignore" style="max-width:56em"><b>{}</b>'
    '<p style="font-size:1.1em;margin:.6em 0">{}</p><div style="opacity:.7;font-size:.9em">{}</div></div>'
)


class Answer(Record):
    """The answer to a question, and the results that it is based on. Each result's `question.label` names its run."""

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
        return _HTML.format(self.question, self.text, Markup("<br>").join(self.notes))


def answer(results: Sequence[Result]) -> Answer:
    """`results` must hold every run of one question, in order, as `ask` returned or saved them."""
    place = results[0].question if results else None
    if place is None or not is_complete(find(place.name), results):
        raise ParameterError("These results do not hold every run of one question. Ask the question again.", "results")
    question = find(place.name)
    text = " ".join(filter(None, question.words(*results))) or "No method gave a time that can be trusted."
    numpy = next(filter(None, map(against_numpy, results)), "")
    notes = (metrics.provenance(results[0]), numpy, place.note, *_caveats(results))
    return Answer(
        name=question.name,
        question=question.text,
        text=text,
        notes=tuple(dict.fromkeys(filter(None, notes))),
        results=tuple(results),
    )


def is_complete(question: Question, results: Sequence[Result]) -> bool:
    """Whether `results` holds one result for each of the question's runs, in order."""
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
                yield f"{method.title} is left out, because {metrics.fault(result, method)}. {method.reason}"
            elif result.device.kind == "cpu" and method.name in gpu_only:
                absent[method.title] = None
    if results[0].device.kind == "cpu":
        skipped = f", so {listed(list(absent))} did not run" if absent else ""
        yield f"This was measured on the CPU{skipped}. A GPU's answer may be very different."
