"""The `tune` command: measures the GPU, so that the defaults are its fastest methods."""

import click

from explorer import tuning
from explorer.cli import terminal
from explorer.cli.exit_codes import FAILED
from explorer.engine.profiles import Profile, store


@click.command()
@click.option("--device", default="auto", metavar="DEVICE", help="auto, cpu, cuda or cuda:N.  [default: auto]")
@click.option("--seconds", type=float, help=f"About how long to measure and learn for.  [default: {tuning.SECONDS}]")
@click.option("--out", metavar="FILE.json", help="Also save a copy of the profile here.")
@click.option("--reset", is_flag=True, help="Delete this GPU's profile and picks, and use the built-in defaults.")
def tune(device: str, seconds: float | None, out: str | None, reset: bool) -> int:
    """Measure this GPU, so that the defaults are its fastest methods."""
    if reset and (out is not None or seconds is not None):
        raise click.UsageError("--reset measures nothing, so it cannot be combined with --seconds or --out.")
    if reset:
        terminal.echo(tuning.reset(None, device))
        return 0
    with terminal.ProgressBar("Opening the device") as bar:
        seconds = tuning.SECONDS if seconds is None else seconds
        profile = tuning.tune(lambda event: bar.update(event.stage, event.fraction), device, seconds, out)
    terminal.echo(str(profile))
    terminal.warn(f"The defaults now follow {store.path_of(Profile, profile.device)}. To undo this, add --reset.")
    return FAILED if profile.warnings else 0
