"""The `report` command, which needs no GPU."""

import click

from explorer.cli import terminal
from explorer.cli.compare import read_sources
from explorer.io import output_files, paths


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE.jsonl...")
@click.option("--out", metavar="FILE.html", help="The file to write. By default, it goes beside the first input.")
def report(files: tuple[str, ...], out: str | None) -> None:
    """Write results as one HTML file that works offline. Several files are compared with the first."""
    sources = read_sources(files)
    name = paths.as_path(files[0]).with_suffix(".html") if out is None else out
    target = output_files.checked_path(name, output_files.REPORT, {f"the results file {file}": file for file in files})
    from explorer.report import html_report

    with output_files.open_checked(target, output_files.REPORT) as file:
        file.write(html_report.report(sources).encode("utf-8", "backslashreplace"))
    terminal.warn(f"Wrote {target}.")
