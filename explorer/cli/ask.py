"""The `ask` command: the gallery of questions."""

import itertools
from collections.abc import Iterator, Sequence

import click
from rich.console import Group
from rich.text import Text

from explorer import questions
from explorer.cli import terminal
from explorer.cli.run import exit_status
from explorer.core.errors import ExplorerError
from explorer.core.text import sanitize
from explorer.io import paths, store
from explorer.report import plain_text


@click.command()
@click.argument("names", nargs=-1, metavar="[QUESTION]...")
@click.option("--all", "every", is_flag=True, help="Ask every question.")
@click.option("--device", metavar="DEVICE", help="auto, cpu, cuda or cuda:N.")
@click.option("--replay", is_flag=True, help="Run nothing: answer from the H100 recording.")
@click.option("--details", is_flag=True, help="Print each run's table too.")
@click.option("--json", "as_json", is_flag=True, help="Print each answer, with its results, as JSON.")
@click.option("--record", metavar="FILE.jsonl", help="Write the results as a recording, in place of any earlier one.")
def ask(
    names: tuple[str, ...],
    every: bool,
    device: str | None,
    replay: bool,
    details: bool,
    as_json: bool,
    record: str | None,
) -> int:
    """Answer a common question by measuring. With no question, list them."""
    if replay and (device or record):
        raise click.UsageError("--replay runs nothing, so it goes with neither --device nor --record.")
    if every and names:
        raise click.UsageError("Name some questions, or give --all, but not both.")
    if not (names or every):
        if record:
            raise click.UsageError("Name the questions to record, or give --all.")
        return _list(as_json)
    chosen = [question.name for question in (questions.gallery() if every else map(questions.find, names))]
    path = None if record is None else paths.as_path(record)
    if path and not all(result.recording for result in store.prepare(path)):
        raise ExplorerError(
            f"{path} holds results that are not a recording, and they would be lost. Choose another path."
        )
    answers = []
    for answer in map(questions.recording.replay, chosen) if replay else _measure(chosen, device or "auto"):
        answers.append(answer)
        if as_json:
            terminal.echo_json(answer.to_dict())
        else:
            _show(answer, details, first=len(answers) == 1)
    if path:
        questions.recording.write(path, answers)
        terminal.warn(f"Recorded {len(answers)} question{'s' * (len(answers) > 1)} in {path}.")
    return exit_status(result for answer in answers for result in answer.results)


def _measure(names: Sequence[str], device: str) -> Iterator[questions.Answer]:
    for name in dict.fromkeys(names):
        yield _ask(name, device)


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
    terminal.echo(f"Ask one with `gpu-explorer ask {gallery[0].name}`. With no GPU, add --replay for an H100's answer.")
    return 0


def _show(answer: questions.Answer, details: bool, first: bool) -> None:
    lines = [Text(sanitize(answer.question), "bold"), Text(sanitize(answer.text))]
    terminal.show(Group(*[Text()] * (not first), *lines, *(Text(sanitize(note), "dim") for note in answer.notes)))
    for result in answer.results if details else ():
        terminal.show(Group(Text(), plain_text.renderable(result)))
