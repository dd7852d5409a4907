"""The `report` and `compare` commands, which read results files and need no GPU."""

from collections.abc import Sequence

import click
from rich import box
from rich.table import Table
from rich.text import Text

from explorer.analysis import comparison, metrics
from explorer.analysis.comparison import ResultGroup
from explorer.cli import terminal
from explorer.core.errors import ExplorerError
from explorer.core.records import MethodResult
from explorer.core.text import sanitize
from explorer.io import output_files, paths, store
from explorer.io.vetting import vetted

_COLOURS = {"faster": "green", "slower": "yellow"}


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE.jsonl...")
@click.option("--out", metavar="FILE.html", help="Where to write it. By default, beside the first file.")
def report(files: tuple[str, ...], out: str | None) -> None:
    """Write results as one HTML file that works offline. Several files are compared with the first."""
    sources = _read(files)
    target = paths.as_path(files[0]).with_suffix(".html") if out is None else paths.as_path(out)
    output_files.require_writable(target)
    if target.exists() and any(target.samefile(paths.as_path(file)) for file in files):
        raise ExplorerError(f"{target} holds the results, which would be lost. Choose another path with --out.")
    if target.suffix.lower() not in (".html", ".htm"):
        raise ExplorerError(f"{target} would hold HTML. Name it {target.with_suffix('.html')}.")
    from explorer.report.html_report import report as render

    with output_files.open_atomic(target) as file:
        file.write(render(sources).encode("utf-8", "replace"))
    terminal.warn(f"Wrote {target}.")


@click.command()
@click.argument("baseline", metavar="BASELINE.jsonl")
@click.argument("files", nargs=-1, required=True, metavar="FILE.jsonl...")
def compare(baseline: str, files: tuple[str, ...]) -> None:
    """Say, job by job, whether results are faster or slower than a baseline's, or tie."""
    first, *others = _read([baseline, *files])
    for source in others:
        found = comparison.compare(first.results, source.results)
        terminal.echo(f"{source.name} ({source.devices}) against {first.name} ({first.devices})")
        if found.pairs:
            terminal.show(_table(found))
        terminal.echo("\n".join([found.sentence, *found.caveats, ""]))


def _read(files: Sequence[str]) -> list[ResultGroup]:
    """A source is named without its folder, which a report's readers need not see, unless two names are alike."""
    locations = [paths.as_path(file) for file in files]
    distinct, sources = len({path.name for path in locations}) == len(locations), []
    for path in locations:
        contents = vetted(store.read(path), str(path))
        if contents.warning:
            terminal.warn(f"Warning: {contents.warning}")
        sources.append(ResultGroup(path.name if distinct else str(path), contents.results))
    return sources


def _table(found: comparison.Comparison) -> Table:
    table = Table("job", "baseline", "this", "verdict", "", box=box.SIMPLE_HEAD, pad_edge=False)
    for job, pair in zip(found.jobs, found.pairs, strict=True):
        best = pair.best
        verdict = "" if best.verdict == "unknown" else best.verdict
        cells = (job, _timed(best.before), _timed(best.after), verdict, best.margin)
        table.add_row(*(Text(sanitize(cell), _COLOURS.get(cell, "")) for cell in cells))
    return table


def _timed(method: MethodResult | None) -> str:
    return f"{metrics.duration(method.time)} ({method.name})" if method and method.time else ""
