"""The `gpu-explorer` command. `root.py` starts the dashboard and JupyterLab; every other command has its own file."""

import errno
import io
import os
import sys
from collections.abc import Sequence

from explorer.cli.exit_codes import FAILED, INTERRUPTED, REJECTED
from explorer.cli.interrupts import handling_interrupts
from explorer.core.errors import ExplorerError
from explorer.core.text import sanitize


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status. Any error is printed as a message, with no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a legacy code page cannot encode characters such as α
    with handling_interrupts(until_exit=arguments is None):
        return _reporting_errors(arguments)


def _reporting_errors(arguments: Sequence[str] | None) -> int:
    try:
        return _dispatch(arguments)
    except KeyboardInterrupt:
        return _stop("Cancelled.", INTERRUPTED)
    except ExplorerError as error:
        return _stop(f"Error: {error}", REJECTED)
    except MemoryError:
        return _stop("Error: The host ran out of memory. Free some memory, or use smaller inputs.", REJECTED)
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:  # standard output may be a file
            return _stop("Error: The output cannot be written, because the disk is full. Free some space.", REJECTED)
        if os.environ.get("GPU_EXPLORER_DEBUG"):
            raise
        hint = "`gpu-explorer doctor` checks the installation, and GPU_EXPLORER_DEBUG=1 shows the traceback."
        return _stop(f"Error: {type(error).__name__}: {error}\n{hint}", FAILED)


def _dispatch(arguments: Sequence[str] | None) -> int:
    # Imported here, so that `main` also handles a Ctrl-C or a broken package during these slow imports.
    import click

    from explorer.cli.root import root

    try:
        return int(root.main(arguments, "gpu-explorer", standalone_mode=False, windows_expand_args=False) or 0)
    except click.Abort:
        raise KeyboardInterrupt from None
    except click.ClickException as error:
        error.show()
        return REJECTED


def _stop(message: str, status: int) -> int:
    print(sanitize(message), file=sys.stderr)
    return status
