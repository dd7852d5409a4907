"""The `compare` command, which needs no GPU."""

from collections.abc import Sequence

import click
from rich import box
from rich.table import Table
from rich.text import Text

from explorer.analysis import comparison, metrics
from explorer.analysis.comparison import ResultGroup
from explorer.cli import terminal
from explorer.core.records import MethodResult
from explorer.core.text import sanitize
from explorer.io import paths, store

_COLOURS = {"faster": "green", "slower": "yellow"}


@click.command()
@click.argument("baseline", metavar="BASELINE.jsonl")
@click.argument("files", nargs=-1, required=True, metavar="FILE.jsonl...")
def compare(baseline: str, files: tuple[str, ...]) -> None:
    """Compare results with a baseline: faster, slower or tied."""
    first, *others = read_sources([baseline, *files])
    for source in others:
        found = comparison.compare(first.results, source.results)
        terminal.echo(f"{source.name} ({source.devices}) against {first.name} ({first.devices})")
        if found.pairs:
            terminal.show(_table(found))
        terminal.echo("\n".join([found.sentence, *found.caveats, ""]))


def read_sources(files: Sequence[str]) -> list[ResultGroup]:
    """Reads results files. Their folders are kept out of reports, unless two files have the same name."""
    locations = [paths.as_path(file) for file in files]
    distinct, sources = len({path.name for path in locations}) == len(locations), []
    for path in locations:
        contents = store.read(path, allow_empty=False)
        if contents.warning:
            terminal.warn(f"Warning: {contents.warning}")
        sources.append(ResultGroup(path.name if distinct else str(path), contents.results))
    return sources


def _table(found: comparison.Comparison) -> Table:
    table = Table("job", "baseline", "this", "verdict", box=box.SIMPLE_HEAD, pad_edge=False)
    for job, pair in zip(found.jobs, found.pairs, strict=True):
        best = pair.best
        cells = (job, _timed(best.before), _timed(best.after))
        table.add_row(*(Text(sanitize(cell)) for cell in cells), Text(best.words, _COLOURS.get(best.verdict, "")))
    return table


def _timed(method: MethodResult | None) -> str:
    return f"{metrics.duration(method.time)} ({method.name})" if method and method.time else ""
