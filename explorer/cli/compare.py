"""The `compare` command, which needs no GPU."""

from collections.abc import Sequence

import click

from explorer.analysis import regressions
from explorer.analysis.comparison import ResultGroup
from explorer.cli import terminal
from explorer.cli.exit_codes import FAILED
from explorer.io import paths, store
from explorer.report import comparison_text

_FAIL_SLOWER = (
    "Exit with status 1 if a method is slower by more than this, such as 10%, beyond the noise; or if its status is "
    "worse; or if a job or a method of the baseline is missing."
)


@click.command()
@click.argument("baseline", metavar="BASELINE.jsonl")
@click.argument("files", nargs=-1, required=True, metavar="FILE.jsonl...")
@click.option("--fail-slower", metavar="PERCENT", help=_FAIL_SLOWER)
@click.option("--json", "as_json", is_flag=True, help="Print the comparisons as JSON, and nothing else.")
def compare(baseline: str, files: tuple[str, ...], fail_slower: str | None, as_json: bool) -> int:
    """Compare results with a baseline, method by method."""
    limit = regressions.parse_limit(fail_slower)
    first, *others = read_sources([baseline, *files])
    reports = [comparison_text.report(first, other, limit) for other in others]
    ok = all(report.ok for report in reports)
    if as_json:
        terminal.echo_json({"ok": ok, "comparisons": reports})
    else:
        terminal.echo("\n\n".join(map(str, reports)))
    return 0 if ok or limit is None else FAILED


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
