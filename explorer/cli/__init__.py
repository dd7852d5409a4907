"""The `gpu-explorer` command."""

import errno
import io
import os
import sys
from collections.abc import Sequence

from explorer.core.errors import ExplorerError

FAILED, REJECTED, INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status. Whatever goes wrong ends in a message, not a traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a legacy code page has no α
    try:
        return _dispatch(arguments)
    except KeyboardInterrupt:
        return _stop("Cancelled.", INTERRUPTED)
    except ExplorerError as error:
        return _stop(f"Error: {error}", REJECTED)
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:  # as when standard output goes to a file
            return _stop("Error: The output cannot be written, because its disk is full. Make room.", REJECTED)
        if os.environ.get("GPU_EXPLORER_DEBUG"):
            raise
        hint = "`gpu-explorer doctor` checks the installation, and GPU_EXPLORER_DEBUG=1 shows the traceback."
        return _stop(f"Error: {type(error).__name__}: {error}\n{hint}", FAILED)


def _dispatch(arguments: Sequence[str] | None) -> int:
    # Imported here, so that a Ctrl-C or a broken package during the slow imports is handled like any other.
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
    from explorer.core.text import sanitize

    print(sanitize(message), file=sys.stderr)
    return status
