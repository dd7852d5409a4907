"""The `ask` command: answers the gallery's questions."""

import itertools
from pathlib import Path

import click
from rich.console import Group
from rich.text import Text

from explorer import questions
from explorer.cli import terminal
from explorer.cli.exit_codes import exit_status
from explorer.core.errors import WriteError
from explorer.core.text import sanitize
from explorer.io import output_files, paths, store
from explorer.report import plain_text


@click.command()
@click.argument("names", nargs=-1, metavar="[QUESTION]...")
@click.option("--all", "every", is_flag=True, help="Ask every question.")
@click.option("--device", metavar="DEVICE", help="auto, cpu, cuda or cuda:N.")
@click.option("--replay", is_flag=True, help="Answer from the H100 recording, without running anything.")
@click.option("--details", is_flag=True, help="Also print each run's table.")
@click.option("--json", "as_json", is_flag=True, help="Print each answer, with its results, as JSON.")
@click.option("--record", metavar="FILE.jsonl", help="Save the results as a recording, replacing any earlier one.")
def ask(
    names: tuple[str, ...],
    every: bool,
    device: str | None,
    replay: bool,
    details: bool,
    as_json: bool,
    record: str | None,
) -> int:
    """Answer a common question by running benchmarks. With no question, list the questions."""
    if replay and (device or record):
        raise click.UsageError("--replay runs nothing, so it cannot be combined with --device or --record.")
    if every and names:
        raise click.UsageError("Name some questions, or give --all, but not both.")
    if not (names or every):
        if record:
            raise click.UsageError("Name the questions to record, or give --all.")
        return _list(as_json)
    chosen = [question.name for question in (questions.gallery() if every else map(questions.find, names))]
    path = None if record is None else paths.as_path(record)
    if path:
        _require_recording(path)
    answers = []
    for name in chosen if replay else dict.fromkeys(chosen):
        answer = questions.recording.replay(name) if replay else _ask(name, device or "auto")
        answers.append(answer)
        if as_json:
            terminal.echo_json(answer.to_dict())
        else:
            _show(answer, details, first=len(answers) == 1)
    if path:
        _require_recording(path)  # another file may have appeared during the runs
        questions.recording.write(path, answers)
        terminal.warn(f"Recorded {len(answers)} question{'s' * (len(answers) > 1)} in {path}.")
    return exit_status(result for answer in answers for result in answer.results)


def _require_recording(path: Path) -> None:
    """Raises unless `path` can be written, and holds nothing but an earlier recording."""
    output_files.require_writable(path)
    others = store.prepare(path, keep=lambda result: not result.recording)
    if others.results or others.warning:
        what = "results that are not a recording and" if others.results else "lines that are not results and"
        raise WriteError(f"{path} holds {what} would be lost. Choose another path.")


def _ask(name: str, device: str) -> questions.Answer:
    with terminal.ProgressBar("Starting") as bar:
        return questions.ask(lambda step: bar.update(f"{name}, {step.stage}", step.fraction), name, device)


def _list(as_json: bool) -> int:
    gallery = questions.gallery()
    if as_json:
        terminal.echo_json({question.name: question.text for question in gallery})
        return 0
    width = max(len(question.name) for question in gallery)
    for topic, members in itertools.groupby(gallery, lambda question: question.topic):
        terminal.echo("\n".join([topic, *(f"  {q.name:{width}}  {q.text}" for q in members), ""]))
    terminal.echo(f"Ask one with `gpu-explorer ask {gallery[0].name}`. With no GPU, add --replay for H100 results.")
    return 0


def _show(answer: questions.Answer, details: bool, first: bool) -> None:
    lines = [Text(sanitize(answer.question), "bold"), Text(sanitize(answer.text))]
    terminal.show(Group(*[Text()] * (not first), *lines, *(Text(sanitize(note), "dim") for note in answer.notes)))
    for result in answer.results if details else ():
        terminal.show(Group(Text(), plain_text.renderable(result)))
