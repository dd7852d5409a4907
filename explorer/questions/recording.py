"""Reads and writes recordings. The package ships one, made on a real GPU, for users who have no GPU."""

import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from explorer.analysis.metrics import provenance as label
from explorer.core.errors import UnknownNameError
from explorer.core.result import Result
from explorer.io import output_files, store
from explorer.questions.answers import Answer, answer, is_complete
from explorer.questions.catalog import find, gallery

__all__ = ["SHIPPED", "label", "load", "replay", "write"]

SHIPPED = Path(__file__).with_name("recording.jsonl")


def write(path: Path, answers: Iterable[Answer]) -> None:
    """Replaces `path` with these answers' results, each marked as a recording. A failure leaves it as it was."""
    with output_files.open_atomic(path) as file, tempfile.TemporaryDirectory() as folder:
        draft = Path(folder) / "draft.jsonl"
        draft.touch()
        for found in answers:
            for result in found.results:
                store.append(draft, _for_publishing(result))
        file.write(draft.read_bytes())


def _for_publishing(result: Result) -> Result:
    """Removes the GPU's UUID, and rounds the numbers to five significant digits."""
    document = _rounded(result.model_dump()) | {"params": result.params, "recording": True}
    document["device"]["uuid"] = ""
    return Result.model_validate(document)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_rounded, value))
    return float(f"{value:.5g}") if isinstance(value, float) else value


def load(path: Path | None = None) -> dict[str, Answer]:
    """Each question's Answer, by its name and in the gallery's order, from the shipped recording or another file.

    Empty if no recording is shipped. A question that lacks one of its runs is left out.
    """
    return dict(_shipped(SHIPPED)) if path is None else _read(path)


@cache
def _shipped(path: Path) -> dict[str, Answer]:
    return _read(path) if path.exists() else {}


def _read(path: Path) -> dict[str, Answer]:
    runs: dict[str, dict[int, Result]] = {}
    for result in store.read(path).results:
        if result.question:
            runs.setdefault(result.question.name, {})[result.question.run] = result
    answers = {}
    for question in gallery():
        found = [result for _, result in sorted(runs.get(question.name, {}).items())]
        if is_complete(question, found):
            answers[question.name] = answer(found)
    return answers


def replay(name: str) -> Answer:
    """The shipped recording's answer to one question."""
    question, answers = find(name), load()
    if question.name not in answers:
        raise UnknownNameError(f"The recording has no answer to {name!r}. Run the question without replay.", "question")
    return answers[question.name]
